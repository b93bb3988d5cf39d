"""The alternatives that Boostyard is compared with: plain XGBoost and `xgboost.dask`.

Each peer is started ahead of the timed runs, in a process tree of its own.
"""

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
                reference = matrices.get("train")
                matrices[name] = xgboost.QuantileDMatrix(
                    features, labels, ref=reference, nthread=CORES
                )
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
            features, labels = self._read_on_workers(sorted(folder.iterdir()))
            if binned:
                make_matrix = functools.partial(
                    self._xgboost.DaskQuantileDMatrix, ref=matrices.get("train")
                )
            else:
                make_matrix = self._xgboost.DaskDMatrix
            matrices[name] = make_matrix(self._client, features, labels)
        return matrices

    def train(self, matrices, params, rounds):
        evals = [(matrix, name) for name, matrix in matrices.items()]
        trained = self._xgboost.train(
            self._client, params, matrices["train"], rounds, evals=evals, verbose_eval=False
        )
        return trained["booster"], trained["history"]

    def close(self):
        self._client.shutdown()

    def _read_on_workers(self, files):
        """Return features and labels as Dask arrays, assigning the files to the workers in turn."""
        workers, features, labels = sorted(self._client.nthreads()), [], []
        for number, file in enumerate(files):
            placement = {"workers": [workers[number % len(workers)]], "pure": False}
            arrays = self._client.submit(read, [file], **placement)
            metadata = pq.read_metadata(file)
            shapes = (metadata.num_rows, metadata.num_columns - 1), (metadata.num_rows,)
            for index, (parts, dtype) in enumerate([(features, np.float32), (labels, np.int8)]):
                part = self._client.submit(operator.getitem, arrays, index, **placement)
                parts.append(self._arrays.from_delayed(part, shapes[index], dtype))
        return self._arrays.concatenate(features), self._arrays.concatenate(labels)


def _import_what_a_job_needs():
    for module in ("xgboost.dask", "pyarrow.dataset"):
        importlib.import_module(module)


class Peer:
    """Runs a `Plain` or a `Dask` in a separate process, so that its memory can be measured."""

    def __init__(self, peer_class):
        self._process = ProcessPoolExecutor(1, get_context("spawn"))
        self.pid = self._process.submit(_start, peer_class).result()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.submit(_close).result()
        self._process.shutdown()

    def run(self, folders, trials, rounds):
        """Load the data once, and train with each set of parameters in `trials`.

        Returns the seconds taken and the best validation logloss.
        """
        return self._process.submit(_run, folders, trials, rounds).result()


# The rest of this module runs in the peer's process, where this list holds the `Plain` or `Dask`.
_peer_in_process = []


def _start(peer_class):
    _peer_in_process.append(peer_class())
    return os.getpid()


def _close():
    _peer_in_process.pop().close()


def _run(folders, trials, rounds):
    started, losses = time.perf_counter(), []
    matrices = _peer_in_process[0].load(folders, binned=trials[0]["tree_method"] == "hist")
    for params in trials:
        booster, history = _peer_in_process[0].train(matrices, params, rounds)
        booster.save_model(folders["train"].parent / "peer.ubj")
        losses.append(history["valid"]["logloss"][-1])
    return time.perf_counter() - started, min(losses)
