"""A sweep's warnings: its own, and those of its child jobs that say something about the sweep."""

from collections.abc import Iterable, Sequence

from boostyard.spelling import counted
from boostyard.views import Notice
from boostyard_app.tuning import sweeps

MAX_WARNINGS = 100
ONCE_PER_SWEEP = frozenset(["no_validation", "random_split_on_time", "weighted_f1"])
"""The codes that every child would repeat, each with numbers of its own.

`possible_leak` has no numbers, so its repeats merge by their text and each column is named once.
"""
OF_THE_BEST_TRIAL = frozenset(["overfitting", "optimistic_score"])
"""The codes that describe one trial, and so concern the sweep only if that trial wins."""


def merged(own: Sequence[Notice], of_children: Iterable[Notice]) -> list[Notice]:
    """Return a running sweep's warnings and its children's, without repeats and up to a limit."""
    shared = (warning for warning in of_children if warning.code not in OF_THE_BEST_TRIAL)
    distinct: dict[str, Notice] = {}
    for warning in (*own, *shared):
        key = warning.code if warning.code in ONCE_PER_SWEEP else warning.message
        distinct.setdefault(key, warning)
    return list(distinct.values())[: max(MAX_WARNINGS, len(own))]


def on_success(sweep: sweeps.Snapshot, of_best_trial: Iterable[Notice]) -> list[Notice]:
    """Return the warnings to add once the sweep has a winner, given those of the winner's jobs."""
    by_code: dict[str, Notice] = {}
    for warning in of_best_trial:
        if warning.code in OF_THE_BEST_TRIAL:
            by_code.setdefault(warning.code, warning)
    compared = sum(trial.state in ("succeeded", "pruned") for trial in sweep.trials)
    if compared > 1:
        stopping = sweep.spec.train.early_stopping
        stops_there = stopping is not None and stopping.eval_set in (None, sweep.spec.eval_set)
        by_code["optimistic_score"] = Notice(
            code="optimistic_score",
            message=(
                f"The best {sweep.goal.metric} of {counted(compared, 'trial')} was taken on the "
                f"rows that chose the parameters{' and the stopping round' if stops_there else ''}"
                ", so new data will probably score a little worse. For a score to report, "
                "evaluate the model on rows that the sweep never read."
            ),
        )
    if failures := sweeps.failures_in(sweep.trials):
        by_code["trials_failed"] = Notice(code="trials_failed", message=failures)
    return list(by_code.values())
