"""A finished trial hands its reservation to the next job of its sweep, if that is fair."""

import pytest
from sqlalchemy import update

from boostyard.views import JobState, Notice
from boostyard_app.cluster import workers
from boostyard_app.common import messages
from boostyard_app.db.database import now
from boostyard_app.db.tables import Job, Project
from boostyard_app.execution import ranks
from boostyard_app.scheduling import handover, placement, scheduler
from tests.support.simulation import SimulatedCluster

IDLE = messages.Exited(cause=Notice(code="attempt_over", message="The attempt had ended."))
FINISHED = messages.Finished(booster=None, result={"stop_reason": "completed", "rounds": 1})


def add_trial(simulated, sweep="job_sweep", **fields):
    job_id = simulated.add_job(**fields)
    with simulated.db.write() as session:
        session.execute(update(Job).where(Job.id == job_id).values(parent_id=sweep))
    return job_id


@pytest.fixture
def running(simulated):
    """The claim of a trial that holds the only CPU."""
    simulated.add_worker("w1", cpus=1)
    return simulated.start(add_trial(simulated))


def finish(simulated, claim, last=FINISHED):
    return handover.record_last_reports(simulated.db, claim, [last, IDLE])


@pytest.mark.parametrize("on_postgres", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_oldest_waiting_trial_takes_over(simulated, on_postgres, request):
    if on_postgres:
        simulated = SimulatedCluster(request.getfixturevalue("postgres").new_database())
    simulated.add_worker("w1", cpus=1)
    claim = simulated.start(add_trial(simulated))
    (before,) = simulated.ranks_of(claim.job_id)
    second, third = add_trial(simulated), add_trial(simulated)

    assignment = finish(simulated, claim)
    (after,) = simulated.ranks_of(second)
    assert (assignment.job_id, assignment.rank_id, assignment.attempt) == (second, after.id, 1)
    assert (after.cpus, after.memory_bytes) == (before.cpus, before.memory_bytes)
    assert [simulated.job(each).state for each in (claim.job_id, second, third)] == [
        "succeeded",
        "running",
        "queued",
    ]
    assert (simulated.ranks_of(claim.job_id), simulated.worker("w1").free.cpus) == ([], 0)


def lower_quota(simulated):
    with simulated.db.write() as session:
        session.execute(update(Project).values(cpus=0))


REASONS_TO_GIVE_WAY = {
    "a higher priority": lambda simulated: simulated.add_job(priority=1),
    "the same priority": lambda simulated: simulated.add_job(),
    "another sweep": lambda simulated: add_trial(simulated, sweep="job_other"),
    "a drain": lambda simulated: workers.set_draining(simulated.db, "w1", True),
    "a lowered quota": lower_quota,
}


@pytest.mark.parametrize("reason", REASONS_TO_GIVE_WAY)
def test_the_reservation_is_released_for(simulated, running, reason):
    simulated.report(running, messages.Loaded(ranks=[]))
    waiting = add_trial(simulated)
    REASONS_TO_GIVE_WAY[reason](simulated)

    assert finish(simulated, running) is None
    assert simulated.job(running.job_id).state is JobState.SUCCEEDED
    assert (simulated.job(waiting).state, simulated.worker("w1").free.cpus) == ("queued", 1)


@pytest.mark.parametrize("other", [{"priority": -1}, {"resources": {"ranks": 9}}])
def test_a_job_that_could_not_have_the_reservation_changes_nothing(simulated, running, other):
    simulated.add_job(**other)
    waiting = add_trial(simulated)
    simulated.schedule()
    assert finish(simulated, running).job_id == waiting


@pytest.mark.parametrize(
    "larger", [{"params": {"max_bin": 1000}}, {"resources": {"cpus_per_rank": 2}}]
)
def test_a_trial_that_needs_more_is_left_to_the_scheduler(simulated, running, larger):
    add_trial(simulated, **larger)
    assert finish(simulated, running) is None


def test_a_trial_is_not_handed_to_a_worker_that_has_declined_it(simulated, running):
    declined = add_trial(simulated)
    with simulated.db.write() as session:
        session.execute(update(Job).where(Job.id == declined).values(declined_by=["w1"]))
    assert finish(simulated, running) is None


def test_a_handover_counts_as_its_projects_turn(simulated, running):
    second, third = add_trial(simulated), add_trial(simulated)
    with simulated.db.write() as session:
        session.add(Project(name="other", last_started_at=now(session)))
    successor = ranks.Claim.of("w1", finish(simulated, running))
    rival = simulated.add_job()
    with simulated.db.write() as session:
        session.execute(update(Job).where(Job.id == rival).values(project="other"))

    assert finish(simulated, successor) is None
    simulated.schedule()
    states = [simulated.job(each).state for each in (second, rival, third)]
    assert states == ["succeeded", "running", "queued"]


def test_a_failed_trial_hands_nothing_over(simulated, running):
    add_trial(simulated)
    failed = messages.Failed(error=Notice(code="training_failed", message="It broke."))
    assert finish(simulated, running, failed) is None
    assert simulated.worker("w1").free.cpus == 1


def test_a_handover_whose_answer_is_lost_restarts_the_next_trial_uncharged(simulated, running):
    second, third = add_trial(simulated), add_trial(simulated)
    finish(simulated, running)
    assert finish(simulated, running) is None
    ranks.repair(simulated.db, "w1", claims=[])

    assert simulated.outcomes(second) == [("reports_lost", False)]
    assert (simulated.outcomes(third), simulated.worker("w1").free.cpus) == ([], 1)


def test_a_handover_does_not_undo_the_schedulers_decision(simulated, running, monkeypatch):
    waiting = add_trial(simulated)
    unprepared, real_place = simulated.add_job(JobState.PREPARING), placement.place

    def place_slowly(*arguments):
        assert finish(simulated, running).job_id == waiting
        return real_place(*arguments)

    monkeypatch.setattr(placement, "place", place_slowly)
    scheduler.schedule(simulated.db)
    assert len(simulated.ranks_of(unprepared)) == 1


def test_the_scheduler_runs_again_if_a_handover_took_its_choice(simulated, running, monkeypatch):
    simulated.add_worker("w2", cpus=1)
    second, third, real_place = add_trial(simulated), add_trial(simulated), placement.place

    def place_slowly(*arguments):
        monkeypatch.setattr(placement, "place", real_place)
        finish(simulated, running)
        return real_place(*arguments)

    monkeypatch.setattr(placement, "place", place_slowly)
    assert scheduler.schedule(simulated.db) == 0
    scheduler.schedule(simulated.db)
    assert [rank.worker for job in (second, third) for rank in simulated.ranks_of(job)] == [
        "w1",
        "w2",
    ]
