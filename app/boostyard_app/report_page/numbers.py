"""Formatting numbers for a reader."""

import math

UNDEFINED = "\N{EN DASH}"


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
