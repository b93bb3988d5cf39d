"""Compares Boostyard with `xgboost.dask` and plain `xgboost.train`.

Boostyard is timed from the POST until the model is on the client's disk. To run only some of the
comparisons, give their names in `COMPARISONS` as arguments.
"""

import functools
import statistics
import sys
import time
from collections import defaultdict
from contextlib import contextmanager

from benchmarks import grid, load, sweep, text
from benchmarks.common import (
    MIB,
    PARAMS,
    PeakMemory,
    embedded,
    median_and_range,
    process_tree,
    production,
    spec_for,
    time_job,
    uri_on,
    write_data,
)
from benchmarks.peers import Dask, Peer, Plain

AUTO = {"resources": {}}
SWEEP_TRIALS = 4
IDLE_SECONDS = 20


def write_sets(folder, rows, files, eval_rows, seed=0):
    """Write a training set and an eval set, and return their folders by name."""
    return {
        "train": write_data(folder / f"train-{seed}", rows, files, 2 * seed),
        "valid": write_data(folder / f"valid-{seed}", eval_rows, 2, 2 * seed + 1),
    }


def run_boostyard(cluster, rounds, folders, **changes):
    """Train on `cluster`, and return the seconds taken and the validation logloss."""
    uris = {name: uri_on(cluster, folder) for name, folder in folders.items()}
    spec = spec_for(uris["train"], rounds, data={"evals": {"valid": uris["valid"]}}) | changes
    seconds, job = time_job(cluster, spec)
    cluster.wait_until_idle()
    return seconds, job.result.metrics["valid"]["logloss"]


def alternate(title, contenders, data_sets):
    """Run the contenders in turn on each data set, and print their times and mean logloss."""
    results = defaultdict(list)
    for folders in data_sets:
        for name, run in contenders.items():
            results[name].append(run(folders))
    medians = {name: statistics.median(time for time, _ in runs) for name, runs in results.items()}
    print(f"\n{title}")
    for name, runs in results.items():
        seconds, losses = zip(*runs, strict=True)
        peers = [peer for peer in ("Dask", "plain", "listed") if peer in medians and peer != name]
        ratios = [f"{medians[name] / medians[peer]:.2f} x {peer}" for peer in peers]
        loss = f"logloss {statistics.mean(losses):.5f}"
        print(f"  {name}: {median_and_range(seconds)}", *ratios, loss, sep=", ", flush=True)
    return results


@contextmanager
def warm_contenders(rounds):
    """Start every contender, and warm it up with a tiny job.

    Yields the embedded cluster, a function that runs each contender, and the process ids whose
    memory can be measured.
    """
    with embedded() as local, production() as full, Peer(Dask) as dask, Peer(Plain) as plain:
        contenders = {
            "Boostyard": functools.partial(run_boostyard, local, rounds),
            "on Postgres, Redis and S3": functools.partial(run_boostyard, full, rounds),
            "Dask": lambda folders: dask.run(folders, [PARAMS], rounds),
            "plain": lambda folders: plain.run(folders, [PARAMS], rounds),
        }
        warm_up_data = write_sets(local.data_root / "warm-up", 1000, 2, 1000)
        for run in contenders.values():
            run(warm_up_data)
        pids = {"Boostyard": local.processes["serve"].pid, "Dask": dask.pid, "plain": plain.pid}
        yield local, contenders, pids


def small():
    with warm_contenders(rounds=10) as (local, contenders, _):
        contenders['with "auto"'] = functools.partial(run_boostyard, local, 10, **AUTO)
        sets = [write_sets(local.data_root, 10_000, 2, 2000, seed) for seed in range(15)]
        alternate("10,000 rows and 2,000 to evaluate, 10 rounds", contenders, sets)
        alternate("The same files again", contenders, sets)


