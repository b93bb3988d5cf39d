"""Recovery when a rank, tracker, fork server or worker is killed or frozen."""

import psutil
import pytest

from tests.support.faults import (
    assert_matches_reference,
    fork_server_of,
    frozen,
    kill,
    unable_to_start_ranks,
)
from tests.support.jobs import (
    ENDLESS,
    outcomes,
    wait_for,
    wait_for_reason,
    wait_for_round,
    warnings_of,
)
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("rank", [0, 1])
def test_a_killed_rank_restarts_from_the_last_checkpoint(cluster, start_job, reference, rank):
    job = start_job()
    kill(job.attempts[0].ranks[rank].pid)

    job = assert_matches_reference(cluster, job, reference, ["rank_lost", "succeeded"])
    assert job.attempts[1].start_round >= 20
    assert not warnings_of(job)
    (restart,) = [each for each in cluster.client.events(job.id) if each.code == "rank_lost"]
    assert f"rank {rank} on worker" in restart.message
    assert "signal 9" in restart.message


def test_a_killed_tracker_restarts_the_gang(cluster, start_job, reference):
    job = start_job()
    # A rank is frozen because a group that has formed could otherwise finish without its tracker.
    with frozen(job.attempts[0].ranks[1].pid):
        kill(job.attempts[0].tracker.pid)
        wait_for(cluster, job, lambda latest: latest.attempts[0].outcome, "the attempt ends")

    assert_matches_reference(cluster, job, reference, ["tracker_lost", "succeeded"])


def test_a_killed_fork_server_is_started_again(cluster, start_job, reference):
    job = start_job()
    fork_server_of(cluster.processes[job.attempts[0].ranks[0].worker].pid).kill()

    assert_matches_reference(cluster, job, reference, ["rank_lost", "succeeded"])


def test_preparing_is_retried_on_another_worker_when_its_worker_is_killed(cluster, spec, reference):
    with frozen(cluster.s3.process.pid):
        job = cluster.client.submit(spec)
        (preparer,) = until(cluster.rank_processes, "preparing has begun")
        preparer.parent().parent().kill()

    assert_matches_reference(cluster, job, reference, ["succeeded"])
    events = [(each.code, each.state) for each in cluster.client.events(job.id)]
    assert events[1:3] == [("worker_lost", "preparing"), ("prepared", "queued")]


def test_a_rank_killed_while_the_group_forms_restarts_the_gang(cluster, spec, reference):
    for name in ("w2", "w3"):
        cluster.client.drain(name)
    job = wait_for_reason(cluster, cluster.client.submit(spec), "exceeds_cluster")

    with unable_to_start_ranks(cluster.processes["w2"].pid):  # So rank 0 waits for rank 1.
        cluster.client.undrain("w2")
        job = wait_for(
            cluster, job, lambda latest: latest.attempts and latest.attempts[0].tracker, "a tracker"
        )
        first = psutil.Process(job.attempts[0].ranks[0].pid)
        tracker = psutil.Process(job.attempts[0].tracker.pid)
        ports = {each.laddr.port for each in tracker.net_connections()}

        def has_dialled():
            return any(each.raddr and each.raddr.port in ports for each in first.net_connections())

        until(has_dialled, "rank 0 has dialled the tracker")
        first.kill()
        wait_for(cluster, job, lambda latest: latest.attempts[0].outcome, "the attempt ends")

    assert_matches_reference(cluster, job, reference, ["rank_lost", "succeeded"])


def test_a_frozen_rank_is_reported_and_the_gang_restarts(cluster, start_job, reference):
    job = start_job()
    with frozen(job.attempts[0].ranks[1].pid):
        assert_matches_reference(cluster, job, reference, ["no_progress", "succeeded"])

    (restart,) = [each for each in cluster.client.events(job.id) if each.code == "no_progress"]
    assert "rank 1" in restart.message


def test_late_reports_from_a_worker_that_was_marked_lost_are_ignored(cluster, start_job, reference):
    job = start_job()
    leader = job.attempts[0].ranks[0]
    # Only the worker is frozen. Its rank keeps training, and the rank's reports go unread.
    with frozen(cluster.processes[leader.worker].pid):
        wait_for_round(cluster, job, attempt=2)
        written_before = list(cluster.client.logs(job.id))
    until(lambda: leader.worker in cluster.alive_workers(), "the worker has rejoined")

    job = assert_matches_reference(cluster, job, reference, ["worker_lost", "succeeded"])
    assert "/attempt-2/" in job.result.model.uri
    assert {each.attempt for each in cluster.client.checkpoints(job.id)} == {2}
    late = [line for line in cluster.client.logs(job.id) if line not in written_before]
    assert (1, 0) not in [(line.attempt, line.rank) for line in late]


def test_restarts_back_off_and_stop_at_max_restarts(cluster, spec):
    job = cluster.client.submit(spec | {"num_boost_round": ENDLESS, "max_restarts": 2})
    for attempt in (1, 2, 3):
        kill(wait_for_round(cluster, job, attempt=attempt).attempts[-1].ranks[0].pid)

    job = cluster.client.job(job.id, wait=60)
    assert (job.state, outcomes(job)) == ("failed", ["rank_lost"] * 3)
    assert job.error.message.endswith("After 2 restarts, max_restarts allows no more.")
    assert (job.attempts[2].started_at - job.attempts[1].ended_at).total_seconds() >= 1
    cluster.wait_until_idle()
