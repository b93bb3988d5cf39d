"""A recipe: what a preset chose for one data set, while its sweep was being prepared."""

import math
from typing import Any, Self

from pydantic import BaseModel

from boostyard import params as xgboost_params
from boostyard.specs import EarlyStoppingSpec, TuneSpec

DEFAULTS_TRIAL = 1
"""The number of the trial that scores XGBoost's defaults.

It is not the first, so that a tight budget is spent on a trial that is likely to be better.
"""
DEFAULT_ROUNDS = 100
TUNED_PARAMS = frozenset(
    [
        *("eta", "max_depth", "max_leaves", "grow_policy", "num_parallel_tree", "max_bin"),
        *("min_child_weight", "lambda", "alpha", "gamma", "max_cat_to_onehot", "max_cat_threshold"),
        *("subsample", "sampling_method"),
        *("colsample_bytree", "colsample_bylevel", "colsample_bynode"),
    ]
)
"""The parameters that tune a model, as opposed to those that state the problem."""


class Recipe(BaseModel):
    """The validation, trials and refit of a preset. It depends only on the data and the spec."""

    folds: int | None = None
    validation_fraction: float | None = None
    """If the spec left the validation open, either this or `folds` is set."""
    sample_rows: int | None = None
    """How many rows the trials read, if they read only a sample."""
    max_rounds: int
    patience: int
    averaged: int
    """The most trials whose refits are averaged into the sweep's model."""
    single_rank: bool = False
    """Whether `"auto"` must mean one rank, because the model would depend on the number."""
    portfolio: list[dict[str, Any]] = []
    """The parameter values of each trial, by its number."""
    rows_growth: float = 1
    """How many times more rows a refit trains on than a trial's job."""
    prepare_seconds: float = 0
    """How long preparing took, which counts against `budget_seconds`."""

    @property
    def rounds_growth(self) -> float:
        """How many times more rounds a refit trains for, since more rows bear more rounds.

        The cube root gives the usual tenth more after three to five folds.
        """
        return math.cbrt(self.rows_growth)

    def for_refits(self, spec: TuneSpec) -> TuneSpec:
        """Return the sweep that the refits follow."""
        resources = spec.train.resources
        if self.single_rank and resources.ranks == "auto":
            resources = resources.model_copy(update={"ranks": resources.min_ranks or 1})
            train = spec.train.model_copy(update={"resources": resources})
            return spec.model_copy(update={"train": train})
        return spec

    def for_trials(self, spec: TuneSpec) -> TuneSpec:
        """Return the sweep that the trials follow: `spec` with this recipe's choices filled in."""
        spec = self.for_refits(spec)
        data, fold_by = spec.train.data, spec.fold_by
        if self.validation_fraction:
            group, fold_by = fold_by or data.validation_by, None
            hold_out = {"validation_fraction": self.validation_fraction, "validation_by": group}
            data = data.model_copy(update=hold_out | {"seed": spec.split_seed})
        if self.sample_rows:
            data = data.model_copy(update={"sample_rows": self.sample_rows})
        stopping = spec.train.early_stopping or EarlyStoppingSpec(rounds=self.patience)
        stopping = stopping.model_copy(update={"eval_set": stopping.eval_set or spec.eval_set})
        rounds = min(spec.train.num_boost_round, self.max_rounds)
        train = spec.train.model_copy(
            update={"data": data, "early_stopping": stopping, "num_boost_round": rounds}
        )
        folds = spec.folds or self.folds
        return spec.model_copy(update={"train": train, "folds": folds, "fold_by": fold_by})

    def with_portfolio(self, portfolio: list[dict[str, Any]]) -> Self:
        """Return a copy that tries `portfolio` in order, and XGBoost's defaults among them."""
        trials = [*portfolio]
        trials.insert(DEFAULTS_TRIAL, {"num_boost_round": DEFAULT_ROUNDS})
        return self.model_copy(update={"portfolio": trials})


def with_default_params(spec: TuneSpec) -> TuneSpec:
    """Return `spec` without early stopping, and with only the parameters that state the problem."""
    params = {
        name: value
        for name, value in spec.train.params.items()
        if xgboost_params.ALIASES.get(name, name) not in TUNED_PARAMS
    }
    train = spec.train.model_copy(update={"params": params, "early_stopping": None})
    return spec.model_copy(update={"train": train})
