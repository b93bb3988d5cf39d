"""One GPU: Boostyard from POST to model in hand, beside plain `xgboost.train` on the same files.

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
    post_to_model,
    spec_for,
    spread,
    write_data,
)

RUNS = 3


def plain(train, valid, rounds, device):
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
        ours, theirs = [], []
        for _ in range(RUNS):
            seconds, job = post_to_model(cluster, spec)
            ours.append(seconds)
            cluster.wait_until_idle()
            # A new process each time, since ours starts CUDA for each job too.
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                seconds, logloss = process.submit(plain, train, valid, int(rounds), device).result()
            theirs.append(seconds)
    print(f"Boostyard on {job.attempts[0].ranks[0].device}: {spread(ours)}")
    print(f"Its scores: {job.result.metrics['valid']}; its steps: {job.result.timings}")
    print(f"Plain: {spread(theirs)}, logloss {logloss:.6f}")
    print(f"Ratio: {statistics.median(ours) / statistics.median(theirs):.2f} (target: 1.1 at most)")


if __name__ == "__main__":
    main(*sys.argv[1:])
