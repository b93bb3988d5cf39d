"""Fixtures that open the dashboard in Chromium through Playwright."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import find_program

TIMEOUT_MS = 60_000
"""Generous, because its only purpose is to keep a failing test from hanging."""

expect.set_options(timeout=TIMEOUT_MS)


# The scope is not "session", because no other test can start an event loop while Playwright runs.
@pytest.fixture(scope="module")
def browser():
    chromium = find_program("chromium", "apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def site(request):
    """The cluster that `page` opens: `embedded`, or the fixture named by an indirect parameter."""
    return request.getfixturevalue(getattr(request, "param", "embedded"))


@pytest.fixture
def page(browser, site):
    """A browser tab on `site`.

    The test fails if the page requests another origin, violates its Content Security Policy, or
    throws an uncaught error.
    """
    faults = []

    def check_origin(request):
        if not request.url.removeprefix("blob:").startswith((f"{site.url}/", "data:")):
            faults.append(f"It asked for {request.url}")

    def check_policy(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    with browser.new_context(base_url=site.url) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.on("request", check_origin)
        context.on("console", check_policy)
        context.on("weberror", lambda thrown: faults.append(thrown.error.stack))
        yield context.new_page()
    assert not faults
