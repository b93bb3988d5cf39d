"""Making a restarted job produce the same model as an uninterrupted run, where possible."""

import functools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost
from pydantic import BaseModel

from boostyard import params as xgboost_params

COLUMN_SAMPLING = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")
XGBOOST_RELEASE = tuple(map(int, xgboost.__version__.split(".")[:2]))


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


class RoundSeeder:
    """Seeds each round from the job's seed and the round's number.

    A round then draws the same random numbers whether or not this process ran the earlier rounds.
    A new seed restarts XGBoost's generator, but an updater may keep random state of its own, and
    only loading a configuration replaces the updater. Saving and loading all of it takes as long
    as a round on a small table, so `hist` does less where that is known to give the same model.
    """

    def __init__(self, params: Mapping[str, Any], plugins_may_configure: bool) -> None:
        self._seed = params.get("seed", 0) if draws_random_numbers(params) else None
        self._is_plain_hist = not (
            params.get("booster") == "gblinear"
            or params.get("tree_method") in ("approx", "exact")
            or params.get("lambdarank_unbiased")
            or plugins_may_configure
        )
        self._short_config: str | None = None

    def seed(self, booster: xgboost.Booster, round: int) -> None:
        """Seed `booster` for `round`. This does nothing if the job draws no random numbers."""
        if self._seed is None:
            return
        # XGBoost's constructor turns validation on, and each change of seed would repeat it.
        booster.set_param({"seed": _seed_of_round(self._seed, round), "validate_parameters": "0"})
        if not (self._is_plain_hist and XGBOOST_RELEASE in ((3, 2), (3, 4))):
            booster.load_config(booster.save_config())
        elif XGBOOST_RELEASE == (3, 2):
            # The column sampler has its own generator. In 3.4 it draws from the booster's.
            self._short_config = self._short_config or _without_parameters(booster.save_config())
            booster.load_config(self._short_config)


def _without_parameters(config_json: str) -> str:
    """Empty a configuration's large groups of parameters. Loading it leaves those unchanged."""
    config = json.loads(config_json)
    learner = config["learner"]
    trees = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])
    learner["generic_param"] = learner["learner_train_param"] = {}
    trees["tree_train_param"] = trees["gbtree_train_param"] = {}
    return json.dumps(config)


@functools.lru_cache(4096)
def _seed_of_round(seed: int, round: int) -> str:
    """Return a round's seed. It is cached, because a sweep's trials ask for the same ones."""
    return str(np.random.SeedSequence([seed % 2**64, round]).generate_state(1)[0] >> 1)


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
