"""Measures the peak memory of preparing and of a whole job, and fails if either is not reserved.

The arguments name the rows of `CASES` to run. Without arguments, every row runs.
"""

import re
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import MIB, WIDTH, PeakMemory, embedded, process_tree, spec_for, write_data
from boostyard_app.kinds.footprint import PREPARE_BYTES
from boostyard_workers.child.entry import IDLE_NAME
from boostyard_workers.supervisor.idle_children import KEEP_SECONDS
from tests.support.jobs import wait_for_reason

ROWS_PER_FILE = 250_000
MULTI_CLASS = {"objective": "multi:softprob"}
REGRESSION = {"objective": "reg:squarederror"}


@dataclass(frozen=True)
class Case:
    rows: int
    eval_rows: int = 0
    width: int = WIDTH
    classes: int = 0
    """How many values a random label takes, or 0 for the usual binary label."""
    params: dict = field(default_factory=dict)
    rounds: int = 5
    """With 0 rounds, the job is only prepared."""
    ranks: int = 2
    external_memory: bool = False


CASES = {
    "small": Case(10_000),
    "deep": Case(15_000, classes=100, params=REGRESSION | {"max_depth": 24}, rounds=1),
    "leaves": Case(50_000, params={"max_depth": 0, "max_leaves": 2048}, rounds=1),
    "bins": Case(50_000, params={"max_bin": 4096, "max_depth": 10}, rounds=1),
    "bins-approx": Case(100_000, params={"max_bin": 4096, "tree_method": "approx"}, rounds=1),
    "rounds": Case(
        10_000, 0, 8, 100, REGRESSION | {"max_depth": 11, "max_bin": 16}, rounds=300, ranks=1
    ),
    "classes": Case(2000, width=8, classes=1000, params=MULTI_CLASS, rounds=50, ranks=1),
    "classes-prepare": Case(30_000, classes=10_000, params=MULTI_CLASS, rounds=0),
    "pooled": Case(
        10_000, 200_000, 8, 100, MULTI_CLASS | {"eval_metric": ["auc", "f1"]}, rounds=1, ranks=4
    ),
    "wide": Case(200_000, width=1000),
    "2m": Case(2_000_000),
    "2m-eval": Case(2_000_000, 1_000_000),
    "2m-approx": Case(2_000_000, params={"tree_method": "approx"}),
    "2m-external": Case(2_000_000, external_memory=True),
    "20m": Case(20_000_000),
    "20m-external": Case(20_000_000, external_memory=True),
}


def data_for(cluster, case, rows, seed):
    folder = cluster.data_root / f"{rows}-{case.width}-{case.classes}-{seed}"
    if not folder.exists():
        write_data(folder, rows, max(1, rows // ROWS_PER_FILE), seed, case.width)
        for file in folder.iterdir() if case.classes else []:
            table = pq.read_table(file).drop_columns("label")
            labels = np.random.default_rng(seed).permutation(len(table)) % case.classes
            pq.write_table(table.append_column("label", pa.array(labels)), file)
    return folder.as_uri()


class ProcessPeaks(PeakMemory):
    """Also measures the peak of each of the worker's children, in `peaks` by process id.

    That is the kernel's own record of the peak resident size, so it misses no short peak. It
    includes the libraries that the process shares with the fork server.
    """

    def __init__(self, list_processes):
        super().__init__(list_processes)
        # A child that has run a task is kept for a while, and would count as idle memory.
        time.sleep(KEEP_SECONDS + 1)
        self._not_children = {each for each in list_processes() if each.name() != IDLE_NAME}
        self.peaks = {}

    def _total(self):
        for process in set(self._list_processes()) - self._not_children:
            with suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                if peak := re.search(r"VmHWM:\s*(\d+) kB", status):
                    self.peaks[process.pid] = int(peak[1]) * 1024
        return super()._total()


def measure(cluster, case):
    """Return `(peak, reserved)` in bytes for preparing, the largest rank and the whole job."""
    evals = {"valid": data_for(cluster, case, case.eval_rows, 1)} if case.eval_rows else {}
    train = data_for(cluster, case, case.rows, 0)
    spec = spec_for(train, case.rounds or 1, params=case.params, data={"evals": evals})
    spec["resources"] |= {"ranks": case.ranks, "external_memory": case.external_memory}
    service = process_tree(cluster.processes["serve"].pid)

    # To measure preparing alone, ask for more ranks than fit, so that the job never trains.
    with ProcessPeaks(service) as preparing:
        unplaceable = cluster.client.submit(spec | {"resources": {"ranks": 99}})
        # Preparing the largest rows can take longer than `wait_for_reason` waits.
        while cluster.client.job(unplaceable.id).state == "preparing":
            time.sleep(0.2)
        wait_for_reason(cluster, unplaceable, "exceeds_cluster")
    cluster.client.cancel(unplaceable.id)
    cluster.wait_until_idle()
    figures = {"preparing": (max([preparing.bytes, *preparing.peaks.values()]), PREPARE_BYTES)}
    if not case.rounds:
        return figures

    with ProcessPeaks(service) as running:
        job = cluster.client.wait(cluster.client.submit(spec).id)
    cluster.wait_until_idle()
    largest_rank = max(running.peaks[rank.pid] for rank in job.attempts[-1].ranks)
    per_rank = job.resources.memory_per_rank
    return figures | {
        "largest rank": (largest_rank, per_rank),
        "whole job": (running.bytes, job.resources.ranks * per_rank),
    }


def main(names):
    if unknown := [name for name in names if name not in CASES]:
        sys.exit(f"There is no row {unknown[0]!r}. The rows are: {', '.join(CASES)}.")
    exceeded = []
    with embedded(cpus=max(CASES[name].ranks for name in names)) as cluster:
        for name in names:
            figures = measure(cluster, CASES[name])
            cells = (
                f"{part} {peak / MIB:5.0f} of {reserved / MIB:5.0f} MiB"
                for part, (peak, reserved) in figures.items()
            )
            print(f"{name:16}", ", ".join(cells), flush=True)
            exceeded += [
                f"{name} ({part})" for part, (peak, most) in figures.items() if peak > most
            ]
    if exceeded:
        sys.exit(f"The peak was above the reservation in: {', '.join(exceeded)}.")


if __name__ == "__main__":
    main(sys.argv[1:] or list(CASES))
