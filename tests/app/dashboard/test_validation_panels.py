"""The dashboard's views of how a model was validated and evaluated."""

import json

import pytest
from playwright.sync_api import expect

from tests.app.dashboard.browsing import MARKUP, download, open_as, region, small_spec

DAYS = {"from": "2024-01-01T00:00:00Z", "to": "2024-05-31T00:00:00Z"}
HOURS = {"from": "2024-06-08T00:00:00Z", "to": "2024-06-30T23:00:00Z"}


@pytest.fixture(scope="module")
def trained(embedded):
    return embedded.train(small_spec(embedded))


def test_a_train_job_shows_its_periods_and_what_each_set_chose(page, trained):
    job = trained.model_dump(mode="json")
    job["result"] |= {
        "rows": {"train": 1200, "constructor": 1, MARKUP: 80},
        "metrics": {"train": {"auc": 0.9}, MARKUP: {"auc": 0.8}},
        "periods": {"train": DAYS, MARKUP: HOURS},
        "gap_rows": 7,
        "threshold": 0.31,
        "calibration": {"scale": 0.5, "shift": -2},
        "chosen_on": {MARKUP: ["rounds", "threshold"]},
    }
    open_as(page, job)

    for text in (
        "2024-01-01 to 2024-05-31",
        f"{HOURS['from']} to {HOURS['to']}",
        f"The rows of {MARKUP} chose the number of rounds and threshold, so",
        "dropped 7 rows",
        "multiplied by 0.5000, and shifted by -2.000.",
    ):
        expect(region(page, "Sets")).to_contain_text(text)
    expect(page.locator(".tiles")).to_contain_text("Threshold0.31")
    expect(page.locator(".tiles")).to_contain_text(f"on {MARKUP}, which chose")
    expect(page.locator("img[src=x]")).to_have_count(0)


def test_a_result_of_an_older_release_shows_only_rows_and_scores(page, trained):
    job = trained.model_dump(mode="json")
    for field in ("periods", "gap_rows", "threshold", "calibration", "chosen_on"):
        del job["result"][field]
    open_as(page, job)

    expect(region(page, "Sets").locator("th")).to_have_text(["Set", "Rows", "Scores"])
    expect(region(page, "Sets").locator("p")).to_have_count(0)


def test_a_backtest_shows_the_periods_of_its_folds(page, trained):
    job = trained.model_dump(mode="json")
    job |= {"kind": "tune", "goal": {"metric": "auc", "direction": "maximize"}}
    job["id"] = "job_backtest"
    job["result"] = {
        "best": {"score": 0.8, "number": 0, "job_id": trained.id},
        "model": job["result"]["model"],
        "periods": [
            {"train": {"from": 0, "to": last}, "valid": {"from": last + 1, "to": last + 9}}
            for last in (9, 19)
        ],
    }
    nothing = {"items": [], "next_cursor": None}
    page.route("**/v1/jobs/job_backtest/*", lambda route: route.fulfill(json=nothing))
    open_as(page, job)

    cells = ["1", "0 to 9", "10 to 18", "2", "0 to 19", "20 to 28"]
    expect(region(page, "Folds").locator("td")).to_have_text(cells)


@pytest.mark.parametrize("site", ["closed"], indirect=True)
def test_a_viewer_opens_and_downloads_a_report(page, site):
    model = site.train(small_spec(site))
    job = site.client.wait(site.client.submit({"kind": "evaluate", "model": model.id}).id)
    page.goto(f"/#/jobs/{job.id}")
    page.get_by_label("API key").fill(site.client.create_key("viewer").secret)
    page.keyboard.press("Enter")
    expect(page.locator(".tiles")).to_contain_text(f"on {job.result.rows} rows")

    report = page.frame_locator("iframe")
    expect(report.locator("h1")).to_have_text("Model evaluation")
    expect(report.locator("main")).to_have_css("max-width", "920px")
    page.wait_for_function(
        """() => {
            const { documentElement: root } = document.querySelector("iframe").contentDocument;
            return root.scrollHeight <= root.clientHeight;
        }"""
    )

    name, content = download(page, "Download report")
    assert (name, content[:15]) == (f"{job.id}.html", b"<!doctype html>")
    assert json.loads(download(page, "As JSON")[1])["job_id"] == job.id
