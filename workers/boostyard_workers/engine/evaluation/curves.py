"""What depends on the order of a classifier's scores: AUC, average precision and their curves."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from boostyard.reports import PrecisionRecall, Roc
from boostyard.views import ClassName
from boostyard_workers.data.rows import Array
from boostyard_workers.engine.evaluation import intervals, ordering
from boostyard_workers.engine.evaluation.intervals import Measure, Moments, Number
from boostyard_workers.engine.evaluation.spill import Column, Table, dot

CURVE_STEPS = 150
"""A curve keeps a point each time that either of its rates passes a multiple of 1 / this."""
AREAS = ("auc", "average_precision")


class Curve:
    """Rows from the highest score down, with the areas under their ROC and precision-recall curves.

    Rows with equal scores are one step of each curve, as in scikit-learn.
    """

    def __init__(self, table: Table, scores: Column, is_positive: Column) -> None:
        self._scratch = table.scratch
        keys = Column(table.scratch, (~ordering.to_keys(block) for block in scores.blocks()))
        rows = table.view("weight", key=keys, positive=is_positive, row=ordering.row_numbers(table))
        self._parts = ordering.sort(rows)

        sums = np.zeros(4)
        for positive, weight in rows.blocks("positive", "weight"):
            positives, negatives = _by_class(positive, weight)
            sums += positives.sum(), negatives.sum(), dot(positives, weight), dot(negatives, weight)
        self.positives, self.negatives = sums[:2]
        self.effective_positives, self.effective_negatives = sums[:2] ** 2 / sums[2:]

        areas = np.zeros(4)
        for step in self._steps():
            (positives, negatives), (true, _) = step.sums, step.cumulative
            precision, gain, loss = self._precision_terms(step)
            ranked_above = true - positives / 2
            areas += dot(negatives, ranked_above), dot(positives, precision), gain.sum(), loss.sum()
        self.values = {
            "auc": np.minimum(areas[0] / (self.positives * self.negatives), 1),
            "average_precision": np.minimum(areas[1] / self.positives, 1),
        }
        self._total_gain, self._total_loss = areas[2:]

    def _steps(self) -> Iterator[ordering.Ties]:
        return ordering.ties(self._parts, _by_class, "positive", "weight")

    def _precision_terms(self, step: ordering.Ties) -> tuple[Array, Array, Array]:
        """Return each step's precision, and two derivatives of the step's part of the area.

        They are the gain from another positive row at or above the step, and the loss from
        another negative row.
        """
        true, false = step.cumulative
        called = np.maximum(true + false, 1e-300)
        precision, reach = true / called, step.sums[0] / called
        return precision, reach * (1 - precision), reach * precision

    def _influences(self, names: Iterable[str]) -> Iterator[tuple[Array, dict[str, Array]]]:
        """Yield row numbers, with those rows' influence on each of the named areas."""
        gain_left, loss_left = self._total_gain, self._total_loss
        for step in self._steps():
            (positives, negatives), (true, false) = step.sums, step.cumulative
            slopes = {}
            if "auc" in names:
                # These are DeLong's placement values, less their mean.
                auc = self.values["auc"]
                slopes["auc"] = (
                    ((true - positives / 2) / self.positives - auc) / self.negatives,
                    (1 - (false - negatives / 2) / self.negatives - auc) / self.positives,
                )
            if "average_precision" in names:
                precision, gain, loss = self._precision_terms(step)
                gains, losses = gain_left - np.cumsum(gain), loss_left - np.cumsum(loss)
                gain_left, loss_left = gains[-1], losses[-1]
                slopes["average_precision"] = (
                    (losses + loss) / -self.positives,
                    (precision - self.values["average_precision"] + gains + gain) / self.positives,
                )
            joined = {name: np.concatenate(pair) for name, pair in slopes.items()}
            for position, positive, weight, row in step.blocks("positive", "weight", "row"):
                index = position + positive * len(positives)
                yield row, {name: weight * slope.take(index) for name, slope in joined.items()}

    def influence(self, name: str) -> Column:
        blocks = ((rows, values[name]) for rows, values in self._influences([name]))
        return ordering.in_row_order(self._scratch, blocks)

    def baseline(self, name: str) -> Number:
        if not np.isfinite(self.values[name]):
            return np.nan
        return 0.5 if name == "auc" else self.positives / (self.positives + self.negatives)

    def measures(self) -> dict[str, Measure]:
        moments = {name: Moments() for name in AREAS}
        for _, influences in self._influences(AREAS):
            for name, influence in influences.items():
                moments[name].add(influence)
        rarest = np.minimum(self.effective_positives, self.effective_negatives)

        def measure(name: str) -> Measure:
            value, baseline = self.values[name], self.baseline(name)
            return intervals.bounded(
                value, moments[name], rarest, lambda: self.influence(name), baseline
            )

        return {name: measure(name) for name in AREAS}

    def plots(self, positive_class: ClassName) -> tuple[Roc | None, PrecisionRecall | None]:
        """Return some exact points of each curve, or None for a curve that is undefined."""
        if not self.positives > 0:
            return None, None
        pieces, previous = [], -1.0
        for step in self._steps():
            true, false = step.cumulative
            # The sums here and the totals differ by rounding, which must not hide the last point.
            scale = CURVE_STEPS * (1 + 1e-9)
            passed = np.floor(true * (scale / self.positives))
            if self.negatives > 0:
                passed += np.floor(false * (scale / self.negatives))
            passed[true + false == 0] = -1
            kept = np.flatnonzero(np.diff(passed, prepend=previous))
            previous = passed[-1]
            pieces.append((ordering.from_keys(~step.keys[kept]), true[kept], false[kept]))
        thresholds, true, false = map(np.concatenate, zip(*pieces, strict=True))
        recall = (true / true[-1]).tolist()
        precision_recall = PrecisionRecall(
            positive_class=positive_class,
            precision=(true / (true + false)).tolist(),
            recall=recall,
            thresholds=thresholds.tolist(),
        )
        if not self.negatives > 0:
            return None, precision_recall
        roc = Roc(
            positive_class=positive_class,
            false_positive_rate=[0.0, *(false / false[-1]).tolist()],
            true_positive_rate=[0.0, *recall],
            thresholds=[None, *thresholds.tolist()],
        )
        return roc, precision_recall


