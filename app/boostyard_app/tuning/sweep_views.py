"""Reading a sweep from the database: the tuner's snapshot, and the views that clients get."""

import functools
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from boostyard import views
from boostyard.specs import TuneSpec
from boostyard.views import Scores
from boostyard_app.common.records import UNFINISHED, TrialRecord
from boostyard_app.db.database import Database, now
from boostyard_app.db.paging import PageRequest, page
from boostyard_app.db.tables import Job, RoundScores, Sweep, Trial
from boostyard_app.jobs import job_outputs
from boostyard_app.scheduling import scheduler
from boostyard_app.tuning import sweeps
from boostyard_app.tuning.trials import rungs_of


def list_trials(db: Database, job_id: str, page_request: PageRequest) -> views.Page[views.Trial]:
    with db.read() as session:
        job_outputs.require_job(session, job_id)
        query = select(Trial).where(Trial.job_id == job_id)
        return page(session, query, Trial.number, page_request, lambda trial: trial.record.view())


def trials_of(session: Session, job_id: str) -> list[TrialRecord]:
    query = select(Trial.record).where(Trial.job_id == job_id).order_by(Trial.number)
    return list(session.scalars(query))


def snapshot(session: Session, job: Job, sweep: Sweep) -> tuple[sweeps.Snapshot, Sequence[Job]]:
    """Return the snapshot that `sweeps.next_step` needs, and the rows of the child jobs in it."""
    spec, trials, at = _parsed_spec(json.dumps(job.spec)), trials_of(session, job.id), now(session)
    running = [trial for trial in trials if trial.state == "running"]
    needed_ids = [sweep.refit_id, *(job_id for trial in running for job_id in trial.job_ids)]
    is_needed = or_(Job.id.in_(needed_ids), Job.state.in_(UNFINISHED))
    children = session.scalars(select(Job).where(Job.parent_id == job.id, is_needed)).all()

    def score_in(scores: Scores) -> float | None:
        return scores.get(spec.eval_set or "", {}).get(sweep.goal.metric)

    # Only a trial's first job (its first fold) is used for pruning. Rungs count new rounds, whereas
    # the stored round numbers include the rounds inherited from an input model.
    rungs: dict[str, dict[int, float | None]] = defaultdict(dict)
    inherited = sweep.goal.inherited_rounds
    first_jobs = RoundScores.job_id.in_([trial.job_ids[0] for trial in running])
    at_rungs = RoundScores.round.in_([inherited + rung for rung in rungs_of(spec)])
    for row in session.scalars(select(RoundScores).where(first_jobs, at_rungs)):
        rungs[row.job_id][row.round - inherited] = score_in(row.scores)

    assert job.demand is not None
    sweep_snapshot = sweeps.Snapshot(
        spec=spec,
        goal=sweep.goal,
        trials=trials,
        children={
            child.id: sweeps.Child(
                state=child.state,
                error=child.error,
                score=score_in(child.result["metrics"]) if child.result else None,
                rounds=child.result["rounds"] if child.result else child.done,
                seconds=_seconds_run(child, at),
                rungs=rungs[child.id],
            )
            for child in children
        },
        refit_id=sweep.refit_id,
        free_gangs=scheduler.free_gangs(session, job.project, job.demand),
        stop_requested=job.stop_requested,
    )
    return sweep_snapshot, children


def result_of(job: Job, sweep: sweeps.Snapshot, winner: Job, at: datetime) -> dict[str, Any]:
    """Return the JSON result of a sweep that succeeded. `winner` is the job that has its model."""
    best = sweeps.best_of(sweep.trials, sweep.goal)
    assert best is not None and winner.result is not None
    result = views.TuneResult(
        best=views.BestTrial(
            number=best.number, params=best.params, score=best.score, job_id=winner.id
        ),
        trials=[trial.view() for trial in sweep.trials],
        trial_states=dict(Counter(trial.state for trial in sweep.trials)),
        stop_reason="stopped" if sweep.stop_requested else "completed",
        model=winner.result["model"],
        seconds=round(_seconds_run(job, at), 3),
    )
    return result.model_dump(mode="json")


def _seconds_run(job: Job, at: datetime) -> float:
    return ((job.finished_at or at) - job.started_at).total_seconds() if job.started_at else 0


@functools.lru_cache(maxsize=256)
def _parsed_spec(spec_json: str) -> TuneSpec:
    """Parse a sweep's spec, with a cache: validating the search space is too slow for each step."""
    return TuneSpec.model_validate_json(spec_json)
