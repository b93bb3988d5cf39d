"""The dashboard's panel of a job's sources."""

from playwright.sync_api import expect

from tests.app.dashboard.browsing import MARKUP, region, small_spec


def test_versions_and_rows_left_out_are_shown_as_text(embedded, page):
    spec = small_spec(embedded)
    spec["data"]["train"] = {"uri": spec["data"]["train"]}
    job = embedded.train(spec).model_dump(mode="json")
    job["result"]["sources"] = {"train": [{"uri": MARKUP, "version": "0"}] * 12}
    job["result"]["left_out"] = {"train": {"rows": 1200, "uncounted_files": 3}}
    page.route(f"**/v1/jobs/{job['id']}*", lambda route: route.fulfill(json=job))

    page.goto(f"/#/jobs/{job['id']}")

    panel = region(page, "Data")
    for text in (f"{MARKUP} at version 0", "and 2 more", "1,200 rows, and 3 unopened files"):
        expect(panel).to_contain_text(text)
    expect(panel.locator("img, a, b")).to_have_count(0)
