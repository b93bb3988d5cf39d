"""Projects: their quotas, data roots and usage."""

import math

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session

from boostyard import views
from boostyard.errors import BoostyardError
from boostyard.specs import ProjectSpec
from boostyard.spelling import counted
from boostyard_app.access.callers import Caller
from boostyard_app.common import locations
from boostyard_app.common.errors import Invalid, NotFound, OverQuota, no_such_job
from boostyard_app.common.gpu_shares import fraction_of, held_units
from boostyard_app.common.records import WAITING
from boostyard_app.db import notifications
from boostyard_app.db.database import AnyRow, Database, lock_cluster
from boostyard_app.db.paging import PageRequest, page
from boostyard_app.db.tables import Attempt, Job, Project, Rank

_PROJECT_OF_JOB = select(Job.project).where(Job.id == bindparam("job_id"))
_PROJECT_BY_NAME = select(Project).where(Project.name == bindparam("name"))


def get_by_name(session: Session, name: str) -> Project:
    return session.scalars(_PROJECT_BY_NAME, {"name": name}).one()


def get_or_create(session: Session, name: str) -> Project:
    """Return the project, creating it if necessary. The caller must hold the cluster lock."""
    project = session.scalar(_PROJECT_BY_NAME, {"name": name}) or Project(name=name)
    session.add(project)
    session.flush()
    return project


def get(db: Database, caller: Caller, name: str) -> views.Project:
    with db.read() as session:
        project = session.scalar(_PROJECT_BY_NAME, {"name": name})
        if project is None or not caller.may_see(name):
            raise NotFound("project_not_found", f"There is no project {name!r}.")
        return _view(session, project)


def list_projects(
    db: Database, caller: Caller, page_request: PageRequest
) -> views.Page[views.Project]:
    query = select(Project)
    if caller.role is not views.Role.OPERATOR:
        query = query.where(Project.name == caller.project)
    with db.read() as session:
        return page(
            session, query, Project.seq, page_request, lambda project: _view(session, project)
        )


def put(db: Database, name: str, spec: ProjectSpec) -> views.Project:
    """Create the project if necessary, and replace its quotas and data roots with the spec's."""
    roots = None if spec.data_roots is None else [_data_root_uri(root) for root in spec.data_roots]
    with db.write() as session:
        lock_cluster(session)
        project = get_or_create(session, name)
        project.data_roots = roots
        for quota, value in spec.quotas:
            setattr(project, quota, value)
        notifications.send(session, notifications.SCHEDULE)
        return _view(session, project)


def check_owns_job(db: Database, job_id: str, project: str) -> None:
    """Raise `NotFound` unless the job belongs to `project`.

    Another project's job gets the same error as a missing job, so that its existence is not
    revealed.
    """
    # PostgreSQL refuses NUL in text, so an id that contains NUL must not reach the query.
    if "\0" in job_id or db.fetch_all(_PROJECT_OF_JOB, job_id=job_id) != [(project,)]:
        raise no_such_job(job_id)


def check_admission(session: Session, project: AnyRow, priority: int) -> None:
    """Refuse a new job that would exceed its project's `max_priority` or `queued_jobs` quota."""
    if project.max_priority is not None and priority > project.max_priority:
        message = (
            f"Jobs of the project {project.name!r} may have a priority of at most "
            f"{project.max_priority}. Lower it, or ask an operator to raise the quota."
        )
        raise Invalid.field("priority_too_high", "priority", message)
    if project.queued_jobs is not None:
        # Lock the project's row. Otherwise concurrent submissions could each count the same jobs,
        # and together exceed the quota.
        session.execute(select(Project.seq).where(Project.seq == project.seq).with_for_update())
        if _count_queued_jobs(session, project) >= project.queued_jobs:
            raise OverQuota(
                "too_many_queued_jobs",
                f"The project {project.name!r} may have {counted(project.queued_jobs, 'job')} "
                "waiting. Try again once one has started, or ask an operator for more.",
            )


def _data_root_uri(root: str) -> str:
    """Return the normalised URI of a data root, which must be a URI or an absolute path."""
    try:
        return locations.as_uri(root) if root.startswith("/") else locations.parse(root).uri
    except BoostyardError as error:
        message = "Give an absolute folder, a file:// URI, or an s3://, gs:// or abfss:// prefix."
        if root.partition("://")[0] in ("gs", *locations.AZURE_SCHEMES):
            message = error.message
        raise Invalid.field(error.code, "data_roots", message) from None


def _count_queued_jobs(session: Session, project: Project | AnyRow) -> int:
    """Count the project's preparing and queued jobs, except for jobs that a sweep launched."""
    waiting = Job.project == project.name, Job.state.in_(WAITING), Job.parent_id.is_(None)
    return session.scalars(select(func.count()).where(*waiting)).one()


def _view(session: Session, project: Project) -> views.Project:
    in_project = Job.project == project.name
    seconds_used = select(func.sum(Job.cpu_seconds), func.sum(Job.gpu_seconds)).where(in_project)
    cpu_seconds, gpu_seconds = session.execute(seconds_used).one()
    reserved = select(Rank.cpus, Rank.gpu, Rank.gpu_share).join(Rank.attempt).join(Attempt.job)
    ranks = session.execute(reserved.where(in_project, Rank.released_at.is_(None))).all()
    gpus = fraction_of(sum(held_units(rank.gpu, rank.gpu_share) for rank in ranks))
    return views.Project(
        name=project.name,
        quotas=views.Quotas.model_validate(project, from_attributes=True),
        data_roots=project.data_roots,
        usage=views.ProjectUsage(
            cpus=sum(rank.cpus for rank in ranks),
            gpus=math.ceil(gpus),
            exact_gpus=gpus,
            queued_jobs=_count_queued_jobs(session, project),
            cpu_seconds=round(project.retired_cpu_seconds + (cpu_seconds or 0), 3),
            gpu_seconds=round(project.retired_gpu_seconds + (gpu_seconds or 0), 3),
        ),
    )
