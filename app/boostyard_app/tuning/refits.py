"""What a refit takes over from the trials, because it holds out no rows of its own."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from boostyard.specs import TuneSpec
from boostyard.views import Calibration
from boostyard_app.common.records import TrialRecord


def decisions(spec: TuneSpec, trials: Sequence[TrialRecord]) -> dict[str, Any]:
    """Return the means of `trials`, for whichever of `calibrate` and `threshold` is fitted."""
    calibration = mean_calibration(trial.calibration for trial in trials)
    values = {
        "calibrate": calibration and calibration.model_dump(),
        "threshold": mean_threshold(trial.threshold for trial in trials),
    }
    return {field: values[field] for field in spec.train.fitted_settings()}


def mean_calibration(calibrations: Iterable[Calibration | None]) -> Calibration | None:
    if not (lines := list(filter(None, calibrations))):
        return None
    # `mean` is exact, unlike `fmean`, so the mean of scales that are at a bound stays within it.
    return Calibration(
        scale=statistics.mean(line.scale for line in lines),
        shift=statistics.mean(line.shift for line in lines),
    )


def mean_threshold(thresholds: Iterable[float | None]) -> float | None:
    known = [threshold for threshold in thresholds if threshold is not None]
    return statistics.mean(known) if known else None
