"""Reading the snapshot from which the tuner decides a sweep's next step.

PostgreSQL ends a transaction that stays idle for a few seconds, and a sweep's spec, trials and
results can take that long to parse. So they are fetched as JSON text, and parsed after the
transaction has ended.
"""

import functools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Text, cast, func, or_, select
from sqlalchemy.orm import Session

from boostyard.specs import TuneSpec
from boostyard.views import Calibration, JobState, Notice, Scores
from boostyard_app.common.records import UNFINISHED, TrialRecord
from boostyard_app.db.database import AnyRow, Database, now
from boostyard_app.db.tables import Job, RoundScores, Sweep, Trial
from boostyard_app.scheduling import trial_sizing
from boostyard_app.tuning.steps import Child, Snapshot
from boostyard_app.tuning.trials import max_parallel_trials, rungs_of

ACTIVE = (JobState.QUEUED, JobState.RUNNING)
"""The states in which the tuner advances a sweep."""
STORED_TRIAL_STATES = ("running", "succeeded", "pruned", "failed", "cancelled")

_SWEEPS = (
    select(
        Job.id,
        Job.project,
        Job.pool,
        Job.demand,
        Job.stop_requested,
        Job.reason,
        Job.warnings,
        Job.started_at,
        Job.finished_at,
        cast(Job.spec, Text).label("spec"),
        Sweep.goal,
        Sweep.revision,
        Sweep.refit_id,
    )
    .join(Sweep)
    .where(Job.state.in_(ACTIVE))
)
_CHILDREN = select(
    Job.id,
    Job.state,
    Job.reason,
    Job.error,
    Job.warnings,
    Job.done,
    Job.stop_requested,
    Job.started_at,
    Job.finished_at,
    cast(Job.result, Text).label("result"),
).order_by(Job.seq)


class UnreadableSweep(Exception):
    """This replica cannot parse a sweep, so a newer release must have written it.

    The exception's text names the part that could not be parsed.
    """


@dataclass(frozen=True)
class StoredSweep:
    """A sweep's snapshot, with what the tuner needs to show the sweep and to apply a step to it."""

    snapshot: Snapshot
    revision: int
    reason: Notice | None
    warnings: list[Notice]
    children: Sequence[AnyRow]
    """The rows of `_CHILDREN` for the jobs in the snapshot, oldest first."""


def read(db: Database, job_id: str) -> StoredSweep | None:
    """Read an active sweep, or raise `UnreadableSweep`.

    Return None if the sweep has ended or is gone, or if it changed while it was being read.
    """
    try:
        with db.read() as session:
            sweep = session.execute(_SWEEPS.where(Job.id == job_id)).first()
            records = select(cast(Trial.record, Text)).where(Trial.job_id == job_id)
            trial_texts = session.scalars(records.order_by(Trial.number)).all()
        trials = [TrialRecord.model_validate_json(text) for text in trial_texts]
    except ValidationError as error:
        raise UnreadableSweep(f"{error.title}.{_first_field(error)}") from None
    if sweep is None:
        return None
    spec = _parsed_spec(sweep.spec)
    if isinstance(spec, str):
        raise UnreadableSweep(f"spec.{spec}")
    for trial in trials:
        if trial.state not in STORED_TRIAL_STATES:
            raise UnreadableSweep(f"trial state {trial.state!r}")
    return _with_children(db, sweep, spec, trials)


def seconds_run(job: Job | AnyRow, at: datetime) -> float:
    return ((job.finished_at or at) - job.started_at).total_seconds() if job.started_at else 0


