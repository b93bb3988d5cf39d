"""Compares Boostyard with plain `xgboost.train` on one GPU, using the same files.

Boostyard is timed from the POST until the model is on the client's disk.

Usage: python -m benchmarks.gpu [ROWS [ROUNDS [DEVICE]]]
"""

import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pyarrow.parquet as pq
import xgboost

from benchmarks.common import (
    FEATURES,
    PARAMS,
    embedded,
    median_and_range,
    spec_for,
    time_job,
    write_data,
)

RUNS = 3


def plain(train, valid, rounds, device):
    """Train with plain XGBoost, and return the seconds taken and the validation logloss."""
    started = time.perf_counter()
    matrices = []
    for folder in (train, valid):
        table = pq.read_table(folder)
        reference = matrices[0] if matrices else None
        matrices.append(
            xgboost.QuantileDMatrix(
                table.select(FEATURES), table["label"].to_numpy(), ref=reference
            )
        )
    evals, history = list(zip(matrices, ["train", "valid"], strict=True)), {}
    options = {"evals": evals, "evals_result": history, "verbose_eval": False}
    xgboost.train(PARAMS | {"device": device}, matrices[0], rounds, **options).save_raw()
    return time.perf_counter() - started, history["valid"]["logloss"][-1]


def main(rows="10000000", rounds="500", device="cuda"):
    with embedded(cpus=None) as cluster:
        if device == "cuda" and not next(cluster.client.workers()).gpus:
            sys.exit("This machine has no GPU that XGBoost can use.")
        train = write_data(cluster.data_root / "train", int(rows), files=8)
        valid = write_data(cluster.data_root / "valid", int(rows) // 10, seed=1)
        data = {"evals": {"valid": valid.as_uri()}}
        spec = spec_for(
            train.as_uri(),
            int(rounds),
            params={"device": device},
            data=data,
            resources={"ranks": 1},
        )
        boostyard_times, plain_times = [], []
        for _ in range(RUNS):
            seconds, job = time_job(cluster, spec)
            boostyard_times.append(seconds)
            cluster.wait_until_idle()
            # Use a new process for each run, because Boostyard also initializes CUDA for each job.
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                seconds, logloss = process.submit(plain, train, valid, int(rounds), device).result()
            plain_times.append(seconds)
    print(f"Boostyard on {job.attempts[0].ranks[0].device}: {median_and_range(boostyard_times)}")
    print(f"Its scores: {job.result.metrics['valid']}; its steps: {job.result.timings}")
    print(f"Plain: {median_and_range(plain_times)}, logloss {logloss:.6f}")
    print(
        f"Ratio: {statistics.median(boostyard_times) / statistics.median(plain_times):.2f} "
        "(target: 1.1 at most)"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
