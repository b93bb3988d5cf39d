"""Turning a child's exception into reports for its worker.

A real cause is reported as `Failed`. An error that a peer's failure probably caused is reported as
`GroupBroke`, so that the job can fail with the peer's error instead.
"""

import os
import re
import signal
import traceback
from pathlib import Path

from boostyard.errors import BoostyardError
from boostyard.views import Notice
from boostyard_app.common.messages import Failed, GroupBroke, Logged, Report
from boostyard_workers.data.sources import disks
from boostyard_workers.engine import errors

MAX_MESSAGE_LENGTH = 2000
MAX_CAUSE_LENGTH = 1000
"""How much of a library's text a message quotes when advice has to fit after it."""
NO_MEMORY = re.compile(
    r"bad_alloc|(Failed to|Cannot) allocate|can't start new thread|Out of Memory Error"
)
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


def reports_of(error: Exception, child_name: str, scratch: Path | None = None) -> list[Report]:
    """Return the reports to send for `error`. An unexpected error also logs its traceback.

    `scratch` is the child's scratch folder, which the message names if its disk is at fault.
    """
    if isinstance(error, GroupError):
        return [GroupBroke(error=_notice(error.code, error.message))]
    if disk_error := _as_disk_error(error, scratch):
        return [Failed(error=_disk_failed(disk_error, child_name))]
    # A plugin's errors are wrapped, but a GPU that breaks under a plugin is not the plugin's fault.
    if isinstance(error.__cause__, Exception) and errors.is_gpu_fault(error.__cause__):
        error = error.__cause__
    if isinstance(error, BoostyardError):
        return [Failed(error=_notice(error.code, error.message))]
    lines = _printable("".join(traceback.format_exception(error))).splitlines()
    return [*(Logged(line=line) for line in lines), _classify(error, child_name)]


def disk_failure_behind(exit_code: int, child_name: str, scratch: Path) -> Notice | None:
    """Return `worker_disk_failed` if a child seems to have died of its scratch disk.

    XGBoost aborts if it cannot write a page of external memory, and gets SIGBUS if it maps a page
    that was cut short. Call this before the folder is removed, while the disk is still full.
    """
    if -exit_code in (signal.SIGABRT, signal.SIGBUS):
        try:
            disks.check_writable(scratch)
        except disks.DiskError as error:
            return _disk_failed(error, child_name)
        except OSError:
            return None
    return None


def _as_disk_error(error: Exception, scratch: Path | None) -> disks.DiskError | None:
    """Return `error` as a fault in the worker's disk, or None if it is not one.

    Errors in the user's files and in object storage get their own codes where they arise. A disk's
    error that reaches this point therefore comes from the scratch folder.
    """
    if isinstance(error, disks.DiskError):
        return error
    folder = scratch or "its scratch folder"
    if isinstance(error, OSError) and error.errno:
        is_in_scratch = scratch is not None and str(scratch) in str(error)
        if error.errno in disks.DEVICE_ERRORS or (
            is_in_scratch and error.errno in disks.FOLDER_ERRORS
        ):
            return disks.DiskError(folder, os.strerror(error.errno))
    if errors.is_page_file_fault(error) and not NO_MEMORY.search(str(error)):
        return disks.DiskError(folder, _cause(error))
    return None


def _disk_failed(error: disks.DiskError, child_name: str) -> Notice:
    message = (
        f"The disk failed under {child_name}, in {error.folder}: {error.cause}. Free or repair "
        "that disk, or move the worker's BOOSTYARD_STATE_DIR to another."
    )
    return _notice("worker_disk_failed", message)


def _classify(error: Exception, child_name: str) -> Report:
    """Return the failure report for an exception that is not one of Boostyard's own."""
    if errors.is_gpu_fault(error):
        message = (
            f"The GPU of {child_name} failed: {_cause(error)}. Check that GPU and its driver with "
            "nvidia-smi, and look for Xid errors in the kernel's log."
        )
        return Failed(error=_notice("gpu_failed", message))
    if NO_GPU_MEMORY.search(str(error)):
        message = (
            f"The GPU of {child_name} ran out of memory. Spread the rows over more GPUs "
            "(resources.ranks), set resources.external_memory, or lower max_bin or max_depth."
        )
        return Failed(error=_notice("gpu_out_of_memory", message))
    if isinstance(error, MemoryError) or NO_MEMORY.search(str(error)):
        return Failed(error=out_of_memory(f"There was not enough memory for {child_name}."))
    if not errors.is_from_xgboost(error):
        message = (
            f"{type(error).__name__} in {child_name}: {error}. The job's logs have the traceback."
        )
        return Failed(error=_notice("internal_error", message))
    if errors.is_from_nccl(error):
        message = (
            f"The group broke, as seen by {child_name}: {_cause(error)}. If this recurs, give each "
            "worker's container at least 1 GiB of /dev/shm, and start the workers with "
            "NCCL_DEBUG=WARN to get NCCL's own account in the job's logs."
        )
        return GroupBroke(error=_notice("group_broken", message))
    if errors.is_from_group(error):
        return GroupBroke(
            error=_notice("group_broken", f"The group broke, as seen by {child_name}.")
        )
    return Failed(
        error=_notice("training_failed", f"XGBoost, in {child_name}: {errors.xgboost_text(error)}")
    )


def _cause(error: Exception) -> str:
    return errors.xgboost_text(error)[:MAX_CAUSE_LENGTH].strip("-. ")


def _notice(code: str, message: str) -> Notice:
    return Notice(code=code, message=_printable(message[:MAX_MESSAGE_LENGTH]))


def _printable(text: str) -> str:
    """Escape characters that UTF-8 cannot encode, which can come from the name of a file."""
    return text.encode(errors="backslashreplace").decode()
