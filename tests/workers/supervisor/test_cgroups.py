"""A worker's limits under each layout of cgroups, and its guard against being killed as a group."""

import os
import signal
from types import SimpleNamespace

import psutil
import pytest
from structlog.testing import capture_logs

from boostyard_workers.agent import discovery
from boostyard_workers.supervisor import cgroups
from boostyard_workers.supervisor.exits import OomWatch
from boostyard_workers.supervisor.memory_guard import MemoryGuard
from tests.deployment.pretend_cgroups import make_cgroups

MIB = 1 << 20
NO_LIMIT_IN_VERSION_1 = 9223372036854771712
HYBRID = "4:memory:{0}\n3:cpu,cpuacct:{0}\n1:name=systemd:/\n0::/\n"


def version_1_mounts(root):
    return {
        "unified": ("/", "cgroup2 cgroup2 rw"),
        "cpuset": (root, "cgroup cgroup rw,cpuset"),
        "cpu,cpuacct": (root, "cgroup cgroup rw,cpu,cpuacct"),
        "memory": (root, "cgroup cgroup rw,memory"),
    }


LAYOUTS = {
    "container": ("0::/", {"cpu.max": "250000 100000", "memory.max": 64 * MIB}),
    "systemd": (
        "0::/ml.slice/boostyard.service",
        {
            "ml.slice/cpu.max": "300000 100000",
            "ml.slice/memory.max": 128 * MIB,
            "ml.slice/boostyard.service/cpu.max": "max 100000",
            "ml.slice/boostyard.service/memory.max": 64 * MIB,
        },
    ),
    "slurm on version 1": (
        HYBRID.format("/slurm/job_7/step_0"),
        {
            "cpu,cpuacct/slurm/job_7/cpu.cfs_quota_us": 150000,
            "cpu,cpuacct/slurm/job_7/cpu.cfs_period_us": 50000,
            "cpu,cpuacct/slurm/job_7/step_0/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/slurm/job_7/step_0/cpu.cfs_period_us": 100000,
            "memory/slurm/job_7/memory.limit_in_bytes": 64 * MIB,
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": NO_LIMIT_IN_VERSION_1,
        },
        version_1_mounts("/"),
    ),
    "container on version 1, limited by an unseen ancestor": (
        HYBRID.format("/pod/abc"),
        {
            "cpu,cpuacct/cpu.cfs_quota_us": 300000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": NO_LIMIT_IN_VERSION_1,
            "memory/memory.stat": f"cache 0\nhierarchical_memory_limit {64 * MIB}",
        },
        version_1_mounts("/pod/abc"),
    ),
}


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """A function that moves this process into stand-in cgroups, on 16 cores with no swap."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=0))
    return lambda *layout: monkeypatch.setattr(cgroups, "PROC", make_cgroups(tmp_path, *layout))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_worker_offers_the_lowest_limits_of_its_cgroups(enter, layout):
    enter(*LAYOUTS[layout])
    assert (discovery.cores(), discovery.memory_bytes()) == (3, 64 * MIB)


@pytest.mark.parametrize("layout", [("0::/a", {"a/memory.max": "max"}), ("", {}, {})])
def test_without_limits_a_worker_offers_the_whole_machine(enter, layout):
    enter(*layout)
    assert (discovery.cores(), discovery.memory_bytes()) == (16, psutil.virtual_memory().total)


@pytest.mark.parametrize(
    ("layout", "counter"),
    [
        ("systemd", "ml.slice/boostyard.service/memory.events"),
        ("slurm on version 1", "memory/slurm/job_7/step_0/memory.oom_control"),
    ],
)
def test_out_of_memory_kills_are_counted_in_the_workers_own_cgroup(enter, layout, counter):
    memberships, _, *mounts = LAYOUTS[layout]
    enter(memberships, {counter: "oom_kill 3"}, *mounts)
    watch = OomWatch()
    enter(memberships, {counter: "oom_kill 4"}, *mounts)
    assert watch.cause_of(-signal.SIGKILL, "rank 0").code == "out_of_memory"


class FakeRank:
    def __init__(self, used_mib, reserved_mib):
        assignment = SimpleNamespace(memory_bytes=reserved_mib * MIB)
        self.config = SimpleNamespace(assignment=assignment, display_name="rank 0")
        self.meter = SimpleNamespace(memory_bytes=lambda: used_mib * MIB)
        self.is_ending = False

    def end(self, _):
        self.is_ending = True


FULL_CONTAINER = {
    "pod/box/memory.oom.group": 1,
    "pod/box/memory.max": 1000 * MIB,
    "pod/box/memory.current": 990 * MIB,
    "pod/box/memory.stat": f"anon {990 * MIB}",
}
FULL_POD = {
    "pod/box/memory.max": "max",
    "pod/memory.max": 4000 * MIB,
    "pod/memory.current": 3990 * MIB,
}


@pytest.mark.parametrize(
    ("changes", "ends_a_rank"),
    [
        ({}, True),
        (FULL_POD, True),
        ({"pod/box/memory.stat": f"file {500 * MIB}\nshmem {500 * MIB}"}, True),
        ({"pod/box/memory.stat": f"active_file {30 * MIB}\ninactive_file {30 * MIB}"}, False),
        ({"pod/box/memory.current": 940 * MIB}, False),
        ({"pod/box/memory.max": "max"}, False),
        ({"pod/box/memory.oom.group": 0}, False),
    ],
)
def test_only_the_rank_furthest_over_its_share_is_ended_and_only_near_the_limit(
    enter, changes, ends_a_rank
):
    enter("0::/pod/box", FULL_CONTAINER | changes)
    ranks = [FakeRank(600, 590), FakeRank(300, 100), FakeRank(50, 100)]
    guard = MemoryGuard()
    guard.check(ranks)
    guard.check(ranks)  # The first rank to be ended has not freed its memory yet.
    assert [rank.is_ending for rank in ranks] == [False, ends_a_rank, False]


def test_no_rank_is_ended_while_the_cgroup_can_swap(enter, monkeypatch):
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=500 * MIB))
    rank = FakeRank(900, 100)
    for allowed_swap, is_ended in (("max", False), (0, True)):
        enter("0::/pod/box", FULL_CONTAINER | {"pod/box/memory.swap.max": allowed_swap})
        MemoryGuard().check([rank])
        assert rank.is_ending == is_ended


def test_a_rank_within_its_share_is_not_ended_for_what_other_containers_use(enter):
    enter("0::/pod/box", FULL_CONTAINER | FULL_POD)
    rank = FakeRank(90, 100)
    MemoryGuard().check([rank])
    assert not rank.is_ending


@pytest.mark.parametrize("kills_as_a_group", [0, 1])
def test_a_worker_warns_only_if_the_kernel_would_kill_it_with_its_ranks(enter, kills_as_a_group):
    enter("0::/", {"memory.oom.group": kills_as_a_group})
    with capture_logs() as logs:
        MemoryGuard()
    assert str(logs).count("singleProcessOOMKill") == kills_as_a_group
