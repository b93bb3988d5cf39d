"""Turning a child's exception into reports for its worker.

A real cause is reported as `Failed`. An error that a peer's failure probably caused is reported as
`GroupBroke`, so that the job can fail with the peer's error instead.
"""

import re
import traceback

from boostyard.errors import BoostyardError
from boostyard.views import Notice
from boostyard_app.common.messages import Failed, GroupBroke, Logged, Report
from boostyard_workers.engine.errors import is_from_group, is_from_xgboost, xgboost_text

MAX_MESSAGE_LENGTH = 2000
NO_MEMORY = re.compile(r"bad_alloc|Failed to allocate|can't start new thread|Out of Memory Error")
NO_GPU_MEMORY = re.compile(
    r"Memory allocation error on worker|cudaErrorMemoryAllocation|Out of memory allocating"
)


class GroupError(BoostyardError):
    """The ranks could not connect to each other."""


def out_of_memory(problem: str) -> Notice:
    """Return an `out_of_memory` notice: the sentence `problem`, followed by advice."""
    advice = (
        "Spread the rows over more ranks (resources.ranks), or raise resources.memory_per_rank "
        "so that fewer ranks share a worker."
    )
    return Notice(code="out_of_memory", message=f"{problem} {advice}")


def reports_of(error: Exception, child_name: str) -> list[Report]:
    """Return the reports to send for `error`. An unexpected error also logs its traceback."""
    if isinstance(error, GroupError):
        return [GroupBroke(error=_notice(error.code, error.message))]
    if isinstance(error, BoostyardError):
        return [Failed(error=_notice(error.code, error.message))]
    lines = _printable("".join(traceback.format_exception(error))).splitlines()
    return [*(Logged(line=line) for line in lines), _classify(error, child_name)]


def _classify(error: Exception, child_name: str) -> Report:
    """Return the failure report for an exception that is not one of Boostyard's own."""
    if NO_GPU_MEMORY.search(str(error)):
        message = (
            f"The GPU of {child_name} ran out of memory. Spread the rows over more GPUs "
            "(resources.ranks), set resources.external_memory, or lower max_bin or max_depth."
        )
        return Failed(error=_notice("gpu_out_of_memory", message))
    if isinstance(error, MemoryError) or NO_MEMORY.search(str(error)):
        return Failed(error=out_of_memory(f"There was not enough memory for {child_name}."))
    if not is_from_xgboost(error):
        message = (
            f"{type(error).__name__} in {child_name}: {error}. The job's logs have the traceback."
        )
        return Failed(error=_notice("internal_error", message))
    if is_from_group(error):
        return GroupBroke(
            error=_notice("group_broken", f"The group broke, as seen by {child_name}.")
        )
    return Failed(
        error=_notice("training_failed", f"XGBoost, in {child_name}: {xgboost_text(error)}")
    )


def _notice(code: str, message: str) -> Notice:
    return Notice(code=code, message=_printable(message[:MAX_MESSAGE_LENGTH]))


def _printable(text: str) -> str:
    """Escape characters that UTF-8 cannot encode, which can come from the name of a file."""
    return text.encode(errors="backslashreplace").decode()
