"""The metrics of survival models: accelerated failure time (AFT) and Cox."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special

from boostyard_workers.data.rows import Array
from boostyard_workers.engine.evaluation import intervals, ordering, regression
from boostyard_workers.engine.evaluation.inputs import ScoredModel
from boostyard_workers.engine.evaluation.intervals import Measure, Moments, Number
from boostyard_workers.engine.evaluation.spill import Column, Table, dot

CONCORDANCE_ROWS = 500_000
"""Concordance is counted in memory, so it uses a sample of about this size from more rows."""
MIN_LIKELIHOOD = 1e-12
"""XGBoost raises an AFT likelihood to this value before it takes the logarithm."""

_Function = Callable[[Array], Array]
DISTRIBUTIONS: dict[str, tuple[_Function, _Function]] = {
    "normal": (lambda z: np.exp(-z * z / 2) / np.sqrt(2 * np.pi), special.ndtr),
    "logistic": (lambda z: special.expit(z) * special.expit(-z), special.expit),
    "extreme": (lambda z: np.exp(z - np.exp(z)), lambda z: -np.expm1(-np.exp(z))),
}
"""The density and the distribution function of each `aft_loss_distribution`."""


class Survival:
    """A model of the time to an event, which is known to lie from `lower` to `upper`."""

    def __init__(self, table: Table, model: ScoredModel, seed: int) -> None:
        is_cox = model.params.get("objective") == "survival:cox"
        self.measures = {"cox-nloglik": _cox_nloglik(table)} if is_cox else _aft(table, model)
        self.measures["concordance"] = _concordance(table, is_cox, seed)
        # Cox's likelihood grows with the number of rows, so it cannot order slices.
        self.main_metric = "concordance" if is_cox else "aft-nloglik"
        self.notes = []
        if table.rows > CONCORDANCE_ROWS:
            self.notes.append(
                f"concordance is measured on a random sample of about {CONCORDANCE_ROWS:,} rows."
            )

    def details(self) -> dict[str, Any]:
        return {}


def _aft(table: Table, model: ScoredModel) -> dict[str, Measure]:
    density, distribution = DISTRIBUTIONS[model.params.get("aft_loss_distribution", "normal")]
    scale = float(model.params.get("aft_loss_distribution_scale", 1))

    def nloglik(lower: Array, upper: Array, margins: Array) -> Array:
        low, high = ((np.log(x.astype(np.float64)) - margins[:, 0]) / scale for x in (lower, upper))
        within = np.where(np.isinf(upper), 1, distribution(high))
        within -= np.where(lower > 0, distribution(low), 0)
        likelihood = np.where(lower == upper, density(low) / (scale * lower), within)
        result: Array = -np.log(np.fmax(likelihood, MIN_LIKELIHOOD))
        return result

    def of_constant(margin: float) -> Number:
        margins = np.array([[margin]])
        return intervals.average(table, lambda low, up: nloglik(low, up, margins), "lower", "upper")

    def known_log_times() -> Iterator[tuple[Array, Array]]:
        for lower, upper, weight in table.blocks("lower", "upper", "weight"):
            for logs in (np.log(lower), np.log(upper)):
                yield logs, weight * np.isfinite(logs)

    # The floor on likelihoods flattens the loss far from its minimum, so a coarse search comes
    # first. Censoring can put the minimum beyond every known time.
    guesses = ordering.quantiles(known_log_times, [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1])
    guesses = np.unique([guesses[0] - 10 * scale, *guesses, guesses[-1] + 10 * scale])
    best = int(np.argmin([of_constant(guess) for guess in guesses]))
    neighbours = guesses.take([best - 1, best + 1], mode="clip")
    baseline = of_constant(regression.best_constant(of_constant, *neighbours))

    def is_within(lower: Array, upper: Array, margins: Array) -> Array:
        time = np.exp(margins[:, 0].astype(np.float64))
        result: Array = (lower <= time) & (time <= upper)
        return result

    losses, hits = (table.derive(f, "lower", "upper", "margins") for f in (nloglik, is_within))
    return {
        "aft-nloglik": intervals.mean(table, losses, baseline, regression.UNBOUNDED),
        "interval-regression-accuracy": intervals.share(table, hits, _most_overlap(table)),
    }


def _most_overlap(table: Table) -> Number:
    """Return the largest share of the weight whose intervals all hold one time."""
    ends = Table(table.scratch)
    for lower, upper, weight in table.blocks("lower", "upper", "weight"):
        ends.append(key=ordering.to_keys(lower), change=weight)
        ends.append(key=ordering.to_keys(upper), change=-weight)
    most = total = np.float64(0)
    parts = ordering.sort(ends)
    for step in ordering.ties(parts, lambda x: (np.maximum(x, 0), np.minimum(x, 0)), "change"):
        opened, closed = step.cumulative
        most, total = max(most, (opened + closed - step.sums[1]).max()), opened[-1]
    return most / total


def _cox_nloglik(table: Table) -> Measure:
    """Return the negative log partial likelihood for each event, with Breslow's rule for ties."""
    rows = table.view(
        "margins",
        "weight",
        key=table.derive(lambda lower: ~ordering.to_keys(lower), "lower"),
        event=table.derive(np.isfinite, "upper"),
        row=ordering.row_numbers(table),
    )
    parts = ordering.sort(rows)

    def summands(event: Array, margins: Array, weight: Array) -> tuple[Array, ...]:
        margin = margins[:, 0].astype(np.float64)
        return weight * event, weight * np.exp(margin), weight, np.where(event, weight * margin, 0)

    def steps() -> Iterator[tuple[ordering.Ties, Array, Array]]:
        """Yield each time from the latest down, with the risk that is left and its hazard."""
        for step in ordering.ties(parts, summands, "event", "margins", "weight"):
            events, risk = step.sums[0], step.cumulative[1]
            yield step, risk, np.where(events > 0, events / risk, 0)

    sums, total = np.zeros(4), np.float64(0)
    for step, risk, hazard in steps():
        events, at_risk = step.sums[0], step.cumulative[2]
        loss = special.xlogy(events, risk).sum() - step.sums[3].sum()
        sums += events.sum(), loss, special.xlogy(events, at_risk).sum(), hazard.sum()
        total = at_risk[-1]
    event_weight, (value, baseline) = sums[0], sums[1:3] / sums[0]

    def influences() -> Iterator[tuple[Array, Array]]:
        hazard_left = sums[3]
        for step, risk, hazard in steps():
            earlier = hazard_left - np.cumsum(hazard) + hazard
            hazard_left -= hazard.sum()
            for at, event, margins, weight, row in step.blocks("event", "margins", "weight", "row"):
                margin = margins[:, 0].astype(np.float64)
                own = np.where(event, np.log(risk[at]) - margin - value, 0)
                slope = (own + np.exp(margin) * earlier[at]) / event_weight - 1 / total
                yield row, np.where(weight > 0, weight * slope, 0)

    # Weights are scaled to a mean of one, so that their unit does not matter.
    shift = np.log(table.rows / total)
    low, high = Moments(block for _, block in influences()).interval(value + shift)
    if sum(np.count_nonzero(block) for (block,) in rows.blocks("event")) < intervals.MIN_ROWS:
        low = high = np.nan

    def influence() -> Column:
        return ordering.in_row_order(table.scratch, influences())

    return Measure(value + shift, low, high, baseline + shift, False, influence)


