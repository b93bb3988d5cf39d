"""Measures the peak memory of preparing and of a whole job, compared with the reservation."""

import sys

from benchmarks.common import MIB, WIDTH, PeakMemory, embedded, process_tree, spec_for, write_data
from tests.support.jobs import wait_for_reason

CASES = [
    # Rows, eval rows, tree method, external memory, and optionally the number of columns.
    (10_000, 0, "hist", False),
    (200_000, 0, "hist", False, 1000),
    (2_000_000, 0, "hist", False),
    (2_000_000, 1_000_000, "hist", False),
    (2_000_000, 0, "approx", False),
    (2_000_000, 0, "hist", True),
    (20_000_000, 0, "hist", False),
    (20_000_000, 0, "hist", True),
]
ROWS_PER_FILE = 250_000
ROUNDS = 5


def measure(cluster, rows, eval_rows, tree_method, external_memory, width=WIDTH):
    def data(count, seed):
        folder = cluster.data_root / f"{count}-{seed}"
        if not folder.exists():
            write_data(folder, count, max(1, count // ROWS_PER_FILE), seed, width)
        return folder.as_uri()

    evals = {"valid": data(eval_rows, 1)} if eval_rows else {}
    spec = spec_for(
        data(rows, 0), ROUNDS, params={"tree_method": tree_method}, data={"evals": evals}
    )
    spec["resources"]["external_memory"] = external_memory
    service = process_tree(cluster.processes["serve"].pid)

    # To measure preparing alone, ask for more ranks than fit, so that the job never trains.
    with PeakMemory(service) as preparing:
        unplaceable = cluster.client.submit(spec | {"resources": {"ranks": 99}})
        wait_for_reason(cluster, unplaceable, "exceeds_cluster")
    cluster.client.cancel(unplaceable.id)
    cluster.wait_until_idle()
    with PeakMemory(service) as whole_job:
        job = cluster.client.wait(cluster.client.submit(spec).id)
    cluster.wait_until_idle()
    reserved = job.resources.ranks * job.resources.memory_per_rank
    print(
        f"{rows:>10,} + {eval_rows:>9,} rows of {width:5,}, {tree_method:6}, "
        f"external {external_memory!s:5}: "
        f"preparing {preparing.bytes / MIB:5.0f} MiB in {job.result.timings['prepare']:4.1f} s, "
        f"whole job {whole_job.bytes / MIB:5.0f} MiB, reserved {reserved / MIB:5.0f} MiB",
        flush=True,
    )


if __name__ == "__main__":
    max_rows = int(sys.argv[1]) if sys.argv[1:] else float("inf")
    with embedded() as cluster:
        for case in CASES:
            if case[0] <= max_rows:
                measure(cluster, *case)
