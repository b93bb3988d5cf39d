"""Taking new jobs in: submitted ones, resumed ones, and those of sweeps."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Sequence
from datetime import datetime

from sqlalchemy import exc, insert, literal, select
from sqlalchemy.orm import Session

from boostyard import views
from boostyard.errors import BoostyardError
from boostyard.specs import ANY_SPEC, JOB_REFERENCE, TRAIN_SET, AnySpec
from boostyard.views import JobState, Notice
from boostyard_app import db as database
from boostyard_app import locations
from boostyard_app.db import Database
from boostyard_app.messages import Inputs, StoredBooster, StoredObject, Upload
from boostyard_app.refusals import Conflict, Invalid, NotFound, Unavailable
from boostyard_app.services import folders, job_views, moves
from boostyard_app.storage import DamagedObject, Storage
from boostyard_app.tables import (
    DEFAULT_PROJECT,
    Checkpoint,
    Dataset,
    Job,
    JobDataset,
    JobLabel,
    RoundScores,
)

COMMIT_DOUBT_SECONDS = 20
CHECKPOINTS_INHERITED = 2
ROWS_FIELDS = {"train": "data.train", "predict": "data.input", "tune": "train.data.train"}
MODEL_FIELDS = {"train": "init_model", "predict": "model", "tune": "train.init_model"}


def submit(
    db: Database,
    storage: Storage,
    spec: AnySpec,
    data_roots: Sequence[str],
    idempotency_key: str | None,
) -> views.Job:
    """Store a job, or return the original if the key was seen before."""
    request = json.dumps(spec.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
    job_id, model = folders.new_id("job"), None
    if reference := JOB_REFERENCE.fullmatch(spec.model_reference or ""):
        with db.read() as session:  # The other job may have been deleted since.
            if seen := _seen_before(session, request, idempotency_key):
                return job_views.read(session, seen)
            _check_inputs(session, spec, data_roots, lock=False)
        model = _copy_model(db, storage, spec, reference, folders.of_plan(db.cluster_id, job_id))

    def create(session: Session, job: Job, at: datetime) -> None:
        job.plan_owner = job.id
        accepted = Notice(code="submitted", message="The job was accepted.")
        _enter(session, job, spec, data_roots, JobState.PREPARING, accepted, at)
        job.inputs = job.inputs.model_copy(update={"model": model})

    return _accept(db, job_id, request, idempotency_key, create)


def _copy_model(
    db: Database, storage: Storage, spec: AnySpec, reference: re.Match[str], folder: str
) -> StoredObject:
    """A copy, so that the other job can be deleted, or can prune that checkpoint."""
    field = MODEL_FIELDS[spec.kind]
    try:
        stored = job_views.model(db, reference[1], "ubj", int(reference[2] or 0) or None)
    except (NotFound, Conflict) as refusal:
        raise Invalid.field(refusal.code, field, refusal.message) from None
    copy = storage.write(f"{folder}/given-model.ubj", storage.stream(stored))
    if copy.sha256 != stored.sha256:
        raise DamagedObject(stored.key, "does not match its checksum")
    return copy


def resume(
    db: Database,
    storage: Storage,
    original_id: str,
    data_roots: Sequence[str],
    idempotency_key: str | None,
) -> views.Job:
    """Store a job that goes on from another's last checkpoint."""
    job_id, request = folders.new_id("job"), f"resume {original_id}"
    with db.read() as session:
        if seen := _seen_before(session, request, idempotency_key):
            return job_views.read(session, seen)
        checkpoints = _checkpoints_to_resume(session, original_id)
    # Copies, so that either job can be deleted without the other.
    inherited = _copy(storage, checkpoints, f"{folders.of_job(db.cluster_id, job_id)}/inherited")

    def create(session: Session, job: Job, at: datetime) -> None:
        original = moves.lock_job(session, original_id)
        job.resumed_from = original.id
        job.plan, job.plan_owner, job.demand = original.plan, original.plan_owner, original.demand
        job.resources, job.xgboost_version = original.resources, original.xgboost_version
        job.warnings = original.warnings
        job.done = max(inherited)
        if job.done < checkpoints[0].round:
            message = f"The checkpoint of round {checkpoints[0].round} is damaged or missing."
            job.warnings = [*job.warnings, Notice(code="checkpoint_damaged", message=message)]

        why = Notice(code="resumed", message=f"It goes on from round {job.done}.")
        spec = ANY_SPEC.validate_python(original.spec)
        _enter(session, job, spec, data_roots, JobState.QUEUED, why, at)
        session.add_all(
            Checkpoint(job_id=job.id, round=round, attempt=0, booster=booster, created_at=at)
            for round, booster in inherited.items()
        )
        history = select(literal(job.id), RoundScores.round, RoundScores.scores).where(
            RoundScores.job_id == original.id, RoundScores.round <= job.done
        )
        session.execute(insert(RoundScores).from_select(["job_id", "round", "scores"], history))

    return _accept(db, job_id, request, idempotency_key, create)


def launch_child(session: Session, parent: Job, job_id: str, spec: AnySpec, at: datetime) -> None:
    """Store a job of a sweep. It reads what the sweep has prepared, and pins nothing itself."""
    job = Job(
        id=job_id,
        project=parent.project,
        parent_id=parent.id,
        plan_owner=parent.id,
        request_sha256="",
        inputs=parent.inputs.model_copy(update={"sweep_plan": parent.plan}),
    )
    launched = Notice(code="submitted", message="Its sweep launched it.")
    _store(session, job, spec, JobState.PREPARING, launched, at)


