"""Checking XGBoost and the GPUs in a child, because the worker never imports XGBoost itself."""

import re
from multiprocessing.connection import wait

import structlog

from boostyard.errors import BoostyardError
from boostyard_app.common.messages import Gpu
from boostyard_workers.agent import gpus
from boostyard_workers.ipc.child_config import ProbeConfig, ProbeResult, Task
from boostyard_workers.supervisor import exits
from boostyard_workers.supervisor.processes import Child

PROBE_TIMEOUT_SECONDS = 120
OLDEST_XGBOOST, NEWEST_XGBOOST = (3, 2), (3, 4)
"""The supported releases, as in pyproject.toml. The `worker-base` extra accepts any build."""
CUDA_13_XGBOOST = (3, 4)
CUDA_13_CAPABILITY = (7, 5)
"""The wheels of XGBoost 3.4 are built for CUDA 13, and for no GPU below this compute capability."""

log = structlog.get_logger()


class ProbeFailed(Exception):
    """The probe's process exited or timed out without sending a result."""


def xgboost_version() -> str:
    """Return the installed XGBoost's version, or raise `missing_extra` if the probe fails."""
    try:
        version = _run_probe(ProbeConfig(gpu=None)).xgboost_version
    except ProbeFailed as failure:
        message = f"A worker needs Boostyard's [server] extra, and XGBoost did not start: {failure}"
        raise BoostyardError("missing_extra", message) from None
    if not OLDEST_XGBOOST <= _release(version) <= NEWEST_XGBOOST:
        log.warning(
            "this version of XGBoost is untested, and may fail or give other models. Install "
            f"a version from {_dotted(OLDEST_XGBOOST)} to {_dotted(NEWEST_XGBOOST)}.",
            xgboost_version=version,
        )
    return version


def can_train_on(gpu: Gpu, xgboost_version: str) -> bool:
    """Return whether XGBoost really trains on `gpu`, and log the reason if it does not."""
    try:
        device = _run_probe(ProbeConfig(gpu=gpu)).device
        cause = f"XGBoost trained on {device} instead. Check the driver and the [server] extra."
    except ProbeFailed as failure:
        device, cause = "", str(failure)
    if device.startswith("cuda"):
        return True
    # The capability only explains a failure, because a custom build may support an older GPU.
    capability = gpus.compute_capability(gpu) or CUDA_13_CAPABILITY
    if capability < CUDA_13_CAPABILITY and _release(xgboost_version) >= CUDA_13_XGBOOST:
        cause = (
            f"Its compute capability is {_dotted(capability)}, and XGBoost {xgboost_version} needs "
            f"{_dotted(CUDA_13_CAPABILITY)}. Run this worker on Python 3.11, where the [server] "
            "extra installs XGBoost 3.2."
        )
    log.warning("a GPU failed its start-up check, and is not offered", gpu=gpu.number, cause=cause)
    return False


def _release(version: str) -> tuple[int, ...]:
    """Return the major and minor numbers of a version such as "3.4.1" or "3.5.0-dev"."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _dotted(numbers: tuple[int, ...]) -> str:
    return ".".join(map(str, numbers))


def _run_probe(probe: ProbeConfig) -> ProbeResult:
    """Run a probe child and return its result. The child is always killed and reaped."""
    child = Child(Task(role="probe", config=probe))
    output: list[bytes] = []
    try:
        while child.exit_code is None and wait(child.waitables(), PROBE_TIMEOUT_SECONDS):
            messages, lines = child.poll()
            output += filter(None, lines)
            if messages:
                return ProbeResult.model_validate_json(messages[0])
        outcome = "did not answer" if child.exit_code is None else exits.describe(child.exit_code)
    finally:
        child.kill_and_wait()
    raise ProbeFailed(f"Its process {outcome}. {b''.join(output[-1:]).decode(errors='replace')}")
