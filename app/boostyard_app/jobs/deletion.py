"""Deleting ended jobs, when a client asks or when their retention period has passed."""

from collections import Counter
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, exists, func, select
from sqlalchemy.orm import Session

from boostyard_app.access import projects
from boostyard_app.common.errors import Conflict, NotFound
from boostyard_app.common.records import UNFINISHED
from boostyard_app.db import notifications
from boostyard_app.db.database import Database, lock_cluster, now
from boostyard_app.db.tables import Attempt, Cluster, Job, LogLine, RoundScores
from boostyard_app.execution import exiting_ranks, transitions
from boostyard_app.storage import folders, garbage

MAX_EXPIRED_AT_ONCE = 500
HISTORIES_AT_ONCE = 20


def delete_job(db: Database, job_id: str) -> None:
    """Delete an ended job and its child jobs, and schedule their stored objects for deletion.

    The job's plan is deleted only if no other job uses that plan.
    """
    cluster_id = db.cluster_id
    _delete_histories_of_children(db, job_id)
    with db.write() as session:
        # Without the cluster lock, two jobs deleted at once could each see the other still using
        # their shared plan, and the plan would never be deleted.
        lock_cluster(session)
        job = transitions.lock_job(session, job_id)
        if job.parent_id:
            raise Conflict("job_has_parent", f"It goes when its sweep {job.parent_id} is deleted.")
        if not job.state.is_final:
            raise Conflict("job_not_ended", f"The job is {job.state}. Cancel it first.")
        job_or_child = (Job.id == job.id) | (Job.parent_id == job.id)
        _keep_totals(session, job.project, job_or_child)
        exiting_ranks.keep_reservations(session, job_or_child, now(session))
        deleted_ids = session.scalars(delete(Job).where(job_or_child).returning(Job.id)).all()
        prefixes = [folders.of_job(cluster_id, deleted_id) for deleted_id in deleted_ids]
        if not session.scalar(select(exists().where(Job.plan_owner == job.plan_owner))):
            prefixes.append(folders.of_plan(cluster_id, job.plan_owner))
        garbage.schedule_deletion(session, prefixes, now(session), may_still_be_written=True)
        notifications.send(session, notifications.SCHEDULE)


def delete_expired(db: Database, retention: timedelta) -> None:
    """Delete up to `MAX_EXPIRED_AT_ONCE` jobs that ended more than `retention` ago."""
    with db.read() as session:
        expired = Job.finished_at < now(session) - retention, Job.parent_id.is_(None)
        job_ids = session.scalars(select(Job.id).where(*expired).limit(MAX_EXPIRED_AT_ONCE)).all()
    for job_id in job_ids:
        # A client or another replica may have deleted the job since the query.
        with suppress(NotFound):
            delete_job(db, job_id)


def _delete_histories_of_children(db: Database, job_id: str) -> None:
    """Delete the scores and logs of an ended sweep's jobs, a few jobs at a time.

    A large sweep has millions of these rows. Deleting them with the sweep would hold the cluster
    lock for too long, and could outlast the deadline of a statement.
    """
    has_ended = select(Job.id).where(Job.id == job_id, Job.state.not_in(UNFINISHED))
    children = select(Job.id).where(Job.parent_id.in_(has_ended.correlate(None)))
    child_ids = [child.id for child in db.fetch_all(children)]
    for first in range(0, len(child_ids), HISTORIES_AT_ONCE):
        with db.write() as session:
            for table in (RoundScores, LogLine):
                in_batch = table.job_id.in_(child_ids[first : first + HISTORIES_AT_ONCE])
                session.execute(delete(table).where(in_batch))


def _keep_totals(session: Session, project_name: str, job_filter: ColumnElement[bool]) -> None:
    """Add the usage and restarts of jobs about to be deleted to the project and cluster totals.

    Without this, deleting a job would lower totals that must only ever grow.
    """
    project = projects.get_by_name(session, project_name)
    usage_query = select(func.sum(Job.cpu_seconds), func.sum(Job.gpu_seconds)).where(job_filter)
    cpu_seconds, gpu_seconds = session.execute(usage_query).one()
    project.retired_cpu_seconds += cpu_seconds
    project.retired_gpu_seconds += gpu_seconds

    cluster = session.scalars(select(Cluster)).one()
    restarts = (
        select(Attempt.outcome).join(Job).where(job_filter, Attempt.restarted_at.is_not(None))
    )
    causes = Counter(map(str, session.scalars(restarts)))
    cluster.retired_restarts = dict(Counter(cluster.retired_restarts) + causes)
