"""The metrics and tables of classifiers: two classes, several classes, or several labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from boostyard.reports import Confusion, Decision
from boostyard.views import ClassName
from boostyard_workers.data.rows import Array
from boostyard_workers.engine.evaluation import curves, intervals, ordering, regression
from boostyard_workers.engine.evaluation.inputs import ScoredModel
from boostyard_workers.engine.evaluation.intervals import Measure, Moments, Number, Share, Z, finite
from boostyard_workers.engine.evaluation.regression import MIN_PROBABILITY, log_loss
from boostyard_workers.engine.evaluation.spill import Column, Table, dot
from boostyard_workers.engine.metrics import class_metrics

THRESHOLDS = (0.001, 0.002, 0.005, 0.01, 0.02, *(step / 20 for step in range(1, 20)), 0.98, 0.99)
MAX_CONFUSION_CLASSES = 1000


def probabilities(margins: Array, model: ScoredModel) -> Array:
    """Return the float32 probabilities that a predict job would write."""
    if _has_threshold(margins, model):
        return class_metrics.positive_probabilities(margins)[:, None]
    if str(model.params.get("objective")).startswith("multi:"):
        limit = np.finfo(np.float32).max / 4
        result: Array = special.softmax(np.clip(margins, -limit, limit), axis=1)
        return result
    if _is_hinge(model):
        return (margins > 0).astype(np.float32)
    return regression.sigmoid(margins)


def _has_threshold(margins: Array, model: ScoredModel) -> bool:
    outputs = 2 if str(model.params.get("objective")).startswith("multi:") else 1
    return model.threshold is not None and margins.shape[1] == outputs and not _is_hinge(model)


def _is_hinge(model: ScoredModel) -> bool:
    return model.params.get("objective") == "binary:hinge"


def _threshold(model: ScoredModel) -> float:
    """Return a Python float, which NumPy rounds to float32 to compare with probabilities."""
    return 0.5 if model.threshold is None else float(model.threshold)


class ClassCounts:
    """The weights of each class's true, predicted and correct rows, and the metrics of them."""

    def __init__(self, table: Table, class_count: int) -> None:
        self._table = table
        sums = np.zeros((3, 3, class_count))
        for label, predicted, weight in table.blocks("label", "predicted", "weight"):
            # The right rows of each class are counted apart from the wrong ones, in one pass.
            by_label = label + (label == predicted) * np.intp(class_count)
            for power, values in enumerate([None, weight, weight * weight]):
                wrong, right = np.bincount(by_label, values, 2 * class_count).reshape(2, -1)
                sums[:, power] += wrong + right, np.bincount(predicted, values, class_count), right
                if "weight" not in table.columns:
                    sums[:, 1:] = sums[:, :1]
                    break
        self._is_seen = sums[0, 0] + sums[1, 0] > 0
        self._actual, self._predicted, self._correct = sums[:, 1:]
        self._total = self._actual[0].sum()
        self.shares = self._actual[0] / self._total
        """Each class's share of the weight."""
        self._recall = Share(self._correct, self._actual)
        self._precision = Share(self._correct, self._predicted)
        self._jaccard = Share(self._correct, self._actual + self._predicted - self._correct)

    def _influence(
        self, correct: Number, actual: Number, predicted: Number
    ) -> Callable[[], Column]:
        """Return the influence of a metric, from its derivatives by each class's three sums."""
        by_correct, by_actual, by_predicted = (
            np.where(np.isfinite(slope), slope, 0) + np.zeros(len(self.shares))
            for slope in (correct, actual, predicted)
        )

        def influence(label: Array, guess: Array, weight: Array) -> Array:
            slope = by_correct.take(label) * (label == guess) + by_actual.take(label)
            result: Array = weight * (slope + by_predicted.take(guess))
            return result

        return lambda: self._table.derive(influence, "label", "predicted", "weight")

    def accuracy(self) -> Measure:
        share = Share(self._correct.sum(axis=1), self._actual.sum(axis=1))
        influence = self._influence(1 / self._total, -share.value / self._total, 0)
        low, high = share.interval()
        unseen = share.effective_rows**-2
        return Measure(share.value, low, high, self.shares.max(), True, influence, unseen)

    def of_positive_class(self) -> dict[str, Measure]:
        factors, share = np.array([0.0, 1.0]), self.shares[1]
        return {
            "precision": self._mean("precision", factors, share),
            "recall": self._mean("recall", factors, share / share),
            "f1_binary": self._mean("f1", factors, _f1(share)),
        }

    def macro(self, name: str) -> Measure:
        """Return the mean over the classes that are a label or a prediction in any row."""
        best = self.shares.max()
        baseline = {"precision": best, "recall": best / best, "f1": _f1(best)}[name]
        factors = self._is_seen / self._is_seen.sum()
        return self._mean(name, factors, baseline / np.count_nonzero(self.shares))

    def weighted_f1(self) -> Measure:
        best = self.shares.max()
        return self._mean("f1", self.shares, best * _f1(best), is_by_size=True)

    def _mean(
        self, name: str, factors: Array, baseline: Number, is_by_size: bool = False
    ) -> Measure:
        """Return the classes' precision, recall or F1, summed with `factors`.

        Each class has a Wilson interval, and these are combined by the method of variance estimates
        recovery (MOVER). That stays honest for a class that is rare, or never predicted.
        """
        share = {"precision": self._precision, "recall": self._recall, "f1": self._jaccard}[name]
        values, (lows, highs), variances = share.value, share.interval(), share.variance
        unseen, total = share.effective_rows**-2.0, share.total[0]
        if name == "f1":
            # F1 is a function of the Jaccard index, which is a plain share of rows.
            squared_slopes = 4 / (1 + values) ** 4
            variances, unseen = variances * squared_slopes, unseen * squared_slopes
            values, lows, highs = _f1(values), _f1(lows), _f1(highs)
            total = self._actual[0] + self._predicted[0]
        is_defined = np.isfinite(values)
        if not is_defined[factors > 0].any():
            return Measure(np.nan, np.nan, np.nan, baseline, True, self._influence(0, 0, 0))
        # Beside other classes, one with no score counts as zero, as in scikit-learn.
        values, lows, variances = (np.where(is_defined, x, 0) for x in (values, lows, variances))
        highs, unseen = np.where(is_defined, highs, 1), np.where(is_defined, unseen, 0.25)
        value, by_correct = dot(factors, values), factors / total
        by_total = np.where(is_defined, -by_correct * values, 0)
        by_size = (values - value) / self._total if is_by_size else 0
        influence = self._influence(
            by_correct * (2 if name == "f1" else 1),
            by_total * (name != "precision") + by_size,
            by_total * (name != "recall"),
        )
        squares, covariance = factors**2, 0.0
        if name == "f1" and np.count_nonzero(factors) > 1:
            # One mistake lowers the F1 of two classes.
            covariance = Moments(influence().blocks()).variance - dot(squares, variances)
        below, above = (
            np.sqrt(np.maximum(dot(squares, (values - bounds) ** 2) + Z**2 * covariance, 0))
            for bounds in (lows, highs)
        )
        low, high = max(value - below, 0), min(value + above, 1)
        return Measure(value, low, high, baseline, True, influence, dot(squares, unseen))

    def confusion(self, classes: list[ClassName]) -> Confusion | None:
        count = len(classes)
        if count > MAX_CONFUSION_CLASSES:
            return None
        cells = np.zeros(count * count)
        for label, predicted, weight in self._table.blocks("label", "predicted", "weight"):
            cells += np.bincount(label * np.intp(count) + predicted, weight, len(cells))
        return Confusion(classes=classes, counts=cells.reshape(count, count).tolist())


