"""Reading XGBoost's errors, without importing it."""

import re


def xgboost_text(error: Exception) -> str:
    """XGBoost's message, without its time, source line and native stack."""
    return " ".join(re.sub(r"^\[[\d:]+\] \S+:\d+: ", "", _without_stack(error)).split())


def is_from_xgboost(error: Exception) -> bool:
    return type(error).__name__ == "XGBoostError"


def is_from_group(error: Exception) -> bool:
    text = _without_stack(error)
    return is_from_xgboost(error) and "/collective/" in text and "Failed to load NCCL" not in text


def _without_stack(error: Exception) -> str:
    return str(error).partition("Stack trace:")[0]
