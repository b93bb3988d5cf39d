"""What holds for every page: it fits a phone, and shows only what the key's role may do.

Set SCREENSHOT_DIR to a folder to get a picture of each page at each width.
"""

import os
import re

import pytest
from playwright.sync_api import expect

from tests.app.dashboard.browsing import MARKUP, assert_no_markup_was_parsed, button, sign_in
from tests.support.jobs import ENDLESS, wait_for_round
from tests.support.tables import mixed, spec_for
from tests.support.teams import new_member

pytestmark = pytest.mark.parametrize("site", ["closed"], indirect=True)

LONG_NAME = "customer_lifetime_value_" * 4
CHANGING = re.compile(
    "New job|Cancel job|Stop|Resume|Register|Make a report|Promote|Evaluate|Train on|Send again"
)


class Project:
    """A project with something on every page. Its names are long, and some hold markup."""

    def __init__(self, cluster):
        self.admin = admin = new_member(cluster, "admin")
        client = admin.client

        def run(spec):
            return client.wait(client.submit(spec).id).id

        hook = client.create_webhook(f"{cluster.receiver.url}/{LONG_NAME}", ["job.succeeded"])
        uri = client.upload(mixed(400).rename(columns={"x1": LONG_NAME, "x2": MARKUP})).uri
        spec = spec_for(uri, ranks=1, data={"validation_fraction": 0.2}, labels={"team": LONG_NAME})
        first = run(spec | {"name": LONG_NAME, "early_stopping": {"rounds": 3}})
        second = run(spec | {"name": MARKUP, "params": {"max_depth": 2}})
        preset = run({"kind": "tune", "preset": "fast", "trials": 2, "train": spec})
        report = run({"kind": "evaluate", "model": first, "slices": ["region"]})
        scores = run({"kind": "predict", "model": first, "data": {"input": uri}})
        columns = run({"kind": "inspect", "data": {"input": uri}})
        self.endless = spec | {"num_boost_round": ENDLESS, "checkpoint": {"every_rounds": 1}}
        cancelled = client.cancel(wait_for_round(admin, client.submit(self.endless), 50).id).id
        for version, job in enumerate((first, preset), 1):
            client.register_model(LONG_NAME, job)
            client.set_alias(LONG_NAME, "production", version)

        self.pages = {
            "jobs": ("jobs", "tbody tr"),
            "train": (f"jobs/{first}", ".plot .trace"),
            "cancelled": (f"jobs/{cancelled}", ".plot .trace"),
            "preset": (f"jobs/{preset}", ".plot .trace"),
            "report": (f"jobs/{report}", "iframe[style]"),
            "predict": (f"jobs/{scores}", ".log > div"),
            "inspect": (f"jobs/{columns}", ".log > div"),
            "compare": (f"compare?job={first}&job={second}&job={preset}", ".plot .trace"),
            "models": ("models", "tbody tr"),
            "model": (f"models/{LONG_NAME}", "table[aria-label=Versions]"),
            "workers": ("workers", "tbody tr"),
            "pools": ("pools", "tbody tr"),
        }
        """For each page that any role may open, its address and a selector of its last part."""
        self.restricted_pages = {
            "new-job": ("new", ".drop-zone"),
            "new-job-form": (f"new?columns={columns}", ".start"),
            "webhooks": ("webhooks", "tbody tr"),
            "deliveries": (f"webhooks/{hook.id}", "tbody button"),
        }


@pytest.fixture(scope="module")
def project(closed):
    return Project(closed)


def visit(page, address, last_part):
    page.evaluate("document.querySelector('main').replaceChildren()")
    page.goto(f"/#/{address}")
    expect(page.locator(last_part).first).to_be_attached()
    expect(page.locator("[aria-busy]")).to_have_count(0)


@pytest.mark.parametrize("width", [390, pytest.param(1280, marks=pytest.mark.slow)])
def test_nothing_scrolls_sideways(page, project, width):
    def check(name):
        if folder := os.environ.get("SCREENSHOT_DIR"):
            page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=name != "dialog")
        # A card hides what overflows it, so a part that is too wide would only be cut off.
        too_wide = page.evaluate(
            """() => [...document.querySelectorAll("html, .card, .tiles, .scroller, .log")]
                .filter((each) => each.scrollWidth > each.clientWidth + 1)
                .map((each) => each.ariaLabel ?? each.textContent.slice(0, 40))"""
        )
        assert too_wide == [], name
        # A report's widest tables scroll within their own boxes, but the report itself must not.
        for report in page.frames[1:]:
            assert report.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert_no_markup_was_parsed(page)

    page.set_viewport_size({"width": width, "height": 844})
    page.goto("/")
    expect(page.get_by_label("API key")).to_be_visible()
    check("sign-in")
    sign_in(page, project.admin.key.secret, "/#/pools")
    for name, where in (project.pages | project.restricted_pages).items():
        visit(page, *where)
        check(name)
    visit(page, *project.pages["model"])
    button(page, "Promote version 1").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    check("dialog")


@pytest.mark.slow
@pytest.mark.parametrize("role", ["viewer", "member"])
def test_a_role_is_shown_and_is_offered_only_what_it_may_do(page, site, project, role):
    key = new_member(site, role, project.admin.key.project).key
    sign_in(page, key.secret, "/#/pools")
    expect(page.get_by_role("banner")).to_contain_text(f"{key.project} · {role}")
    expect(page.get_by_role("link", name="Webhooks")).to_have_count(0)
    client = project.admin.client
    running = wait_for_round(project.admin, client.submit(project.endless))
    offered = set()

    try:
        for where in [(f"jobs/{running.id}", ".log > div"), *project.pages.values()]:
            visit(page, *where)
            if role == "member" and where == project.pages["cancelled"]:
                expect(button(page, "Resume")).to_be_visible()
            if role == "member" and where == project.pages["train"]:
                expect(button(page, "Make a report")).to_be_visible()
            texts = page.locator("main :is(button, a.button)").all_inner_texts()
            offered |= set(CHANGING.findall("\n".join(texts)))
            client.cancel(running.id)
    finally:
        client.cancel(running.id)

    for_members = set(CHANGING.pattern.split("|")) - {"Send again"}
    assert offered == (for_members if role == "member" else set())
    page.goto("/#/webhooks")
    expect(page.get_by_text("needs a key with the role admin")).to_be_visible()
    page.goto("/#/new")
    expect(page.get_by_role("heading", level=1)).to_have_text(
        "New job" if role == "member" else "Not allowed"
    )


@pytest.mark.slow
def test_the_pools_page_shows_what_the_api_says(page, site, project):
    sign_in(page, project.admin.key.secret, "/#/pools")
    site.wait_until_idle()
    pool = site.client.pool("default")
    cells = [re.compile("^default"), re.compile("^4 CPUs · "), "1", "0"]
    expect(page.locator("tbody td")).to_have_text([*cells, str(pool.desired_workers), "0 or more"])