def large():
    with warm_contenders(rounds=100) as (local, contenders, pids):
        sets = [write_sets(local.data_root, 2_000_000, 8, 200_000, seed) for seed in range(4)]
        # Measure memory first, while no peer still holds memory from an earlier run.
        for name, pid in pids.items():
            with PeakMemory(process_tree(pid)) as peak:
                contenders[name](sets[0])
            print(f"{name}: {peak.bytes / MIB:.0f} MiB above idle", flush=True)
        runs = alternate("2M rows and 200,000 to evaluate, 100 rounds", contenders, sets[1:])
        pairs = zip(runs["Boostyard"], runs["Dask"], strict=True)
        print("  Each run x Dask:", *(f"{own[0] / dask[0]:.2f}" for own, dask in pairs))


def compare_grid():
    with embedded() as local, production(workers=1, cpus=2) as full:
        contenders = {
            "Boostyard": functools.partial(grid.run_boostyard, local),
            "on Postgres, Redis and S3": functools.partial(grid.run_boostyard, full),
            "plain": grid.run_script,
        }
        folders = grid.write_sets(local.data_root)
        for cluster in (local, full):
            grid.run_boostyard(cluster, folders, trials=2)  # The first sweep imports Optuna.
        alternate("A grid of 60 trials of 20,000 x 20, 50 rounds", contenders, [folders] * 3)


def compare_csv():
    with embedded() as local:
        run_boostyard(local, 10, write_sets(local.data_root, 1000, 2, 1000))
        folder = text.write_csv(local.data_root)
        alternate("A CSV of 1M x 28, 20 rounds", text.csv_contenders(local, folder), [folder] * 3)


def compare_glob():
    with embedded() as local, production(workers=1, cpus=2) as full:
        folder = text.write_days(local.data_root / "days")
        for place, cluster in {"a local disk": local, "S3": full}.items():
            contenders = text.glob_contenders(cluster, folder)
            contenders["listed"](folder)  # The first job warms the cluster up.
            alternate(f"30 of 3,000 day folders on {place}", contenders, [folder] * 7)


def compare_sweep():
    """Compare the time for each trial. The peers train the trials that Boostyard's sweep chose."""
    with embedded() as local, Peer(Dask) as dask, Peer(Plain) as plain:
        spec = sweep.sweep_spec(local.data_root, trials=SWEEP_TRIALS)
        folders = {name: local.data_root / f"sweep-{name}" for name in ("train", "valid")}
        trials = []

        def tune(changes, _):
            seconds, job = time_job(local, spec | {"train": spec["train"] | changes})
            trials[:] = [spec["train"]["params"] | trial.params for trial in job.result.trials]
            return seconds / SWEEP_TRIALS, job.result.best.score

        def run_peer(peer, folders):
            seconds, loss = peer.run(folders, trials, 100)
            return seconds / SWEEP_TRIALS, loss

        contenders = {
            "Boostyard": functools.partial(tune, {}),
            'with "auto"': functools.partial(tune, AUTO),
            "Dask": functools.partial(run_peer, dask),
            "plain": functools.partial(run_peer, plain),
        }
        alternate("For each trial of an approx sweep on 50,000 rows", contenders, [folders] * 3)


def start():
    """Compare start-up times, and measure the CPU use of an idle service."""
    starts = {"Boostyard": embedded, "Dask": lambda: Peer(Dask), "plain": lambda: Peer(Plain)}
    seconds = defaultdict(list)
    for name, begin in [*starts.items()] * 5:
        began = time.perf_counter()
        with begin():
            seconds[name].append(time.perf_counter() - began)
    print("\nFrom start to ready")
    for name, times in seconds.items():
        print(f"  {name}: {median_and_range(times)}")

    with embedded() as local:
        run_boostyard(local, 10, write_sets(local.data_root, 1000, 2, 1000))
        processes = process_tree(local.processes["serve"].pid)()
        before = cpu_seconds(processes)
        time.sleep(IDLE_SECONDS)
        print(f"  Idle: {(cpu_seconds(processes) - before) / IDLE_SECONDS:.1%} of a core")


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


COMPARISONS = {
    "small": small,
    "large": large,
    "grid": compare_grid,
    "csv": compare_csv,
    "glob": compare_glob,
    "sweep": compare_sweep,
    "start": start,
    "submissions": load.submissions,
}

if __name__ == "__main__":
    for comparison in sys.argv[1:] or COMPARISONS:
        COMPARISONS[comparison]()
