"""The device that XGBoost really uses. With no usable GPU it only warns, and takes the CPU."""

import importlib
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost

from boostyard_workers.engine.errors import xgboost_text


def device_of(booster: xgboost.Booster) -> str:
    return str(json.loads(booster.save_config())["learner"]["generic_param"]["device"])


def try_gpu() -> str:
    """Train one tiny round on the GPU, and return where it ran. Call it outside the group."""
    matrix = xgboost.DMatrix(np.eye(4), np.arange(4), nthread=1)
    try:
        return device_of(xgboost.train({"device": "cuda", "nthread": 1}, matrix, 1))
    except xgboost.core.XGBoostError as error:
        return f"nothing ({xgboost_text(error)})"


def gpu_transfer() -> Callable[[Any], Any] | None:
    """What moves a dense page to the GPU. CuPy is imported late: the fork server must not."""
    try:
        upload: Callable[[Any], Any] = importlib.import_module("cupy").asarray
    except ImportError as error:
        print(f"Without CuPy ({error}), rows are binned on the host and then moved to the GPU.")
        return None
    return upload
