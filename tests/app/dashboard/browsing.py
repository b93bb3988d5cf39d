"""Helpers that the dashboard's tests share."""

from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

from tests.support.jobs import ENDLESS
from tests.support.tables import numbers, put_frame, spec_for

MARKUP = '<img src=x onerror="window.ran=1"><a href="x">a</a><b>&amp;</b>'


def small_spec(cluster, **options):
    data = {"validation_fraction": 0.2}
    return spec_for(put_frame(cluster, numbers(400)), ranks=1, data=data, **options)


@contextmanager
def endless_job(cluster, **options):
    job = cluster.client.submit(small_spec(cluster, rounds=ENDLESS, **options))
    try:
        yield job
    finally:
        cluster.http.post(f"/v1/jobs/{job.id}/cancel")


def sign_in(page, key, path="/"):
    page.goto(path)
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    expect(page.locator("#identity b")).to_be_visible()


def open_as(page, job):
    """Open a job's page, with `job` as the API's answer in place of the real one."""
    page.route(f"**/v1/jobs/{job['id']}*", lambda route: route.fulfill(json=job))
    page.goto(f"/#/jobs/{job['id']}")


@contextmanager
def answering_with(page, pattern, handler):
    """Handle the matching requests with `handler` during the block."""
    page.route(pattern, handler)
    yield
    page.unroute(pattern)


def lose_answer(route):
    """Let the service accept a job, but make the page's request fail."""
    assert route.fetch().status == 202
    route.abort()


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def banner(page):
    return page.locator("#problems")


def download(page, name):
    with page.expect_download() as started:
        button(page, name).press("Enter")
    return started.value.suggested_filename, Path(started.value.path()).read_bytes()


def assert_no_markup_was_parsed(page):
    """Assert that no `MARKUP` became elements, in the page, its charts or its frames."""
    for frame in page.frames:
        expect(frame.locator("main img, main a[href=x], .plot a")).to_have_count(0)
    assert page.evaluate("window.ran") is None