def _accept(
    db: Database,
    job_id: str,
    request: str,
    idempotency_key: str | None,
    create: Callable[[Session, Job, datetime], None],
) -> views.Job:
    """The answer is read before the commit, so that nothing can fail once the job is stored."""
    reached_commit = False
    deadline = time.monotonic() + COMMIT_DOUBT_SECONDS
    while True:
        try:
            with db.write() as session:
                if reached_commit and session.scalar(select(Job.id).where(Job.id == job_id)):
                    return job_views.read(session, job_id)
                if seen := _seen_before(session, request, idempotency_key):
                    return job_views.read(session, seen)
                job = Job(id=job_id, idempotency_key=idempotency_key, request_sha256=_hash(request))
                create(session, job, database.now(session))
                accepted = job_views.read(session, job_id)
                reached_commit = True
            return accepted
        except exc.IntegrityError:
            # The same job got in first. The next turn finds it.
            if time.monotonic() > deadline:
                raise
        except database.OUTAGES:
            if not reached_commit:
                raise
            # The commit may have landed unheard, and a plain 503 would say that it had not.
            if time.monotonic() > deadline:
                raise Unavailable(
                    "submission_uncertain",
                    f"The database went away while storing {job_id}. Send the request again with "
                    "the same Idempotency-Key, or look for that job once the service is back.",
                ) from None
            time.sleep(0.25)


def _hash(request: str) -> str:
    return hashlib.sha256(request.encode()).hexdigest()


def _seen_before(session: Session, request: str, idempotency_key: str | None) -> str | None:
    if idempotency_key is None:
        return None
    same_key = Job.project == DEFAULT_PROJECT, Job.idempotency_key == idempotency_key
    original = session.scalar(select(Job).where(*same_key))
    if original and original.request_sha256 != _hash(request):
        raise Conflict(
            "idempotency_conflict",
            f"This Idempotency-Key made {original.id} from a different request. Use a new key.",
        )
    return original.id if original else None


def _enter(
    session: Session,
    job: Job,
    spec: AnySpec,
    data_roots: Sequence[str],
    state: JobState,
    why: Notice,
    at: datetime,
) -> None:
    datasets = _check_inputs(session, spec, data_roots)
    uploads = {uri: Upload(name=each.name, key=each.content.key) for uri, each in datasets.items()}
    job.inputs = Inputs(data_roots=list(data_roots), uploads=uploads)
    _store(session, job, spec, state, why, at)
    session.add_all(JobDataset(job_id=job.id, dataset_id=each.id) for each in datasets.values())


def _store(
    session: Session, job: Job, spec: AnySpec, state: JobState, why: Notice, at: datetime
) -> None:
    job.kind, job.priority, job.spec = spec.kind, spec.priority, spec.model_dump(mode="json")
    job.created_at = at
    moves.move(session, job, state, why, at)
    session.add_all(JobLabel(job_id=job.id, key=key, value=spec.labels[key]) for key in spec.labels)


def _check_inputs(
    session: Session, spec: AnySpec, data_roots: Sequence[str], *, lock: bool = True
) -> dict[str, Dataset]:
    """Refuse what the job may not read, and lock its datasets against deletion."""
    datasets = {}
    for field, uris in _uris_by_field(spec).items():
        for uri in uris:
            if not uri.startswith(locations.DATASET_SCHEME):
                try:
                    locations.confine(uri, data_roots)
                except BoostyardError as error:
                    raise Invalid.field(error.code, field, error.message) from None
                continue
            query = select(Dataset).where(Dataset.id == uri.removeprefix(locations.DATASET_SCHEME))
            dataset = session.scalar(query.with_for_update(read=True) if lock else query)
            if dataset is None:
                message = f"There is no dataset {uri!r}. Upload it with POST /v1/datasets."
                raise Invalid.field("dataset_not_found", field, message)
            datasets[uri] = dataset
    return datasets


def _uris_by_field(spec: AnySpec) -> dict[str, list[str]]:
    main = ROWS_FIELDS[spec.kind]
    fields = {
        main if name == TRAIN_SET else f"{main.rpartition('.')[0]}.evals.{name}": uris
        for name, uris in spec.data_spec.uris().items()
    }
    if spec.model_reference and "://" in spec.model_reference:
        fields[MODEL_FIELDS[spec.kind]] = [spec.model_reference]
    return fields


def _checkpoints_to_resume(session: Session, job_id: str) -> Sequence[Checkpoint]:
    state = session.scalar(select(Job.state).where(Job.id == job_id))
    if state is None:
        raise moves.no_such_job(job_id)
    if state not in (JobState.FAILED, JobState.CANCELLED):
        message = f"Only a failed or cancelled job can be resumed, and this one is {state}."
        raise Conflict("job_not_resumable", message)
    query = select(Checkpoint).where(Checkpoint.job_id == job_id)
    return session.scalars(query.order_by(Checkpoint.round.desc())).all()


def _copy(
    storage: Storage, checkpoints: Sequence[Checkpoint], prefix: str
) -> dict[int, StoredBooster]:
    copies: dict[int, StoredBooster] = {}
    for checkpoint in checkpoints:
        try:
            contents = {format: storage.read(each) for format, each in checkpoint.booster.items()}
        except DamagedObject:
            continue
        copies[checkpoint.round] = {
            format: storage.write(f"{prefix}/round-{checkpoint.round}/model.{format}", [content])
            for format, content in contents.items()
        }
        if len(copies) == CHECKPOINTS_INHERITED:
            break
    if not copies:
        message = "This job has no whole checkpoint to go on from. Submit it again instead."
        raise Conflict("no_checkpoint", message)
    return copies
