"""Compares a grid of 60 short trials with a script that runs them on two threads."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import xgboost

from benchmarks.common import time_job, uri_on, write_data
from benchmarks.peers import CORES, read

ROUNDS = 50
GRID = {
    "max_depth": [3, 4, 5, 6, 7],
    "eta": [0.05, 0.1, 0.2, 0.3],
    "min_child_weight": [1, 5, 20],
}


def write_sets(folder):
    return {
        "train": write_data(folder / "grid-train", 20_000, width=20),
        "valid": write_data(folder / "grid-valid", 4000, seed=1, width=20),
    }


def run_boostyard(cluster, folders, **changes):
    """Run the sweep with default resources, and return its seconds and best validation logloss."""
    uris = {name: uri_on(cluster, folder) for name, folder in folders.items()}
    data = {"train": uris["train"], "label": "label", "evals": {"valid": uris["valid"]}}
    space = {name: {"choice": values} for name, values in GRID.items()}
    train = {"data": data, "num_boost_round": ROUNDS}
    seconds, job = time_job(
        cluster, {"kind": "tune", "train": train, "space": space, "search": "grid", **changes}
    )
    return seconds, job.result.best.score


def run_script(folders):
    """Run the trials on one thread for each core. Each thread builds its matrices only once."""
    started = time.perf_counter()
    trials = (dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values()))
    remaining = iter(list(trials))
    arrays = {name: read(sorted(folder.iterdir())) for name, folder in folders.items()}

    def run_trials(_):
        train = xgboost.QuantileDMatrix(*arrays["train"], nthread=1)
        evals = [(train, "train"), (xgboost.DMatrix(*arrays["valid"], nthread=1), "valid")]
        results = []
        for values in remaining:
            params, history = {"objective": "binary:logistic", "nthread": 1, **values}, {}
            options = {"evals": evals, "evals_result": history, "verbose_eval": False}
            booster = xgboost.train(params, train, ROUNDS, **options)
            results.append((history["valid"]["logloss"][-1], booster))
        return results

    with ThreadPoolExecutor(CORES) as threads:
        results = itertools.chain.from_iterable(threads.map(run_trials, range(CORES)))
        loss, booster = min(results, key=lambda result: result[0])
    booster.save_model(folders["train"].parent / "peer.ubj")
    return time.perf_counter() - started, loss
