"""The metrics and residuals of regressors."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from scipy import special

from boostyard.reports import Bin, Coverage, Residuals
from boostyard_workers.data.rows import Array
from boostyard_workers.engine.evaluation import intervals, ordering
from boostyard_workers.engine.evaluation.inputs import ScoredModel
from boostyard_workers.engine.evaluation.intervals import Measure, Moments, Number
from boostyard_workers.engine.evaluation.spill import Column, Table

MIN_PROBABILITY = 1e-16
"""XGBoost raises a probability to this value before it takes the logarithm."""
LOG_LINKS = ("count:poisson", "reg:gamma", "reg:tweedie")
LOGIT_LINKS = ("reg:logistic", "binary:logistic", "binary:logitraw")
RESIDUAL_LEVELS = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
HISTOGRAM_BINS = 40
UNBOUNDED = (-math.inf, math.inf)

Loss = Callable[[Array, Array], Array]
"""A function from labels and predictions to the loss of each."""


def sigmoid(margins: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-margins))
    return result


def log_loss(label: Array, probability: Array) -> Array:
    probability = probability.astype(np.float64, copy=False)
    if label.dtype.kind != "f":
        own = np.abs(probability + (label - 1))
        return np.asarray(-np.log(np.maximum(own, MIN_PROBABILITY)))
    positive, negative = (np.maximum(p, MIN_PROBABILITY) for p in (probability, 1 - probability))
    return np.asarray(-label * np.log(positive) - (1 - label) * np.log(negative))


def label_means(table: Table, function: Callable[[Array], Array] = np.asarray) -> Array:
    """Return the weighted mean of each label column, after `function` is applied."""
    sums, total = np.zeros(table.columns["label"].width), np.float64(0)
    for label, weight in table.blocks("label", "weight"):
        sums += np.einsum("ij,i->j", function(label.astype(np.float64)), weight)
        total += weight.sum()
    return sums / total


def best_constant(loss: Callable[[float], Number], low: float, high: float) -> float:
    """Return the guess from `low` to `high` at which a loss with one minimum is least."""
    # SciPy's optimizers take long to import, and few objectives need them.
    from scipy import optimize

    if not (math.isfinite(high - low) and low < high):
        return low
    options = {"xatol": 1e-7 * (high - low)}
    return float(
        optimize.minimize_scalar(loss, bounds=(low, high), method="bounded", options=options).x
    )


def decile_bins(table: Table, predicted: Column, observed: Column) -> list[Bin]:
    """Return the mean prediction and outcome in each tenth of the rows, by prediction."""
    rows = table.view("weight", predicted=predicted, observed=observed)
    # These levels give the bins of scikit-learn's `calibration_curve` with `strategy="quantile"`.
    levels = ((rows.rows - 1) * np.arange(1, 10) // 10 + 0.5) / rows.rows
    edges = ordering.quantiles(lambda: rows.view("predicted").blocks("predicted", "weight"), levels)
    sums = np.zeros((4, 10))
    for guess, outcome, weight in rows.blocks("predicted", "observed", "weight"):
        codes = ordering.bin_codes(guess.astype(np.float32), edges.astype(np.float32))
        summands = (None, weight, weight * guess, weight * outcome)
        sums += [np.bincount(codes, values, 10) for values in summands]
    return [
        Bin(predicted=guess / weight, observed=outcome / weight, rows=int(count))
        for count, weight, guess, outcome in sums.T
        if np.isfinite((guess + outcome) / weight)
    ]


class Regression:
    """A regressor with one output, an output for each label, or one for each quantile."""

    def __init__(self, table: Table, model: ScoredModel) -> None:
        self._params, self._objective = model.params, model.params.get("objective")
        self.notes: list[str] = []
        self._alphas = _alphas(model)
        outputs = table.derive(self._link, "margins")
        self._outputs = self._table = table.view("label", "weight", prediction=outputs)
        self._width = table.columns["label"].width
        if len(self._alphas) > 1:
            middle = int(np.abs(self._alphas - 0.5).argmin())
            points = self._outputs.derive(self._of_level(middle), "prediction")
            self._table = table.view("label", "weight", prediction=points)
            self.notes.append(
                "rmse, mae, r2, mape and the residuals are those of the output for "
                f"{self._alphas[middle]:g}, the level that is nearest to the middle."
            )
        if self._width > 1:
            self.notes.append(
                f"Each metric is the mean over the {self._width} labels, and rmse is the root of "
                "their mean squared error. The residuals of all labels are pooled."
            )
        self._means = label_means(table)
        own = self._objective_measures()
        self.main_metric = next(iter(own), "rmse")
        if self._objective == "reg:absoluteerror":
            self.main_metric = "mae"
        medians, best_for_mape = np.transpose(
            [(*_label_quantiles(rows, [0.5]), _best_for_mape(rows)) for rows in self._each_label()]
        )
        self.measures = own | {
            "rmse": intervals.root(self._mean(lambda y, p: (y - p) ** 2, self._means), table),
            "mae": self._mean(lambda y, p: np.abs(y - p), medians),
            "r2": self._r2(),
            "mape": self._mean(lambda y, p: np.abs((y - p) / y), best_for_mape),
        }

    def _link(self, margins: Array) -> Array:
        if self._objective in LOG_LINKS:
            result: Array = np.exp(margins)
            return result
        if self._objective == "binary:hinge":
            return (margins > 0).astype(np.float32)
        return sigmoid(margins) if self._objective in LOGIT_LINKS else margins

    def _of_level(self, level: int) -> Callable[[Array], Array]:
        """Return a function that picks one level's outputs, which has a column for each label."""
        return lambda outputs: outputs.reshape(len(outputs), len(self._alphas), -1)[:, level]

    def _mean(
        self,
        loss: Loss,
        constant: Array,
        limits: tuple[float, float] = (0, math.inf),
        table: Table | None = None,
    ) -> Measure:
        """Return the mean of a loss. `constant` is the guess at which the loss is least."""
        table = table or self._table

        def row_loss(label: Array, prediction: Array) -> Array:
            losses = loss(label.astype(np.float64), prediction.astype(np.float64, copy=False))
            return losses[:, 0] if losses.shape[1] == 1 else losses.mean(axis=1)

        baseline = intervals.average(table, lambda label: row_loss(label, constant), "label")
        values = table.derive(row_loss, "label", "prediction")
        return intervals.mean(table, values, baseline, limits)

    def _each_label(self) -> Iterator[Table]:
        """Yield a table of the weights and one label, for each label."""
        for column in self._table.unstack("label", range(self._width)):
            yield self._table.view("weight", label=column)

    def _objective_measures(self) -> dict[str, Measure]:
        """Return the metrics that belong to the objective, with the main one first."""
        table, means = self._table, self._means
        match self._objective:
            case "count:poisson":
                return {
                    "poisson_deviance": self._mean(_tweedie_deviance(1), means),
                    "poisson-nloglik": self._mean(_poisson_nloglik, means),
                }
            case "reg:gamma":
                return {"gamma-deviance": self._mean(_tweedie_deviance(2), means)}
            case "reg:tweedie":
                power = float(self._params.get("tweedie_variance_power", 1.5))
                measures = {
                    f"tweedie_deviance@{power:g}": self._mean(_tweedie_deviance(power), means)
                }
                if power > 1:
                    nloglik = self._mean(_tweedie_nloglik(power), means, UNBOUNDED)
                    measures[f"tweedie-nloglik@{power:g}"] = nloglik
                return measures
            case "reg:squaredlogerror":
                constant = np.expm1(label_means(table, np.log1p))
                squared = self._mean(lambda y, p: (np.log1p(y) - np.log1p(p)) ** 2, constant)
                return {"rmsle": intervals.root(squared, table)}
            case "reg:pseudohubererror":
                huber = _pseudo_huber(float(self._params.get("huber_slope", 1)))
                constant = np.array([_minimizer(rows, huber) for rows in self._each_label()])
                return {"mphe": self._mean(huber, constant)}
            case "reg:quantileerror":
                return self._quantile_measures()
            case "reg:expectileerror":
                losses = [_expectile(alpha) for alpha in self._alphas]
                constant = np.array(
                    [_minimizer(rows, loss) for loss in losses for rows in self._each_label()]
                )
                return {"expectile": self._over_levels(_expectile, constant)}
        return {"logloss": self._mean(log_loss, means)} if self._objective in LOGIT_LINKS else {}

    def _over_levels(self, loss_at: Callable[[Array], Loss], constant: Array) -> Measure:
        """Return the mean of a loss over the outputs of all quantiles or expectiles."""
        loss, levels = loss_at(np.repeat(self._alphas, self._width)), len(self._alphas)
        return self._mean(lambda y, p: loss(np.tile(y, levels), p), constant, table=self._outputs)

    def _quantile_measures(self) -> dict[str, Measure]:
        constants = np.transpose(
            [_label_quantiles(rows, self._alphas) for rows in self._each_label()]
        )
        measures = {"quantile": self._over_levels(_pinball, constants.ravel())}
        for level, (alpha, constant) in enumerate(zip(self._alphas, constants, strict=True)):
            outputs = self._outputs.derive(self._of_level(level), "prediction")
            rows = self._table.view("label", "weight", prediction=outputs)
            if len(self._alphas) > 1:
                measures[f"quantile@{alpha:g}"] = self._mean(_pinball(alpha), constant, table=rows)
            coverage = self._mean(lambda y, p: 1.0 * (y <= p), constant, (0, 1), rows)
            if self._width == 1:
                hits = rows.derive(lambda y, p: (y <= p)[:, 0], "label", "prediction")
                coverage = intervals.share(rows, hits, coverage.baseline)
            # Neither more nor less coverage is better, so models are not compared by it.
            measures[f"coverage@{alpha:g}"] = Measure(
                coverage.value, coverage.low, coverage.high, coverage.baseline, False, None
            )
        self.notes.append(
            "quantile is the pinball loss. A quantile's coverage is the share of labels at or "
            "below its prediction, and is best when it equals the quantile."
        )
        return measures

    def _r2(self) -> Measure:
        table, sums, total, count = self._table, np.zeros((2, self._width)), np.float64(0), 0

        def squares(label: Array, prediction: Array) -> tuple[Array, Array]:
            return (label.astype(np.float64) - prediction) ** 2, (label - self._means) ** 2

        for label, prediction, weight in table.blocks("label", "prediction", "weight"):
            sums += [np.einsum("ij,i->j", x, weight) for x in squares(label, prediction)]
            total, count = total + weight.sum(), count + int(np.count_nonzero(weight > 0))
        # A constant label has no variance, though rounding its mean may leave a trace of one.
        errors, variances = (
            sums[0],
            np.where(sums[1] > total * (1e-12 * self._means) ** 2, sums[1], 0),
        )
        ratios = errors / variances

        def row_influence(label: Array, prediction: Array, weight: Array) -> Array:
            error, deviation = squares(label, prediction)
            slope = np.einsum("ij,j->i", ratios * deviation - error, 1 / variances / self._width)
            result: Array = weight * slope
            return result

        influence = table.derive(row_influence, "label", "prediction", "weight")
        # The unexplained share is a ratio, so its logarithm is closer to a normal variable.
        ratio = ratios.mean()
        low, high = Moments(block / (-ratio or 1) for block in influence.blocks()).interval(0.0)
        if count < intervals.MIN_ROWS:
            low = high = np.nan
        baseline = 0.0 if (variances > 0).all() else np.nan
        bounds = 1 - ratio * np.exp(high), 1 - ratio * np.exp(low)
        return Measure(1 - ratio, *bounds, baseline, True, lambda: influence)

    def details(self) -> dict[str, Any]:
        rows = Table(self._table.scratch)
        for label, prediction, weight in self._table.blocks("label", "prediction", "weight"):
            rows.append(
                label=label.ravel(),
                prediction=prediction.ravel(),
                error=(label.astype(np.float64) - prediction).ravel(),
                weight=np.repeat(weight, self._width),
            )
        mean = intervals.average(rows, np.asarray, "error")
        std = np.sqrt(intervals.average(rows, lambda error: (error - mean) ** 2, "error"))
        quantiles = ordering.quantiles(lambda: rows.blocks("error", "weight"), RESIDUAL_LEVELS)
        if not np.isfinite([mean, std, *quantiles]).all():
            self.notes.append("There are no residuals, because their mean is not finite.")
            return {}
        low, high = quantiles[0], quantiles[-1]
        if low == high:
            low, high = low - max(0.5, abs(low) / 100), high + max(0.5, abs(low) / 100)
        edges = np.linspace(low, high, HISTOGRAM_BINS + 1)
        counts = np.zeros(HISTOGRAM_BINS)
        for error, weight in rows.blocks("error", "weight"):
            bins = np.clip((error - low) / (edges[1] - low), 0, HISTOGRAM_BINS - 1)
            counts += np.bincount(bins.astype(np.intp), weight, HISTOGRAM_BINS)
        coverage = [
            Coverage(quantile=alpha, coverage=self.measures[f"coverage@{alpha:g}"].value)
            for alpha in self._alphas
            if self._objective == "reg:quantileerror"
        ]
        residuals = Residuals(
            mean=mean,
            std=std,
            quantiles=dict(zip(map(str, RESIDUAL_LEVELS), quantiles.tolist(), strict=True)),
            edges=edges.tolist(),
            counts=counts.tolist(),
            by_prediction=decile_bins(rows, rows.columns["prediction"], rows.columns["label"]),
            coverage=coverage or None,
        )
        return {"residuals": residuals}