def _with_children(
    db: Database, sweep: AnyRow, spec: TuneSpec, trials: list[TrialRecord]
) -> StoredSweep | None:
    """Read the jobs that the trials follow, in a second transaction, and complete the snapshot."""
    followed = [job_id for trial in trials if trial.follows_jobs for job_id in trial.job_ids]
    refit_ids = filter(None, [sweep.refit_id, *(trial.refit_id for trial in trials)])
    is_needed = or_(Job.id.in_([*refit_ids, *followed]), Job.state.in_(UNFINISHED))
    # Only a trial's first job (its first fold) is used for pruning. Rungs count new rounds, whereas
    # the stored round numbers include the rounds inherited from an input model.
    inherited = sweep.goal.inherited_rounds
    rung_scores = select(RoundScores.job_id, RoundScores.round, RoundScores.scores).where(
        RoundScores.job_id.in_([trial.job_ids[0] for trial in trials if trial.state == "running"]),
        RoundScores.round.in_([inherited + rung for rung in rungs_of(spec)]),
    )
    recipe = sweep.goal.recipe
    of_trials = recipe.for_trials(spec) if recipe else spec
    parallel_jobs = max_parallel_trials(of_trials) * (of_trials.folds or 1)
    with db.read() as session:
        if not _is_unchanged(session, sweep):
            return None
        children = session.execute(_CHILDREN.where(Job.parent_id == sweep.id, is_needed)).all()
        rung_rows = session.execute(rung_scores).all()
        at = now(session)
        room = trial_sizing.room_for(
            session, sweep.project, sweep.demand, parallel_jobs, spec.share_gpus, sweep.pool
        )
        first_start = select(func.min(Job.started_at)).where(Job.parent_id == sweep.id)
        started_at = session.scalar(first_start) if spec.budget_seconds else None

    def score_in(scores: Scores) -> float | None:
        return scores.get(spec.eval_set or "", {}).get(sweep.goal.metric)

    rungs: dict[str, dict[int, float | None]] = defaultdict(dict)
    for row in rung_rows:
        rungs[row.job_id][row.round - inherited] = score_in(row.scores)

    def child_of(job: AnyRow) -> Child:
        result: Mapping[str, Any] | None = job.result and json.loads(job.result)
        calibration = result and result.get("calibration")
        return Child(
            state=job.state,
            error=job.error,
            score=score_in(result["metrics"]) if result else None,
            rounds=result["rounds"] if result else job.done,
            seconds=seconds_run(job, at),
            rungs=rungs[job.id],
            calibration=Calibration(**calibration) if calibration else None,
            threshold=result.get("threshold") if result else None,
            stop_requested=job.stop_requested,
        )

    timeout = spec.timeout_seconds
    # The wait for the first worker does not count, or a long queue would use up the whole budget.
    spent = (
        recipe.prepare_seconds + (at - started_at).total_seconds() if recipe and started_at else 0
    )
    snapshot = Snapshot(
        spec=of_trials,
        refit_spec=recipe.for_refits(spec) if recipe else None,
        budget_spent=spent,
        goal=sweep.goal,
        trials=trials,
        children={job.id: child_of(job) for job in children},
        refit_id=sweep.refit_id,
        room=room,
        stop_requested=sweep.stop_requested,
        is_overdue=timeout is not None and seconds_run(sweep, at) > timeout,
    )
    return StoredSweep(snapshot, sweep.revision, sweep.reason, sweep.warnings, children)


def _is_unchanged(session: Session, sweep: AnyRow) -> bool:
    """Return whether the sweep is still active, with the trials that it had when it was read."""
    revision = select(Sweep.revision).join(Job).where(Job.id == sweep.id, Job.state.in_(ACTIVE))
    return bool(session.scalar(revision) == sweep.revision)


@functools.lru_cache(maxsize=256)
def _parsed_spec(spec_json: str) -> TuneSpec | str:
    """Return a sweep's spec, or else the name of the first field that this release refuses.

    Both outcomes are cached, because validating the search space is too slow for each step.
    """
    try:
        return TuneSpec.model_validate_json(spec_json)
    except ValidationError as error:
        return _first_field(error)


def _first_field(error: ValidationError) -> str:
    return ".".join(map(str, error.errors()[0]["loc"]))
