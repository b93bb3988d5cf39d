"""Two API replicas that schedule jobs on the same workers at the same time."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clusters import Production
from tests.support.jobs import outcomes
from tests.support.reservations import assert_never_overbooked
from tests.support.tables import numbers, spec_for

pytestmark = pytest.mark.slow


def test_twenty_gangs_through_two_replicas_neither_deadlock_nor_overbook(
    tmp_path, postgres, redis, s3
):
    with Production(tmp_path, postgres, redis, s3, workers=2, cpus=1) as cluster:
        clients = [cluster.client]
        cluster.start_api("second-api")
        clients.append(cluster.client)
        spec = spec_for(clients[0].upload(numbers()).uri)

        def submit_here_and_wait_there(number):
            job = clients[number % 2].submit(spec)
            return clients[1 - number % 2].wait(job.id, timeout=200)

        with ThreadPoolExecutor(20) as pool:
            jobs = list(pool.map(submit_here_and_wait_there, range(20)))

        assert [outcomes(job) for job in jobs] == [["succeeded"]] * 20
        assert {tuple(sorted(rank.worker for rank in job.attempts[0].ranks)) for job in jobs} == {
            ("w1", "w2")
        }
        assert len({job.result.model.sha256 for job in jobs}) == 1
        cluster.wait_until_idle()
        assert_never_overbooked(cluster)
