"""The registry's pages: registering, evaluating and promoting."""

import hashlib
import secrets

import pytest
from playwright.sync_api import expect

from tests.app.dashboard.browsing import (
    MARKUP,
    assert_no_markup_was_parsed,
    button,
    download,
    region,
)
from tests.support.tables import numbers, put_frame, spec_for


@pytest.fixture(scope="module")
def jobs(embedded):
    """A strong job and a weak one, with the same test rows."""
    spec = spec_for(put_frame(embedded, numbers()), ranks=1, data={"test_fraction": 0.3})
    return [embedded.train(spec | {"name": MARKUP, "num_boost_round": n}) for n in (20, 1)]


@pytest.fixture
def name(embedded, jobs):
    """A new model, whose version 1 is strong and whose version 2 is weak."""
    name = f"churn.{secrets.token_hex(4)}"
    for job in jobs:
        embedded.client.register_model(name, job.id)
    return name


def production(cluster, name):
    return cluster.client.registered_model(name).aliases["production"]


def test_a_job_is_registered_promoted_and_downloaded(page, embedded, jobs):
    name = f"churn.{secrets.token_hex(4)}"
    page.goto(f"/#/jobs/{jobs[0].id}")
    button(page, "Register").press("Enter")
    page.get_by_label("Model name").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).not_to_be_empty()
    page.get_by_label("Model name").fill(name)
    page.keyboard.press("Enter")

    button(page, "Promote version 1").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("It does not exist yet")
    page.keyboard.press("Enter")

    expect(region(page, "History")).to_contain_text("Created at version 1")
    expect(page.locator(".tiles")).to_contain_text("@productionVersion 1")
    expect(region(page, "Versions")).to_contain_text(MARKUP)
    assert_no_markup_was_parsed(page)
    saved_as, content = download(page, "Download version 1")
    assert saved_as == f"{name}-1.ubj"
    assert hashlib.sha256(content).hexdigest() == jobs[0].result.model.sha256
    page.get_by_role("link", name="Models").click()
    expect(page.get_by_role("row").filter(has_text=name)).to_contain_text("production → 1")


@pytest.mark.slow
def test_a_promotion_does_not_undo_a_move_that_the_user_has_not_seen(page, embedded, name):
    page.goto(f"/#/models/{name}")
    button(page, "Promote version 2").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("It does not exist yet")
    embedded.client.set_alias(name, "production", 1)

    button(page, "Promote it").click()
    expect(dialog).to_contain_text("It names version 1 now")
    expect(dialog.get_by_role("alert")).not_to_be_empty()
    assert production(embedded, name).version == 1

    button(page, "Promote it").click()
    expect(region(page, "History")).to_contain_text("Version 1 → 2")


@pytest.mark.slow
def test_a_failed_gate_shows_its_figures_and_a_passed_one_is_recorded(page, embedded, name):
    embedded.client.set_alias(name, "production", 1)
    page.goto(f"/#/models/{name}")
    button(page, "Evaluate version 2").click()
    button(page, "Start").click()
    expect(page.frame_locator("iframe").locator("main")).to_contain_text("Compared with")
    evaluation = page.url.rpartition("/")[2]
    change = embedded.client.report(evaluation).comparison["logloss"]

    page.get_by_role("link", name="Its model").click()
    button(page, "Promote version 2").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Gate").select_option(evaluation)
    dialog.get_by_label("Metric").select_option("logloss")
    button(page, "Promote it").click()

    for text in (
        "loss_not_ruled_out",
        f"+{change.difference:#.4g} in logloss, where lower is better",
        f"+{change.low:#.4g} to +{change.high:#.4g}",
        f"Worst loss{change.high:#.4g}",
        "Rows600",
    ):
        expect(dialog.get_by_role("alert")).to_contain_text(text)
    assert production(embedded, name).version == 1

    dialog.get_by_label("Largest loss allowed").fill("0.9")
    page.keyboard.press("Enter")
    expect(region(page, "History")).to_contain_text("loss allowed 0.9")
    assert production(embedded, name).gate.evaluation == evaluation


@pytest.mark.slow
def test_a_report_is_made_on_request_for_a_job_with_rows_to_score(page, embedded, jobs):
    page.goto(f"/#/jobs/{jobs[0].id}")
    button(page, "Make a report").click()
    expect(region(page, "Report")).to_contain_text("Measured on 600 test rows")

    without_rows = embedded.train(spec_for(put_frame(embedded, numbers(100)), ranks=1))
    page.goto(f"/#/jobs/{without_rows.id}")
    expect(region(page, "Model")).to_contain_text(without_rows.result.model.sha256)
    expect(region(page, "Report")).to_have_count(0)
