"""Refusing a valid spec as a new job, or keeping it from the workers that are too old for it."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard.specs import AnySpec
from boostyard.views import FieldError
from boostyard_app.common.errors import Invalid
from boostyard_app.db.tables import Worker, WorkerState


def check(spec: AnySpec) -> None:
    """Raise `Invalid` for the spec's `submission_problems`. Stored specs are never checked so."""
    problems = spec.submission_problems().items()
    if errors := [FieldError(field=field, message=message) for field, message in problems]:
        raise Invalid("invalid_spec", errors)


def workers_too_old(session: Session, spec: AnySpec) -> list[str] | None:
    """Return the incarnations of the workers that are known to refuse the spec, if there are any.

    Workers began to accept a fraction of a GPU in the release that brought deferred plans.
    """
    if not (spec.train if spec.kind == "tune" else spec).resources.shares_gpu():
        return None
    are_old = Worker.state == WorkerState.ALIVE, ~Worker.reads_deferred_plans
    return list(session.scalars(select(Worker.incarnation).where(*are_old))) or None
