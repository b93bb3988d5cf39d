"""The `inspect` kind: preparing lists the data's columns, and that ends the job.

The job reserves no CPUs, so it is answered even while other jobs fill the workers.
"""

from typing import Any

from sqlalchemy.orm import Session

from boostyard.specs import InspectSpec
from boostyard.spelling import counted
from boostyard.views import InspectResult, Notice
from boostyard_app.common.errors import Conflict
from boostyard_app.common.messages import DataSize
from boostyard_app.common.records import Demand
from boostyard_app.db.database import AnyRow
from boostyard_app.db.tables import Job
from boostyard_app.kinds.base import JobKind


class InspectKind(JobKind[InspectSpec]):
    runs_ranks = False
    # Someone is waiting for the answer, and a file picked by mistake must not page anyone.
    sends_webhooks = False
    data_field = "data.input"
    model_field = "model"
    result_type = InspectResult

    def demand(self, spec: InspectSpec, size: DataSize) -> Demand:
        raise AssertionError("An inspect job ends while it is preparing, so it is never queued")

    def progress_total(self, job: AnyRow) -> tuple[int, str]:
        # The number of rows is not known until all of them have been read.
        return job.done, "rows"

    def check_can_stop(self, session: Session, job: Job) -> None:
        raise Conflict("job_not_stoppable", "Inspecting cannot stop early. Cancel the job.")

    def on_finished(self, session: Session, job: Job, result: dict[str, Any]) -> Notice:
        job.result, job.done = result, result["rows"]
        found = f"{counted(result['rows'], 'row')} and {counted(len(result['columns']), 'column')}"
        return Notice(code="completed", message=f"Found {found}.")
