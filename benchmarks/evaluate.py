"""Times evaluate jobs against predict jobs on 2M rows, and measures their memory at 20M rows.

Arguments, if any, replace those row counts.
"""

import statistics
import sys
import time

from benchmarks.common import (
    MIB,
    PeakMemory,
    embedded,
    median_and_range,
    process_tree,
    spec_for,
    write_data,
)

RUNS = 3
ROWS_PER_FILE = 250_000
TARGET_RATIO = 2


def specs_for(cluster, model, rows):
    """Write `rows` rows, and return the specs of the jobs to compare on them, by title."""
    folder = write_data(cluster.data_root / str(rows), rows, max(2, rows // ROWS_PER_FILE), seed=1)
    shared = {
        "model": model.id,
        "data": {"input": folder.as_uri()},
        "resources": {"ranks": 2, "cpus_per_rank": 1},
    }
    return {
        "predict": {"kind": "predict", **shared},
        "evaluate": {"kind": "evaluate", **shared},
        "evaluate with a slice column": {"kind": "evaluate", "slices": ["x0"], **shared},
    }


def compare_times(cluster, specs):
    times, steps = {title: [] for title in specs}, {}
    # The jobs take turns, so that a change in the machine's load affects them alike.
    for _ in range(RUNS):
        for title, spec in specs.items():
            started = time.perf_counter()
            steps[title] = cluster.train(spec, timeout=None).result.timings
            times[title].append(time.perf_counter() - started)
            cluster.wait_until_idle()
    for title, seconds in times.items():
        ratio = statistics.median(seconds) / statistics.median(times["predict"])
        print(f"  {title}: {median_and_range(seconds)}, ratio {ratio:.2f}; {steps[title]}")
    print(f"  The target for evaluate is a ratio of at most {TARGET_RATIO}.", flush=True)


def measure_memory(cluster, specs):
    for title, spec in specs.items():
        started = time.perf_counter()
        with PeakMemory(process_tree(cluster.processes["serve"].pid)) as peak:
            job = cluster.train(spec, timeout=None)
        seconds = time.perf_counter() - started
        cluster.wait_until_idle()
        reserved = job.resources.ranks * job.resources.memory_per_rank
        print(
            f"  {title}: {peak.bytes / MIB:.0f} MiB of {reserved / MIB:.0f} MiB reserved, "
            f"{seconds:.1f} s",
            flush=True,
        )


def main(timed_rows=2_000_000, memory_rows=20_000_000):
    with embedded() as cluster:
        train = write_data(cluster.data_root / "train", 200_000)
        model = cluster.train(spec_for(train.as_uri(), 100))
        print(f"Time on {timed_rows:,} rows:", flush=True)
        compare_times(cluster, specs_for(cluster, model, timed_rows))
        print(f"Peak memory on {memory_rows:,} rows:", flush=True)
        measure_memory(cluster, specs_for(cluster, model, memory_rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
