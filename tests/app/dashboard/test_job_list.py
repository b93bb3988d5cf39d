"""The list of jobs: searching, filtering, and coming back to the same place."""

import re
import secrets

import pytest
from playwright.sync_api import expect

from tests.app.dashboard.browsing import button, sign_in, small_spec
from tests.support.tables import tune_spec
from tests.support.teams import new_member

JOBS = 130
on_closed = pytest.mark.parametrize("site", ["closed"], indirect=True)


class Crowd:
    """A project with many jobs. Job N is named `run N`, and labelled by N's remainders."""

    def __init__(self, cluster):
        self.member = new_member(cluster)
        self.key, self._spec = self.member.key.secret, self.member.small_spec()
        self.ids = [self.add(f"run {n}", two=str(n % 2), five=str(n % 5)) for n in range(JOBS)]

    def add(self, name, **labels):
        job = self.member.client.submit(self._spec | {"name": name, "labels": labels})
        self.member.http.post(f"/v1/jobs/{job.id}/cancel")
        return job.id


@pytest.fixture(scope="module")
def crowd(closed):
    return Crowd(closed)


def names(page):
    return page.locator("tbody .name")


def runs(numbers):
    return [f"run {number}" for number in sorted(numbers, reverse=True)]


@on_closed
def test_a_job_beyond_the_first_page_is_found_by_name_or_id(page, crowd):
    sign_in(page, crowd.key)
    expect(names(page)).to_have_count(50)
    search = page.get_by_label("Search")

    search.press_sequentially("RUN 7")
    expect(names(page)).to_have_text(runs([7, *range(70, 80)]))
    expect(search).to_be_focused()
    search.fill(crowd.ids[3][4:])
    expect(names(page)).to_have_text(["run 3"])
    page.reload()
    expect(search).to_have_value(crowd.ids[3][4:])
    expect(names(page)).to_have_text(["run 3"])
    search.fill("%")
    expect(page.get_by_text("No job matches")).to_be_visible()


@on_closed
def test_back_returns_to_the_same_filters_rows_and_place(page, crowd):
    sign_in(page, crowd.key, "/#/jobs?search=run&kind=train")
    for shown in (100, JOBS):
        button(page, "Show more").press("Enter")
        expect(names(page)).to_have_count(shown)
    link = page.get_by_role("link", name="run 12", exact=True)
    link.evaluate("link => link.scrollIntoView({block: 'center'})")
    top = link.bounding_box()["y"]

    link.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("run 12")
    assert page.evaluate("scrollY") == 0
    newer = [crowd.add("run again") for _ in range(3)]
    page.go_back()

    expect(link).to_be_focused()
    assert link.bounding_box()["y"] == pytest.approx(top, abs=2)
    expect(names(page)).to_have_count(JOBS + len(newer))
    expect(page.get_by_label("Search")).to_have_value("run")
    expect(page.get_by_label("Kind")).to_have_value("train")
    for job_id in newer:
        crowd.member.client.delete(job_id)


@on_closed
@pytest.mark.slow
def test_the_form_the_address_and_the_list_agree(page, crowd):
    def expect_labels(labels, numbers):
        chips = page.get_by_role("search").get_by_role("button", name="Remove the label")
        expect(chips).to_have_text([f"{label} \N{MULTIPLICATION SIGN}" for label in labels])
        query = "&".join(f"label={label.replace(':', '%3A')}" for label in labels)
        expect(page).to_have_url(re.compile(rf"#/jobs\??{query}$"))
        expect(names(page)).to_have_text(runs(numbers)[:50])

    sign_in(page, crowd.key, "/#/jobs")
    page.get_by_label("Add a label").fill("five:0")
    page.keyboard.press("Enter")
    expect_labels(["five:0"], range(0, JOBS, 5))
    page.get_by_role("link", name="two:0").first.click()
    expect_labels(["five:0", "two:0"], range(0, JOBS, 10))
    page.reload()
    expect_labels(["five:0", "two:0"], range(0, JOBS, 10))
    button(page, "Remove the label five:0").press("Enter")
    expect_labels(["two:0"], range(0, JOBS, 2))
    page.get_by_label("running").press("Space")
    expect(page.get_by_text("No job matches")).to_be_visible()

    page.go_back()
    expect_labels(["two:0"], range(0, JOBS, 2))
    expect(page.get_by_label("running")).not_to_be_checked()
    page.go_back()
    expect_labels(["five:0", "two:0"], range(0, JOBS, 10))
    page.go_back()
    page.go_back()
    expect_labels([], range(JOBS))
    page.goto("/#/jobs?kind=nonsense&state=odd&label=five:0")
    expect_labels(["five:0"], range(0, JOBS, 5))


def test_the_jobs_of_a_sweep_are_listed_only_on_request(page, embedded):
    name = secrets.token_hex(4)
    sweep = embedded.train(tune_spec(small_spec(embedded), trials=1, name=name))
    trial = sweep.result.trials[0].job_ids[0]
    trial_row = page.locator(f"tr[data-key={trial}]")

    page.goto("/#/jobs")
    expect(page.get_by_role("link", name=name)).to_be_visible()
    expect(trial_row).to_have_count(0)
    page.get_by_label("Show sweeps' jobs").press("Space")
    expect(trial_row).to_be_visible()
    page.go_back()
    expect(page.get_by_role("link", name=name)).to_be_visible()
    expect(trial_row).to_have_count(0)
    page.get_by_label("Search").fill(trial)
    expect(trial_row).to_be_visible()
    page.goto(f"/#/jobs?parent_id={sweep.id}")
    expect(page.get_by_text("Of the sweep")).to_be_visible()
    expect(trial_row).to_be_visible()
