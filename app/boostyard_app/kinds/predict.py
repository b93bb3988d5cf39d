"""The `predict` kind: independent ranks each score a share of the input rows."""

from typing import Any

from sqlalchemy.orm import Session

from boostyard.specs import PredictSpec, ResourcesSpec
from boostyard.views import Notice, PredictResult
from boostyard_app.common.errors import Conflict
from boostyard_app.common.messages import DataSize
from boostyard_app.common.records import Demand, Footprint
from boostyard_app.db.database import AnyRow
from boostyard_app.db.tables import Job
from boostyard_app.kinds.base import JobKind, Spec, requested_demand
from boostyard_app.kinds.footprint import predicting_footprint
from boostyard_app.predictions import output_parts


class ScoringKind(JobKind[Spec]):
    """A kind whose ranks each score some pieces of the input, and record a part for each piece."""

    data_field = "data.input"
    model_field = "model"

    def progress_total(self, job: AnyRow) -> tuple[int, str]:
        return job.demand.rows if job.demand else 0, "rows"

    def all_parts_done(self, job: AnyRow) -> bool:
        return job.demand is not None and job.done == job.demand.rows


def streaming_demand(resources: ResourcesSpec, size: DataSize, footprint: Footprint) -> Demand:
    demand = requested_demand(resources, size, in_memory=footprint, on_disk=footprint)
    # Ranks stream the rows and never build a whole matrix, so external memory does not apply.
    demand.external_memory = False
    return demand


class PredictKind(ScoringKind[PredictSpec]):
    result_type = PredictResult

    def demand(self, spec: PredictSpec, size: DataSize) -> Demand:
        footprint = predicting_footprint(size, on_gpu=spec.resources.gpus_per_rank > 0)
        return streaming_demand(spec.resources, size, footprint)

    def check_can_stop(self, session: Session, job: Job) -> None:
        raise Conflict("job_not_stoppable", "Predicting cannot stop early. Cancel the job.")

    def on_finished(self, session: Session, job: Job, result: dict[str, Any]) -> Notice:
        job.result = result
        job.warnings = [*job.warnings, *output_parts.warnings(session, job)]
        metrics = result.get("metrics") or {}
        if undefined := [name for name, value in metrics.items() if value is None]:
            message = (
                f"The metric {undefined[0]} is not a finite number. It may not suit these labels, "
                "as when they have one class only."
            )
            job.warnings = [*job.warnings, Notice(code="metric_undefined", message=message)]
        return Notice(code="completed", message=f"It scored {result['rows']:,} rows.")