def _f1(jaccard: Number) -> Number:
    return 2 * jaccard / (1 + jaccard)


class Binary:
    """A classifier of two classes."""

    def __init__(self, table: Table, model: ScoredModel, classes: list[ClassName]) -> None:
        self._model, self._classes = model, classes
        scores = table.derive(lambda margins: probabilities(margins, model)[:, -1], "margins")
        predicted = Column(table.scratch, (p > _threshold(model) for p in scores.blocks()))
        self._table = rows = table.view("label", "weight", probability=scores, predicted=predicted)
        self._counts = counts = ClassCounts(rows, 2)
        self._curve = curves.Curve(rows, scores, rows.derive(lambda label: label > 0, "label"))
        self.measures = self._curve.measures()
        self.main_metric = "accuracy" if _is_hinge(model) else "logloss"
        self.notes = []
        if _is_hinge(model):
            self.notes.append(
                "A binary:hinge model predicts 0 or 1 and no probability, so it has no logloss, "
                "Brier score or calibration, and its curves have two points."
            )
        else:
            losses = rows.derive(log_loss, "label", "probability")
            errors = rows.derive(_squared_error, "label", "probability")
            self.measures |= {
                "logloss": intervals.mean(rows, losses, special.entr(counts.shares).sum()),
                "brier": intervals.mean(rows, errors, counts.shares.prod(), (0, 1)),
            }
        self.measures |= {
            "accuracy": counts.accuracy(),
            **counts.of_positive_class(),
            "f1_macro": counts.macro("f1"),
            "f1": counts.weighted_f1(),
        }

    def details(self) -> dict[str, Any]:
        roc, precision_recall = self._curve.plots(self._classes[1])
        confusion = self._counts.confusion(self._classes)
        details = {"confusion": confusion, "roc": roc, "precision_recall": precision_recall}
        if _is_hinge(self._model):
            return details
        columns = self._table.columns
        calibration = regression.decile_bins(self._table, columns["probability"], columns["label"])
        return details | {"calibration": calibration, "thresholds": self._decisions()}

    def _decisions(self) -> list[Decision]:
        thresholds = sorted({*THRESHOLDS, _threshold(self._model)})
        size, edges = len(thresholds) + 1, np.array(thresholds, np.float32)
        cells = np.zeros(2 * size)
        for label, scores, weight in self._table.blocks("label", "probability", "weight"):
            cells += np.bincount(ordering.bin_codes(scores, edges) + size * label, weight, 2 * size)
        decisions = []
        for index, threshold in enumerate(thresholds, 1):
            true_negatives, false_negatives = cells.reshape(2, size)[:, :index].sum(axis=1)
            false, true = cells.reshape(2, size)[:, index:].sum(axis=1)
            decision = Decision(
                threshold=threshold,
                precision=finite(true / (true + false)),
                recall=finite(true / (true + false_negatives)),
                f1=finite(2 * true / (2 * true + false + false_negatives)),
                true_positives=true,
                false_positives=false,
                false_negatives=false_negatives,
                true_negatives=true_negatives,
            )
            decisions.append(decision)
        return decisions


