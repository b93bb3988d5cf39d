"""Times a job of two ranks with each value of `BATCH_SCHEDULING`, on free and on busy cores."""

import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack, contextmanager

from benchmarks.common import embedded, median_and_range, spec_for, time_job, write_data
from benchmarks.peers import CORES

MODES = ("always", "never", "auto")
RUNS = 3
ROWS, ROUNDS = 2000, 100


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


def alternate(title, clusters):
    seconds = defaultdict(list)
    for mode, cluster in [*clusters.items()] * RUNS:
        spec = spec_for(write_data(cluster.data_root / "rows", ROWS).as_uri(), ROUNDS)
        seconds[mode].append(time_job(cluster, spec)[0])
    print(title, *(f"  {mode}: {median_and_range(seconds[mode])}" for mode in MODES), sep="\n")


def main():
    with ExitStack() as stack:
        clusters = {mode: stack.enter_context(embedded(batch_scheduling=mode)) for mode in MODES}
        alternate("On free cores", clusters)
        with busy_loops():
            alternate("Beside a busy loop on each core", clusters)


if __name__ == "__main__":
    main()
