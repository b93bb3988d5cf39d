"""Telling a faulty or outdated worker from a faulty job."""

from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from boostyard.views import JobState, Notice
from boostyard_app.cluster import workers
from boostyard_app.common import messages
from boostyard_app.db.tables import Job, Worker, WorkerFault
from boostyard_app.execution import ranks, worker_faults

FINISHED = messages.Finished(booster=None, result={"stop_reason": "completed", "rounds": 1})
EXITED = messages.Exited(cause=Notice(code="attempt_over", message=""))
EITHER_PHASE = pytest.mark.parametrize("state", [JobState.PREPARING, JobState.QUEUED])


@pytest.fixture
def two_workers(simulated):
    for name in ("w1", "w2"):
        simulated.add_worker(name)
    return simulated


def succeed(simulated, **fields):
    """Run a new job to its end, and return the worker that it ran on."""
    claim = simulated.start(simulated.add_job(**fields))
    simulated.report(claim, FINISHED, EXITED)
    return claim.incarnation


@EITHER_PHASE
def test_a_job_restarts_on_another_worker_than_the_one_where_its_rank_died(two_workers, state):
    job_id = two_workers.add_job(state)
    assert two_workers.fail(job_id, "rank_lost") == "w1"
    assert two_workers.start(job_id).incarnation == "w2"
    assert two_workers.worker("w1").avoid_reason is None


@EITHER_PHASE
def test_a_known_fault_of_the_worker_is_not_charged_and_the_worker_is_avoided(two_workers, state):
    job_id = two_workers.add_job(state, max_restarts=0)
    two_workers.fail(job_id, "worker_disk_failed")

    assert two_workers.outcomes(job_id) == [("worker_disk_failed", False)]
    assert two_workers.worker("w1").avoid_reason.code == "worker_disk_failed"
    others = [two_workers.add_job(state) for _ in range(3)]
    two_workers.schedule()
    placed = [rank.worker for each in (job_id, *others) for rank in two_workers.ranks_of(each)]
    assert placed == ["w2", "w2"]


def test_three_failures_in_a_row_make_a_worker_avoided_until_it_is_undrained(two_workers):
    for _ in range(3):
        assert two_workers.worker("w1").avoid_reason is None
        assert two_workers.fail(two_workers.add_job(max_restarts=0), "rank_lost") == "w1"

    assert "3 ranks in a row failed here" in two_workers.worker("w1").avoid_reason.message
    assert succeed(two_workers) == "w2"
    workers.set_draining(two_workers.db, "w1", False)
    assert succeed(two_workers) == "w1"


def test_a_success_clears_a_workers_failures(two_workers):
    for _ in range(3):
        two_workers.fail(two_workers.add_job(max_restarts=0), "rank_lost")
        assert succeed(two_workers) == "w1"


def test_a_job_that_fits_only_with_an_avoided_worker_still_runs(two_workers):
    two_workers.fail(two_workers.add_job(max_restarts=0), "gpu_failed")
    two_workers.add_job()
    job_id = two_workers.add_job(priority=1, resources={"ranks": 2, "cpus_per_rank": 2})
    two_workers.schedule()
    assert {rank.worker for rank in two_workers.ranks_of(job_id)} == {"w1", "w2"}


def test_a_job_that_fills_every_workers_disk_fails_in_the_end(two_workers):
    job_id = two_workers.add_job(max_restarts=1)
    for _ in range(5):
        two_workers.fail(job_id, "worker_disk_failed")

    assert [charged for _, charged in two_workers.outcomes(job_id)][:4] == [False] * 3 + [True]
    assert two_workers.job(job_id).error.code == "worker_disk_failed"


def test_an_avoidance_doubles_when_the_worker_fails_again_and_has_a_limit():
    start, cause = datetime(2030, 1, 1, tzinfo=UTC), Notice(code="gpu_failed", message="ECC")
    faults, minutes = [], []
    for _ in range(6):
        # One fault often ends several ranks, which must not lengthen the avoidance.
        faults += [WorkerFault(worker="w", job_id="job", cause=cause, at=start)] * 2
        until = worker_faults.avoided(faults, start)["w"].until
        minutes.append((until - start) / timedelta(minutes=1))
        assert worker_faults.avoided(faults, until) == {}
        start = until
    assert minutes == [1, 2, 4, 8, 16, 16]


@EITHER_PHASE
def test_a_job_that_every_worker_is_too_old_for_waits_for_a_newer_one(two_workers, state):
    job_id = two_workers.add_job(state, max_restarts=0)
    with two_workers.db.write() as session:
        session.execute(update(Job).values(spec=two_workers.job(job_id).spec | {"added_later": 1}))
    for expected in ("w1", "w2"):
        two_workers.schedule()
        (rank,) = two_workers.ranks_of(job_id)
        assert (rank.worker, ranks.claim(two_workers.db, rank.worker, rank.id)) == (expected, None)

    two_workers.schedule()
    assert two_workers.job(job_id).reason.code == "needs_newer_worker"
    two_workers.add_worker("w2", incarnation="upgraded")
    two_workers.schedule()
    assert [rank.incarnation for rank in two_workers.ranks_of(job_id)] == ["upgraded"]


def test_a_newer_checkpoint_is_left_to_others_but_a_newer_model_file_fails(two_workers):
    resuming = two_workers.add_job(max_restarts=0)
    assert [two_workers.fail(resuming, "format_newer") for _ in range(2)] == ["w1", "w2"]
    assert two_workers.job(resuming).state is JobState.QUEUED

    preparing = two_workers.add_job(JobState.PREPARING)
    two_workers.fail(preparing, "format_newer")
    assert two_workers.job(preparing).error.code == "format_newer"


def test_a_job_that_an_old_scheduler_sends_back_to_the_same_worker_fails(two_workers):
    claim = two_workers.start(two_workers.add_job())
    with two_workers.db.write() as session:
        session.execute(update(Job).values(declined_by=[claim.incarnation]))
    two_workers.report(claim, messages.Failed(error=Notice(code="format_newer", message="")))
    assert two_workers.job(claim.job_id).state is JobState.FAILED


def test_a_worker_that_an_old_replica_undrained_restarts_undrained(simulated):
    info, _ = simulated.add_worker("w1")
    workers.set_draining(simulated.db, "w1", True)
    with simulated.db.write() as session:
        session.execute(update(Worker).values(draining=False))
    workers.begin_shutdown(simulated.db, info)
    simulated.add_worker("w1", incarnation="next")
    assert simulated.worker("w1").state == "alive"


def test_a_queued_job_of_an_unknown_kind_is_left_to_a_newer_replica(two_workers):
    job_id = two_workers.add_job()
    with two_workers.db.write() as session:
        session.execute(update(Job).values(kind="explain"))
    two_workers.schedule()
    assert two_workers.job(job_id).state is JobState.QUEUED
