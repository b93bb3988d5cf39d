"""Runs jobs on the production set-up (Postgres, Redis, S3) while injecting seeded random faults.

Every accepted job must succeed with the same model and metric history as its baseline, which is the
same spec run without faults. The only jobs that may be lost are those whose submission a promoted
standby never received. No process, reservation, scratch file or memory may be left behind.

Usage: python -m benchmarks.chaos [JOBS [SEED]]
"""

import random
import sys
import time
from collections import Counter

import psutil

from benchmarks.chaos.faults import FAULT_WEIGHTS, Faults
from benchmarks.chaos.infrastructure import HAS_SMALL_DISKS, infrastructure
from benchmarks.chaos.workload import Workload
from tests.support.reservations import assert_never_overbooked
from tests.support.waiting import until

FINISH_TIMEOUT_SECONDS = 900
REPORT_EVERY_JOBS = 50
MAX_GROWTH_MIB = 100
"""How much more memory the API or a worker may hold at the end than it did before any fault."""


def fault_names(rng):
    """Yield every fault once, so that a short run has them all, and then draw them by weight."""
    yield from rng.sample(list(FAULT_WEIGHTS), len(FAULT_WEIGHTS))
    while True:
        yield from rng.choices(list(FAULT_WEIGHTS), list(FAULT_WEIGHTS.values()))


def resident_mib(cluster):
    return {
        name: psutil.Process(process.pid).memory_info().rss >> 20
        for name, process in cluster.processes.items()
    }


def main(jobs=100, seed=0):
    rng = random.Random(seed)
    if not HAS_SMALL_DISKS:
        print("No scratch disk will be filled, because mounting a small one needs root.")
    with infrastructure() as parts:
        cluster = parts.cluster
        workload = Workload(cluster, jobs, rng)
        faults, injected, names = Faults(parts, workload, rng), Counter(), fault_names(rng)
        started, memory_before = time.monotonic(), resident_mib(cluster)
        next_report = REPORT_EVERY_JOBS
        while not workload.is_all_submitted:
            workload.top_up()
            time.sleep(rng.uniform(0.2, 4))
            fault = next(names)
            injected[fault] += bool(getattr(faults, fault)())
            if workload.submitted >= next_report:
                next_report += REPORT_EVERY_JOBS
                progress = f"{time.monotonic() - started:.0f} s, {workload.submitted} submitted"
                print(f"{progress}, memory in MiB: {resident_mib(cluster)}", flush=True)
        until(
            lambda: not workload.count_unfinished(), "every job has ended", FINISH_TIMEOUT_SECONDS
        )

        print(f"{time.monotonic() - started:.0f} s, {injected.total()} faults: {dict(injected)}")
        if problems := workload.problems():
            sys.exit("\n".join(problems))
        cluster.wait_until_idle()
        assert_never_overbooked(cluster)
        growth = {name: mib - memory_before[name] for name, mib in resident_mib(cluster).items()}
        print(f"memory growth in MiB: {growth}")
        assert max(growth.values()) <= MAX_GROWTH_MIB
        print("No process, reservation or scratch file is left, and no worker was overbooked.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
