"""Advancing sweeps: take a snapshot, decide with no transaction open, and apply the step.

A step applies only if the sweep's revision is still the one that it was decided on. So replicas
that race, or one that dies halfway, neither lose nor double a trial.
"""

import functools
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog
from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard.views import JobState, Notice
from boostyard_app.db import notifications
from boostyard_app.db.database import OUTAGES, Database, lock_cluster, now
from boostyard_app.db.tables import Job, Sweep, Trial
from boostyard_app.execution import transitions
from boostyard_app.jobs import job_actions, submission
from boostyard_app.storage import folders
from boostyard_app.tuning import sweep_views, sweeps

MAX_WARNINGS = 100
STARTED = Notice(code="placed", message="Its first trials were launched.")
TRIAL_OVER = Notice(code="cancelled", message="Its trial has ended.")
OVERDUE = Notice(code="run_timeout", message="The sweep ran for longer than its timeout_seconds.")

log = structlog.get_logger()


@dataclass(frozen=True)
class _Decided:
    revision: int
    snapshot: sweeps.Snapshot
    step: sweeps.Step
    reason: Notice | None
    warnings: list[Notice]


def advance_all(db: Database) -> None:
    with db.read() as session:
        under_way = Job.state.in_([JobState.QUEUED, JobState.RUNNING]), Job.kind == "tune"
        job_ids = session.scalars(select(Job.id).where(*under_way).order_by(Job.seq)).all()
    for job_id in job_ids:
        try:
            if decided := _decide(db, job_id):
                _apply(db, job_id, decided)
        except OUTAGES:
            raise
        except Exception as error:  # It would come again, and the sweep would hang.
            log.exception("sweep failed", job_id=job_id)
            message = f"{type(error).__name__} in the sweep. The API's log has the traceback."
            _fail(db, job_id, Notice(code="internal_error", message=message))


def _decide(db: Database, job_id: str) -> _Decided | None:
    with db.read() as session:
        job, sweep = session.scalar(select(Job).where(Job.id == job_id)), session.get(Sweep, job_id)
        if job is None or sweep is None:
            return None
        snapshot, children = sweep_views.snapshot(session, job, sweep)
        at = now(session)

    # Optuna takes most of a second to import, which a service with no sweep need not spend.
    search = importlib.import_module("boostyard_app.tuning.search").OptunaSearch
    search_on = functools.partial(search, snapshot.spec, sweep.goal.maximize)
    step = sweeps.next_step(snapshot, search_on, lambda: folders.new_id("job"))
    allowed = snapshot.spec.timeout_seconds
    if allowed and job.started_at and at > job.started_at + timedelta(seconds=allowed):
        step = step if step.winner_id else sweeps.Step(step.trials, failure=OVERDUE)

    reason, warnings = _reason(children), _warnings(job, children)
    if (step, reason, warnings) == (sweeps.Step(), job.reason, job.warnings):
        return None
    return _Decided(sweep.revision, snapshot, step, reason, warnings)


def _reason(children: Sequence[Job]) -> Notice | None:
    """While none of its jobs runs, a sweep waits for what they wait for."""
    if any(child.state is JobState.RUNNING for child in children):
        return None
    return next((child.reason for child in children if child.reason), None)


def _warnings(job: Job, children: Sequence[Job]) -> list[Notice]:
    every = [*job.warnings, *(warning for child in children for warning in child.warnings)]
    distinct = list({warning.message: warning for warning in every}.values())
    return distinct[: max(MAX_WARNINGS, len(job.warnings))]


def _apply(db: Database, job_id: str, decided: _Decided) -> None:
    step = decided.step
    with db.write() as session:
        lock_cluster(session)
        job, sweep = transitions.try_lock_job(session, job_id), session.get(Sweep, job_id)
        if not job or not sweep or job.state.is_final or sweep.revision != decided.revision:
            return
        at = now(session)
        sweep.revision += 1
        sweep.refit_id = sweep.refit_id or step.refit_id
        if job.state is JobState.QUEUED:
            transitions.change_state(session, job, JobState.RUNNING, STARTED, at)
        job.reason, job.warnings = decided.reason, decided.warnings
        job.done = sum(trial.state != "running" for trial in decided.snapshot.trials)

        for number, record in step.trials.items():
            session.merge(Trial(job_id=job_id, number=number, record=record))
        for child_id in step.prunes:
            job_actions.prune(session, transitions.lock_job(session, child_id), at)
        for child_id in step.cancels:
            job_actions.end(
                session, transitions.lock_job(session, child_id), JobState.CANCELLED, TRIAL_OVER, at
            )
        for child_id, spec in step.launches.items():
            submission.launch_child(session, job, child_id, spec, at)

        if step.failure:
            job_actions.end(session, job, JobState.FAILED, step.failure, at)
        elif step.winner_id:
            _succeed(
                session, job, decided.snapshot, transitions.lock_job(session, step.winner_id), at
            )
        elif step.trials:
            notifications.send(
                session, notifications.TUNE
            )  # There may be more to launch than one step takes.


def _succeed(
    session: Session, job: Job, snapshot: sweeps.Snapshot, winner: Job, at: datetime
) -> None:
    result = sweep_views.result_of(job, snapshot, winner, at)
    job.booster, job.result = winner.booster, result
    if failures := sweeps.failures_in(snapshot.trials):
        job.warnings = [*job.warnings, Notice(code="trials_failed", message=failures)]
    why = Notice(code=result["stop_reason"], message=f"Trial {result['best']['number']} was best.")
    transitions.change_state(session, job, JobState.SUCCEEDED, why, at)


def _fail(db: Database, job_id: str, cause: Notice) -> None:
    with db.write() as session:
        lock_cluster(session)
        if job := transitions.try_lock_job(session, job_id):
            job_actions.end(session, job, JobState.FAILED, cause, now(session))