def _by_class(is_positive: Array, weight: Array) -> tuple[Array, Array]:
    positives = weight * is_positive
    return positives, weight - positives


def mean_area(table: Table, name: str, shares: Array | None = None) -> Measure:
    """Return the mean area over the outputs in `probability`.

    With `shares`, the outputs are classes. Each is scored against the rest, and counts by its share
    of the weight. Without, each output has a label of its own, and all that have an area count
    equally.
    """
    width = table.columns["probability"].width
    if shares is None:
        wanted = list(range(width))
        labels = (
            Column(table.scratch, (block > 0.5 for block in column.blocks()))
            for column in table.unstack("label", wanted)
        )
    else:
        wanted = np.flatnonzero(shares > 0).tolist()
        labels = (table.derive(partial(np.equal, index), "label") for index in wanted)

    areas, baselines, factors, positives = np.zeros((4, width))
    total = table.view("weight", sum=table.derive(np.zeros_like, "weight"))
    outputs = zip(wanted, table.unstack("probability", wanted), labels, strict=True)
    for index, scores, is_positive in outputs:
        curve = Curve(table, scores, is_positive)
        if np.isfinite(curve.values[name]):
            areas[index], baselines[index] = curve.values[name], curve.baseline(name)
            factors[index] = 1 if shares is None else shares[index]
            positives[index] = np.minimum(curve.effective_positives, curve.effective_negatives)
            pairs = zip(total.columns["sum"].blocks(), curve.influence(name).blocks(), strict=True)
            summed = Column(table.scratch, (old + factors[index] * new for old, new in pairs))
            total = table.view("weight", "label", sum=summed)
    count = factors.sum()
    value, baseline = dot(factors, areas) / count, dot(factors, baselines) / count
    if shares is None or not count:
        influence = total.derive(lambda summed: summed / count, "sum")
    else:
        # A row also changes its own class's share.
        slopes = (areas - value) / sum(weight.sum() for (weight,) in table.blocks("weight"))
        influence = total.derive(
            lambda summed, label, weight: summed + weight * slopes[label], "sum", "label", "weight"
        )
    moments = Moments(influence.blocks())
    return intervals.bounded(value, moments, positives.max(), lambda: influence, baseline)
