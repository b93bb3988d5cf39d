"""Fixtures that open the dashboard in Chromium through Playwright."""

import copy
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.proxy import Proxy
from tests.support.servers import LOOPBACK, find_program

TIMEOUT_MS = 60_000
"""Generous, because its only purpose is to keep a failing test from hanging."""

PLAIN_HOST = "dashboard.test"
"""A name that Chromium takes for another machine's, although it is told to find it on loopback."""

expect.set_options(timeout=TIMEOUT_MS)


# The scope is not "session", because no other test can start an event loop while Playwright runs.
@pytest.fixture(scope="module")
def browser():
    chromium = find_program("chromium", "apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=[f"--host-resolver-rules=MAP {PLAIN_HOST} {LOOPBACK}"]
        )


@pytest.fixture
def on_plain_http(closed):
    """`closed` at an address where the browser withholds the features that need HTTPS."""
    site = copy.copy(closed)
    site.url = closed.url.replace(LOOPBACK, PLAIN_HOST)
    return site


@pytest.fixture
def proxied(closed):
    """`closed` behind a `proxy` that can go silent. Its clients do not use the proxy."""
    with Proxy(SimpleNamespace(host=LOOPBACK, port=urlsplit(closed.url).port)) as proxy:
        site = copy.copy(closed)
        site.proxy, site.url = proxy, proxy.url_for(closed.url)
        yield site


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
