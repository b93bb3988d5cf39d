"""Making a restarted job produce the same model as an uninterrupted run, where possible."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost
from pydantic import BaseModel

from boostyard import params as xgboost_params

COLUMN_SAMPLING = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")


class RunConditions(BaseModel):
    """The circumstances, other than the data and the spec, that can affect a model."""

    ranks: int
    xgboost_version: str
    on_gpu: bool


def samples_rows(params: Mapping[str, Any]) -> bool:
    """Return whether training samples rows, or pairs of rows, at random."""
    return bool(params.get("subsample", 1) < 1 or params.get("lambdarank_pair_method") == "mean")


def draws_random_numbers(params: Mapping[str, Any]) -> bool:
    return (
        samples_rows(params)
        or any(params.get(name, 1) < 1 for name in COLUMN_SAMPLING)
        or xgboost_params.drops_trees(params)
        or params.get("feature_selector") in ("shuffle", "random")
    )


def seed_round(booster: xgboost.Booster, seed: int, round: int) -> None:
    """Seed `booster` from the job's seed and the round number.

    A round then draws the same random numbers whether or not this process ran the earlier rounds.
    """
    derived = np.random.SeedSequence([seed % 2**64, round]).generate_state(1)[0]
    booster.set_param("seed", str(derived >> 1))
    # Reloading the configuration makes XGBoost's samplers restart from the new seed.
    booster.load_config(booster.save_config())


def why_not_exact(
    params: Mapping[str, Any], shares_bins: bool, before: RunConditions, now: RunConditions
) -> str | None:
    """Return why a resumed job's model may differ from an uninterrupted run's, or None.

    `before` holds the conditions stored in the checkpoint, and `now` those of this attempt.
    """
    if before.xgboost_version != now.xgboost_version:
        return f"XGBoost changed from {before.xgboost_version} to {now.xgboost_version}"
    if before.ranks != now.ranks:
        change = f"the rank count changed from {before.ranks} to {now.ranks}"
        if not shares_bins:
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
