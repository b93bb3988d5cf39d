"""What a rank asks of CuPy and of XGBoost on a GPU, recorded by stand-ins that compute on the CPU.

These tests cannot show that a GPU accepts the calls. Those that are marked `gpu` do.
"""

import gc
import sys
import threading
import weakref
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
import xgboost

from boostyard import PredictSpec, TrainSpec
from boostyard_app.common.gpu_shares import GPU_UNITS
from boostyard_app.common.messages import Gpu
from boostyard_app.kinds.footprint import CUDA_BYTES, ROW_OUTPUT_BYTES
from boostyard_workers.data.formats import tables
from boostyard_workers.engine import cached_types, devices, matrices
from boostyard_workers.engine.metrics import scoring
from boostyard_workers.engine.training import boosting
from boostyard_workers.kinds import scoring_ranks, train
from tests.support.tables import numbers, spec_for
from tests.workers.engine.training.in_process import Children

ROWS, FEATURES, BATCH_ROWS = 4096, 8, 1024
CUDA = {"device": "cuda"}


class DeviceArray(np.ndarray):
    def get(self):
        return np.asarray(self)


class FakeCupy:
    """Stands in for the module `cupy`."""

    def __init__(self):
        self.cuda = mock.MagicMock()
        self.cuda.runtime.memGetInfo.return_value = 2**30, 2**30
        self.uploaded_cells = []
        self.arrays = []

    def asarray(self, values):
        self.uploaded_cells.append(values.size)
        return self._track(np.array(values))

    def concatenate(self, pages):
        assert all(isinstance(page, DeviceArray) for page in pages)
        return self._track(np.concatenate(pages))

    def _track(self, values):
        array = values.view(DeviceArray)
        self.arrays.append(weakref.ref(array))
        return array


@pytest.fixture
def cupy(monkeypatch):
    """Install a `FakeCupy`, and make each booster train on the CPU but claim to be on a GPU."""
    cupy, set_param = FakeCupy(), xgboost.Booster.set_param
    cupy.devices_asked_for = []

    def on_the_cpu(booster, params, value=None):
        if not isinstance(params, str):
            pairs = list(params.items() if isinstance(params, dict) else params)
            cupy.devices_asked_for += [device for name, device in pairs if name == "device"]
            params = [pair for pair in pairs if pair[0] != "device"]
        set_param(booster, params, value)

    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a")
    monkeypatch.setattr(xgboost.Booster, "set_param", on_the_cpu)
    monkeypatch.setattr(tables, "MAX_BATCH_ROWS", BATCH_ROWS)
    monkeypatch.setattr(matrices, "GPU_PAGE_CELLS", 2 * BATCH_ROWS * FEATURES)
    for module in (devices, train, scoring_ranks):
        monkeypatch.setattr(module, "device_of", lambda _: "cuda:0")
    yield cupy
    devices.start_gpu.cache_clear()
    devices.load_cupy.cache_clear()


@pytest.fixture
def children(tmp_path, cupy):
    assert devices.start_gpu().result() == "cuda:0"
    cupy.uploaded_cells.clear()
    children = Children(tmp_path)
    for seed, name in enumerate(["train", "valid"]):
        numbers(ROWS, FEATURES, seed).to_parquet(children.data_root / f"{name}.parquet")
    return children


def run(children, spec, prepared, gpu_bytes, **assigned):
    """Run a job's rank, on a GPU unless `gpu_bytes` is 0, and return its report `Finished`."""
    children.gpu = Gpu(number=0, uuid="GPU-a", memory_bytes=gpu_bytes) if gpu_bytes else None
    return children.train(spec, prepared, **assigned)[-1]


def prepare_training(children, **options):
    uri = (children.data_root / "train.parquet").as_uri()
    evals = {"evals": {"valid": uri.replace("train.parquet", "valid.parquet")}}
    spec = TrainSpec(**spec_for(uri, ranks=1, rounds=3, data=evals, **options))
    return spec, children.prepare(spec)


