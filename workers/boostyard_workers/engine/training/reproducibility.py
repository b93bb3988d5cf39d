"""What makes a restarted job end with the model that an unbroken one would have."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost
from pydantic import BaseModel

from boostyard import params as xgboost_params
from boostyard_workers.data.plan import Plan

COLUMN_SAMPLING = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")


class RunConditions(BaseModel):
    """What, besides the data and the spec, a model can depend on."""

    ranks: int
    xgboost_version: str
    on_gpu: bool


def samples_rows(params: Mapping[str, Any]) -> bool:
    return bool(params.get("subsample", 1) < 1 or params.get("lambdarank_pair_method") == "mean")


def draws_random_numbers(params: Mapping[str, Any]) -> bool:
    return (
        samples_rows(params)
        or any(params.get(name, 1) < 1 for name in COLUMN_SAMPLING)
        or xgboost_params.drops_trees(params)
        or params.get("feature_selector") in ("shuffle", "random")
    )


def seed_round(booster: xgboost.Booster, seed: int, round: int) -> None:
    """Seed from the round's number, so that it does not matter which rounds this process ran."""
    derived = np.random.SeedSequence([seed % 2**64, round]).generate_state(1)[0]
    booster.set_param("seed", str(derived >> 1))
    booster.load_config(booster.save_config())  # Makes the samplers start again from that seed.


def why_not_exact(plan: Plan, before: RunConditions, now: RunConditions) -> str | None:
    params = plan.params
    if before.xgboost_version != now.xgboost_version:
        return f"XGBoost changed from {before.xgboost_version} to {now.xgboost_version}"
    if before.ranks != now.ranks:
        change = f"the rank count changed from {before.ranks} to {now.ranks}"
        if plan.bin_edges is None:
            return f"{change}, and tree_method is not 'hist', or there is an init_model"
        if samples_rows(params):
            return f"{change}, and rows are sampled"
        if now.on_gpu:
            return f"{change}, on GPUs"
    if params.get("booster") == "gblinear":
        return "the linear booster keeps state that is not in its model"
    if params.get("lambdarank_unbiased"):
        return "lambdarank_unbiased keeps state that is not in the model"
    return None
