"""Getting the plan of a train job to a rank: the stored one, or one derived from its sweep's.

A process that runs a sweep's trials one after another keeps each fold's inputs and matrices here.
It never runs a job of another sweep (see `supervisor/idle_children.py`), so the fold is key enough.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from boostyard.specs import TrainSpec
from boostyard_app.common.messages import Assignment, StoredObject
from boostyard_app.kinds.footprint import KEPT_CELLS
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.plan import DeferredPlan, Plan, load_training_plan
from boostyard_workers.data.rows import Rows
from boostyard_workers.data.sources.store import Store
from boostyard_workers.engine import bins
from boostyard_workers.engine.diagnostics import training_warnings
from boostyard_workers.engine.training.boosting import LoadedShard
from boostyard_workers.kinds import prepare_training
from boostyard_workers.kinds.prepare_training import TrainingInputs

Value = TypeVar("Value")


@dataclass(frozen=True)
class RankPlan:
    """A job's plan, and the things that it refers to."""

    plan: Plan
    edge_rows: Callable[[], Rows] | None
    """Gives the rows that fix the bin edges. None if the job has no shared edges."""
    profile: Callable[[], str] | None
    """Gives the profile that the final model carries. A plan of version 0.1.0 has none."""
    shards: dict[str, LoadedShard] = field(default_factory=dict)
    """The sets that an earlier trial has loaded, to which this one adds those that it loads."""


@dataclass
class _Fold:
    inputs: TrainingInputs
    max_bin: int = 0
    shards: dict[str, LoadedShard] = field(default_factory=dict)

    @property
    def cells(self) -> int:
        sample = self.inputs.sample
        rows = sum(row_set.rows for row_set in self.inputs.data.sets.values())
        return rows * sample.cells // max(1, len(sample))


_deferred: dict[str, DeferredPlan] = {}
"""The sweep's plan by its key, so that it is read only once."""
_folds: dict[int, _Fold] = {}


def load(assignment: Assignment, store: Store, warn: Warn) -> RankPlan:
    """Return the rank's plan. Only a job of one rank has a deferred plan, which runs a tiny fit."""
    stored, spec = assignment.plan, assignment.spec
    assert stored is not None and spec.kind == "train"
    plan = _deferred.get(stored.key) or load_training_plan(store.get(stored))
    if isinstance(plan, Plan):
        _folds.clear()
        return RankPlan(
            plan,
            _reader(store, plan.bin_edges, Rows.load),
            _reader(store, plan.profile, bytes.decode),
        )

    started, _deferred[stored.key] = time.monotonic(), plan
    fold = _fold_of(spec, plan, store)
    inputs = fold.inputs
    own = prepare_training.resolve(spec, inputs, warn)
    training_warnings.warn_of_data(spec, own, inputs.leaking_features, True, warn)
    own.seconds = time.monotonic() - started
    # Without shared edges, XGBoost keeps bins in the matrix that depend on the trial's parameters.
    is_kept = spec.shares_bins() and not assignment.external_memory
    if not is_kept or fold.max_bin != bins.max_bin(own.params):
        fold.max_bin, fold.shards = bins.max_bin(own.params), {}
    return RankPlan(
        own,
        (lambda: inputs.edge_rows(own.params)) if spec.shares_bins() else None,
        lambda: inputs.profile(spec),
        fold.shards if is_kept else {},
    )


def _fold_of(spec: TrainSpec, plan: DeferredPlan, store: Store) -> _Fold:
    number = spec.data.fold.number if spec.data.fold else 0
    # Trials go through the folds in a circle, so the fold that was added last is needed latest.
    while sum(fold.cells for other, fold in _folds.items() if other != number) > KEPT_CELLS:
        del _folds[next(other for other in reversed(_folds) if other != number)]
    if number not in _folds:
        _folds[number] = _Fold(prepare_training.inputs_from_sweep(spec, plan.sweep, store))
    return _folds[number]


def _reader(
    store: Store, stored: StoredObject | None, parse: Callable[[bytes], Value]
) -> Callable[[], Value] | None:
    return (lambda: parse(store.get(stored))) if stored else None
