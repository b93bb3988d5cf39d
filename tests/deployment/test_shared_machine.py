"""Workers that share a state folder, or that run in a container which the kernel kills whole."""

import sys
from pathlib import Path

import psutil
import pytest

from tests.deployment.pretend_cgroups import make_cgroups
from tests.support.clusters import Embedded
from tests.support.jobs import ENDLESS, outcomes, wait_for, wait_for_round
from tests.support.tables import numbers, put_frame, spec_for
from tests.support.waiting import until

pytestmark = pytest.mark.slow

GIB = 1 << 30


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("shared-machine"), workers=0) as cluster:
        yield cluster


def name_once_ready(cluster, process):
    return cluster.wait_for_log(process, r'"name": "([^"]+)".*worker ready')[1]


def test_an_unnamed_worker_gets_its_name_back_and_removes_only_dead_scratch(cluster):
    scratch = cluster.folder / "state/scratch"
    for process in ("doomed", "survivor"):
        cluster.spawn(process, "worker")
    doomed, survivor = (name_once_ready(cluster, process) for process in ("doomed", "survivor"))
    assert doomed != survivor
    folders = [next(scratch.glob(f"{name}*/")) for name in (doomed, survivor)]
    files = [folder / "page" for folder in (*folders, scratch / "old-release")]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.touch()

    cluster.processes["doomed"].kill()
    cluster.processes["doomed"].wait()
    cluster.spawn("restarted", "worker")
    restarted = name_once_ready(cluster, "restarted")
    for process in ("restarted", "survivor"):
        cluster.processes[process].kill()
    assert [file.exists() for file in files] == [False, True, True]
    assert restarted == doomed


def test_a_rank_is_ended_for_lack_of_memory_before_its_container_is_killed(cluster):
    def use_memory(used):
        files = {"memory.oom.group": 1, "memory.max": 2 * GIB, "memory.swap.max": 0}
        return make_cgroups(cluster.folder, "0::/", files | {"memory.current": used})

    script = Path(__file__).with_name("pretend_cgroups.py")
    command = [sys.executable, script, use_memory(GIB), "worker", "--name", "pod", "--cpus", 2]
    cluster.spawn_command("pod", command)
    cluster.wait_for_log("pod", "(?s)singleProcessOOMKill.*worker ready")
    for name in cluster.alive_workers().keys() - {"pod"}:
        cluster.client.drain(name)
    assert cluster.alive_workers()["pod"].memory_bytes == 2 * GIB
    spec = spec_for(put_frame(cluster, numbers()), ranks=1, rounds=ENDLESS, max_restarts=0)
    job = wait_for_round(cluster, cluster.client.submit(spec))

    use_memory(2 * GIB - 1)
    job = wait_for(cluster, job, lambda latest: latest.error, "the job fails")
    assert outcomes(job) == ["out_of_memory"]
    assert "about to run out of memory, so rank 0 on worker 'pod' was ended" in job.error.message
    until(lambda: not psutil.pid_exists(job.attempts[0].ranks[0].pid), "the rank has exited")
    assert "pod" in cluster.alive_workers()
