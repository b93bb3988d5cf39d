"""What ranks of every kind say about how they ran."""

from importlib.metadata import version

import xgboost

from boostyard.errors import BoostyardError
from boostyard_workers.children.errand import Errand

VERSIONS = {"boostyard": version("boostyard"), "xgboost": xgboost.__version__}


def require_gpu(device: str, errand: Errand) -> None:
    if not device.startswith("cuda"):
        raise BoostyardError(
            "gpu_unavailable",
            f"XGBoost could not use the GPU of {errand.title}, and would have run on {device}. "
            "Check that worker's driver, and that it has the [server] extra.",
        )
