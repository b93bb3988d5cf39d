"""The `tune` kind: a sweep, whose trials run as child `train` jobs.

A sweep is prepared on a worker like any other job. Then `tuning/tuner.py` launches its trials.
"""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard.specs import TuneSpec
from boostyard.views import TuneResult
from boostyard_app.common.errors import job_not_started
from boostyard_app.common.messages import DataSize, Prepared
from boostyard_app.common.records import Demand
from boostyard_app.db import notifications
from boostyard_app.db.database import AnyRow
from boostyard_app.db.tables import Job, Sweep, Trial
from boostyard_app.kinds.base import JobKind
from boostyard_app.kinds.train import TrainKind


class TuneKind(JobKind[TuneSpec]):
    runs_ranks = False
    data_field = "train.data.train"
    model_field = "train.init_model"
    result_type = TuneResult

    def demand(self, spec: TuneSpec, size: DataSize) -> Demand:
        """Return one trial's demand, which the tuner uses to decide how many trials run at once."""
        return TrainKind().demand(spec.trial({}), size)

    def progress_total(self, job: AnyRow) -> tuple[int, str]:
        return job.spec["trials"], "trials"

    def check_can_stop(self, session: Session, job: Job) -> None:
        if not any(trial.record.state == "succeeded" for trial in _trials(session, job)):
            raise job_not_started(job.state)

    def on_prepared(self, session: Session, job: Job, report: Prepared) -> None:
        session.add(Sweep(job_id=job.id, goal=report.goal))

    def on_stop_requested(self, session: Session, job: Job) -> None:
        # The tuner applies a step only if the revision is unchanged, so raising the revision
        # discards any step that was computed before this request.
        session.get_one(Sweep, job.id).revision += 1
        notifications.send(session, notifications.TUNE)

    def on_aborted(self, session: Session, job: Job) -> None:
        for trial in _trials(session, job):
            if trial.record.state == "running":
                trial.record = trial.record.model_copy(update={"state": "cancelled"})


def _trials(session: Session, job: Job) -> Sequence[Trial]:
    return session.scalars(select(Trial).where(Trial.job_id == job.id)).all()
