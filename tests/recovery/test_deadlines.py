"""The timeouts that end a stuck job or attempt, and the detection of out-of-memory failures."""

import resource
import signal

import psutil
import pytest

from boostyard_workers.supervisor.exits import OomWatch
from tests.support.clusters import Embedded, Production
from tests.support.faults import down, unable_to_start_ranks
from tests.support.jobs import (
    ENDLESS,
    failure_of,
    outcomes,
    wait_for,
    wait_for_reason,
    wait_for_round,
)
from tests.support.tables import numbers, put_frame, spec_for
from tests.support.waiting import until

pytestmark = pytest.mark.slow

PROGRESS_SECONDS, STEP_SECONDS = 3, 9


@pytest.fixture(scope="module")
def short_timeout_cluster(tmp_path_factory):
    """A cluster of two 1-CPU workers whose timeouts are a few seconds long."""
    settings = {
        "join_timeout_seconds": 4,
        "progress_timeout_seconds": PROGRESS_SECONDS,
        "step_timeout_seconds": STEP_SECONDS,
        "yield_timeout_seconds": 1,
    }
    with Embedded(tmp_path_factory.mktemp("impatient"), workers=2, cpus=1, **settings) as cluster:
        yield cluster


@pytest.fixture
def cluster(short_timeout_cluster):
    yield short_timeout_cluster
    short_timeout_cluster.wait_until_idle()


@pytest.fixture(scope="module")
def uri(short_timeout_cluster):
    return put_frame(short_timeout_cluster, numbers())


ONE_ENDLESS_ROUND = {"num_parallel_tree": 10_000, "max_depth": 12}


def test_queueing_has_a_deadline(cluster, uri):
    job = failure_of(cluster, spec_for(uri, ranks=3, queue_timeout_seconds=2))
    assert job.error.code == "queue_timeout"
    assert "It needs 3 ranks" in job.error.message


def test_run_time_has_a_deadline(cluster, uri):
    job = failure_of(cluster, spec_for(uri, rounds=ENDLESS, timeout_seconds=1))
    assert (job.error.code, outcomes(job)) == ("run_timeout", ["run_timeout"])


def test_joining_the_group_has_a_deadline(cluster, uri):
    cluster.client.drain("local-2")
    job = cluster.client.submit(spec_for(uri, max_restarts=0))
    wait_for_reason(cluster, job, "exceeds_cluster")
    worker_pids = {each.name: each.pid for each in cluster.client.workers()}

    with unable_to_start_ranks(worker_pids["local-2"]):
        cluster.client.undrain("local-2")
        job = cluster.client.job(job.id, wait=60)
    assert job.error.code == "join_timeout"
    assert "rank 1 on worker 'local-2'" in job.error.message


def test_a_slow_round_hits_the_step_timeout_and_not_the_progress_timeout(cluster, uri):
    job = failure_of(cluster, spec_for(uri, params=ONE_ENDLESS_ROUND, max_restarts=0))
    assert job.error.code == "step_timeout"
    assert (job.finished_at - job.started_at).total_seconds() > STEP_SECONDS > PROGRESS_SECONDS


def test_eviction_has_a_deadline(cluster, uri):
    slow = cluster.client.submit(spec_for(uri, params=ONE_ENDLESS_ROUND, max_restarts=0))
    wait_for(
        cluster,
        slow,
        lambda latest: latest.attempts and latest.attempts[0].ranks[0].rows,
        "it trains",
    )

    cluster.train(spec_for(uri, priority=1))
    assert outcomes(cluster.client.cancel(slow.id))[0] == "preempted"


def test_a_rank_that_cannot_allocate_says_what_to_change(cluster, uri):
    job = cluster.client.submit(spec_for(uri, ranks=1, params=ONE_ENDLESS_ROUND, max_restarts=0))
    job = wait_for(
        cluster,
        job,
        lambda latest: latest.attempts and latest.attempts[0].ranks[0].rows,
        "it trains",
    )
    psutil.Process(job.attempts[0].ranks[0].pid).rlimit(resource.RLIMIT_DATA, (1, 1))

    error = cluster.client.job(job.id, wait=60).error
    assert error.code == "out_of_memory"
    assert "resources.memory_per_rank" in error.message


def test_a_sigkill_is_reported_as_out_of_memory_only_if_the_oom_counter_rose(tmp_path):
    counter = tmp_path / "memory.events"
    counter.write_text("oom 4\noom_kill 3\n")
    watch = OomWatch((tmp_path / "absent", counter))
    assert watch.cause_of(-signal.SIGKILL, "rank 0").code == "rank_lost"

    counter.write_text("oom 5\noom_kill 4\n")
    codes = [
        watch.cause_of(-each, "rank 0").code
        for each in (signal.SIGSEGV, signal.SIGKILL, signal.SIGKILL)
    ]
    assert codes == ["rank_lost", "out_of_memory", "rank_lost"]


def test_a_worker_that_cannot_reach_the_database_ends_its_ranks(tmp_path, postgres, redis, s3):
    with Production(tmp_path, postgres, redis, s3, workers=1, outage_timeout_seconds=5) as cluster:
        job = cluster.client.submit(spec_for(put_frame(cluster, numbers()), rounds=ENDLESS))
        pids = [rank.pid for rank in wait_for_round(cluster, job).attempts[0].ranks]
        with down(postgres):
            until(lambda: not any(map(psutil.pid_exists, pids)), "the ranks are ended")

        assert outcomes(wait_for_round(cluster, job, attempt=2)) == ["worker_disconnected", None]
