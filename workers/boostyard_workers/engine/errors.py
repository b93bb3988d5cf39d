"""Classifying XGBoost's errors and extracting their messages.

This module does not import XGBoost, because the worker's own process imports this module.
"""

import re

GPU_FAULT = re.compile(
    r"cuda_?error_?(ecc_?uncorrectable|nvlink_?uncorrectable|contained|devices?_?unavailable"
    r"|no_?device|system_?not_?ready|system_?driver_?mismatch|insufficient_?driver"
    r"|initialization_?error|unknown)\b",
    re.IGNORECASE,
)
"""CUDA's errors for a broken GPU or driver, as both its runtime and its driver API spell them.

Errors that a job can cause on any GPU, such as an illegal address or a failed launch, are left out.
"""
FILE_FAULT = re.compile(
    r"LocalFileSystem(::Open|\.GetPathInfo)|FileStream\.Write|Failed to (open:|map:|read file)"
)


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


def is_from_nccl(error: Exception) -> bool:
    return is_from_group(error) and "NCCL" in _without_stack(error)


def is_gpu_fault(error: Exception) -> bool:
    """Return whether `error`, from XGBoost or CuPy, shows a fault in the GPU or its driver."""
    is_from_cuda = is_from_xgboost(error) or type(error).__name__.startswith("CUDA")
    return is_from_cuda and bool(GPU_FAULT.search(_without_stack(error)))


def is_page_file_fault(error: Exception) -> bool:
    """Return whether XGBoost failed on a file. Its only files are external memory's pages."""
    return is_from_xgboost(error) and bool(FILE_FAULT.search(_without_stack(error)))


def _without_stack(error: Exception) -> str:
    return str(error).partition("Stack trace:")[0]
