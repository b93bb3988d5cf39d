"""Registering a job's model as a version, and deleting a version.

A version has its own copies of the model's files, and its own record of the job, so it does not
depend on that job once it is registered.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard import registry, views
from boostyard.specs.base import version_uri
from boostyard.spelling import listing
from boostyard_app.access import projects
from boostyard_app.access.callers import Caller
from boostyard_app.common.errors import Conflict, ReplicaTooOld
from boostyard_app.common.messages import StoredBooster
from boostyard_app.common.version_records import VersionRecord
from boostyard_app.db.database import Database, now
from boostyard_app.db.registry_tables import Alias, ModelVersion, RegisteredModel
from boostyard_app.jobs import inputs, job_outputs, job_views, registered_models, trainings
from boostyard_app.kinds.handlers import HANDLERS
from boostyard_app.registry import model_views
from boostyard_app.registry.locks import changing_registry
from boostyard_app.storage import folders, garbage
from boostyard_app.storage.objects import DamagedObject, Storage


def register(
    db: Database,
    storage: Storage,
    caller: Caller,
    name: str,
    job_id: str,
    idempotency_key: str | None,
) -> registry.ModelVersion:
    """Store the job's model as the next version, or return the original for a repeated key."""
    new = ModelVersion(
        id=folders.new_id("mv"),
        project=caller.project,
        name=name,
        job_id=job_id,
        idempotency_key=idempotency_key,
        key_id=caller.key_id,
    )
    # Look for a repeated request first, because the job may have been deleted since.
    with db.read() as session:
        original = _original_of(session, new)
    if original:
        return model_views.get_version(db, caller.project, name, original.version)

    folder = folders.of_model_version(db.cluster_id, new.id)
    with inputs.blaming_field("job"):
        projects.check_owns_job(db, job_id, caller.project)
        new.record = _record_of(db, job_id).model_dump_json()
        new.booster = _copy_model(db, storage, job_id, folder)

    # If the replica dies here, or the commit fails, the orphan search deletes the folder. It is not
    # deleted on an error, because a commit that seems to have failed may have succeeded.
    with changing_registry(db, caller) as session:
        if original := _original_of(session, new):
            garbage.schedule_deletion(session, [folder], now(session))
        else:
            _add(session, new)
    if original:
        return model_views.get_version(db, caller.project, name, original.version)
    return model_views.version_view(new, aliases=[])


def delete(db: Database, caller: Caller, name: str, number: int) -> None:
    """Delete a version and schedule the deletion of its files, unless an alias names it."""
    cluster_id = db.cluster_id
    with changing_registry(db, caller) as session:
        version = registered_models.find_version(session, caller.project, name, number)
        query = select(Alias.alias).filter_by(project=caller.project, name=name, version=number)
        if aliases := sorted(session.scalars(query)):
            uri = version_uri(name, number)
            message = f"An alias names {uri}. First move or delete {listing(aliases)}."
            raise Conflict("version_in_use", message)
        session.delete(version)
        folder = folders.of_model_version(cluster_id, version.id)
        garbage.schedule_deletion(session, [folder], now(session))


def _original_of(session: Session, new: ModelVersion) -> ModelVersion | None:
    """Return the version that an earlier request with `new`'s idempotency key made, if any."""
    if new.idempotency_key is None:
        return None
    query = select(ModelVersion).filter_by(project=new.project, idempotency_key=new.idempotency_key)
    original = session.scalar(query)
    if original and (original.name, original.job_id) != (new.name, new.job_id):
        raise Conflict(
            "idempotency_conflict",
            f"This Idempotency-Key made {version_uri(original.name, original.version)} from "
            f"{original.job_id}. Use a new key.",
        )
    return original


def _add(session: Session, new: ModelVersion) -> None:
    """Insert the version with the next number, and before it the model if that is new too."""
    new.created_at = now(session)
    identity = {"project": new.project, "name": new.name}
    model = session.scalar(select(RegisteredModel).filter_by(**identity))
    if model is None:
        model = RegisteredModel(**identity, versions_registered=0, created_at=new.created_at)
        session.add(model)
    new.version = model.versions_registered = model.versions_registered + 1
    session.flush()
    session.add(new)


def _copy_model(db: Database, storage: Storage, job_id: str, folder: str) -> StoredBooster:
    with db.read() as session:
        booster = job_outputs.require_job(session, job_id).booster
    assert booster
    try:
        return {
            format: storage.copy(stored, f"{folder}/model.{format}")
            for format, stored in booster.items()
        }
    except DamagedObject:
        # If the job has just been deleted, say so instead of blaming storage.
        job_views.get(db, job_id)
        raise


def _record_of(db: Database, job_id: str) -> VersionRecord:
    """Return what a version keeps of a job, or raise `Conflict` if the job has no final model."""
    job = job_views.get(db, job_id)
    if job.kind not in HANDLERS:
        raise ReplicaTooOld(f"a job of the kind {job.kind!r}")
    if job.kind not in ("train", "tune"):
        message = f"{job.id} is of the kind {job.kind}, which trains no model."
        raise Conflict("job_has_no_model", f"{message} Give a train job or a sweep.")
    if job.state is not views.JobState.SUCCEEDED:
        message = f"{job.id} is {job.state}. Only a job that has succeeded can be registered."
        raise Conflict("model_not_ready", message)

    result, sweep = job.result, None
    if isinstance(result, views.TuneResult) and job.goal:
        sweep = registry.SweepScore(
            **job.goal.model_dump(),
            score=result.best.score,
            default_score=result.default_score,
            params=result.best.params,
        )
        result = job_views.get(db, result.best.job_id).result
    assert isinstance(result, views.TrainResult)
    lineage = registry.Lineage(
        kind=job.kind,
        spec=job.spec,
        sweep=sweep,
        warnings=job.warnings,
        **result.model_dump(include=set(registry.Lineage.model_fields)),
    )
    # The version may outlive the sweep's trials, so no later message should recommend one.
    origin = trainings.origin_of(db, job_id, None).model_copy(update={"best_trial_job_id": None})
    return VersionRecord(lineage=lineage, origin=origin)
