"""Starting CUDA, checking which device XGBoost really uses, and managing the GPU's memory.

The check is needed because XGBoost, given no usable GPU, only warns and trains on the CPU.
"""

import functools
import importlib
import json
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import xgboost

from boostyard_workers.engine.errors import xgboost_text


def device_of(booster: xgboost.Booster) -> str:
    """Return the device that `booster` really runs on, such as "cpu" or "cuda:0"."""
    return str(json.loads(booster.save_config())["learner"]["generic_param"]["device"])


@functools.cache
def start_gpu() -> Future[str]:
    """Start CUDA and try the GPU in the background, once in each process.

    The result is the device that XGBoost really used, or else a description of the error. The
    thread is outside any rabit group, so its tiny round does not involve the other ranks.
    """
    return ThreadPoolExecutor(1, "start-gpu").submit(_try_gpu)


def _try_gpu() -> str:
    features, labels = np.eye(4, dtype=np.float32), np.arange(4)
    params = {"device": "cuda", "nthread": 1}
    try:
        device = device_of(xgboost.train(params, xgboost.DMatrix(features, labels, nthread=1), 1))
        if device.startswith("cuda") and (cupy := load_cupy()):
            # Joining pages and returning predictions make CuPy compile kernels, which fails if it
            # has no CUDA toolkit.
            page = cupy.concatenate([cupy.asarray(features[:2]), cupy.asarray(features[2:])])
            binned = xgboost.QuantileDMatrix(page, labels, nthread=1)
            xgboost.train(params, binned, 1).inplace_predict(page)
    except Exception as error:  # CuPy's errors have no common class.
        return f"nothing ({xgboost_text(error)})"
    return device


@functools.cache
def load_cupy() -> Any | None:
    """Return the module `cupy`, or None if it is missing."""
    try:
        # CuPy is imported here rather than with the module, which the fork server imports. A fork
        # server that has touched CUDA cannot pin its children to a GPU.
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        print(f"Without CuPy ({error}), matrices are built on the host and then moved to the GPU.")
        return None
    # CuPy's own pool never gives freed memory back. XGBoost could not train in that memory, and a
    # process that is kept for a sweep's next trial would hold more than the trial reserves.
    cupy.cuda.set_allocator(None)
    return cupy


def free_gpu_bytes() -> int:
    """Return the GPU's free memory, or 0 if there is no CuPy to ask."""
    cupy = load_cupy()
    return int(cupy.cuda.runtime.memGetInfo()[0]) if cupy else 0


def use_memory_pool(keep_bytes: int) -> None:
    """Make CuPy, and XGBoost in this thread, allocate from CUDA's pool, if the GPU has one.

    External memory allocates each page anew at every level of every tree, which is slow without a
    pool. The pool gives freed memory back only while it holds more than `keep_bytes`.
    """
    if cupy := load_cupy():
        # A child sees only its own GPU, as device 0.
        runtime = cupy.cuda.runtime
        if runtime.deviceGetAttribute(runtime.cudaDevAttrMemoryPoolsSupported, 0):
            pool = runtime.deviceGetDefaultMemPool(0)
            runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, keep_bytes)
            cupy.cuda.set_allocator(cupy.cuda.malloc_async)
            xgboost.set_config(use_cuda_async_pool=True)
