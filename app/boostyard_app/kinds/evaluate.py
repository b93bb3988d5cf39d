"""The `evaluate` kind: ranks score the rows as for `predict`, and rank 0 then writes a report."""

from typing import Any

from sqlalchemy.orm import Session

from boostyard.specs import EvaluateSpec
from boostyard.views import EvaluateResult, Notice
from boostyard_app.common.errors import Conflict
from boostyard_app.common.messages import DataSize
from boostyard_app.common.records import Demand
from boostyard_app.db.tables import Job
from boostyard_app.kinds.footprint import evaluating_footprint
from boostyard_app.kinds.predict import ScoringKind, streaming_demand


class EvaluateKind(ScoringKind[EvaluateSpec]):
    result_type = EvaluateResult

    def demand(self, spec: EvaluateSpec, size: DataSize) -> Demand:
        footprint = evaluating_footprint(size, on_gpu=spec.resources.gpus_per_rank > 0)
        return streaming_demand(spec.resources, size, footprint)

    def check_can_stop(self, session: Session, job: Job) -> None:
        raise Conflict("job_not_stoppable", "Evaluating cannot stop early. Cancel the job.")

    def on_finished(self, session: Session, job: Job, result: dict[str, Any]) -> Notice:
        job.result = result
        return Notice(code="completed", message=f"The report covers {result['rows']:,} rows.")
