"""What a client can do to a job that exists: cancel, stop or delete it."""

from sqlalchemy import exists, select

from boostyard.views import JobState, Notice
from boostyard_app import signals
from boostyard_app.db import Database, lock_cluster, now
from boostyard_app.refusals import Conflict
from boostyard_app.services import attempts, folders, garbage, moves
from boostyard_app.tables import Checkpoint, Job


def cancel(db: Database, job_id: str) -> None:
    with db.write() as session:
        job = moves.lock_job(session, job_id)
        if job.state is JobState.CANCELLED:
            return
        if job.state.is_final:
            raise _already_ended(job)
        at, number = now(session), None
        if attempt := attempts.open_attempt(session, job):
            attempts.close(session, attempt, "cancelled", at)
            number = attempts.public_number(attempt)
        why = Notice(code="cancelled", message="A client cancelled the job.")
        moves.move(session, job, JobState.CANCELLED, why, at, number)
        signals.send(session, signals.SCHEDULE)  # Room may have been held for it.


def stop(db: Database, job_id: str) -> None:
    with db.write() as session:
        job = moves.lock_job(session, job_id)
        if job.stop_requested and job.state not in (JobState.FAILED, JobState.CANCELLED):
            return
        if job.state.is_final:
            raise _already_ended(job)
        if job.kind != "train":
            raise Conflict("job_not_stoppable", "Only training can stop early. Cancel this job.")
        has_checkpoint = session.scalar(select(exists().where(Checkpoint.job_id == job.id)))
        if job.state is not JobState.RUNNING and not has_checkpoint:
            message = f"The job is {job.state}, and has no model to keep yet. Cancel it instead."
            raise Conflict("job_not_started", message)
        job.stop_requested = True
        what = Notice(code="stop_requested", message="A client asked for the model so far.")
        moves.note(session, job, what, now(session))
        if attempt := attempts.open_attempt(session, job):
            attempts.tell_workers(session, attempt)
        signals.send(session, signals.SCHEDULE)


def delete(db: Database, job_id: str) -> None:
    cluster_id = db.cluster_id
    with db.write() as session:
        lock_cluster(session)  # Or two jobs that share a plan could each leave it to the other.
        job = moves.lock_job(session, job_id)
        if not job.state.is_final:
            raise Conflict("job_not_ended", f"The job is {job.state}. Cancel it first.")
        prefixes = [folders.of_job(cluster_id, job.id)]
        shares_plan = exists().where(Job.plan_owner == job.plan_owner, Job.id != job.id)
        if not session.scalar(select(shares_plan)):
            prefixes.append(folders.of_plan(cluster_id, job.plan_owner))
        for prefix in prefixes:
            garbage.discard(session, prefix, now(session), may_still_be_written=True)
        session.delete(job)
        signals.send(session, signals.SCHEDULE)


def _already_ended(job: Job) -> Conflict:
    return Conflict("job_ended", f"The job has already ended: it is {job.state}.")
