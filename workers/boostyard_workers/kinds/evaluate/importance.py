"""Each feature's mean absolute SHAP value, estimated from a priority sample of the labelled rows.

In priority sampling (Duffield, Lund and Thorup), a row's priority is its weight divided by a random
number, and the sample is the rows with the highest priorities. The random number comes from the
row's number, so the sample does not depend on which rank scored which rows.
"""

import re
from collections.abc import Callable

import numpy as np
from xgboost.core import XGBoostError

from boostyard_workers.data.plan import Schema
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.data.splits.row_hashes import hash_numbers
from boostyard_workers.engine.errors import xgboost_text
from boostyard_workers.engine.matrices import MatrixBuilder
from boostyard_workers.engine.models.input_models import InputModel

MIN_ROWS, MAX_ROWS = 200, 2000
BUDGET = 150_000_000
"""The work to spend on SHAP values, as rows times the cost of one row. It takes about 0.3 s."""
FEATURE_COST = 250
"""The cost of a feature in each output of one row, where a node of depth d costs d squared."""
PARENTS = re.compile(rb'"parents":\[([-\d,]+)\]')
"""Finds each tree's list of parents in a model's JSON, which would take much memory to parse."""
BATCH_VALUES, BATCH_ROWS = 1 << 22, 100
MOST_FEATURES = 1000
"""A report lists only this many features, since sparse data can have millions."""


def sample_size(model: InputModel) -> int:
    """Return how many rows to sample. A larger or deeper model gets fewer."""
    cost = float(FEATURE_COST * model.known.width * len(model.output_names))
    if model.params.get("booster") != "gblinear":
        trees = model.booster.save_raw("json")
        cost += sum(_tree_cost(match[1]) for match in PARENTS.finditer(trees))
    return int(np.clip(BUDGET / cost, MIN_ROWS, MAX_ROWS))


def _tree_cost(parents_text: bytes) -> float:
    """Return the sum of the squared depths of a tree's nodes, given the parent of each node."""
    parents = np.array(parents_text.split(b","), np.int64)
    depths, ancestors = np.zeros(len(parents)), np.arange(len(parents))
    for _ in range(len(parents)):
        if not (is_below_root := (ancestors > 0) & (ancestors < len(parents))).any():
            break
        depths += is_below_root
        ancestors[is_below_root] = parents[ancestors[is_below_root]]
    return float(np.square(depths).sum())


class Sample:
    """The rows with the highest priorities among those that were added so far."""

    def __init__(self, schema: Schema, size: int, seed: int) -> None:
        self._schema, self._size, self._seed = schema, size, seed
        empty = np.empty((0, 1))
        self.rows = Rows(Rows.empty(schema).features, {"weight": empty, "priority": empty})
        """One row more than the sample's size, because the next priority scales the weights."""

    def add(self, features: Rows, first_number: int, weights: Array) -> None:
        """Add consecutive rows. `weights` has one value for each, which is 0 if it has no label."""
        numbers = np.arange(first_number, first_number + len(features))
        uniform = ((hash_numbers(numbers, self._seed) >> np.uint64(11)) + 1) / 2.0**53
        priorities = weights / uniform
        lowest = self.rows.roles["priority"][-1, 0] if len(self.rows) > self._size else 0
        chosen = np.flatnonzero(priorities > lowest)
        if len(chosen) > self._size + 1:
            chosen = chosen[np.argpartition(-priorities[chosen], self._size)[: self._size + 1]]
        roles = {"weight": weights[chosen, None], "priority": priorities[chosen, None]}
        self.merge(Rows(features.features[chosen], roles))

    def merge(self, rows: Rows) -> None:
        """Add the `rows` of another sample."""
        rows = Rows.concat([self.rows, rows])
        self.rows = rows[np.argsort(-rows.roles["priority"][:, 0])[: self._size + 1]]

    def importance(
        self, model: InputModel, threads: int, on_progress: Callable[[], None]
    ) -> tuple[dict[str, float], str]:
        """Return the importance of each feature, largest first, and a note on how it was found."""
        rows = self.rows[: self._size]
        next_priority = self.rows.roles["priority"][self._size :].sum()
        weights = np.maximum(rows.roles["weight"][:, 0], next_priority)
        weights /= weights.sum()
        outputs, width = len(model.output_names), self._schema.width
        builder = MatrixBuilder(self._schema, {}, threads)
        step = max(1, min(BATCH_ROWS, BATCH_VALUES // (outputs * (width + 1))))

        def mean(transform: Callable[[Array], Array]) -> Array:
            total = np.zeros((outputs, width))
            for start in range(0, len(rows), step):
                matrix = builder.from_array(rows.features[start : start + step])
                values = model.booster.predict(matrix, pred_contribs=True, strict_shape=True)
                total += np.einsum(
                    "r,rof->of", weights[start : start + step], transform(values[:, :, :-1])
                )
                on_progress()
            return total

        try:
            # XGBoost does not subtract the mean from a linear model's contributions, as SHAP does.
            centre = mean(np.asarray) if model.params.get("booster") == "gblinear" else 0
            means = mean(lambda values: np.abs(values - centre)).mean(axis=0)
        except XGBoostError as error:
            return {}, f"XGBoost has no SHAP values for this model: {xgboost_text(error)}"
        names, largest = self._schema.feature_names(), np.argsort(-means, kind="stable")
        extent = "a sample of" if next_priority else "all"
        note = f"Importance was computed on {extent} {len(rows):,} rows."
        if width > MOST_FEATURES:
            note += f" Only the first {MOST_FEATURES:,} of {width:,} features are listed."
        return {names[index]: float(means[index]) for index in largest[:MOST_FEATURES]}, note
