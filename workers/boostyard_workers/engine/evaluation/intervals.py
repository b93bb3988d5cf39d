"""95% intervals from each row's influence on a metric.

A row's influence is its weight times the metric's derivative by that weight. A metric's error is
close to the sum of its rows' influences, so their squares add up to its variance, and the
difference of two models' influences gives the variance of a paired difference.

Undefined values are NaN here, and become null in the report. Callers silence NumPy's warnings.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from boostyard.reports import Difference, Estimate
from boostyard_workers.data.rows import Array
from boostyard_workers.engine.evaluation.spill import Column, Table, dot

LEVEL = 0.975
Z = float(special.ndtri(LEVEL))
MIN_ROWS = 5
"""A mean of fewer rows than this has no interval, because they say too little of their spread."""

Number = Any
"""A NumPy scalar or array. Unlike a Python float, it gives NaN when divided by zero."""


@dataclass(frozen=True)
class Measure:
    """A metric of one model on some rows."""

    value: Number
    low: Number
    high: Number
    baseline: Number
    higher_is_better: bool
    influence: Callable[[], Column] | None
    """Computes each row's influence. None if the metric is not compared between models."""
    unseen_variance: Number = 0.0
    """Variance that a difference gains from outcomes too rare to have appeared in the rows."""

    def estimate(self) -> Estimate:
        value = finite(self.value)
        low, high = _around(value, self.low, self.high)
        return Estimate(
            value=value,
            low=low,
            high=high,
            baseline=finite(self.baseline),
            higher_is_better=self.higher_is_better,
        )


def finite(value: Number) -> float | None:
    return float(value) if math.isfinite(value) else None


def _around(value: float | None, low: Number, high: Number) -> tuple[float | None, float | None]:
    """Return both bounds or neither. Rounding must not leave the value outside them."""
    if value is None or not math.isfinite(low + high):
        return None, None
    return min(float(low), value), max(float(high), value)


class Moments:
    """The sums of the second, third and fourth powers of influences."""

    def __init__(self, blocks: Iterable[Array] = ()) -> None:
        self.rows = 0
        self.variance = self._cubes = self._fourths = np.float64(0)
        for block in blocks:
            self.add(block)

    def add(self, influence: Array) -> None:
        squares = influence * influence
        self.rows += len(influence)
        self.variance += squares.sum()
        self._cubes += dot(squares, influence)
        self._fourths += dot(squares, squares)

    def critical_value(self) -> Number:
        """Return Student's t, with fewer degrees of freedom if a few rows dominate the variance."""
        degrees = np.fmin(3 * self.variance**2 / self._fourths, self.rows - 1)
        return special.stdtrit(degrees, LEVEL) * np.sqrt(np.divide(self.rows, self.rows - 1))

    def interval(self, value: Number) -> tuple[Number, Number]:
        """Return a t interval, lengthened on the side of the influences' skew.

        The skew is corrected by Hall's cubic transformation.
        """
        if not self.variance:
            return value, value
        error, t = np.sqrt(self.variance), self.critical_value()
        # Beyond this limit, the cubic turns over and its inverse jumps.
        skew = min(abs(self._cubes) / error**3 / 6, 0.9 / (6 * (Z + 0.1)))
        root = np.cbrt(1 - 6 * skew * (Z + skew))
        longer = max(t, 3 * (Z + skew) / (root**2 + root + 1))
        shorter = special.stdtrit(self.rows - 1, LEVEL)
        below, above = (shorter, longer) if self._cubes > 0 else (longer, shorter)
        return value - below * error, value + above * error


def wilson(share: Number, rows: Number, z: Number = Z) -> tuple[Number, Number]:
    """Return Wilson's interval for a share of `rows` equally weighted rows."""
    centre = rows * share + z**2 / 2
    radius = z * np.sqrt(np.maximum(rows * share * (1 - share), 0) + z**2 / 4)
    return np.maximum((centre - radius) / (rows + z**2), 0), np.minimum(
        (centre + radius) / (rows + z**2), 1
    )


@dataclass(frozen=True)
class Share:
    """The weighted share of hits among some rows, or an array of such shares."""

    hits: Array
    """The sum of the hits' weights, followed by the sum of their squares."""
    total: Array
    """The same two sums for all the rows."""

    @property
    def value(self) -> Number:
        return self.hits[0] / self.total[0]

    @property
    def variance(self) -> Number:
        misses = np.maximum(self.total[1] - self.hits[1], 0)
        return (self.hits[1] * (1 - self.value) ** 2 + misses * self.value**2) / self.total[0] ** 2

    @property
    def effective_rows(self) -> Number:
        """Kish's number of equally weighted rows that say as much as these rows."""
        return self.total[0] ** 2 / self.total[1]

    def interval(self) -> tuple[Number, Number]:
        # Heavy weights among the rarer outcome make the rows worth less than Kish's number.
        by_variance = np.where(
            self.variance > 1e-20, self.value * (1 - self.value) / self.variance, np.inf
        )
        return wilson(self.value, np.minimum(by_variance, self.effective_rows))


