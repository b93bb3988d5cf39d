"""The database calls with which a worker claims its ranks and learns what each should do."""

from collections.abc import Collection

from pydantic import ValidationError
from sqlalchemy import select

from boostyard.specs import ANY_SPEC
from boostyard.views import Notice
from boostyard_app.common.messages import Assignment, Phase, RankControl, SavedCheckpoint
from boostyard_app.db.database import Database, now
from boostyard_app.db.tables import Attempt, Checkpoint, Job, Rank
from boostyard_app.execution import attempts
from boostyard_app.kinds.handlers import handler_for
from boostyard_app.predictions import output_parts
from boostyard_app.storage import folders


def claim(db: Database, incarnation: str, rank_id: int) -> Assignment | None:
    """Claim a rank for the worker process `incarnation`, and return what the rank needs to start.

    Return None if the rank does not exist or belongs to another worker process, if its attempt has
    ended, or if this worker is too old to parse the job's spec.

    Claiming is idempotent, so a worker that lost the connection during a claim can claim again. The
    worker itself must therefore make sure that it starts each rank only once.
    """
    cluster_id = db.cluster_id
    with db.write() as session:
        is_own_rank = Rank.id == rank_id, Rank.incarnation == incarnation
        job_id = session.scalar(select(Attempt.job_id).join(Rank).where(*is_own_rank))
        rank = attempts.lock_rank(session, job_id, rank_id) if job_id else None
        if rank is None:
            return None
        attempt, job = rank.attempt, rank.attempt.job
        if attempt.ended_at:
            attempts.release(session, rank, now(session))
            return None
        try:
            spec = ANY_SPEC.validate_python(job.spec)
        except ValidationError as error:
            attempts.abort(session, attempt, _worker_too_old_notice(rank, error), now(session))
            return None
        rank.claimed_at = rank.claimed_at or now(session)
        checkpoint_query = select(Checkpoint).where(Checkpoint.job_id == job.id)
        return Assignment(
            rank_id=rank.id,
            job_id=job.id,
            phase=attempt.phase,
            attempt=attempt.number,
            rank=rank.number,
            ranks=len(attempt.ranks),
            needs_tracker=attempt.phase is Phase.RUN and handler_for(job.kind).needs_tracker,
            cpus=rank.cpus,
            gpu=rank.gpu,
            external_memory=bool(job.resources and job.resources.external_memory),
            spec=spec,
            inputs=job.inputs,
            plan=job.plan,
            checkpoints=[
                SavedCheckpoint(round=checkpoint.round, booster=checkpoint.booster)
                for checkpoint in session.scalars(
                    checkpoint_query.order_by(Checkpoint.round.desc())
                )
            ],
            parts_done=output_parts.parts_of(session, job.id, before_attempt=attempt.number),
            is_restart=attempt.number > 1 or job.resumed_from is not None,
            stop_requested=job.stop_requested,
            prefix=folders.of_attempt(cluster_id, attempt),
        )


def _worker_too_old_notice(rank: Rank, error: ValidationError) -> Notice:
    """Return the error for a spec that this worker cannot parse.

    The API accepted the spec, so the worker must be running an older version than the API.
    """
    field = ".".join(map(str, error.errors()[0]["loc"][1:])) or "kind"
    message = f"Worker {rank.worker!r} is too old for this job's {field}. Upgrade the workers."
    return Notice(code="format_newer", message=message)


def controls(db: Database, rank_ids: Collection[int]) -> dict[int, RankControl | None]:
    """Return what each rank should do now, by rank id. None means that its attempt has ended."""
    columns = select(
        Rank.id,
        Attempt.tracker,
        Attempt.eviction,
        Job.stop_requested,
        Job.kind,
        Job.done,
        Job.demand,
    )
    query = columns.join(Rank.attempt).join(Attempt.job)
    with db.read() as session:
        rows = session.execute(query.where(Rank.id.in_(rank_ids), Attempt.ended_at.is_(None)))
        active_controls = {
            row.id: RankControl(
                tracker=row.tracker,
                stop=row.stop_requested,
                evict=row.eviction is not None,
                all_parts_done=handler_for(row.kind).all_parts_done(row),
            )
            for row in rows
        }
    return {rank_id: active_controls.get(rank_id) for rank_id in rank_ids}
