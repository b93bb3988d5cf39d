"""What a job's page says of its model and its trials, and the buttons that stop and resume it."""

import pytest
from playwright.sync_api import expect

from tests.app.dashboard.browsing import (
    MARKUP,
    assert_no_markup_was_parsed,
    button,
    open_as,
    region,
    small_spec,
)
from tests.support.faults import kill
from tests.support.jobs import ENDLESS, failure_of, wait_for_round
from tests.support.tables import numbers, put_frame, spec_for, tune_spec
from tests.support.waiting import until


def test_an_early_stopped_classifier_shows_its_best_round_metric_and_classes(page, embedded):
    frame = numbers(400)
    frame["label"] = frame["label"].map({0: MARKUP, 1: "yes"})
    spec = spec_for(
        put_frame(embedded, frame),
        ranks=1,
        rounds=500,
        data={"validation_fraction": 0.3},
        params={"eval_metric": ["logloss", "auc"]},
        early_stopping={"rounds": 5, "metric": "logloss"},
    )
    job = embedded.train(spec)
    result = job.result
    assert (result.stop_reason, result.watched_metric) == ("early_stopping", "logloss")
    score = f"{result.metrics['valid']['logloss']:.4f}"

    page.goto(f"/#/jobs/{job.id}")

    model = region(page, "Model")
    expect(model).to_contain_text(f"Best round{result.best_round}, where the model ends")
    expect(model).to_contain_text(f"watched logloss on valid, which was {score}")
    expect(model.locator(".chip")).to_have_text([MARKUP, "yes (positive)"])
    expect(page.locator(".tiles")).to_contain_text(f"Model's logloss{score}")
    expect(page.locator(".legend").first).to_contain_text(f"valid{score}")
    assert_no_markup_was_parsed(page)

    of_older_release = job.model_dump(mode="json")
    of_older_release["result"]["watched_metric"] = None
    of_older_release["spec"]["early_stopping"]["metric"] = None
    page.goto("/#/pools")
    open_as(page, of_older_release)
    expect(model).to_contain_text("watched auc on valid")


@pytest.mark.slow
def test_a_failed_job_is_resumed_and_then_stopped_by_keyboard(page, embedded):
    spec = small_spec(embedded, rounds=ENDLESS, max_restarts=0, checkpoint={"every_rounds": 5})
    job = wait_for_round(embedded, embedded.client.submit(spec), 50)
    until(lambda: list(embedded.client.checkpoints(job.id)), "it has a checkpoint")
    kill(job.attempts[0].ranks[0].pid)
    page.goto(f"/#/jobs/{job.id}")
    expect(page.get_by_role("status")).to_have_text("failed")

    button(page, "Resume").press("Enter")
    expect(page.get_by_text("Resumed from")).to_contain_text(job.id)
    button(page, "Stop").press("Enter")
    expect(button(page, "Let it run")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")

    expect(page.get_by_role("status")).to_have_text("succeeded")
    assert embedded.client.job(page.url.rpartition("/")[2]).result.stop_reason == "stopped"


@pytest.mark.slow
def test_a_job_without_a_checkpoint_says_why_it_cannot_be_resumed(page, embedded):
    job = failure_of(embedded, small_spec(embedded, label="absent"))
    page.goto(f"/#/jobs/{job.id}")
    expect(page.get_by_text("no checkpoint to resume from")).to_be_visible()
    expect(button(page, "Resume")).to_have_count(0)


@pytest.mark.slow
def test_a_large_sweep_shows_its_running_trials_first_with_their_jobs_states(page, embedded):
    client = embedded.client
    # Only one trial fits at a time, and none ends until the test stops it.
    train = small_spec(embedded, rounds=ENDLESS, resources={"cpus_per_rank": 4})
    sweep = client.submit(tune_spec(train, trials=24, parallel_trials=24))
    page.goto(f"/#/jobs/{sweep.id}")
    in_progress = region(page, "Trials in progress")

    def next_running():
        running = (job.id for job in client.jobs(parent_id=sweep.id, state="running"))
        return next(running, None)

    try:
        for _ in range(22):
            client.wait(client.stop(until(next_running, "a trial runs")).id)
        expect(in_progress.locator(".badge")).to_have_text(["running", "queued"])
        jobs = {client.job(t.job_ids[0]).state: t.number for t in client.trials(sweep.id)}
        expected = [f"Trial {jobs[state]}" for state in ("running", "queued")]
        expect(in_progress.get_by_role("link")).to_have_text(expected)
        expect(in_progress.get_by_role("link").first).to_be_in_viewport()

        button(page, "Stop").click()
        button(page, "Stop it").click()
        expect(page.get_by_role("status")).to_have_text("succeeded")
        expect(in_progress).to_have_count(0)
        button(page, "Show all 24").click()
        states = region(page, "Leaderboard").locator(".badge")
        expect(states).to_have_text(["succeeded"] * 22 + ["cancelled"] * 2)
    finally:
        embedded.http.post(f"/v1/jobs/{sweep.id}/cancel")
