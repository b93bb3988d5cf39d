"""The `tune` kind: a sweep, whose trials run as child `train` jobs.

A sweep is prepared on a worker like any other job. Then `tuning/tuner.py` launches its trials.
"""

import json
from collections.abc import Iterator
from typing import Any

from sqlalchemy import JSON, Text, cast, select, type_coerce, update
from sqlalchemy.orm import Session

from boostyard import params as xgboost_params
from boostyard.specs import TrainSpec, TuneSpec
from boostyard.views import TuneResult
from boostyard_app.common.errors import job_not_started
from boostyard_app.common.messages import DataSize, Prepared
from boostyard_app.common.records import Demand
from boostyard_app.db import notifications
from boostyard_app.db.database import AnyRow
from boostyard_app.db.tables import Job, Sweep, Trial
from boostyard_app.kinds.base import JobKind
from boostyard_app.kinds.footprint import DEFAULT_MAX_BIN, deferred_plan_bytes, kept_folds_bytes
from boostyard_app.kinds.train import TrainKind

OUTPUT_PARAMS = ("quantile_alpha", "expectile_alpha")
"""The parameters that a sweep may search and that decide how many outputs the model has."""


class TuneKind(JobKind[TuneSpec]):
    runs_ranks = False
    data_field = "train.data.train"
    model_field = "train.init_model"
    result_type = TuneResult

    def demand(self, spec: TuneSpec, size: DataSize) -> Demand:
        """Return one trial's demand, which the tuner uses to decide how many trials run at once."""
        return TrainKind().demand(spec.trial({}), size)

    def trial_demand(self, spec: TuneSpec, trial: TrainSpec, size: DataSize) -> Demand | None:
        """Return the demand of a trial's job that skips preparing, from the `size` of the sweep.

        Return None if the trial's values may give it more bins or outputs than `size` counts.
        """
        planned, own = (xgboost_params.canonical(each.params) for each in (spec.train, trial))
        if own.get("max_bin", DEFAULT_MAX_BIN) > planned.get("max_bin", DEFAULT_MAX_BIN):
            return None
        if any(own.get(name) != planned.get(name) for name in OUTPUT_PARAMS):
            return None
        demand = TrainKind().demand(trial, size)
        demand.ranks = 1
        for footprint in (demand.in_memory, demand.on_disk):
            footprint.own += deferred_plan_bytes(size, spec.folds or 1)
            footprint.own_on_gpu += kept_folds_bytes(size, spec.folds or 1) * demand.gpus
        return demand

    def progress_total(self, job: AnyRow) -> tuple[int, str]:
        return job.spec["trials"], "trials"

    def check_can_stop(self, session: Session, job: Job) -> None:
        succeeded = _records_in_state(session, job, "succeeded")
        if all(record.get("is_baseline") for record in succeeded):
            raise job_not_started(job.state)

    def on_prepared(self, session: Session, job: Job, report: Prepared) -> None:
        session.add(Sweep(job_id=job.id, goal=report.goal))

    def on_stop_requested(self, session: Session, job: Job) -> None:
        # The tuner applies a step only if the revision is unchanged, so raising the revision
        # discards any step that was computed before this request.
        session.get_one(Sweep, job.id).revision += 1
        notifications.send(session, notifications.TUNE)

    def on_aborted(self, session: Session, job: Job) -> None:
        for record in _records_in_state(session, job, "running"):
            cancelled = type_coerce(record | {"state": "cancelled"}, JSON)
            this_trial = update(Trial).filter_by(job_id=job.id, number=record["number"])
            session.execute(this_trial.values(record=cancelled))


def _records_in_state(session: Session, job: Job, state: str) -> Iterator[dict[str, Any]]:
    """Return the records of the sweep's trials in `state`, as plain JSON and one at a time.

    A `TrialRecord` could refuse a newer release's record, and parsing every record at once would
    leave the caller's transaction idle. The database narrows the records down by their text,
    because PostgreSQL's JSON operators fail on a document that holds a NUL character.
    """
    text = cast(Trial.record, Text)
    candidates = select(text).where(Trial.job_id == job.id, text.contains(f'"{state}"'))
    records = map(json.loads, session.scalars(candidates).all())
    return (record for record in records if record["state"] == state)
