"""What children of every kind share."""

from importlib.metadata import version

import xgboost

from boostyard.errors import BoostyardError
from boostyard_workers.data.sources.cache import Cache
from boostyard_workers.data.sources.source_files import Sources
from boostyard_workers.data.sources.store import Store
from boostyard_workers.ipc.child_config import Errand

VERSIONS = {"boostyard": version("boostyard"), "xgboost": xgboost.__version__}


def store_for(errand: Errand) -> Store:
    """Only a sweep reads a file often enough to be worth fetching whole."""
    assignment = errand.assignment
    is_of_sweep = assignment.spec.kind == "tune" or assignment.inputs.sweep_plan is not None
    cache = Cache(errand.cache_folder, errand.cache_bytes) if is_of_sweep else None
    return Store(errand.storage_url, errand.outage_seconds, cache)


def sources_for(errand: Errand, store: Store) -> Sources:
    return Sources(store, errand.assignment.inputs, errand.scratch / "sources")


def require_gpu(device: str, errand: Errand) -> None:
    if not device.startswith("cuda"):
        raise BoostyardError(
            "gpu_unavailable",
            f"XGBoost could not use the GPU of {errand.title}, and would have run on {device}. "
            "Check that worker's driver, and that it has the [server] extra.",
        )
