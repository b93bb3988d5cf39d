"""The child process that checks, when a worker starts, that XGBoost loads and can use a GPU."""

import xgboost

from boostyard_workers.engine import devices
from boostyard_workers.ipc.child_config import ProbeConfig, ProbeResult


def run(probe: ProbeConfig) -> ProbeResult:
    device = devices.start_gpu().result() if probe.gpu else "cpu"
    return ProbeResult(xgboost_version=xgboost.__version__, device=device)
