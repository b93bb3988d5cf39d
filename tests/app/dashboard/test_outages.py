"""What the dashboard does when the API is silent or stopped, or stops accepting the key."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.app.dashboard.browsing import (
    answering_with,
    banner,
    button,
    endless_job,
    lose_answer,
    sign_in,
    small_spec,
)
from tests.support.clusters import Embedded
from tests.support.teams import FIRST_KEY, new_member


@pytest.fixture
def own_service(tmp_path):
    with Embedded(tmp_path) as cluster:
        yield cluster


@pytest.mark.parametrize("site", ["proxied"], indirect=True)
def test_a_silent_api_is_noticed_and_the_page_recovers(page, site):
    page.clock.install()
    sign_in(page, FIRST_KEY)
    expect(page.locator("[aria-busy]")).to_have_count(0)

    with site.proxy.silent():
        with page.expect_request("**/v1/workers*"):
            page.get_by_role("link", name="Workers").click()
        page.clock.fast_forward(3000)
        expect(banner(page)).to_contain_text("The service")
        page.clock.fast_forward(7000)
        expect(banner(page).locator("span")).to_have_text(["The service does not answer."])
    site.proxy.close_connections()

    expect(page.get_by_role("table", name="Workers")).to_contain_text("local-1")
    expect(banner(page)).to_be_empty()


@pytest.mark.slow
@pytest.mark.parametrize("site", ["proxied"], indirect=True)
def test_the_page_recovers_although_the_silent_connections_stay_open(page, site):
    sign_in(page, FIRST_KEY, "/#/pools")
    with site.proxy.silent():
        expect(banner(page)).to_contain_text("The service is slow to answer.")
    expect(banner(page)).to_contain_text("The service does not answer.")
    expect(banner(page)).to_be_empty()


@pytest.mark.slow
@pytest.mark.parametrize("site", ["closed"], indirect=True)
def test_a_finished_jobs_page_notices_a_revoked_key(page, site):
    member = new_member(site)
    job = member.client.wait(member.client.submit(member.small_spec()).id)
    sign_in(page, member.key.secret, f"/#/jobs/{job.id}")
    expect(page.get_by_role("log")).not_to_be_empty()

    site.client.revoke_key(member.key.id)

    expect(page.locator(".sign-in").get_by_role("alert")).not_to_be_empty()
    expect(page.locator("#identity")).to_be_empty()
    page.get_by_label("API key").fill(new_member(site, project=member.key.project).key.secret)
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("succeeded")
    expect(banner(page)).to_be_empty()


@pytest.mark.slow
@pytest.mark.parametrize("site", ["own_service"], indirect=True)
def test_a_finished_jobs_page_notices_a_restart_and_clears_its_banner(page, site):
    job = site.train(small_spec(site))
    page.goto(f"/#/jobs/{job.id}")
    expect(page.locator(".plot .trace")).to_have_count(2)

    site.processes["serve"].terminate()
    site.processes["serve"].wait()
    expect(banner(page)).to_contain_text("The service does not answer.")
    button(page, "Download model").click()
    expect(banner(page)).to_contain_text("“Download model” failed.")
    site.spawn("serve", "serve", "--port", urlsplit(site.url).port)

    expect(banner(page)).to_be_empty()


@pytest.mark.slow
def test_repeating_a_request_whose_answer_was_lost_makes_one_job(page, embedded):
    with endless_job(embedded, checkpoint={"every_rounds": 5}) as job:
        page.goto(f"/#/jobs/{job.id}")
        page.wait_for_function("() => document.querySelector('.plot')?.data?.[0].x.length > 50")

    with answering_with(page, "**/resume", lose_answer):
        button(page, "Resume").click()
        expect(banner(page)).to_contain_text("“Resume” failed.")
    button(page, "Resume").click()

    expect(page.get_by_text("Resumed from")).to_contain_text(job.id)
    resumed = [each.id for each in embedded.client.jobs() if each.resumed_from == job.id]
    for job_id in resumed:
        embedded.client.cancel(job_id)
    assert resumed == [page.url.rpartition("/")[2]]
