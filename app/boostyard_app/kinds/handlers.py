"""The table of job kinds. CONTRIBUTING.md says how to add one."""

from typing import Any

from sqlalchemy.orm import Session

from boostyard.views import OtherResult
from boostyard_app.common.errors import Conflict
from boostyard_app.common.messages import DataSize
from boostyard_app.common.records import Demand
from boostyard_app.db.database import AnyRow
from boostyard_app.db.tables import Job
from boostyard_app.kinds.base import JobKind
from boostyard_app.kinds.predict import PredictKind
from boostyard_app.kinds.train import TrainKind
from boostyard_app.kinds.tune import TuneKind

HANDLERS: dict[str, JobKind[Any]] = {
    "train": TrainKind(),
    "predict": PredictKind(),
    "tune": TuneKind(),
}


class _UnknownKind(JobKind[Any]):
    """A kind that a newer replica stored during an upgrade. This one can show or cancel the job."""

    result_type = OtherResult

    def demand(self, spec: Any, size: DataSize) -> Demand:
        raise AssertionError("A worker does not claim a job whose spec it cannot parse")

    def progress_total(self, job: AnyRow) -> tuple[int, str]:
        return 0, "steps"

    def check_can_stop(self, session: Session, job: Job) -> None:
        message = f"This API replica is too old to stop a {job.kind} job. Upgrade it."
        raise Conflict("job_not_stoppable", message)


def handler_for(kind: str) -> JobKind[Any]:
    return HANDLERS.get(kind) or _UnknownKind()