def test_the_check_runs_once_and_turns_off_cupys_pool(cupy):
    assert devices.start_gpu().result() == devices.start_gpu().result() == "cuda:0"
    assert cupy.uploaded_cells == [8, 8]
    cupy.cuda.set_allocator.assert_called_once_with(None)


def test_the_check_fails_if_cupy_cannot_compile_a_kernel(cupy):
    cupy.concatenate = mock.Mock(side_effect=RuntimeError("libnvrtc.so was not found"))
    assert devices.start_gpu().result() == "nothing (libnvrtc.so was not found)"


def test_rows_are_read_while_the_check_runs(children, monkeypatch):
    has_read, cache = threading.Event(), matrices.CachedShard
    devices.start_gpu.cache_clear()
    monkeypatch.setattr(devices, "_try_gpu", lambda: "cuda:0" if has_read.wait(30) else "cpu")
    monkeypatch.setattr(boosting, "CachedShard", lambda *given: (cache(*given), has_read.set())[0])
    assert run(children, *prepare_training(children), 2**32).result["rounds"] == 3


@pytest.mark.parametrize("tree_method", ["hist", "approx"])
def test_each_value_is_uploaded_once_and_nothing_outlives_the_job(
    children, cupy, monkeypatch, tree_method
):
    job = prepare_training(children, params={"tree_method": tree_method})
    on_cpu = run(children, *job, 0).result
    monkeypatch.setattr(matrices, "CELLS_KEPT_IN_MEMORY", 0)
    monkeypatch.setattr(matrices.Rows, "dump", mock.Mock(side_effect=AssertionError("spooled")))
    gc.collect()
    gc.disable()
    try:
        on_gpu = run(children, *job, 2**32).result
        assert not any(array() is not None for array in cupy.arrays)
        kinds = cached_types.Booster, cached_types.DMatrix, cached_types.QuantileDMatrix
        assert not [each for each in gc.get_objects() if type(each) in kinds]
    finally:
        gc.enable()
    assert cupy.uploaded_cells == [2 * BATCH_ROWS * FEATURES] * 4
    assert on_gpu["metrics"] == on_cpu["metrics"]
    assert on_gpu["model"]["sha256"] == on_cpu["model"]["sha256"]


def test_a_rank_of_a_group_builds_raw_values_on_the_host_as_every_peer_can(
    children, cupy, monkeypatch
):
    monkeypatch.setattr(matrices, "collective", SimpleNamespace(is_distributed=lambda: True))
    run(children, *prepare_training(children), 2**32)
    assert sum(cupy.uploaded_cells) == ROWS * FEATURES


