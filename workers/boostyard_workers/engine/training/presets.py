"""Choosing a preset's recipe from the size of the data.

The portfolio and its order were chosen on public tables by `benchmarks/portfolio`, so that the
first few parameter sets already suit most tables.
"""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from boostyard import params as xgboost_params
from boostyard.specs import TuneSpec
from boostyard_app.common.messages import DataSize
from boostyard_app.common.recipes import Recipe
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.plan import Schema
from boostyard_workers.engine.training import reproducibility

ONE_HOT = {"max_cat_to_onehot": 100_000}
"""Split off one category at a time, which overfits less than splitting off any group of them."""
SAMPLING = {"subsample": 0.8, "colsample_bylevel": 0.8, "colsample_bynode": 0.8}
PORTFOLIO: list[dict[str, Any]] = [
    # Small trees, grown leaf by leaf. This is the best single set.
    {"eta": 0.1, "grow_policy": "lossguide", "max_depth": 0, "max_leaves": 8, "lambda": 5}
    | ONE_HOT,
    # For interactions, and columns whose many categories matter.
    {"eta": 0.1, "max_depth": 6, "max_cat_to_onehot": 32},
    # For small or noisy tables.
    {"eta": 0.15, "max_depth": 2, "lambda": 30, "subsample": 0.5, "colsample_bynode": 0.5}
    | ONE_HOT,
    # For noisy columns with many categories.
    {"eta": 0.1, "max_depth": 7, "lambda": 30, "min_child_weight": 0.5}
    | {"max_cat_to_onehot": 8, "max_cat_threshold": 4},
    # For deep interactions.
    {"eta": 0.08, "max_depth": 10, "lambda": 3, "colsample_bynode": 0.5} | ONE_HOT,
    # For precise numbers, such as coordinates.
    {"eta": 0.1, "max_depth": 5, "max_bin": 1024, "subsample": 0.9, "min_child_weight": 0.1}
    | ONE_HOT,
    # For effects that only add up.
    {"eta": 0.25, "max_depth": 1, "lambda": 10, "subsample": 0.6} | ONE_HOT,
]

HELD_OUT_FRACTION = 0.2
MAX_BACKTEST_FOLDS = 3
"""With more folds, the first ones would have too little past to resemble the refit."""
MAX_ETA = 0.3
DISTRIBUTED_ROWS = 1_000_000
"""From this many rows on, no set samples rows, so any number of ranks trains the same model."""


@dataclass(frozen=True)
class Effort:
    """How much work a preset spends."""

    eta_factor: float
    base_rows: int
    """Above this many rows `eta` rises with the square root of their number, to save rounds."""
    patience: int
    max_rounds: int
    folds: dict[int, int]
    """The number of folds for fewer rows than each key. More rows get one hold-out."""
    sample_rows: int
    """The trials read a sample of this size, if the data has over twice as many rows."""
    averaged: int
    averaged_after_sample: int


EFFORTS = {
    "fast": Effort(
        eta_factor=1,
        base_rows=40_000,
        patience=25,
        max_rounds=1000,
        folds={10_000: 3},
        sample_rows=200_000,
        averaged=3,
        averaged_after_sample=1,
    ),
    "best": Effort(
        eta_factor=0.5,
        base_rows=10_000,
        patience=50,
        max_rounds=2000,
        folds={5000: 5, 100_000: 3},
        sample_rows=500_000,
        averaged=3,
        averaged_after_sample=3,
    ),
}


def outline(spec: TuneSpec, rows: int) -> Recipe | None:
    """Return the part of the recipe that decides how the data is split, if there is a preset."""
    if spec.preset is None:
        return None
    effort, data = EFFORTS[spec.preset], spec.train.data
    rows = min(rows, data.sample_rows or rows)
    recipe = Recipe(
        max_rounds=effort.max_rounds, patience=effort.patience, averaged=effort.averaged
    )
    if rows > 2 * effort.sample_rows:
        recipe.sample_rows, recipe.averaged = effort.sample_rows, effort.averaged_after_sample
    if spec.leaves_validation_open:
        recipe.folds = next((folds for most, folds in effort.folds.items() if rows < most), None)
        if recipe.folds is None:
            recipe.validation_fraction = HELD_OUT_FRACTION
        elif data.time:
            recipe.folds = min(recipe.folds, MAX_BACKTEST_FOLDS)
    return recipe


@contextmanager
def explaining_validation(recipe: Recipe | None) -> Iterator[None]:
    """Add advice to an error about folds or a hold-out that the user did not ask for."""
    try:
        yield
    except DataError as error:
        is_about_split = re.search(r"^(Fold|In fold) \d|'valid'|this split", error.message)
        if not (recipe and (recipe.folds or recipe.validation_fraction) and is_about_split):
            raise
        chosen = f"{recipe.folds} folds" if recipe.folds else "a hold-out"
        raise DataError(
            error.code,
            f"{error.message} The preset chose {chosen} to score its trials on. To choose "
            "yourself, set folds (2 is the fewest) or train.data.validation_fraction, or give an "
            "eval set named 'valid'.",
        ) from None


def completed(
    recipe: Recipe, spec: TuneSpec, schema: Schema, size: DataSize, rows_growth: float
) -> Recipe:
    """Return `recipe` with its portfolio, given the size of one trial's job."""
    assert spec.preset is not None
    all_rows = size.train_rows * rows_growth
    searched_rows = min(all_rows, recipe.sample_rows or all_rows)
    effort = EFFORTS[spec.preset]
    fixed = xgboost_params.canonical(spec.train.params)
    unused = set(fixed)
    if not any(column.categories for column in schema.features):
        unused |= {"max_cat_to_onehot", "max_cat_threshold"}
    if all_rows >= DISTRIBUTED_ROWS:
        unused.add("subsample")

    portfolio = []
    for own in PORTFOLIO:
        params = SAMPLING | own
        eta = own["eta"] * math.sqrt(max(1, searched_rows / effort.base_rows))
        params["eta"] = _rounded(effort.eta_factor * min(eta, MAX_ETA))
        # Both are compared with sums of weights. XGBoost normalises the weights of queries itself.
        if "weight" in schema.roles and "qid" not in schema.roles:
            for name in ("lambda", "min_child_weight"):
                params[name] = _rounded(params.get(name, 1) * size.mean_weight)
        portfolio.append({name: value for name, value in params.items() if name not in unused})

    on_gpus = bool(spec.train.resources.gpus_per_rank)
    samples_rows = reproducibility.samples_rows(portfolio[0] | fixed)
    return recipe.with_portfolio(portfolio).model_copy(
        update={
            "rows_growth": rows_growth,
            "single_rank": on_gpus or samples_rows or not spec.train.shares_bins(),
        }
    )


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
