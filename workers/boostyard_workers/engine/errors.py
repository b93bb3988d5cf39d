"""Classifying XGBoost's errors and extracting their messages.

This module does not import XGBoost, because the worker's own process imports this module.
"""

import re


def xgboost_text(error: Exception) -> str:
    """Return XGBoost's message without its timestamp, source location and native stack trace."""
    return " ".join(re.sub(r"^\[[\d:]+\] \S+:\d+: ", "", _without_stack(error)).split())


def is_from_xgboost(error: Exception) -> bool:
    return type(error).__name__ == "XGBoostError"


def is_from_group(error: Exception) -> bool:
    """Return whether `error` is XGBoost failing to communicate with the other ranks.

    A failure to load NCCL comes from the same part of XGBoost, but is this rank's own fault.
    """
    text = _without_stack(error)
    return is_from_xgboost(error) and "/collective/" in text and "Failed to load NCCL" not in text


def _without_stack(error: Exception) -> str:
    return str(error).partition("Stack trace:")[0]
