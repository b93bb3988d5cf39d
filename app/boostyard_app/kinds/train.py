"""The `train` kind: the job's ranks form one rabit group and train one model together."""

from typing import Any

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from boostyard import params as xgboost_params
from boostyard.specs import TrainSpec
from boostyard.views import JobState, Notice, TrainResult
from boostyard_app.common.errors import job_not_started
from boostyard_app.common.messages import DataSize
from boostyard_app.common.records import Demand
from boostyard_app.db.database import AnyRow
from boostyard_app.db.tables import Checkpoint, Job
from boostyard_app.kinds.base import JobKind, requested_demand
from boostyard_app.kinds.footprint import training_footprint


class TrainKind(JobKind[TrainSpec]):
    needs_tracker = True
    has_checkpoints = True
    data_field = "data.train"
    model_field = "init_model"
    result_type = TrainResult

    def demand(self, spec: TrainSpec, size: DataSize) -> Demand:
        in_memory, on_disk = (
            training_footprint(spec, size, external_memory=external_memory)
            for external_memory in (False, True)
        )
        demand = requested_demand(spec.resources, size, in_memory=in_memory, on_disk=on_disk)
        if spec.single_rank_cause():
            demand.ranks = 1
        if not xgboost_params.can_page(xgboost_params.canonical(spec.params)):
            demand.external_memory = False
        return demand

    def progress_total(self, job: AnyRow) -> tuple[int, str]:
        return job.spec["num_boost_round"], "rounds"

    def check_can_stop(self, session: Session, job: Job) -> None:
        has_checkpoint = session.scalar(select(exists().where(Checkpoint.job_id == job.id)))
        if job.state is not JobState.RUNNING and not has_checkpoint:
            raise job_not_started(job.state)

    def on_finished(self, session: Session, job: Job, result: dict[str, Any]) -> Notice:
        # A rank reports "stopped" for any stop request, because the rank does not know whether the
        # request came from a client or from the sweep's pruner.
        if job.pruned and result["stop_reason"] == "stopped":
            result = result | {"stop_reason": "pruned"}
        job.result = result
        message = f"The model has {result['rounds']} rounds."
        return Notice(code=result["stop_reason"], message=message)
