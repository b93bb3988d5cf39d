"""Reservations that must match what really runs, and workers that must not be given jobs."""

import os
import signal

import pytest
from sqlalchemy import text

from tests.support.faults import frozen
from tests.support.jobs import ENDLESS, outcomes, wait_for, wait_for_round
from tests.support.reservations import database_of
from tests.support.tables import numbers, spec_for
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
def one_rank(cluster):
    return spec_for(cluster.client.upload(numbers()).uri, ranks=1)


def worker_named(cluster, name):
    return next(worker for worker in cluster.client.workers() if worker.name == name)


def test_a_job_whose_end_the_database_has_lost_runs_again(cluster, one_rank):
    job = cluster.train(one_rank)
    cluster.wait_until_idle()
    attempt = "SELECT id FROM attempts WHERE job_id = :id AND phase = 'run'"
    with database_of(cluster).write() as session:
        for statement in (
            "UPDATE jobs SET state = 'running', finished_at = NULL, result = NULL WHERE id = :id",
            f"UPDATE attempts SET ended_at = NULL, outcome = NULL WHERE id = ({attempt})",
            f"UPDATE ranks SET released_at = NULL WHERE attempt_id = ({attempt})",
        ):
            session.execute(text(statement), {"id": job.id})

    again = cluster.client.wait(job.id, timeout=40)
    assert outcomes(again) == ["reports_lost", "succeeded"]
    assert again.result.model.sha256 == job.result.model.sha256
    cluster.wait_until_idle()


def test_a_deleted_jobs_rank_keeps_its_reservation_until_it_exits(cluster, one_rank):
    job = wait_for_round(cluster, cluster.client.submit(one_rank | {"num_boost_round": ENDLESS}))
    name = job.attempts[0].ranks[0].worker
    with frozen(cluster.processes[name].pid):
        cluster.client.cancel(job.id)
        cluster.client.delete(job.id)
        assert worker_named(cluster, name).free.cpus == 0
    cluster.wait_until_idle()


def test_a_worker_on_which_every_rank_dies_is_avoided(cluster, one_rank):
    cluster.client.drain("w3")
    endless = one_rank | {"num_boost_round": ENDLESS}

    def worker_of(job):
        return job.attempts[-1].ranks[0].worker

    for _ in range(3):
        job = wait_for_round(cluster, cluster.client.submit(endless))
        assert worker_of(job) == "w1"
        os.kill(job.attempts[0].ranks[0].pid, signal.SIGKILL)
        assert worker_of(wait_for_round(cluster, job, attempt=2)) == "w2"
        cluster.client.cancel(job.id)
        cluster.wait_until_idle()

    assert worker_named(cluster, "w1").avoid_reason.code == "rank_lost"
    assert worker_of(cluster.train(one_rank)) == "w2"


def test_an_operators_drain_outlasts_a_crash_but_a_shutdowns_does_not(cluster):
    cluster.client.drain("w1")
    cluster.processes["w1"].kill()
    cluster.processes["w2"].terminate()
    for name in ("w1", "w2"):
        cluster.processes[name].wait()
        cluster.spawn_worker(name)
    for name in ("w1", "w2"):
        cluster.wait_for_log(name, "worker ready")

    assert [worker_named(cluster, name).state for name in ("w1", "w2")] == ["draining", "alive"]


def test_a_stopped_job_whose_checkpoints_are_all_damaged_fails_without_training(cluster, one_rank):
    endless = one_rank | {"num_boost_round": ENDLESS}
    job = wait_for_round(cluster, cluster.client.submit(endless))
    for name in ("w1", "w2", "w3"):
        cluster.client.drain(name)
    wait_for(cluster, job, lambda latest: latest.state == "queued", "it is evicted")
    checkpoints = [key for key in cluster.stored_keys() if f"/jobs/{job.id}/" in key]
    assert checkpoints
    for key in checkpoints:
        cluster.s3.write(key, b"damaged")
    cluster.client.stop(job.id)
    cluster.client.undrain("w1")

    until(lambda: cluster.client.job(job.id).state.is_final, "the job ends")
    ended = cluster.client.job(job.id)
    assert (ended.state, ended.progress.done) == ("failed", 0)
    assert ended.error.code == "checkpoint_damaged"
