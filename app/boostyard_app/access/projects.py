"""Projects: their quotas, data roots and usage."""

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session

from boostyard import views
from boostyard.errors import BoostyardError
from boostyard.specs import ProjectSpec
from boostyard.spelling import counted
from boostyard_app.access.callers import Caller
from boostyard_app.common import locations
from boostyard_app.common.errors import Invalid, NotFound, OverQuota, no_such_job
from boostyard_app.common.records import WAITING
from boostyard_app.db import notifications
from boostyard_app.db.database import Database, lock_cluster
from boostyard_app.db.paging import PageRequest, page
from boostyard_app.db.tables import Attempt, Job, Project, Rank

_PROJECT_OF = select(Job.project).where(Job.id == bindparam("job_id"))
_NAMED = select(Project).where(Project.name == bindparam("name"))


def get_by_name(session: Session, name: str) -> Project:
    return session.scalars(_NAMED, {"name": name}).one()


def find_or_add(session: Session, name: str) -> Project:
    """The caller holds the cluster lock."""
    project = session.scalar(_NAMED, {"name": name}) or Project(name=name)
    session.add(project)
    session.flush()
    return project


def get(db: Database, caller: Caller, name: str) -> views.Project:
    with db.read() as session:
        project = session.scalar(_NAMED, {"name": name})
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
        return page(session, query, Project.seq, page_request, lambda each: _view(session, each))


def put(db: Database, name: str, spec: ProjectSpec) -> views.Project:
    roots = None if spec.data_roots is None else [_root(each) for each in spec.data_roots]
    with db.write() as session:
        lock_cluster(session)
        project = find_or_add(session, name)
        project.data_roots = roots
        for quota, value in spec.quotas:
            setattr(project, quota, value)
        notifications.send(session, notifications.SCHEDULE)
        return _view(session, project)


def check_owns_job(db: Database, job_id: str, project: str) -> None:
    """Another project's job looks like one that does not exist."""
    if "\0" in job_id or db.fetch_all(_PROJECT_OF, job_id=job_id) != [(project,)]:
        raise no_such_job(job_id)


def check_admission(session: Session, project: Project, priority: int) -> None:
    if project.max_priority is not None and priority > project.max_priority:
        message = f"Jobs of the project {project.name!r} may have at most {project.max_priority}."
        raise Invalid.field("priority_too_high", "priority", message)
    if project.queued_jobs is not None:
        # Or requests that race could each take the last place.
        session.execute(select(Project.seq).where(Project.seq == project.seq).with_for_update())
        if _queued_jobs(session, project) >= project.queued_jobs:
            raise OverQuota(
                "too_many_queued_jobs",
                f"The project {project.name!r} may have {counted(project.queued_jobs, 'job')} "
                "waiting. Try again once one has started, or ask an operator for more.",
            )


def _root(given: str) -> str:
    try:
        return locations.as_uri(given) if given.startswith("/") else locations.parse(given).uri
    except BoostyardError as error:
        message = "Give an absolute folder, a file:// URI or an s3:// prefix."
        raise Invalid.field(error.code, "data_roots", message) from None


def _queued_jobs(session: Session, project: Project) -> int:
    waiting = Job.project == project.name, Job.state.in_(WAITING), Job.parent_id.is_(None)
    return session.scalars(select(func.count()).where(*waiting)).one()


def _view(session: Session, project: Project) -> views.Project:
    own = Job.project == project.name
    spent = select(func.sum(Job.cpu_seconds), func.sum(Job.gpu_seconds)).where(own)
    cpu_seconds, gpu_seconds = session.execute(spent).one()
    held = select(func.sum(Rank.cpus), func.count(Rank.gpu)).join(Rank.attempt).join(Attempt.job)
    cpus, gpus = session.execute(held.where(own, Rank.released_at.is_(None))).one()
    return views.Project(
        name=project.name,
        quotas=views.Quotas.model_validate(project, from_attributes=True),
        data_roots=project.data_roots,
        usage=views.ProjectUsage(
            cpus=cpus or 0,
            gpus=gpus,
            queued_jobs=_queued_jobs(session, project),
            cpu_seconds=round(project.retired_cpu_seconds + (cpu_seconds or 0), 3),
            gpu_seconds=round(project.retired_gpu_seconds + (gpu_seconds or 0), 3),
        ),
    )
