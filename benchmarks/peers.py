"""What Boostyard is compared with. Each peer runs warm, in a process tree of its own."""

import functools
import importlib
import logging
import operator
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pyarrow.parquet as pq
import xgboost

CORES = 2


def read(files):
    table = pq.read_table(files, use_threads=False)
    features = np.column_stack(table.drop_columns("label").columns)
    return features, table["label"].to_numpy()


class Plain:
    """`xgboost.train` in one process, with a thread for each core."""

    def load(self, folders, binned):
        matrices = {}
        for name, folder in folders.items():
            features, labels = read(sorted(folder.iterdir()))
            if binned:
                edges = matrices.get("train")
                matrices[name] = xgboost.QuantileDMatrix(features, labels, ref=edges, nthread=CORES)
            else:
                matrices[name] = xgboost.DMatrix(features, labels, nthread=CORES)
        return matrices

    def train(self, matrices, params, rounds):
        history, evals = {}, [(matrix, name) for name, matrix in matrices.items()]
        options = {"evals": evals, "evals_result": history, "verbose_eval": False}
        booster = xgboost.train(params | {"nthread": CORES}, matrices["train"], rounds, **options)
        return booster, history

    def close(self):
        pass


class Dask:
    """`xgboost.dask` on a loopback cluster, where each worker reads and keeps an equal share."""

    def __init__(self):
        import dask.array
        import distributed
        import xgboost.dask

        self._arrays, self._xgboost = dask.array, xgboost.dask
        cluster = distributed.LocalCluster(
            n_workers=CORES,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.ERROR,
        )
        self._client = distributed.Client(cluster)
        self._client.run(_import_what_a_job_needs)

    def load(self, folders, binned):
        matrices = {}
        for name, folder in folders.items():
            features, labels = self._pinned(sorted(folder.iterdir()))
            if binned:
                kind = functools.partial(
                    self._xgboost.DaskQuantileDMatrix, ref=matrices.get("train")
                )
            else:
                kind = self._xgboost.DaskDMatrix
            matrices[name] = kind(self._client, features, labels)
        return matrices

    def train(self, matrices, params, rounds):
        evals = [(matrix, name) for name, matrix in matrices.items()]
        trained = self._xgboost.train(
            self._client, params, matrices["train"], rounds, evals=evals, verbose_eval=False
        )
        return trained["booster"], trained["history"]

    def close(self):
        self._client.shutdown()

    def _pinned(self, files):
        workers, features, labels = sorted(self._client.nthreads()), [], []
        for number, file in enumerate(files):
            there = {"workers": [workers[number % len(workers)]], "pure": False}
            both = self._client.submit(read, [file], **there)
            about = pq.read_metadata(file)
            shapes = (about.num_rows, about.num_columns - 1), (about.num_rows,)
            for at, (parts, kind) in enumerate([(features, np.float32), (labels, np.int8)]):
                part = self._client.submit(operator.getitem, both, at, **there)
                parts.append(self._arrays.from_delayed(part, shapes[at], kind))
        return self._arrays.concatenate(features), self._arrays.concatenate(labels)


def _import_what_a_job_needs():
    for module in ("xgboost.dask", "pyarrow.dataset"):
        importlib.import_module(module)


class Peer:
    """Drives a `Plain` or a `Dask` from outside, so that its memory can be watched."""

    def __init__(self, kind):
        self._process = ProcessPoolExecutor(1, get_context("spawn"))
        self.pid = self._process.submit(_start, kind).result()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.submit(_close).result()
        self._process.shutdown()

    def run(self, folders, trials, rounds):
        """Load once, and train with each set of parameters. Return seconds and the best logloss."""
        return self._process.submit(_run, folders, trials, rounds).result()


_running = []


def _start(kind):
    _running.append(kind())
    return os.getpid()


def _close():
    _running.pop().close()


def _run(folders, trials, rounds):
    started, losses = time.perf_counter(), []
    matrices = _running[0].load(folders, binned=trials[0]["tree_method"] == "hist")
    for params in trials:
        booster, history = _running[0].train(matrices, params, rounds)
        booster.save_model(folders["train"].parent / "peer.ubj")
        losses.append(history["valid"]["logloss"][-1])
    return time.perf_counter() - started, min(losses)
