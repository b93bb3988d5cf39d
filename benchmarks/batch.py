"""Times a job of two ranks with each value of `BATCH_SCHEDULING`, on free and on busy cores."""

import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack, contextmanager

from benchmarks.common import embedded, median_and_range, spec_for, time_job, write_data
from benchmarks.peers import CORES
from benchmarks.sweep import PARAMS as TRIAL_PARAMS

MODES = ("always", "never", "auto")
RUNS = 3
ROUNDS = 100


@contextmanager
def busy_loops():
    """Keep every core busy with another program."""
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(CORES)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def alternate(title, clusters, rows, **overrides):
    seconds = defaultdict(list)
    for mode, cluster in [*clusters.items()] * RUNS:
        data = write_data(cluster.data_root / f"rows-{rows}", rows)
        spec = spec_for(data.as_uri(), ROUNDS, **overrides)
        seconds[mode].append(time_job(cluster, spec)[0])
    print(title, *(f"  {mode}: {median_and_range(seconds[mode])}" for mode in MODES), sep="\n")


def main():
    with ExitStack() as stack:
        clusters = {mode: stack.enter_context(embedded(batch_scheduling=mode)) for mode in MODES}
        alternate("A sweep's trial, on free cores", clusters, 50_000, params=TRIAL_PARAMS)
        alternate("2,000 rows, on free cores", clusters, 2000)
        with busy_loops():
            alternate("2,000 rows, beside a busy loop on each core", clusters, 2000)


if __name__ == "__main__":
    main()