def _concordance(table: Table, is_cox: bool, seed: int) -> Measure:
    """Return Harrell's C: the share of pairs with a known order that the model puts in that order.

    A pair counts by the product of its weights, and a tie in the predictions counts as half.
    """
    names = ("lower", "upper", "margins", "weight")
    lower, upper, margins, weight = ordering.sample(table, CONCORDANCE_ROWS, seed, *names)
    _, predicted = np.unique(-margins[:, 0] if is_cox else margins[:, 0], return_inverse=True)
    # A row that is censored at a time outlives one whose event is at that time.
    start = 2 * ordering.to_keys(lower).astype(np.int64) + (lower < upper)
    end = 2 * ordering.to_keys(upper).astype(np.int64)
    later, right_of_later = _pairs(table, end, start, predicted.max() - predicted, weight)
    earlier, right_of_earlier = _pairs(table, -start, -end, predicted, weight)
    pairs = dot(weight, later)
    value = np.clip(dot(weight, right_of_later) / pairs, 0, 1)
    influence = weight * (right_of_later + right_of_earlier - value * (later + earlier)) / pairs
    events = weight[later > 0]
    return intervals.bounded(
        value,
        Moments([influence]),
        events.sum() ** 2 / dot(events, events),
        lambda: Column(table.scratch, [influence]),
        0.5 if pairs else np.nan,
    )


def _pairs(table: Table, end: Array, start: Array, ranks: Array, weight: Array) -> list[Array]:
    """For each row, return the weight of the rows that start after its end, and of those of them
    that have a lower rank, with half the weight of those that have an equal rank.

    This is a range count in a wavelet matrix: for each bit of the ranks, the rows are partitioned
    by that bit, and each row follows the range that holds ranks with the same bits as its own.
    """
    order = np.argsort(-start, kind="stable")
    others, weights = ranks[order], weight[order]
    first, last = np.zeros(len(end), np.intp), np.searchsorted(-start[order], -end)

    def weight_in_range(values: Array) -> Array:
        cumulative = np.append(0, np.cumsum(values))
        result: Array = cumulative[last] - cumulative[first]
        return result

    total, lower = weight_in_range(weights), np.zeros(len(end))
    for bit in reversed(range(int(ranks.max()).bit_length())):
        table.scratch.report_progress()
        is_zero, is_one = others >> bit & 1 == 0, ranks >> bit & 1 == 1
        lower += is_one * weight_in_range(weights * is_zero)
        zeros = np.append(0, np.cumsum(is_zero))
        first, last = (
            np.where(is_one, zeros[-1] + bound - zeros[bound], zeros[bound])
            for bound in (first, last)
        )
        order = np.argsort(~is_zero, kind="stable")
        others, weights = others[order], weights[order]
    return [total, lower + weight_in_range(weights) / 2]