def _label_quantiles(rows: Table, levels: Iterable[float]) -> Array:
    return ordering.quantiles(lambda: rows.blocks("label", "weight"), levels)


def _best_for_mape(rows: Table) -> Number:
    """Return the median in which a label's weight is divided by its size, as its error is."""

    def blocks() -> Iterator[tuple[Array, Array]]:
        for label, weight in rows.blocks("label", "weight"):
            yield label, np.where(weight > 0, weight / np.abs(label), 0)

    return ordering.quantiles(blocks, [0.5])[0]


def _minimizer(rows: Table, loss: Loss) -> float:
    """Search for the best constant guess, for a loss that has no formula for it."""

    def mean_loss(guess: float) -> Number:
        return intervals.average(rows, lambda label: loss(label, np.array([guess])), "label")

    return best_constant(mean_loss, *_label_quantiles(rows, [0, 1]))


def _alphas(model: ScoredModel) -> Array:
    """Return the levels of a model's quantiles or expectiles, or none for any other model."""
    names = {"reg:quantileerror": "quantile_alpha", "reg:expectileerror": "expectile_alpha"}
    name = names.get(str(model.params.get("objective")))
    levels = model.params[name] if name else []
    # XGBoost stores 0.1 as 0.100000001, the nearest float32.
    parsed = np.array(
        json.loads(levels) if isinstance(levels, str) else levels, np.float32, ndmin=1
    )
    return np.array([float(str(level)) for level in parsed])


