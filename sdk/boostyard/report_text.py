"""A report's numbers and verdicts as text, so that its page and the command line agree."""

from __future__ import annotations

import json
import math
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from boostyard.reports import Estimate, Report

UNDEFINED = "\N{EN DASH}"


class Verdict(StrEnum):
    """Where a metric's interval lies in relation to another score, or to a target."""

    BETTER = "better"
    WORSE = "worse"
    UNCLEAR = "within noise"
    ON_TARGET = "on target"
    OFF_TARGET = "off target"
    NOT_JUDGED = "not judged"


def baseline_name(task: str) -> str:
    return "random order" if task == "ranking" else "constant guess"


def target_of(metric: str) -> float | None:
    """Return the ideal value of a quantile's coverage. Any other metric has a direction instead."""
    return float(metric.partition("@")[2]) if metric.startswith("coverage@") else None


def against_baseline(metric: str, estimate: Estimate) -> Verdict | None:
    """Judge a metric against its baseline or target, or return None if a figure is undefined."""
    if (target := target_of(metric)) is not None:
        verdict = _verdict(estimate.low, estimate.high, target, True)
        return verdict and (Verdict.ON_TARGET if verdict is Verdict.UNCLEAR else Verdict.OFF_TARGET)
    if metric == "recall" and estimate.baseline == 1:
        # Calling every row positive has perfect recall, so every useful model would be "worse".
        return Verdict.NOT_JUDGED
    return _verdict(estimate.low, estimate.high, estimate.baseline, estimate.higher_is_better)


def against_other_model(report: Report, metric: str) -> Verdict | None:
    """Judge a metric against `compare_to`, or return None if a figure is undefined."""
    change, estimate = (report.comparison or {}).get(metric), report.metrics.get(metric)
    if change is None or estimate is None:
        return None
    return _verdict(change.low, change.high, 0, estimate.higher_is_better)


def _verdict(
    low: float | None, high: float | None, other: float | None, higher_is_better: bool
) -> Verdict | None:
    if low is None or high is None or other is None:
        return None
    # A constant model's score differs from the baseline only by rounding, which is no verdict.
    if low <= other <= high or math.isclose(low, other) or math.isclose(high, other):
        return Verdict.UNCLEAR
    return Verdict.BETTER if (low > other) == higher_is_better else Verdict.WORSE


def value_text(value: object) -> str:
    """Return a class or a slice's value as the report's JSON has it, but text without quotes."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def number(value: float | None, *, signed: bool = False) -> str:
    """Format a value to four significant digits, or whole if it is in the thousands."""
    if value is None or not math.isfinite(value):
        return UNDEFINED
    if value == 0:
        return "0"
    sign = "+" if signed else ""
    return format(value, f"{sign},.0f" if 999.95 <= abs(value) < 1e12 else f"{sign}#.4g")


def count(value: float) -> str:
    """Format a number of rows, or a sum of weights, which need not be whole."""
    return f"{value:,.0f}" if value % 1 == 0 and value < 1e12 else number(value)


def percent(share: float | None) -> str:
    """Format a share, without rounding it to none or all."""
    if share is None or not math.isfinite(share):
        return UNDEFINED
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def interval(low: float | None, high: float | None, *, signed: bool = False) -> str:
    if low is None and high is None:
        return UNDEFINED
    return f"{number(low, signed=signed)} to {number(high, signed=signed)}"
