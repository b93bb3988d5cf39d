"""The profile of a model's training data: a small histogram of each feature.

These models are a stored format, so a change that an older worker would misread needs a new
`PROFILE_FORMAT`.
"""

from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from boostyard_workers.data.plan import Column, Schema
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.engine.diagnostics import samples

PROFILE_FORMAT = 1
MAX_FEATURES = 1000
MAX_ROWS = 10_000
MAX_CELLS = 2_000_000
QUANTILE_BINS = 10
MIN_NUMBER_SHARE = 0.05
"""The share of the rows that one number must have, such as 0 in a count, to get its own bin."""
MIN_CATEGORY_SHARE = 0.005
MIN_VALUE_ROWS = 5
MAX_CATEGORIES = 50

Float32 = Annotated[float, Field(ge=-3.4028235e38, le=3.4028235e38)]


class Histogram(BaseModel):
    """How many sampled training rows fell in each bin of one feature.

    The bins are one for each of `values`, then the ranges between `edges`, then missing values.
    A categorical feature has no edges, so its one range holds all its rare and unseen categories.
    """

    feature: Annotated[int, Field(ge=0)]
    """The feature's index."""
    values: list[Float32]
    """The frequent numbers or category codes, in ascending order."""
    edges: list[Float32]
    """The upper end of each range but the last, in ascending order."""
    counts: list[Annotated[int, Field(ge=0, lt=2**53)]]

    @model_validator(mode="after")
    def _check_bins(self) -> Self:
        is_ordered = self.values == sorted(self.values) and self.edges == sorted(self.edges)
        if not is_ordered or len(self.counts) != len(self.values) + len(self.edges) + 2:
            raise ValueError("The bins do not match the counts.")
        return self

    def count(self, numbers: Array, unseen: int = 0) -> Array:
        """Count `numbers` by bin. `unseen` of the NaNs stand for unseen categories."""
        values, edges = np.array(self.values, "f4"), np.array(self.edges, "f4")
        counts = _count(_sorted_present(numbers), len(numbers), values, edges)
        counts[-2:] += (unseen, -unseen)
        return counts


class Profile(BaseModel):
    format: int = PROFILE_FORMAT
    width: int
    """How many features the model has. At most `MAX_FEATURES` of them have a histogram."""
    time_column: str | None = None
    """The training job's `data.time`, which is expected to move even if it holds numbers."""
    histograms: Annotated[list[Histogram], Field(min_length=1, max_length=MAX_FEATURES)]

    @model_validator(mode="after")
    def _check_features(self) -> Self:
        if any(histogram.feature >= self.width for histogram in self.histograms):
            raise ValueError("A histogram is of a feature that the model lacks.")
        return self


def sample_rows(features: int) -> int:
    """Return how many rows to sample for the histograms of that many features."""
    return min(MAX_ROWS, MAX_CELLS // min(features, MAX_FEATURES))


def build(sample: Rows, schema: Schema, time_column: str | None) -> Profile:
    """Return the profile of a sample of the training rows.

    Weights are ignored, because the rows that are later compared with these seldom have any.
    """
    rows = sample[samples.shuffled_rows(sample)[: sample_rows(schema.width)]]
    features = samples.fullest_features(rows, MAX_FEATURES)
    columns = schema.column_of_each_feature()
    histograms = [
        _histogram(int(feature), columns[feature], numbers)
        for feature, numbers in zip(features, samples.by_feature(rows, features), strict=True)
    ]
    return Profile(width=schema.width, time_column=time_column, histograms=histograms)


def _histogram(feature: int, column: Column, numbers: Array) -> Histogram:
    present = _sorted_present(numbers)
    values, counts = np.unique(present, return_counts=True)
    min_share = MIN_NUMBER_SHARE if column.categories is None else MIN_CATEGORY_SHARE
    is_frequent = counts >= max(MIN_VALUE_ROWS, min_share * len(numbers))
    most_frequent = np.argsort(-counts[is_frequent], kind="stable")[:MAX_CATEGORIES]
    values, edges = np.sort(values[is_frequent][most_frequent]), present[:0]
    if column.categories is None and len(present):
        edges = np.unique(present[np.arange(1, QUANTILE_BINS) * len(present) // QUANTILE_BINS])
    # A float32's own text is half as long as that of the equal float64, and reads back the same.
    return Histogram(
        feature=feature,
        values=[float(str(value)) for value in values],
        edges=[float(str(edge)) for edge in edges],
        counts=_count(present, len(numbers), values, edges).tolist(),
    )


def _sorted_present(numbers: Array) -> Array:
    return np.sort(numbers[~np.isnan(numbers)])


def _count(present: Array, rows: int, values: Array, edges: Array) -> Array:
    """Count `rows` numbers by bin, given the sorted ones that are not missing."""
    equal = np.searchsorted(present, values, "right") - np.searchsorted(present, values, "left")
    in_ranges = np.diff([0, *np.searchsorted(present, edges, "right"), len(present)])
    np.subtract.at(in_ranges, np.searchsorted(edges, values), equal)
    return np.array([*equal, *in_ranges, rows - len(present)], np.int64)
