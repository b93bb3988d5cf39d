"""Boostyard, from POST to model in hand, beside `xgboost.dask` and plain `xgboost.train`.

Give the names of rows to run only those: small, large, sweep, start.
"""

import functools
import statistics
import sys
import time
from collections import defaultdict
from contextlib import contextmanager

from benchmarks import sweep
from benchmarks.common import (
    MIB,
    PARAMS,
    PeakMemory,
    embedded,
    post_to_model,
    process_tree,
    production,
    spec_for,
    spread,
    uri_on,
    write_data,
)
from benchmarks.peers import Dask, Peer, Plain

AUTO = {"resources": {}}
SWEEP_TRIALS = 4
IDLE_SECONDS = 20


def data_in(folder, rows, files, eval_rows, seed=0):
    return {
        "train": write_data(folder / f"train-{seed}", rows, files, 2 * seed),
        "valid": write_data(folder / f"valid-{seed}", eval_rows, 2, 2 * seed + 1),
    }


def ours(cluster, rounds, folders, **changes):
    uris = {name: uri_on(cluster, folder) for name, folder in folders.items()}
    spec = spec_for(uris["train"], rounds, data={"evals": {"valid": uris["valid"]}}) | changes
    seconds, job = post_to_model(cluster, spec)
    cluster.wait_until_idle()
    return seconds, job.result.metrics["valid"]["logloss"]


def alternate(title, contenders, data_sets):
    results = defaultdict(list)
    for folders in data_sets:
        for name, run in contenders.items():
            results[name].append(run(folders))
    medians = {name: statistics.median(time for time, _ in runs) for name, runs in results.items()}
    print(f"\n{title}")
    for name, runs in results.items():
        seconds, losses = zip(*runs, strict=True)
        ratios = [f"{medians[name] / medians[peer]:.2f} x {peer}" for peer in ("Dask", "plain")]
        loss = f"logloss {statistics.mean(losses):.5f}"
        print(f"  {name}: {spread(seconds)}", *ratios, loss, sep=", ", flush=True)


@contextmanager
def warm_field(rounds):
    with embedded() as local, production() as full, Peer(Dask) as dask, Peer(Plain) as plain:
        contenders = {
            "Boostyard": functools.partial(ours, local, rounds),
            "on Postgres, Redis and S3": functools.partial(ours, full, rounds),
            "Dask": lambda folders: dask.run(folders, [PARAMS], rounds),
            "plain": lambda folders: plain.run(folders, [PARAMS], rounds),
        }
        little = data_in(local.data_root / "warm-up", 1000, 2, 1000)
        for run in contenders.values():
            run(little)
        pids = {"Boostyard": local.processes["serve"].pid, "Dask": dask.pid, "plain": plain.pid}
        yield local, contenders, pids


def small():
    with warm_field(rounds=10) as (local, contenders, _):
        contenders['with "auto"'] = functools.partial(ours, local, 10, **AUTO)
        sets = [data_in(local.data_root, 10_000, 2, 2000, seed) for seed in range(15)]
        alternate("10,000 rows and 2,000 to evaluate, 10 rounds", contenders, sets)
        alternate("The same files again", contenders, sets)


def large():
    with warm_field(rounds=100) as (local, contenders, pids):
        sets = [data_in(local.data_root, 2_000_000, 8, 200_000, seed) for seed in range(4)]
        for name, pid in pids.items():  # First, while no peer holds memory from an earlier run.
            with PeakMemory(process_tree(pid)) as peak:
                contenders[name](sets[0])
            print(f"{name}: {peak.bytes / MIB:.0f} MiB above idle", flush=True)
        alternate("2M rows and 200,000 to evaluate, 100 rounds", contenders, sets[1:])


def sweeping():
    with embedded() as local, Peer(Dask) as dask, Peer(Plain) as plain:
        spec = sweep.sweep_spec(local.data_root, trials=SWEEP_TRIALS)
        folders = {name: local.data_root / f"sweep-{name}" for name in ("train", "valid")}
        trials = []

        def tune(changes, _):
            seconds, job = post_to_model(local, spec | {"train": spec["train"] | changes})
            trials[:] = [spec["train"]["params"] | each.params for each in job.result.trials]
            return seconds / SWEEP_TRIALS, job.result.best.score

        def by_hand(peer, folders):
            seconds, loss = peer.run(folders, trials, 100)
            return seconds / SWEEP_TRIALS, loss

        contenders = {
            "Boostyard": functools.partial(tune, {}),
            'with "auto"': functools.partial(tune, AUTO),
            "Dask": functools.partial(by_hand, dask),
            "plain": functools.partial(by_hand, plain),
        }
        alternate("For each trial of an approx sweep on 50,000 rows", contenders, [folders] * 3)


def start():
    starts = {"Boostyard": embedded, "Dask": lambda: Peer(Dask), "plain": lambda: Peer(Plain)}
    seconds = defaultdict(list)
    for name, begin in [*starts.items()] * 5:
        began = time.perf_counter()
        with begin():
            seconds[name].append(time.perf_counter() - began)
    print("\nFrom start to ready")
    for name, each in seconds.items():
        print(f"  {name}: {spread(each)}")

    with embedded() as local:
        ours(local, 10, data_in(local.data_root, 1000, 2, 1000))
        processes = process_tree(local.processes["serve"].pid)()
        before = cpu_seconds(processes)
        time.sleep(IDLE_SECONDS)
        print(f"  Idle: {(cpu_seconds(processes) - before) / IDLE_SECONDS:.1%} of a core")


def cpu_seconds(processes):
    return sum(sum(each.cpu_times()[:2]) for each in processes)


ROWS = {"small": small, "large": large, "sweep": sweeping, "start": start}

if __name__ == "__main__":
    for row in sys.argv[1:] or ROWS:
        ROWS[row]()
