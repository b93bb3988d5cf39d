"""Asks a child what XGBoost can do here, since the worker's own process never imports it."""

from multiprocessing.connection import wait

import structlog

from boostyard.errors import BoostyardError
from boostyard_app.common.messages import Gpu
from boostyard_workers.ipc.child_config import ProbeConfig, ProbeResult
from boostyard_workers.supervisor import exits
from boostyard_workers.supervisor.processes import Child

PROBE_SECONDS = 120

log = structlog.get_logger()


class ProbeFailed(Exception):
    pass


def xgboost_version() -> str:
    try:
        return _ask(ProbeConfig(gpu=None)).xgboost_version
    except ProbeFailed as failure:
        message = f"A worker needs Boostyard's [server] extra, and XGBoost did not start: {failure}"
        raise BoostyardError("missing_extra", message) from None


def can_train_on(gpu: Gpu) -> bool:
    try:
        device = _ask(ProbeConfig(gpu=gpu)).device
        cause = f"XGBoost trained on {device} instead. Check the driver and the [server] extra."
    except ProbeFailed as failure:
        device, cause = "", str(failure)
    if not device.startswith("cuda"):
        log.warning(
            "a GPU failed its start-up check, and is not offered", gpu=gpu.number, cause=cause
        )
    return device.startswith("cuda")


def _ask(probe: ProbeConfig) -> ProbeResult:
    child = Child("probe", probe, longest_output_line=1000)
    output: list[bytes] = []
    try:
        while child.exit_code is None and wait(child.waitables(), PROBE_SECONDS):
            messages, lines = child.poll()
            output += filter(None, lines)
            if messages:
                return ProbeResult.model_validate_json(messages[0])
        ending = "did not answer" if child.exit_code is None else exits.describe(child.exit_code)
    finally:
        child.kill()
        while child.exit_code is None:
            wait(child.waitables())
            child.poll()
    raise ProbeFailed(f"Its process {ending}. {b''.join(output[-1:]).decode(errors='replace')}")