@pytest.mark.parametrize(("spare_bytes", "host_ratio"), [(0, 1), (46_080, 0.5), (10**6, 0)])
def test_external_memory_caches_what_fits_on_the_gpu_and_uses_cudas_pool(
    children, cupy, monkeypatch, spare_bytes, host_ratio
):
    job, asked = prepare_training(children), {}

    def recording(pages, cache_host_ratio, **options):
        asked.update(cache_host_ratio=cache_host_ratio, on_host=pages.on_host)
        pages.on_host = False
        return xgboost.ExtMemQuantileDMatrix(pages, **options)

    monkeypatch.setattr(cached_types, "ExtMemQuantileDMatrix", recording)
    monkeypatch.setattr(devices, "xgboost", mock.Mock())
    usable_bytes = 2 * ROWS * ROW_OUTPUT_BYTES + spare_bytes
    half = {"gpu_share": GPU_UNITS // 2}
    run(children, *job, 2 * (CUDA_BYTES + usable_bytes), external_memory=True, **half)

    # The 32,768 values take 9 bits each, and the cache may take 0.4 of the spare memory.
    assert asked == {"cache_host_ratio": host_ratio, "on_host": True}
    devices.xgboost.set_config.assert_called_once_with(use_cuda_async_pool=True)
    cupy.cuda.set_allocator.assert_called_with(cupy.cuda.malloc_async)
    assert cupy.cuda.runtime.memPoolSetAttribute.call_args.args[-1] == usable_bytes


def test_a_gpu_without_a_memory_pool_is_not_asked_for_one(cupy):
    cupy.cuda.runtime.deviceGetAttribute.return_value = 0
    devices.use_memory_pool(keep_bytes=1)
    assert not xgboost.get_config()["use_cuda_async_pool"]
    cupy.cuda.set_allocator.assert_called_once_with(None)


@pytest.mark.parametrize(("free_bytes", "device"), [(2**30, "cuda"), (1000, "cpu")])
def test_pooled_margins_are_scored_on_the_gpu_if_they_fit(cupy, free_bytes, device):
    labels = np.arange(100, dtype=np.float32)[:, None] % 2
    matrix = xgboost.DMatrix(labels, labels)
    booster = xgboost.train({"objective": "binary:logistic"}, matrix, 1)
    # Rank 0 of two holds every row here, so there is nothing to gather.
    group = mock.Mock(size=2, is_leader=True, gather=lambda values, *_: values)
    group.run_outside_group = lambda call: SimpleNamespace(result=call)
    params = {"objective": "binary:logistic", "eval_metric": ["auc"], **CUDA}
    scorer = scoring.Scorer(group, params, False, mock.Mock(metric=None))
    scorer.add_set("train", scoring.LoadedSet(matrix, 0, 100, 100), {"label": labels}, None)
    for free in (free_bytes, 2**20):
        cupy.cuda.runtime.memGetInfo.return_value = free, 2**30
        assert scorer.score(booster, outputs=1) == {"train": {"auc": 1}}
    assert cupy.devices_asked_for == [device, device]


@pytest.mark.parametrize(
    ("output", "params", "uploads"),
    [
        ("prediction", {}, True),
        ("contributions", {}, True),
        ("prediction", {"booster": "gblinear"}, False),
        ("prediction", {"objective": "survival:cox"}, False),
    ],
)
def test_a_predict_job_uploads_each_batch_once(
    children, cupy, monkeypatch, output, params, uploads
):
    frame = numbers(ROWS, FEATURES, seed=1).assign(time=lambda frame: np.exp(frame["y"]))
    frame.to_parquet(path := children.data_root / "input.parquet")
    matrix = xgboost.DMatrix(frame.iloc[:, :FEATURES], frame["time"])
    model = children.store.put("model", bytes(xgboost.train(params, matrix, 3).save_raw()))
    data = {"input": path.as_uri(), "label": "time", "keep": ["y"]}
    spec = PredictSpec(model=path.as_uri(), data=data, output=output)
    prepared = children.prepare(spec, model=model)
    on_cpu = run(children, spec, prepared, 0).result

    inplace_predict, in_place = xgboost.Booster.inplace_predict, []

    def recording(booster, features, **options):
        in_place.append(type(features))
        return inplace_predict(booster, features, **options).view(DeviceArray)

    monkeypatch.setattr(xgboost.Booster, "inplace_predict", recording)
    monkeypatch.setattr(DeviceArray, "__cuda_array_interface__", {}, raising=False)
    on_gpu = run(children, spec, prepared, 2**32).result

    assert cupy.uploaded_cells == [BATCH_ROWS * FEATURES] * 4 * uploads
    assert set(in_place) == ({DeviceArray} if uploads else set())
    assert on_gpu["metrics"] == on_cpu["metrics"] != {}
    assert pq.read_table(on_gpu["uri"]) == pq.read_table(on_cpu["uri"])


def test_the_next_batch_is_read_while_one_is_scored_and_its_error_is_raised():
    has_read_on = threading.Event()

    def batches():
        yield "first"
        has_read_on.set()
        raise OSError("The file is gone")

    reader = scoring_ranks.read_ahead(batches(), SimpleNamespace(gpu=True))
    assert next(reader) == "first" and has_read_on.wait(30)
    with pytest.raises(OSError, match="gone"):
        next(reader)
