"""The page that compares jobs."""

import secrets

import pytest
from playwright.sync_api import expect

from tests.app.dashboard.browsing import MARKUP, assert_no_markup_was_parsed, region, small_spec
from tests.support.tables import tune_spec


def test_chosen_jobs_show_their_curves_and_only_the_settings_that_differ(page, embedded):
    labels = {"run": secrets.token_hex(4)}
    spec = small_spec(embedded, name=MARKUP, labels=labels)
    jobs = [
        embedded.train(spec | {"params": {"eta": 0.3, "max_depth": 2}}),
        embedded.train(spec | {"params": {"eta": 0.30001}, "num_boost_round": 15}),
    ]
    page.goto(f"/#/jobs?label=run:{labels['run']}")
    for job in jobs:
        page.locator(f"tr[data-key={job.id}]").get_by_role("checkbox").press("Space")
    page.get_by_role("link", name="Compare 2 jobs").press("Enter")

    cells = ["params.eta", "0.3", "0.30001", "params.max_depth", "2", "not set"]
    cells += ["num_boost_round", "10", "15"]
    expect(region(page, "Settings that differ").locator("td")).to_have_text(cells)
    expect(page.locator(".plot .trace")).to_have_count(4)
    expect(page.locator("figure h3")).to_have_text(["logloss on valid", "logloss on train"])
    plotted = page.evaluate("document.querySelector('.plot').data.map(line => line.y)")
    assert plotted == [embedded.client.metrics(job.id).metrics["valid"]["logloss"] for job in jobs]
    for job in jobs:
        expect(region(page, "Scores")).to_contain_text(
            f"{job.result.metrics['valid']['logloss']:.4f}"
        )
    expect(page.get_by_text("different rows")).to_have_count(0)
    page.locator(".plot").first.press("Home")
    expect(page.locator(".hoverlayer").first).to_contain_text(f"{MARKUP} ({jobs[1].id})")
    assert_no_markup_was_parsed(page)

    page.go_back()
    expect(page.locator("tbody input:checked")).to_have_count(2)


@pytest.mark.slow
def test_a_sweep_is_compared_by_its_best_trial_and_other_rows_are_pointed_out(page, embedded):
    job = embedded.train(small_spec(embedded))
    sweep = embedded.train(tune_spec(small_spec(embedded), trials=2))
    best = sweep.result.best

    page.goto(f"/#/compare?job={job.id}&job={sweep.id}")

    expect(page.locator(f"tr[data-key={sweep.id}]")).to_contain_text(f"{best.score:.4f}")
    expect(page.locator("tr[data-key='params.eta']")).to_contain_text(str(best.params["eta"]))
    expect(page.get_by_text("their scores may come from different rows")).to_be_visible()
    expect(page.locator(".plot").first.locator(".trace")).to_have_count(2)
