"""Fitting a calibration finds the true line, and stays finite and increasing on awkward rows."""

import numpy as np
import pytest
from scipy import special

from boostyard.specs import CalibrationSpec
from boostyard_workers.engine.metrics import calibration


def rows_of(outputs, scale, shift=0, rows=40_000):
    """Return margins, and labels that are drawn from the calibrated probabilities."""
    random = np.random.default_rng(0)
    margins = random.normal(0, 2 / abs(scale), (rows, outputs)).astype(np.float32)
    true = scale * (np.hstack([np.zeros((rows, 1)), margins]) if outputs == 1 else margins)
    true[:, -1] += shift
    return margins, (true + random.gumbel(size=true.shape)).argmax(axis=1)


@pytest.mark.parametrize(
    ("outputs", "scale", "shift"), [(1, 0.4, -3), (1, 300, 1), (2, 2, -1), (3, 0.5, 0), (5, 40, 0)]
)
def test_the_fit_finds_the_true_line(outputs, scale, shift, monkeypatch):
    monkeypatch.setattr(calibration, "MARGINS_AT_A_TIME", 50_000)
    fit = calibration.fit(*rows_of(outputs, scale, shift), None)
    assert fit.calibration.scale == pytest.approx(scale, rel=0.04)
    assert fit.calibration.shift == pytest.approx(shift, abs=0.08)
    assert not fit.is_flat


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_weight_counts_as_repeated_rows_whatever_its_unit(outputs):
    margins, labels = rows_of(outputs, 0.5, rows=5000)
    weights = np.where(labels == 0, 3, np.arange(5000) % 2)
    repeated = calibration.fit(margins.repeat(weights, 0), labels.repeat(weights), None).calibration
    for unit in (1e-6, 1e6):
        weighted = calibration.fit(margins, labels, weights * unit).calibration
        assert weighted.model_dump() == pytest.approx(repeated.model_dump(), rel=0.01)


def test_the_mean_probability_is_the_weighted_rate_even_with_few_positive_rows():
    margins, labels = rows_of(1, 1, -5, rows=300)
    weights = np.where(labels, 1.0, 100)
    line = calibration.fit(margins, labels, weights).calibration
    probabilities = special.expit(line.scale * margins[:, 0] + line.shift)
    rate = np.average(labels, weights=weights)
    assert np.average(probabilities, weights=weights) == pytest.approx(rate, rel=1e-4)


@pytest.mark.parametrize("outputs", [1, 3])
def test_separable_rows_do_not_give_certainty(outputs):
    labels = np.arange(60) % max(2, outputs)
    margins = np.eye(max(2, outputs), dtype=np.float32)[labels][:, -outputs:]
    line = calibration.fit(margins, labels, None).calibration
    assert 3 < line.scale < 8


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("factor", [1, 1e-3, 0])
def test_margins_that_are_no_better_than_chance_keep_their_order(outputs, factor):
    margins, labels = rows_of(outputs, -1, rows=500)
    margins *= factor
    fit = calibration.fit(margins, labels, None)
    assert fit.is_flat
    assert (fit.calibration.scale * margins).std() >= min(0.009, margins.std())
    CalibrationSpec(**fit.calibration.model_dump())
    if outputs == 1:
        calibrated = special.expit(fit.calibration.scale * margins + fit.calibration.shift)
        assert calibrated.mean() == pytest.approx(labels.mean(), rel=1e-4)
