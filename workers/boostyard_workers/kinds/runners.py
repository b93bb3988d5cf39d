"""The table of job kinds on the worker's side. CONTRIBUTING.md explains how to add a kind.

Only child processes import this module, because the runners load XGBoost.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from boostyard_app.common.messages import Assignment, Finished
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.sources.cache import Cache
from boostyard_workers.data.sources.store import Store
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.ipc.worker_channel import WorkerChannel
from boostyard_workers.kinds import (
    inspect,
    predict,
    prepare_predicting,
    prepare_training,
    prepare_tuning,
    train,
)
from boostyard_workers.kinds.common import Preparation
from boostyard_workers.kinds.evaluate import prepare as prepare_evaluating
from boostyard_workers.kinds.evaluate import rank as evaluate


@dataclass(frozen=True)
class KindRunner:
    """The functions that a worker's child processes run for one job kind."""

    prepare: Callable[[Assignment, PrepareContext], Preparation | Finished]
    """Checks the job's data and makes its plan, in one process, before the job's gang starts.

    A kind that needs nothing more returns the report that ends the job, instead of a plan.
    """
    run_rank: Callable[[ChildConfig, WorkerChannel, Store], None] | None
    """Does the work of one rank. None if child jobs or `prepare` do all the work."""
    caches_inputs: bool = False
    """Whether to keep whole copies of remote files on the worker's disk, for later jobs to read."""


RUNNERS: dict[str, KindRunner] = {
    "train": KindRunner(prepare_training.prepare, train.run),
    "predict": KindRunner(prepare_predicting.prepare, predict.run),
    "tune": KindRunner(prepare_tuning.prepare, run_rank=None, caches_inputs=True),
    "evaluate": KindRunner(prepare_evaluating.prepare, evaluate.run),
    "inspect": KindRunner(inspect.prepare, run_rank=None),
}


def store_for(config: ChildConfig) -> Store:
    """Open object storage for a child. A sweep's trials use the cache, as the sweep itself does."""
    assignment = config.assignment
    is_trial = assignment.inputs.sweep_plan is not None
    uses_cache = is_trial or RUNNERS[assignment.spec.kind].caches_inputs
    cache = (config.cache_folder, config.cache_bytes) if uses_cache else None
    return _store(config.storage_url, config.outage_seconds, cache)


@functools.cache
def _store(url: str, outage_seconds: float, cache: tuple[Path, int] | None) -> Store:
    """Return one `Store` for all of a process's tasks, because each has a thread of its own."""
    return Store(url, outage_seconds, Cache(*cache) if cache else None)