def _pinball(alpha: Number) -> Loss:
    return lambda y, p: np.maximum(alpha * (y - p), (alpha - 1) * (y - p))


def _expectile(alpha: Number) -> Loss:
    return lambda y, p: np.where(y > p, alpha, 1 - alpha) * (y - p) ** 2


def _pseudo_huber(slope: float) -> Loss:
    return lambda y, p: slope**2 * (np.sqrt(1 + ((y - p) / slope) ** 2) - 1)


def _poisson_nloglik(label: Array, prediction: Array) -> Array:
    rate = np.maximum(prediction, MIN_PROBABILITY)
    result: Array = special.gammaln(label + 1) + rate - label * np.log(rate)
    return result


def _tweedie_nloglik(power: float) -> Loss:
    def loss(y: Array, p: Array) -> Array:
        linear = np.where(y == 0, 0, y * p ** (1 - power))
        result: Array = p ** (2 - power) / (2 - power) - linear / (1 - power)
        return result

    return loss


def _tweedie_deviance(power: float) -> Loss:
    if power == 1:
        return lambda y, p: 2 * special.kl_div(y, p)
    if power == 2:
        return lambda y, p: 2 * (np.log(p / y) + y / p - 1)
    nloglik = _tweedie_nloglik(power)
    return lambda y, p: 2 * (y ** (2 - power) / ((1 - power) * (2 - power)) + nloglik(y, p))
