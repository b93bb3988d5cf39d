"""The data and the contenders for a large CSV file, and for a glob over many folders."""

import time
from datetime import date, timedelta

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import xgboost

from benchmarks.common import PARAMS, spec_for, time_job, uri_on, write_data
from benchmarks.peers import CORES, Plain

ROUNDS = 20
DAYS = 3000
FIRST_DAY = date(2016, 1, 1)
MONTH = "day=2020-06-*"
"""A glob for 30 of the `DAYS` folders."""


def write_csv(folder, rows=1_000_000):
    """Write one CSV file, with all the digits of each float32, and return its folder."""
    table = pq.read_table(write_data(folder / "parquet", rows))
    (folder / "csv").mkdir()
    pyarrow.csv.write_csv(table, folder / "csv" / "train.csv")
    return folder / "csv"


def write_days(folder):
    """Write a Parquet file of 100 rows in each day's folder, and return the folder above them."""
    for day in range(DAYS):
        write_data(folder / f"day={FIRST_DAY + timedelta(day)}", 100, seed=day)
    return folder


def run_boostyard(cluster, train, **data):
    """Train on the URI or URIs `train`, and return the seconds taken and the training logloss."""
    seconds, job = time_job(cluster, spec_for(train, ROUNDS, data=data, resources={}))
    cluster.wait_until_idle()
    return seconds, job.result.metrics["train"]["logloss"]


def run_script(folder):
    """Read the CSV with pyarrow on all cores, and train and score the same rows as the job."""
    pyarrow.set_cpu_count(CORES)
    started = time.perf_counter()
    table = pyarrow.csv.read_csv(folder / "train.csv")
    features = np.column_stack(table.drop_columns("label").columns)
    matrix = xgboost.QuantileDMatrix(features, table["label"].to_numpy(), nthread=CORES)
    booster, history = Plain().train({"train": matrix}, PARAMS, ROUNDS)
    booster.save_model(folder.parent / "peer.ubj")
    return time.perf_counter() - started, history["train"]["logloss"][-1]


def csv_contenders(cluster, folder):
    """Return a function for each way to train on the CSV file in `folder`."""
    uri = uri_on(cluster, folder)
    return {"Boostyard": lambda _: run_boostyard(cluster, uri), "plain": run_script}


def glob_contenders(cluster, folder):
    """Return a function for each way to name one month of the days in `folder`."""
    uri = uri_on(cluster, folder)
    files = [f"{uri}/{path.relative_to(folder)}" for path in sorted(folder.glob(f"{MONTH}/*"))]
    return {
        "glob": lambda _: run_boostyard(cluster, f"{uri}/{MONTH}/*.parquet", exclude=["day"]),
        "listed": lambda _: run_boostyard(cluster, files, exclude=["day"]),
    }
