"""The views of a sweep that clients get: its trials and its result."""

import json
import statistics
from collections import Counter
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Text, cast, select

from boostyard import views
from boostyard.views import JobState
from boostyard_app.common import recipes
from boostyard_app.common.errors import no_such_job
from boostyard_app.common.records import UNFINISHED, TrialRecord
from boostyard_app.db.database import Database
from boostyard_app.db.paging import PageRequest, limit_to_page, split_page
from boostyard_app.db.tables import Job, Sweep, Trial
from boostyard_app.tuning import refits
from boostyard_app.tuning.steps import Snapshot


def list_trials(db: Database, job_id: str, page_request: PageRequest) -> views.Page[views.Trial]:
    """Return a page of a sweep's trials.

    The spec and the records are read as plain JSON, of which only the shown fields are parsed, so
    that a newer release's sweep can be listed too.
    """
    records = select(Trial.number, cast(Trial.record, Text).label("record"))
    query = limit_to_page(
        records.where(Trial.job_id == job_id), Trial.number, page_request, newest_first=False
    )
    unfinished = select(Job.id, Job.state).where(Job.parent_id == job_id, Job.state.in_(UNFINISHED))
    with db.read() as session:
        spec_json = session.scalar(select(cast(Job.spec, Text)).where(Job.id == job_id))
        if spec_json is None:
            raise no_such_job(job_id)
        goal_json = session.scalar(select(cast(Sweep.goal, Text)).where(Sweep.job_id == job_id))
        rows = session.execute(query).all()
        job_states = {job.id: job.state for job in session.execute(unfinished)}
    page_rows, next_cursor = split_page(rows, Trial.number, page_request)
    recipe = json.loads(goal_json or "{}").get("recipe") or {}
    folds = json.loads(spec_json).get("folds") or recipe.get("folds") or 1
    trials = [_trial_view(json.loads(row.record), folds, job_states) for row in page_rows]
    return views.Page(items=trials, next_cursor=next_cursor)


def _trial_view(
    record: Mapping[str, Any], folds: int, job_states: Mapping[str, JobState]
) -> views.Trial:
    """Return the view of a stored trial. `job_states` holds the sweep's unfinished jobs."""
    trial = views.Trial(**{name: record[name] for name in views.Trial.model_fields & record.keys()})
    states = {job_states[job_id] for job_id in trial.job_ids if job_id in job_states}
    has_work_left = bool(states) or len(trial.job_ids) < folds
    if trial.state == "running" and has_work_left and JobState.RUNNING not in states:
        trial.state = "queued"
    return trial


def result_of(
    sweep: Snapshot,
    winner_id: str,
    winner: views.TrainResult,
    periods: list[dict[str, views.Period]],
) -> dict[str, Any]:
    """Return the JSON result of a sweep whose model is that of the job `winner_id`.

    `periods` are those of the best trial's jobs. `seconds` is left at 0, for the transaction that
    ends the sweep to fill in.
    """
    best = sweep.best
    assert best is not None
    result = views.TuneResult(
        best=views.BestTrial(
            number=best.number, params=best.params, score=best.score, job_id=winner_id
        ),
        trials=[trial.view() for trial in sweep.trials],
        trial_states=dict(Counter(trial.state for trial in sweep.trials)),
        stop_reason="stopped" if sweep.stop_requested else "completed",
        sources=winner.sources,
        left_out=winner.left_out,
        model=winner.model,
        seconds=0,
        periods=periods,
        threshold=winner.threshold,
    )
    if recipe := sweep.goal.recipe:
        result.default_score = _default_score(sweep, best)
        data = sweep.spec.train.data
        result.validation = views.Validation(
            folds=sweep.spec.folds,
            fraction=data.validation_fraction,
            sample_rows=recipe.sample_rows,
        )
        others = refits.refitted_runners_up(sweep) if winner_id == sweep.refit_id else []
        result.averaged = [trial.number for trial in (best, *others)]
    return result.model_dump(mode="json")


def _default_score(sweep: Snapshot, best: TrialRecord) -> float | None:
    """Return the score of XGBoost's defaults, on the folds on which `best` was scored."""
    trial = next((each for each in sweep.trials if each.number == recipes.DEFAULTS_TRIAL), None)
    if trial is None or trial.score is None:
        return None
    scores = (trial.fold_scores or [trial.score])[: len(best.scored_job_ids)]
    return statistics.fmean(score for score in scores if score is not None)
