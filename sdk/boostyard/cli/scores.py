"""The lines that say what a trained model's scores mean."""

from __future__ import annotations

from typing import TYPE_CHECKING

from boostyard.spelling import counted, joined

if TYPE_CHECKING:
    from boostyard.views import TrainResult, TuneResult

CHOICES = {
    "rounds": "the stopping round",
    "calibration": "the calibration",
    "threshold": "the threshold",
}
"""The words for each value of `TrainResult.chosen_on`."""


def describe(result: TrainResult) -> list[str]:
    """Return lines on the periods, calibration and threshold, and on each score that flatters.

    They are meant to follow the scores themselves, which they do not repeat.
    """
    lines = [
        f"{name}: from {period.from_} to {period.to}" for name, period in result.periods.items()
    ]
    if result.gap_rows:
        lines.append(f"The gap left out {counted(result.gap_rows, 'row')}.")
    if line := result.calibration:
        shift = f" {'-' if line.shift < 0 else '+'} {abs(line.shift):.4g}" if line.shift else ""
        lines.append(f"Calibrated: each margin became {line.scale:.4g} * margin{shift}.")
    if result.threshold is not None:
        positive = repr(result.classes[-1]) if result.classes else "positive"
        lines.append(f"Threshold: {positive} above a probability of {result.threshold:.5g}.")
    if result.metrics.get("train"):
        lines.append("train is a training score: expect worse on new data.")
    for name, choices in result.chosen_on.items():
        if choices and name != "train":
            chosen = joined(CHOICES.get(choice, f"the {choice}") for choice in choices)
            lines.append(f"{name} chose {chosen}, so its scores are a little too good.")
    return lines


def fold_periods(result: TuneResult) -> list[str]:
    """Return a line on the periods on which each fold of a sweep trained and was scored."""
    has_one_split = result.validation and not result.validation.folds
    lines = []
    for number, periods in enumerate(result.periods, 1):
        spans = (f"{name} from {span.from_} to {span.to}" for name, span in periods.items())
        lines.append(f"{'Each trial' if has_one_split else f'Fold {number}'}: {', '.join(spans)}")
    return lines
