"""The dashboard and the /docs page, driven in Chromium against a real service."""

import re
import secrets

import pytest
from playwright.sync_api import expect

from tests.app.dashboard.browsing import (
    MARKUP,
    assert_no_markup_was_parsed,
    button,
    download,
    endless_job,
    region,
    small_spec,
)
from tests.support.tables import numbers, predict_spec, put_frame, spec_for, tune_spec

AN_HOUR_MS = 3_600_000


@pytest.fixture(scope="module")
def trained(embedded):
    return embedded.train(small_spec(embedded))


def plotted_rounds(page):
    return page.evaluate("document.querySelector('.plot')?.data?.[0].x ?? []")


def wait_for_plotted_round(page, round):
    page.wait_for_function(
        "round => document.querySelector('.plot')?.data?.[0].x.at(-1) >= round", arg=round
    )


def record_fetches(page):
    """Record the page's `fetch` calls, and install a fake clock for `fetches_in_an_hour`."""
    page.clock.install()
    page.add_init_script("""
        const realFetch = fetch;
        window.fetched = [];
        window.fetch = (url, options) => (window.fetched.push(url), realFetch(url, options));
    """)


def fetches_in_an_hour(page):
    """Advance the page's clock by an hour, and return the URLs that its timers then request."""
    page.evaluate("window.fetched = []")
    page.clock.fast_forward(AN_HOUR_MS)
    return set(page.evaluate("window.fetched"))


def test_a_job_is_followed_from_running_to_downloaded(page, embedded):
    record_fetches(page)
    with endless_job(embedded, name="followed") as job:
        page.goto("/")
        row = page.get_by_role("row").filter(has_text=job.id)
        expect(row).to_contain_text("running")
        row.get_by_role("link", name="followed").press("Enter")

        expect(page.get_by_role("status")).to_have_text("running")
        legend = region(page, "Learning curves").get_by_role("button", name="valid")
        legend.focus()
        wait_for_plotted_round(page, 1)
        wait_for_plotted_round(page, plotted_rounds(page)[-1] + 1)
        expect(legend).to_be_focused()

        embedded.client.stop(job.id)
        rounds = embedded.client.wait(job.id).result.rounds

    expect(page.get_by_role("status")).to_have_text("succeeded")
    wait_for_plotted_round(page, rounds)
    assert plotted_rounds(page) == list(range(1, rounds + 1))
    expect(region(page, "Attempts")).to_contain_text("succeeded")
    expect(region(page, "Feature importance").get_by_role("listitem")).to_have_count(8)
    printed = [line.message for line in embedded.client.logs(job.id)]
    expect(page.get_by_role("log").locator("span:last-child")).to_have_text(printed)

    model = embedded.http.get(f"/v1/jobs/{job.id}/model").content
    assert download(page, "Download model") == (f"{job.id}.ubj", model)
    assert fetches_in_an_hour(page) <= {"v1/me"}


def test_html_in_user_supplied_text_is_shown_and_never_parsed(page, embedded):
    name, column, blank, eval_set = (f"{what} {MARKUP}" for what in ("job", "x", "blank", "set"))
    uri = put_frame(embedded, numbers(400).rename(columns={"x3": column}).assign(**{blank: None}))
    spec = spec_for(uri, ranks=1, data={"evals": {eval_set: uri}}, name=name, labels={"k": MARKUP})
    job = embedded.train(spec)

    page.goto("/")
    link = page.get_by_role("link", name=name)
    expect(link).to_be_visible()
    assert_no_markup_was_parsed(page)

    link.click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    expect(region(page, "Feature importance")).to_contain_text(column)
    expect(page.get_by_role("list", name="Notices")).to_contain_text(blank)
    expect(page.get_by_role("log")).to_contain_text(eval_set)
    expect(page.locator(".legend")).to_contain_text(eval_set)
    wait_for_plotted_round(page, job.result.rounds)
    page.locator(".plot").press("End")
    expect(page.locator(".hoverlayer")).to_contain_text(eval_set)
    assert_no_markup_was_parsed(page)


@pytest.mark.slow
def test_a_new_attempt_replaces_the_curves(page, embedded):
    def answer_as(attempt, values):
        def answer(route):
            after = int(route.request.url.partition("after=")[2] or 0)
            rounds = list(range(after + 1, len(values) + 1))
            metrics = {"train": {"logloss": values[after:]}}
            route.fulfill(json={"attempt": attempt, "rounds": rounds, "metrics": metrics})

        page.route(re.compile("/metrics"), answer)

    with endless_job(embedded) as job:
        answer_as(1, [9, 8, 7])
        page.goto(f"/#/jobs/{job.id}")
        wait_for_plotted_round(page, 3)
        answer_as(2, [9, 6, 5, 4])
        wait_for_plotted_round(page, 4)
        assert page.evaluate("document.querySelector('.plot').data[0].y") == [9, 6, 5, 4]