def share(table: Table, hits: Column, baseline: Number, higher_is_better: bool = True) -> Measure:
    """Return the weighted share of rows for which `hits` is true."""
    rows, sums = table.view("weight", hit=hits), np.zeros((2, 2))
    for hit, weight in rows.blocks("hit", "weight"):
        sums += [[dot(hit * weight, weight**power) for power in (0, 1)], _powers(weight)]
    result = Share(sums[0], sums[1])

    def influence() -> Column:
        return rows.derive(lambda hit, w: w * (hit - result.value) / sums[1, 0], "hit", "weight")

    low, high = result.interval()
    unseen = result.effective_rows**-2
    return Measure(result.value, low, high, baseline, higher_is_better, influence, unseen)


def _powers(weight: Array) -> list[Number]:
    return [weight.sum(), dot(weight, weight)]


def weighted_sum(values: Array, weight: Array) -> Number:
    """Return the sum of products, in which a row with no weight never counts, even if infinite."""
    total = dot(values, weight)
    return total if np.isfinite(total) else dot(np.where(weight > 0, values, 0), weight)


def average(table: Table, function: Callable[..., Array], *names: str) -> Number:
    """Return the weighted mean of `function`, which is given blocks of the named columns."""
    sums = np.zeros(2)
    for weight, *block in table.blocks("weight", *names):
        sums += weighted_sum(function(*block), weight), weight.sum()
    return sums[0] / sums[1]


def mean(
    table: Table,
    values: Column,
    baseline: Number,
    limits: tuple[float, float] = (0, math.inf),
    higher_is_better: bool = False,
) -> Measure:
    """Return the weighted mean of `values`, which lie within `limits`."""
    rows, sums = table.view("weight", value=values), np.zeros(4)
    for block, weight in rows.blocks("value", "weight"):
        sums += weighted_sum(block, weight), *_powers(weight), np.count_nonzero(weight > 0)
    total, squares, count = sums[1:]
    value = sums[0] / total

    def influences() -> Iterator[Array]:
        for block, weight in rows.blocks("value", "weight"):
            yield np.where(weight > 0, (block - value) * (weight / total), 0)

    moments = Moments(influences())
    moments.rows = int(count)
    low, high = np.clip(moments.interval(value), *limits)
    if count < MIN_ROWS:
        low = high = np.nan
    elif limits == (0, 1) and moments.variance < 1e-24:
        # A few equal scores do not show that every score is equal.
        low, high = wilson(value, total**2 / squares)
    return Measure(
        value, low, high, baseline, higher_is_better, lambda: Column(table.scratch, influences())
    )


def transformed(
    measure: Measure, table: Table, function: Callable[[Number], Number], slope: Number
) -> Measure:
    """Apply an increasing function to a measure. `slope` is its derivative at the value."""

    def influence() -> Column:
        assert measure.influence
        factor = slope if np.isfinite(slope) else 0
        return Column(table.scratch, (factor * block for block in measure.influence().blocks()))

    return dataclasses.replace(
        measure,
        value=function(measure.value),
        low=function(measure.low),
        high=function(measure.high),
        baseline=function(measure.baseline),
        influence=influence,
        unseen_variance=measure.unseen_variance * slope**2 if measure.unseen_variance else 0.0,
    )


def root(measure: Measure, table: Table) -> Measure:
    return transformed(measure, table, np.sqrt, 0.5 / np.sqrt(measure.value))


def bounded(
    value: Number, moments: Moments, rows: Number, influence: Callable[[], Column], baseline: Number
) -> Measure:
    """Return a score from 0 to 1, such as an AUC, with Wilson's interval for its variance.

    `rows` is the effective size of the rarest outcome. It stands in for the variance of a perfect
    or constant score, and there is no interval if it is under two.
    """
    spread = value * (1 - value)
    if moments.variance > 1e-24 and spread > 1e-12:
        # A few rows of a rare class often lack a badly ranked one, and then their variance is too
        # small. So the lower bound adds half the variance of one such row with a random rank.
        variances = moments.variance + np.array([1 / (24 * rows**2), 0])
        (low, _), (_, high) = wilson(value, spread / variances, moments.critical_value())
    else:
        low, high = wilson(value, rows)
    if not rows > 1.5:
        low = high = np.nan
    return Measure(value, low, high, baseline, True, influence)


def difference(model: Measure, other: Measure) -> Difference:
    """Return `model` minus `other`, which were measured on the same rows."""
    value = finite(model.value - other.value)
    low = high = np.nan
    if model is other:
        low = high = 0
    elif np.isfinite(model.low + other.low) and value is not None:
        assert model.influence and other.influence
        pairs = zip(model.influence().blocks(), other.influence().blocks(), strict=True)
        moments = Moments(left - right for left, right in pairs)
        unseen = (model.unseen_variance + other.unseen_variance) / 2
        if unseen:
            radius = Z * np.sqrt(moments.variance + unseen)
            low, high = max(value - radius, -1), min(value + radius, 1)
        else:
            low, high = moments.interval(value)
    lower, upper = _around(value, low, high)
    return Difference(difference=value, low=lower, high=upper)
