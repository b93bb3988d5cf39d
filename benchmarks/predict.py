"""Compares predict jobs on 2M and 20M rows with a plain script that streams the same files."""

import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost

from benchmarks.common import (
    FEATURES,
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


def plain(model, folder, output):
    """Score the files in `folder` with plain XGBoost, and return the seconds taken."""
    started = time.perf_counter()
    booster = xgboost.Booster(model_file=model)
    with pq.ParquetWriter(output, pa.schema({"probability": pa.float32()})) as writer:
        for file in sorted(folder.iterdir()):
            for batch in pq.ParquetFile(file).iter_batches(columns=FEATURES):
                probabilities = booster.inplace_predict(np.column_stack(batch.columns))
                writer.write_table(pa.table({"probability": probabilities}))
    return time.perf_counter() - started


def main():
    with embedded() as cluster, ProcessPoolExecutor(1, get_context("spawn")) as process:
        client = cluster.client
        model = cluster.train(
            spec_for(write_data(cluster.data_root / "train", 200_000).as_uri(), 100)
        )
        model_file = client.download_model(model.id, cluster.folder / "model.ubj")
        for rows in (2_000_000, 20_000_000):
            folder = write_data(cluster.data_root / str(rows), rows, rows // ROWS_PER_FILE, seed=1)
            spec = {"kind": "predict", "model": model.id, "data": {"input": folder.as_uri()}}
            spec["resources"] = {"ranks": 2, "cpus_per_rank": 1}
            boostyard_times, plain_times = [], []
            for _ in range(RUNS):
                started = time.perf_counter()
                client.wait(client.submit(spec).id)
                boostyard_times.append(time.perf_counter() - started)
                cluster.wait_until_idle()
                output = cluster.folder / "plain.parquet"
                plain_times.append(process.submit(plain, model_file, folder, output).result())
            with PeakMemory(process_tree(cluster.processes["serve"].pid)) as peak:
                client.wait(client.submit(spec).id)
            cluster.wait_until_idle()
            ratio = statistics.median(boostyard_times) / statistics.median(plain_times)
            print(
                f"{rows:,} rows: {median_and_range(boostyard_times)}, "
                f"plain {median_and_range(plain_times)}, ratio {ratio:.2f}; "
                f"{peak.bytes / MIB:.0f} MiB",
                flush=True,
            )


if __name__ == "__main__":
    main()
