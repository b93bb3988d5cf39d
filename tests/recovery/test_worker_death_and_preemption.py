"""The two recoveries that matter most, on Postgres, Redis and S3.

They are in the quick tier, and in one module so that they share one cluster. The rest of this
folder is slow.
"""

import pytest

from tests.support.faults import assert_ends_as, kill
from tests.support.jobs import ENDLESS, rounds_trained_by, wait_for_round


@pytest.mark.parametrize("rank", [0, 1])
def test_a_killed_worker_is_replaced_by_a_live_one(cluster, start, twin, rank):
    job = start()
    victim = job.attempts[0].ranks[rank].worker
    kill(cluster.processes[victim].pid)

    job = assert_ends_as(cluster, job, twin, ["worker_lost", "succeeded"])
    assert victim not in [each.worker for each in job.attempts[1].ranks]
    assert {each.name: each.state for each in cluster.client.workers()}[victim] == "lost"


def test_a_higher_priority_preempts_without_losing_a_round(cluster, start, spec, twin):
    job = start(max_restarts=0)
    urgent = cluster.client.submit(spec | {"priority": 1, "num_boost_round": ENDLESS})
    wait_for_round(cluster, urgent)
    trained = rounds_trained_by(cluster, job)
    cluster.client.cancel(urgent.id)

    job = assert_ends_as(cluster, job, twin, ["preempted", "succeeded"])
    assert job.attempts[1].start_round == trained
