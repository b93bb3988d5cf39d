"""A worker's idle children must not keep it from exiting."""

import psutil
import pytest

from boostyard_workers.child.entry import IDLE_NAME
from tests.support.clusters import Embedded
from tests.support.waiting import until


@pytest.mark.slow
def test_a_worker_with_spare_children_exits_when_it_is_asked_to(tmp_path):
    with Embedded(tmp_path, cpus=1) as cluster:
        until(lambda: cluster.rank_processes(IDLE_NAME), "a spare child waits")
        (pid,) = (worker.pid for worker in cluster.alive_workers().values())
        worker = psutil.Process(pid)

        worker.terminate()

        until(
            lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE,
            "the worker exits",
            timeout=20,
        )
