"""Refusing a valid spec as a new job, or keeping it from the workers that are too old for it."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard.specs import AnySpec, ResourcesSpec
from boostyard.spelling import suggest
from boostyard.views import FieldError
from boostyard_app.common.errors import Invalid
from boostyard_app.db.tables import PoolRecord, Worker, WorkerState


def check(spec: AnySpec) -> None:
    """Raise `Invalid` for the spec's `submission_problems`. Stored specs are never checked so."""
    problems = spec.submission_problems().items()
    if errors := [FieldError(field=field, message=message) for field, message in problems]:
        raise Invalid("invalid_spec", errors)


def resources_of(spec: AnySpec) -> ResourcesSpec:
    """Return the spec's `resources`. Those of a sweep are its trials'."""
    return (spec.train if spec.kind == "tune" else spec).resources


def check_pool(session: Session, spec: AnySpec) -> None:
    """Raise `Invalid` if the spec names a pool that is not declared and has had no worker."""
    if name := resources_of(spec).pool:
        of_workers = select(Worker.pool).where(Worker.state == WorkerState.ALIVE)
        known = sorted(session.scalars(select(PoolRecord.name).union(of_workers)))
        if name not in known:
            field = "train.resources.pool" if spec.kind == "tune" else "resources.pool"
            message = f"There is no pool {name!r}. {suggest(name, known)}"
            raise Invalid.field("unknown_pool", field, message)


def workers_too_old(session: Session, spec: AnySpec) -> list[str] | None:
    """Return the incarnations of the workers that are known to refuse the spec, if there are any.

    Workers began to accept a fraction of a GPU in the release that brought deferred plans.
    """
    resources = resources_of(spec)
    if not (resources.pool or resources.shares_gpu()):
        return None
    is_new = Worker.knows_pools if resources.pool else Worker.reads_deferred_plans
    are_old = Worker.state == WorkerState.ALIVE, ~is_new
    return list(session.scalars(select(Worker.incarnation).where(*are_old))) or None
