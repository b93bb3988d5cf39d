"""Checking XGBoost and the GPUs in a child, because the worker never imports XGBoost itself."""

from multiprocessing.connection import wait

import structlog

from boostyard.errors import BoostyardError
from boostyard_app.common.messages import Gpu
from boostyard_workers.ipc.child_config import ProbeConfig, ProbeResult
from boostyard_workers.supervisor import exits
from boostyard_workers.supervisor.processes import Child

PROBE_TIMEOUT_SECONDS = 120

log = structlog.get_logger()


class ProbeFailed(Exception):
    """The probe's process exited or timed out without sending a result."""


def xgboost_version() -> str:
    """Return the installed XGBoost's version, or raise `missing_extra` if the probe fails."""
    try:
        return _run_probe(ProbeConfig(gpu=None)).xgboost_version
    except ProbeFailed as failure:
        message = f"A worker needs Boostyard's [server] extra, and XGBoost did not start: {failure}"
        raise BoostyardError("missing_extra", message) from None


def can_train_on(gpu: Gpu) -> bool:
    """Return whether XGBoost really trains on `gpu`, and log the reason if it does not."""
    try:
        device = _run_probe(ProbeConfig(gpu=gpu)).device
        cause = f"XGBoost trained on {device} instead. Check the driver and the [server] extra."
    except ProbeFailed as failure:
        device, cause = "", str(failure)
    if not device.startswith("cuda"):
        log.warning(
            "a GPU failed its start-up check, and is not offered", gpu=gpu.number, cause=cause
        )
    return device.startswith("cuda")


def _run_probe(probe: ProbeConfig) -> ProbeResult:
    """Run a probe child and return its result. The child is always killed and reaped."""
    child = Child("probe", probe, longest_output_line=1000)
    output: list[bytes] = []
    try:
        while child.exit_code is None and wait(child.waitables(), PROBE_TIMEOUT_SECONDS):
            messages, lines = child.poll()
            output += filter(None, lines)
            if messages:
                return ProbeResult.model_validate_json(messages[0])
        outcome = "did not answer" if child.exit_code is None else exits.describe(child.exit_code)
    finally:
        child.kill()
        while child.exit_code is None:
            wait(child.waitables())
            child.poll()
    raise ProbeFailed(f"Its process {outcome}. {b''.join(output[-1:]).decode(errors='replace')}")
