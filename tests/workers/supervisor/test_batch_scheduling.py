"""Ranks run under `SCHED_BATCH` only while other programs leave them enough cores."""

import os
import subprocess
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import psutil
import pytest

from boostyard_workers.supervisor import batch_scheduling
from boostyard_workers.supervisor.batch_scheduling import BatchScheduling, has_room
from tests.support.jobs import ENDLESS, wait_for_round
from tests.support.tables import numbers, put_frame, spec_for
from tests.support.waiting import until


@contextmanager
def running(*command):
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("threads", "others_cores", "cores", "expected"),
    [
        (2, 0.2, 2, True),
        (1, 1.0, 2, True),  # The gang's other rank is on a second worker of the same machine.
        (4, 0.1, 2, True),
        (8, 40, 64, True),
        (2, 1.0, 2, False),
        (1, 1.7, 2, False),
        (64, 8, 64, False),
    ],
)
def test_ranks_have_room_if_they_fit_beside_other_programs(threads, others_cores, cores, expected):
    assert has_room(threads, others_cores, cores) == expected


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("auto", [True, False, True]), ("always", [True] * 3), ("never", [False] * 3)],
)
def test_the_policy_follows_the_load_unless_the_setting_fixes_it(monkeypatch, mode, expected):
    core = SimpleNamespace(user=0, nice=0, system=0)
    clock = SimpleNamespace(monotonic=lambda: core.user, process_time=lambda: 0)
    monkeypatch.setattr(batch_scheduling, "time", clock)
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: [core, core])
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    scheduling, is_batch = BatchScheduling(mode), []

    # Both cores are always busy. The ranks get all of that time, then a tenth, then all again.
    with running("sleep", "60") as rank:
        for ranks_cpu_seconds in (2, 2.2, 4.2):
            core.user += 1
            scheduling.measure(ranks_cpu_seconds)
            scheduling.apply([rank.pid], threads=2)
            is_batch.append(os.sched_getscheduler(rank.pid) == os.SCHED_BATCH)
    assert is_batch == expected


@pytest.mark.slow
def test_a_running_gang_leaves_the_batch_policy_when_busy_loops_fill_the_cores(embedded):
    job = embedded.client.submit(spec_for(put_frame(embedded, numbers()), rounds=ENDLESS))
    with ExitStack() as stack:
        stack.callback(embedded.client.cancel, job.id)
        ranks = wait_for_round(embedded, job).attempts[0].ranks
        for _ in os.sched_getaffinity(0):
            stack.enter_context(running("sh", "-c", "while :; do :; done"))

        def policies():
            threads = [each for rank in ranks for each in psutil.Process(rank.pid).threads()]
            return {os.sched_getscheduler(thread.id) for thread in threads}

        until(lambda: policies() == {os.SCHED_OTHER}, "the ranks have the normal policy", 30)
