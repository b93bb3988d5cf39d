"""The interface that each job kind implements. `handlers.py` has one instance per kind."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

from sqlalchemy.orm import Session

from boostyard.specs import ResourcesSpec
from boostyard.views import Notice, View
from boostyard_app.common.gpu_shares import units_of
from boostyard_app.common.messages import DataSize, Prepared
from boostyard_app.common.records import Demand, Footprint
from boostyard_app.db.database import AnyRow
from boostyard_app.db.tables import Job

Spec = TypeVar("Spec")


class JobKind(ABC, Generic[Spec]):
    """The behaviour that differs between job kinds.

    A method that takes a `Job` runs in the caller's transaction, with the job's row locked. It
    may change the job's data but not its state, which only `execution/transitions.py` changes.
    """

    runs_ranks: ClassVar[bool] = True
    """False if the job has no gang, because child jobs or preparing itself do all its work."""
    needs_tracker: ClassVar[bool] = False
    """Whether the job's ranks form a rabit group."""
    has_checkpoints: ClassVar[bool] = False
    """Whether the job writes checkpoints. Only such a job can be resumed, and only such a job is
    given time to write a checkpoint before it is evicted."""
    sends_webhooks: ClassVar[bool] = True
    """Whether the job's end is an event for the project's webhooks."""
    data_field: ClassVar[str]
    """The path of the spec field that names the job's main data, for error messages."""
    model_field: ClassVar[str]
    """The path of the spec field that names the job's input model, for error messages."""
    result_type: ClassVar[type[View]]
    """The view that `Job.result` is parsed into when a client reads the job."""

    @abstractmethod
    def demand(self, spec: Spec, size: DataSize) -> Demand:
        """Return what the scheduler needs to size the job, once its data has been measured."""

    @abstractmethod
    def progress_total(self, job: AnyRow) -> tuple[int, str]:
        """Return the value that `Job.done` counts up to, and its unit."""

    @abstractmethod
    def check_can_stop(self, session: Session, job: Job) -> None:
        """Raise `Conflict` unless the job could succeed now with the work that it has done."""

    def all_parts_done(self, job: AnyRow) -> bool:
        """Return whether every rank has stored its output, so that rank 0 can finish the job."""
        return False

    def on_prepared(self, session: Session, job: Job, report: Prepared) -> None:
        """Store what preparing found for this kind. The caller stores the plan and the demand."""

    def on_stop_requested(self, session: Session, job: Job) -> None:
        """React to a client's request to stop. The caller has already notified the job's ranks."""

    def on_finished(self, session: Session, job: Job, result: dict[str, Any]) -> Notice:
        """Store the result that rank 0 reported, and return the event that ends the job."""
        job.result = result
        return Notice(code="completed", message="The job has finished.")

    def on_aborted(self, session: Session, job: Job) -> None:
        """Update the kind's own rows when the job is ended by `job_actions.end`.

        That happens when the job is cancelled, or when the tuner fails a sweep.
        """


def requested_demand(
    resources: ResourcesSpec, size: DataSize, *, in_memory: Footprint, on_disk: Footprint
) -> Demand:
    """Return the demand that a spec's `resources` asks for. A kind may then restrict it."""
    return Demand(
        ranks=None if resources.ranks == "auto" else resources.ranks,
        min_ranks=resources.min_ranks,
        cpus=None if resources.cpus_per_rank == "auto" else resources.cpus_per_rank,
        gpus=int(resources.gpus_per_rank > 0),
        gpu_share=units_of(resources.gpus_per_rank) if resources.shares_gpu() else None,
        memory=resources.memory_per_rank,
        external_memory=None if resources.external_memory == "auto" else resources.external_memory,
        in_memory=in_memory,
        on_disk=on_disk,
        rows=size.train_rows,
        row_cells=size.row_cells,
    )
