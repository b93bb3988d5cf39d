"""The registry of job kinds. CONTRIBUTING.md explains how to add a kind."""

from typing import Any

from sqlalchemy.orm import Session

from boostyard.views import OtherResult
from boostyard_app.common.errors import Conflict
from boostyard_app.common.messages import DataSize
from boostyard_app.common.records import Demand
from boostyard_app.db.database import AnyRow
from boostyard_app.db.tables import Job
from boostyard_app.kinds.base import JobKind
from boostyard_app.kinds.evaluate import EvaluateKind
from boostyard_app.kinds.inspect import InspectKind
from boostyard_app.kinds.predict import PredictKind
from boostyard_app.kinds.train import TrainKind
from boostyard_app.kinds.tune import TuneKind

HANDLERS: dict[str, JobKind[Any]] = {
    "train": TrainKind(),
    "predict": PredictKind(),
    "tune": TuneKind(),
    "evaluate": EvaluateKind(),
    "inspect": InspectKind(),
}


class _UnknownKind(JobKind[Any]):
    """The handler for a job kind that this version of Boostyard does not know.

    During a rolling upgrade, a newer replica may store such a job. This handler lets an older
    replica show or cancel the job.
    """

    result_type = OtherResult

    def demand(self, spec: Any, size: DataSize) -> Demand:
        raise AssertionError("A worker does not claim a job whose spec it cannot parse")

    def progress_total(self, job: AnyRow) -> tuple[int, str]:
        return 0, "steps"

    def check_can_stop(self, session: Session, job: Job) -> None:
        message = f"This API replica is too old to stop a {job.kind} job. Upgrade it."
        raise Conflict("job_not_stoppable", message)


def handler_for(kind: str) -> JobKind[Any]:
    """Return the handler for `kind`, or a limited fallback if this version does not know `kind`."""
    return HANDLERS.get(kind) or _UnknownKind()
