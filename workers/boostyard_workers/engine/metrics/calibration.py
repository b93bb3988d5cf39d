"""Fitting a calibration to held-out rows: Platt scaling for two classes, or else a temperature.

Both minimise the weighted log loss. The labels are first smoothed by about one row, because on rows
that the model separates perfectly, the best scale would otherwise be infinite.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from boostyard.specs.train import MAX_SCALE, MAX_SHIFT, MIN_SCALE
from boostyard.views import Calibration
from boostyard_workers.data.rows import Array
from boostyard_workers.engine.metrics.class_metrics import log_odds

MIN_SPREAD = 0.01
"""A calibration shrinks the margins' standard deviation to no less than this.

Margins that are much closer together would round to the same probability, and lose their order.
"""
MARGINS_AT_A_TIME = 1 << 20
"""How many margins the fit of a temperature works on at once, which bounds memory use."""
SIGNIFICANT_DIGITS = 9


@dataclass(frozen=True)
class Fit:
    calibration: Calibration
    is_flat: bool
    """Whether the margins say nothing about the labels, so that the scale is the lowest allowed."""


def fit(margins: Array, labels: Array, weights: Array | None) -> Fit:
    """Fit a calibration to finite `margins`. At least two classes must have some weight."""
    if weights is not None and not weights.all():
        margins, labels, weights = (values[weights > 0] for values in (margins, labels, weights))
    shares = np.ones(len(labels)) if weights is None else weights.astype(float)
    shares /= shares.sum()
    if margins.shape[1] > 2:
        return _temperature(margins, labels.astype(int), shares)
    return _platt(log_odds(margins).astype(float), labels == 1, shares)


def _platt(margins: Array, is_positive: Array, shares: Array) -> Fit:
    # This module loads slowly, and few jobs need it.
    from scipy import optimize

    # Platt moves 1 / (rows + 2) of each class's weight to the other class. Here both classes move
    # the smaller of those amounts, so that the mean label is unchanged however rows are weighted.
    positive, negative = shares[is_positive].sum(), shares[~is_positive].sum()
    moved = min(positive / (is_positive.sum() + 2), negative / ((~is_positive).sum() + 2))
    targets = np.where(is_positive, 1 - moved / positive, moved / negative)
    prior = special.logit(positive)
    if margins.min() == margins.max():
        return _rounded(1, prior - margins[0], is_flat=True)
    mean = (shares * margins).sum()
    spread = np.sqrt((shares * (margins - mean) ** 2).sum())
    standardized = (margins - mean) / spread

    def loss_and_gradient(line: Array) -> tuple[float, Array]:
        calibrated = line[0] * standardized + line[1]
        loss = (shares * (np.logaddexp(0, calibrated) - targets * calibrated)).sum()
        errors = shares * (special.expit(calibrated) - targets)
        return loss, np.array([(errors * standardized).sum(), errors.sum()])

    lowest = _lowest_scale(spread) * spread
    slope, intercept = optimize.minimize(
        loss_and_gradient,
        [lowest, prior],
        jac=True,
        method="L-BFGS-B",
        bounds=[(lowest, MAX_SCALE * spread), (None, None)],
        options={"ftol": 0, "gtol": 1e-8 * min(positive, negative), "maxfun": 200},
    ).x
    return _rounded(slope / spread, intercept - mean * slope / spread, is_flat=slope <= lowest)


def _temperature(margins: Array, labels: Array, shares: Array) -> Fit:
    from scipy import optimize

    step = max(1, MARGINS_AT_A_TIME // margins.shape[1])
    chunks = [slice(start, start + step) for start in range(0, len(labels), step)]
    smoothing = 1 / (len(labels) + 2)
    targets = (1 - smoothing) * margins[np.arange(len(labels)), labels].astype(float)
    targets += smoothing * margins.mean(axis=1, dtype=float)

    def derivative(scale: float) -> float:
        """Return the derivative of the loss, which rises with the scale."""
        total = 0.0
        for rows in chunks:
            chunk = margins[rows].astype(float)
            expected = (special.softmax(scale * chunk, axis=1) * chunk).sum(axis=1)
            total += (shares[rows] * (expected - targets[rows])).sum()
        return total

    variance = sum((shares[rows] * margins[rows].var(axis=1, dtype=float)).sum() for rows in chunks)
    lowest = _lowest_scale(np.sqrt(variance))
    if not variance or derivative(lowest) >= 0:
        return _rounded(lowest, 0, is_flat=True)
    if derivative(MAX_SCALE) <= 0:
        return _rounded(MAX_SCALE, 0, is_flat=False)
    log_scale = optimize.brentq(
        lambda log_scale: derivative(np.exp(log_scale)), np.log(lowest), np.log(MAX_SCALE)
    )
    return _rounded(np.exp(log_scale), 0, is_flat=False)


def _lowest_scale(spread: float) -> float:
    return max(MIN_SCALE, MIN_SPREAD / max(spread, MIN_SPREAD))


def _rounded(scale: float, shift: float, *, is_flat: bool) -> Fit:
    """Round off the digits that may vary between machines, within the range that a spec takes."""
    scale, shift = (
        float(f"{value:.{SIGNIFICANT_DIGITS}g}")
        for value in (np.clip(scale, MIN_SCALE, MAX_SCALE), np.clip(shift, -MAX_SHIFT, MAX_SHIFT))
    )
    return Fit(Calibration(scale=scale, shift=shift), bool(is_flat))
