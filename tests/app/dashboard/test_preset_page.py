"""The dashboard's page for a preset."""

import pytest
from playwright.sync_api import expect

from boostyard_app.common.recipes import DEFAULTS_TRIAL
from tests.app.dashboard.browsing import MARKUP, open_as, region, small_spec


@pytest.fixture(scope="module")
def preset(embedded):
    data = small_spec(embedded)["data"]
    train = {"data": {"train": data["train"], "label": data["label"]}, "num_boost_round": 5}
    spec = {"kind": "tune", "preset": "fast", "trials": 2, "train": train}
    train["data"]["validation_fraction"] = 0.25
    return embedded.client.wait(embedded.client.submit(spec).id)


def test_a_preset_shows_its_trials_beside_the_defaults(page, preset):
    page.goto(f"/#/jobs/{preset.id}")

    defaults = page.locator(".tiles > div", has_text="XGBoost's defaults").locator(".figure")
    assert float(defaults.inner_text()) == pytest.approx(preset.result.default_score, rel=1e-3)
    facts = region(page, "Preset: fast")
    expect(facts).to_contain_text("scored on a held-out 25.0% of the rows.")
    expect(facts).to_contain_text("Trial 0, refitted on all training rows.")
    board = region(page, "Leaderboard")
    for name, value in preset.result.best.params.items():
        expect(board.locator("tr[data-key='0']")).to_contain_text(f"{name} {value}")
    expect(board.locator("tr[data-key='0'] td").first).to_have_text("1")
    expect(board.locator(f"tr[data-key='{DEFAULTS_TRIAL}']")).to_contain_text("XGBoost's defaults")
    expect(region(page, "Scores").locator(".scatterlayer .trace")).to_have_count(3)


def test_a_preset_names_its_folds_sample_and_averaged_trials(page, preset):
    job = preset.model_dump(mode="json")
    job["spec"]["fold_by"] = MARKUP
    job["result"]["trials"][0]["fold_scores"] = [0.1, 0.2]
    job["result"] |= {"validation": {"folds": 3, "sample_rows": 200_000}, "averaged": [0, 3]}
    open_as(page, job)

    for text in (f"2 of 3 folds, split by {MARKUP}.", "200,000 rows", "average of trials 0 and 3"):
        expect(region(page, "Preset: fast")).to_contain_text(text)