@pytest.mark.slow
def test_a_job_is_found_and_cancelled_by_keyboard(page, embedded, trained):
    team = secrets.token_hex(4)
    with endless_job(embedded, labels={"team": team}) as job:
        page.goto("/")
        expect(page.get_by_role("link", name=trained.id)).to_be_visible()
        page.get_by_label("Add a label").fill(f"team:{team}")
        page.keyboard.press("Enter")
        expect(page.locator("tbody tr")).to_have_text([re.compile(job.id)])

        page.get_by_label("failed").press("Space")
        page.reload()
        expect(page.get_by_text("No job matches")).to_be_visible()
        page.get_by_label("running").press("Space")
        page.get_by_role("link", name=job.id).press("Enter")

        page.get_by_role("button", name="Cancel job").press("Enter")
        expect(page.get_by_role("button", name="Keep it")).to_be_focused()
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_have_text("cancelled")
        assert embedded.client.job(job.id).state == "cancelled"


@pytest.mark.slow
def test_a_sweep_ranks_its_trials_and_links_to_its_jobs(page, embedded):
    sweep = embedded.train(tune_spec(small_spec(embedded), trials=3))
    ranked = sorted(sweep.result.trials, key=lambda trial: trial.score)

    page.goto(f"/#/jobs/{sweep.id}")
    links = region(page, "Leaderboard").get_by_role("link")
    expect(links).to_have_text([f"Trial {trial.number}" for trial in ranked])
    expect(region(page, "Scores").locator(".point")).to_have_count(3)
    page.get_by_role("link", name="Its jobs").click()
    expect(page.get_by_role("link", name="in a sweep")).to_have_count(3)


def test_predictions_are_downloaded(page, embedded, trained):
    job = embedded.train(predict_spec(trained, put_frame(embedded, numbers(20)), ranks=1))
    page.goto(f"/#/jobs/{job.id}")
    table = embedded.http.get(f"/v1/jobs/{job.id}/predictions?format=csv").content
    assert download(page, "As CSV") == (f"{job.id}.csv", table)


@pytest.mark.slow
def test_the_workers_page_shows_load_and_stops_polling_while_hidden(page, embedded):
    def set_hidden(is_hidden):
        page.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            is_hidden,
        )

    record_fetches(page)
    with endless_job(embedded):
        page.goto("/#/workers")
        expect(page.locator("tbody")).to_contain_text("1 of 4")
        set_hidden(True)
        assert fetches_in_an_hour(page) == set()
    set_hidden(False)
    expect(page.locator("tbody")).to_contain_text("0 of 4")


def test_an_unknown_job_is_explained(page, embedded):
    page.goto("/#/jobs/job_absent")
    detail = embedded.http.get("/v1/jobs/job_absent").json()["detail"]
    expect(page.get_by_role("alert")).to_contain_text(detail)


@pytest.mark.parametrize("site", ["closed"], indirect=True)
def test_a_viewer_signs_in_downloads_and_signs_out(page, site):
    trained = site.train(small_spec(site))

    def sign_in(key):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")

    page.goto(f"/#/jobs/{trained.id}")
    sign_in("wrong")
    expect(page.locator("form").get_by_role("alert")).not_to_be_empty()
    sign_in(site.client.create_key("viewer").secret)
    assert len(download(page, "Download model")[1]) == trained.result.model.bytes

    with endless_job(site) as job:
        page.goto(f"/#/jobs/{job.id}")
        expect(page.get_by_role("status")).to_have_text("running")
        expect(button(page, "Cancel job")).to_have_count(0)

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_focused()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0
    assert not page.context.cookies()


@pytest.mark.slow
def test_the_docs_page_calls_the_api_and_needs_no_other_host(page):
    page.goto("/docs")
    page.get_by_text("/healthz").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("alive")


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_pages_forbid_inline_script_and_framing_and_are_not_in_the_schema(embedded, path):
    policy = embedded.http.get(path).headers["Content-Security-Policy"].split("; ")
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy)
    assert path not in embedded.http.get("/openapi.json").json()["paths"]
