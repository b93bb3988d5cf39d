import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import find_program

PATIENCE_MS = 60_000
"""It only keeps a failure from hanging."""

expect.set_options(timeout=PATIENCE_MS)


# Not for the session: while Playwright runs, no other test could start an event loop.
@pytest.fixture(scope="module")
def browser():
    chromium = find_program("chromium", "apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def site(request):
    return request.getfixturevalue(getattr(request, "param", "embedded"))


@pytest.fixture
def page(browser, site):
    """A tab that fails its test if it tries another origin, breaks the policy, or throws."""
    faults = []

    def check_origin(request):
        if not request.url.removeprefix("blob:").startswith((f"{site.url}/", "data:")):
            faults.append(f"It asked for {request.url}")

    def check_policy(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    with browser.new_context(base_url=site.url) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("request", check_origin)
        context.on("console", check_policy)
        context.on("weberror", lambda thrown: faults.append(thrown.error.stack))
        yield context.new_page()
    assert not faults
