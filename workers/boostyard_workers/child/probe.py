"""A worker's start-up check."""

import xgboost

from boostyard_workers.engine import devices
from boostyard_workers.ipc.child_config import Findings, Probe


def run(probe: Probe) -> Findings:
    device = devices.try_gpu() if probe.gpu else "cpu"
    return Findings(xgboost_version=xgboost.__version__, device=device)
