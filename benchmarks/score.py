"""Compares `Model.predict_one` on a raw record with `inplace_predict` on a ready NumPy row."""

import io
import json
import statistics
import time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import xgboost

from benchmarks.common import embedded, spec_for
from boostyard import Model

ROWS, TABLE_ROWS = 5000, 200_000
PASSES, CALLS = 20, 200
MODELS = {
    "300 trees, 15 numbers, 5 categories": (300, 15, 5, 0),
    "300 trees, 12 numbers, 5 categories, 3 dates": (300, 12, 5, 3),
    "10 trees, 4 numbers, 1 category": (10, 4, 1, 0),
    "10 trees, 12 numbers, 5 categories, 3 dates": (10, 12, 5, 3),
}


def table(numbers, categories, dates):
    """Return seeded features and a label that depends on all of them."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((numbers + categories + dates, ROWS))
    columns = {f"x{index}": x[index] for index in range(numbers)}
    for index in range(numbers, numbers + categories):
        columns[f"c{index}"] = [f"level {round(value * 4)}" for value in x[index]]
    for index in range(numbers + categories, len(x)):
        columns[f"d{index}"] = pd.to_datetime((1.7e9 + x[index] * 3e7).astype(int), unit="s")
    signal = np.sin(2 * x).sum(axis=0) + rng.logistic(size=ROWS)
    return pd.DataFrame(columns).assign(label=np.where(signal > 0, "Yes", "No"))


def ready_rows(model, frame):
    """Encode the features by hand, as serving code would without `Model`."""

    def encoded(feature):
        column = frame[feature.name]
        if feature.categories:
            return pd.Index(feature.categories).get_indexer(column)
        return column.astype("M8[s]").astype(int) / 86_400 if feature.kind == "dates" else column

    return np.column_stack([encoded(feature) for feature in model.features]).astype(np.float32)


def cpu_seconds(function, arguments):
    """Return the mean CPU time of calling `function` with each of `arguments`."""
    started = time.process_time()
    for argument in arguments:
        function(argument)
    return (time.process_time() - started) / len(arguments)


def compare(title, content, frame):
    model = Model.load(content, threads=1)
    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(content))
    lines = io.StringIO(frame.to_json(orient="records", lines=True, date_format="iso"))
    records, matrix = list(map(json.loads, lines)), ready_rows(model, frame)
    assert (model.predict(frame)["probability_Yes"] == booster.inplace_predict(matrix)).all()

    ours, stock = [], []
    for start in range(0, PASSES * CALLS, CALLS):
        ours.append(cpu_seconds(model.predict_one, records[start : start + CALLS]))
        stock.append(cpu_seconds(booster.inplace_predict, matrix[start : start + CALLS, None]))
    ratio = statistics.median(np.divide(ours, stock))
    print(
        f"{title}: predict_one {statistics.median(ours) * 1e6:.0f} µs, inplace_predict "
        f"{statistics.median(stock) * 1e6:.0f} µs, ratio {ratio:.2f}"
    )

    large = pd.concat([frame] * (TABLE_ROWS // ROWS), ignore_index=True)
    tables = {"pandas": large, "Polars": pl.from_pandas(large), "Arrow": pa.table(large)}
    seconds = {name: cpu_seconds(model.predict, [each]) for name, each in tables.items()}
    seconds["inplace_predict"] = cpu_seconds(booster.inplace_predict, [ready_rows(model, large)])
    times = ", ".join(f"{name} {each:.2f} s" for name, each in seconds.items())
    print(f"  {TABLE_ROWS:,} rows: {times}", flush=True)


def main():
    trained = []
    with embedded() as cluster:
        for title, (rounds, *columns) in MODELS.items():
            frame = table(*columns)
            job = cluster.train(spec_for(frame, rounds, resources={"ranks": 1, "cpus_per_rank": 1}))
            path = cluster.client.download_model(job.id, cluster.folder / "model.ubj")
            trained.append((title, path.read_bytes(), frame))
    for each in trained:
        compare(*each)


if __name__ == "__main__":
    main()
