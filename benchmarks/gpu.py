"""Compares Boostyard with a warm script on one GPU: training, a sweep, predictions and SHAP values.

The script has already started CUDA. It reads each file once, and then keeps the data on the device.
Both sides are timed from Parquet files to a model, or to a Parquet output, on disk.

Usage: python -m benchmarks.gpu [ROWS [ROUNDS [DEVICE]]]
"""

import importlib
import itertools
import statistics
import sys
import time

import numpy as np
import pyarrow as pa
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
GRID = {"max_depth": [4, 6, 8], "eta": [0.05, 0.1, 0.2, 0.3], "min_child_weight": [1, 10]}


class Script:
    """What a user would write by hand. Each method returns a number to compare with Boostyard's."""

    def __init__(self, device, folder):
        self._device = device
        self._arrays = importlib.import_module("cupy" if device == "cuda" else "numpy")
        self._model_path, self._output_path = folder / "script.ubj", folder / "script.parquet"

    def train(self, folders, trials, rounds):
        """Train with each of `trials`, save the best model, and return its validation logloss."""
        train = xgboost.QuantileDMatrix(*self._read(folders["train"]))
        valid = xgboost.QuantileDMatrix(*self._read(folders["valid"]), ref=train)
        evals, results = [(train, "train"), (valid, "valid")], []
        for trial in trials:
            params, history = PARAMS | trial | {"device": self._device}, {}
            options = {"evals": evals, "evals_result": history, "verbose_eval": False}
            booster = xgboost.train(params, train, rounds, **options)
            results.append((history["valid"]["logloss"][-1], booster.reset()))
        loss, booster = min(results, key=lambda result: result[0])
        booster.save_model(self._model_path)
        return loss

    def predict(self, model_path, folder, output):
        """Write the columns that a predict job would, and return the mean of the second."""
        booster = xgboost.Booster({"device": self._device}, model_file=model_path)
        features, _ = self._read(folder)
        if output == "contributions":
            matrix = xgboost.DMatrix(features, feature_names=FEATURES)
            columns = booster.predict(matrix, pred_contribs=True).T
        else:
            positive = booster.inplace_predict(features)
            positive = positive.get() if self._device == "cuda" else positive
            columns = [(positive > 0.5).astype(int), 1 - positive, positive]
        table = pa.table({str(number): column for number, column in enumerate(columns)})
        pq.write_table(table, self._output_path, use_dictionary=False)
        return columns[1].mean(dtype=float)

    def _read(self, folder):
        table = pq.read_table(folder)
        columns = [self._arrays.asarray(table[name].to_numpy()) for name in FEATURES]
        return self._arrays.stack(columns, axis=1), self._arrays.asarray(table["label"].to_numpy())


class Service:
    """Runs the same work on Boostyard. Each method returns the seconds taken and the number."""

    def __init__(self, device, cluster):
        self._device, self._cluster = device, cluster
        self.trained = None
        """The last train job, whose model is at `model_path`."""
        self.model_path = cluster.folder / "model.ubj"

    def train(self, folders, params, rounds):
        seconds, self.trained = time_job(self._cluster, self._spec(folders, params, rounds))
        return seconds, self.trained.result.metrics["valid"]["logloss"]

    def tune(self, folders, rounds):
        train = self._spec(folders, {}, rounds) | {"resources": {}}
        train["params"] = {name: train["params"][name] for name in train["params"].keys() - GRID}
        space = {name: {"choice": values} for name, values in GRID.items()}
        spec = {"kind": "tune", "train": train, "space": space, "search": "grid"}
        seconds, job = time_job(self._cluster, spec)
        return seconds, job.result.best.score

    def predict(self, folder, output):
        resources = {"ranks": 1, "gpus_per_rank": int(self._device == "cuda")}
        spec = {"kind": "predict", "model": self.trained.id, "data": {"input": folder.as_uri()}}
        started = time.perf_counter()
        job = self._cluster.train(spec | {"output": output, "resources": resources}, timeout=None)
        seconds = time.perf_counter() - started
        return seconds, np.mean(pq.read_table(job.result.uri).column(1).to_numpy(), dtype=float)

    def _spec(self, folders, params, rounds):
        data = {"evals": {"valid": folders["valid"].as_uri()}}
        params = params | {"device": self._device}
        uri = folders["train"].as_uri()
        return spec_for(uri, rounds, params=params, data=data, resources={"ranks": 1})


def write_sets(folder, rows):
    return {
        "train": write_data(folder / "train", rows, files=8),
        "valid": write_data(folder / "valid", rows // 10, seed=1),
    }


def compare(cluster, title, target, run_service, run_script):
    """Run both sides in turn, and print their times, their numbers and the ratio of the times."""
    service_times, script_times = [], []
    for _ in range(RUNS):
        seconds, service_number = run_service()
        service_times.append(seconds)
        cluster.wait_until_idle()
        started = time.perf_counter()
        script_number = run_script()
        script_times.append(time.perf_counter() - started)
    ratio = statistics.median(service_times) / statistics.median(script_times)
    print(f"\n{title}")
    print(f"  Boostyard: {median_and_range(service_times)}, result {service_number:.6f}")
    print(f"  Script: {median_and_range(script_times)}, result {script_number:.6f}")
    print(f"  Ratio: {ratio:.2f} (target on a GPU: {target} at most)", flush=True)


def main(rows="10000000", rounds="500", device="cuda"):
    rows, rounds = int(rows), int(rounds)
    with embedded(cpus=None) as cluster:
        if device == "cuda" and not next(cluster.client.workers()).gpus:
            sys.exit("This machine has no GPU that XGBoost can use.")
        service, script = Service(device, cluster), Script(device, cluster.folder)
        tiny, small, large = (
            write_sets(cluster.data_root / name, size)
            for name, size in {"tiny": 1000, "small": rows // 10, "large": rows}.items()
        )
        service.train(tiny, {}, 2)
        script.train(tiny, [{}], 2)
        script.predict(service.model_path, tiny["valid"], "prediction")
        print(f"On {service.trained.attempts[0].ranks[0].device}")

        trials = [dict(zip(GRID, each, strict=True)) for each in itertools.product(*GRID.values())]
        compare(
            cluster,
            f"{len(trials)} trials of {rows // 10:,} rows, {rounds} rounds (best logloss)",
            1.0,
            lambda: service.tune(small, rounds),
            lambda: script.train(small, trials, rounds),
        )
        for metrics in (["logloss"], ["logloss", "auc"]):
            params = {"eval_metric": metrics}
            compare(
                cluster,
                f"{rows:,} rows, {rounds} rounds, scoring {' and '.join(metrics)} (logloss)",
                1.15,
                lambda params=params: service.train(large, params, rounds),
                lambda params=params: script.train(large, [params], rounds),
            )
            print(f"  Boostyard's steps: {service.trained.result.timings}")
        for title, output, folder in [
            (f"Predictions for {rows:,} rows", "prediction", large["train"]),
            (f"SHAP values for {rows // 10:,} rows", "contributions", large["valid"]),
        ]:
            compare(
                cluster,
                f"{title} (mean of the second column)",
                1.2,
                lambda output=output, folder=folder: service.predict(folder, output),
                lambda output=output, folder=folder: script.predict(
                    service.model_path, folder, output
                ),
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