def _squared_error(label: Array, probability: Array) -> Array:
    return np.square(probability.astype(np.float64) - label)


class Multiclass:
    """A classifier that gives a probability to each of several classes."""

    main_metric = "mlogloss"

    def __init__(self, table: Table, model: ScoredModel, classes: list[ClassName]) -> None:
        self._classes = classes
        rows = Table(table.scratch)
        for label, margins in table.blocks("label", "margins"):
            scores = probabilities(margins, model)
            if scores.shape[1] == 1:
                scores = np.hstack([1 - scores, scores])
            predicted = scores.argmax(axis=1).astype(np.int32)
            if len(classes) == 2 and model.threshold is not None:
                predicted = (scores[:, 1] > _threshold(model)).astype(np.int32)
            own = scores[np.arange(len(label)), label].astype(np.float64)
            rows.append(
                probability=scores,
                predicted=predicted,
                confidence=scores[np.arange(len(label)), predicted],
                loss=-np.log(np.maximum(own, MIN_PROBABILITY)),
            )
        self._table = rows = table.view("label", "weight", **rows.columns)
        self._counts = counts = ClassCounts(rows, len(classes))
        entropy = special.entr(counts.shares).sum()
        self.measures = {
            "mlogloss": intervals.mean(rows, rows.columns["loss"], entropy),
            "accuracy": counts.accuracy(),
            "auc": curves.mean_area(rows, "auc", counts.shares),
            "precision": counts.macro("precision"),
            "recall": counts.macro("recall"),
            "f1_macro": counts.macro("f1"),
            "f1": counts.weighted_f1(),
        }
        del rows.columns["probability"]
        self.notes = [
            "precision, recall and f1_macro count every class equally. f1 and auc, which scores "
            "each class against the rest, weight each class by its size.",
            "Calibration compares the probability of the predicted class with how often that class "
            "was right.",
        ]
        if len(classes) > MAX_CONFUSION_CLASSES:
            self.notes.append(
                f"There is no confusion matrix for more than {MAX_CONFUSION_CLASSES:,} classes."
            )

    def details(self) -> dict[str, Any]:
        rows = self._table
        is_right = rows.derive(np.equal, "label", "predicted")
        return {
            "confusion": self._counts.confusion(self._classes),
            "calibration": regression.decile_bins(rows, rows.columns["confidence"], is_right),
        }


class Multilabel:
    """A classifier that gives a probability to each of several labels, which are each 0 or 1."""

    def __init__(self, table: Table, model: ScoredModel) -> None:
        scores = table.derive(lambda margins: probabilities(margins, model), "margins")
        rows = table.view("label", "weight", probability=scores)
        rates = regression.label_means(rows)

        def mean(function: Callable[[Array, Array], Array]) -> Column:
            return rows.derive(lambda y, p: function(y, p).mean(axis=1), "label", "probability")

        self.measures = {name: curves.mean_area(rows, name) for name in curves.AREAS}
        if not _is_hinge(model):
            entropy = (special.entr(rates) + special.entr(1 - rates)).mean()
            variance = intervals.average(rows, lambda y: ((y - rates) ** 2).mean(axis=1), "label")
            self.measures |= {
                "logloss": intervals.mean(rows, mean(log_loss), entropy),
                "brier": intervals.mean(rows, mean(_squared_error), variance, (0, 1)),
            }
        mistakes = mean(lambda y, p: np.where(p > _threshold(model), 1 - y, y).astype(np.float64))
        self.measures["error"] = intervals.mean(
            rows, mistakes, np.minimum(rates, 1 - rates).mean(), (0, 1)
        )
        self.main_metric = "error" if _is_hinge(model) else "logloss"
        self.notes = [
            f"Each metric is the mean over the {len(rates)} labels. auc leaves out a label that is "
            "the same in every row, and average_precision one that is never 1."
        ]

    def details(self) -> dict[str, Any]:
        return {}
