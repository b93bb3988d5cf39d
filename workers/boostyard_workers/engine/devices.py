"""Checking which device XGBoost really uses, and copying data to the GPU.

The check is needed because XGBoost, given no usable GPU, only warns and trains on the CPU.
"""

import importlib
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost

from boostyard_workers.engine.errors import xgboost_text


def device_of(booster: xgboost.Booster) -> str:
    """Return the device that `booster` really runs on, such as "cpu" or "cuda:0"."""
    return str(json.loads(booster.save_config())["learner"]["generic_param"]["device"])


def try_gpu() -> str:
    """Train one tiny round on the GPU, and return the device that XGBoost really used.

    If XGBoost raises, the result describes the error instead. Call this outside the rabit group, so
    that the round does not involve the other ranks.
    """
    matrix = xgboost.DMatrix(np.eye(4), np.arange(4), nthread=1)
    try:
        return device_of(xgboost.train({"device": "cuda", "nthread": 1}, matrix, 1))
    except xgboost.core.XGBoostError as error:
        return f"nothing ({xgboost_text(error)})"


def gpu_transfer() -> Callable[[Any], Any] | None:
    """Return a function that copies a dense array to the GPU, or None if CuPy is missing."""
    try:
        # CuPy is imported here rather than with the module, which the fork server imports. A fork
        # server that has touched CUDA cannot pin its children to a GPU.
        to_gpu: Callable[[Any], Any] = importlib.import_module("cupy").asarray
    except ImportError as error:
        print(f"Without CuPy ({error}), rows are binned on the host and then moved to the GPU.")
        return None
    return to_gpu
