"""Creating jobs: those that a client submits or resumes, and the child jobs of sweeps."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import ValidationError
from sqlalchemy import bindparam, exc, insert, literal, select
from sqlalchemy.orm import Session

from boostyard import views
from boostyard.specs import ANY_SPEC, AnySpec
from boostyard.spelling import listing
from boostyard.views import JobState, Notice
from boostyard_app.access import projects
from boostyard_app.access.callers import Caller
from boostyard_app.common.errors import (
    Conflict,
    ReplicaTooOld,
    Unavailable,
    no_such_job,
)
from boostyard_app.common.messages import Inputs, StoredBooster
from boostyard_app.common.settings import Settings
from boostyard_app.db import database
from boostyard_app.db.database import AnyRow, Database
from boostyard_app.db.tables import (
    Base,
    Checkpoint,
    Job,
    JobDataset,
    JobLabel,
    Project,
    RoundScores,
)
from boostyard_app.execution import transitions
from boostyard_app.jobs import input_models, inputs, job_views, trainings
from boostyard_app.kinds import new_specs
from boostyard_app.kinds.handlers import HANDLERS, handler_for
from boostyard_app.storage import folders
from boostyard_app.storage.objects import DamagedObject, Storage

COMMIT_RETRY_SECONDS = 20
"""How long storing a job is retried after a unique-key conflict or a commit of unknown outcome."""
CHECKPOINTS_INHERITED = 2
"""The most checkpoints that a resumed job copies from the original, newest undamaged first."""

# The caller's project, and the job that already has the request's idempotency key, if any.
_PROJECT_AND_ORIGINAL = (
    select(
        Project.seq,
        Project.name,
        Project.data_roots,
        Project.max_priority,
        Project.queued_jobs,
        Job.id.label("original_id"),
        Job.request_sha256,
    )
    .outerjoin(Job, (Job.project == Project.name) & (Job.idempotency_key == bindparam("key")))
    .where(Project.name == bindparam("project"))
)


@dataclass(frozen=True)
class Submission:
    """One client request to create a job.

    A request that is repeated with the same idempotency key returns the job that the first request
    created.
    """

    db: Database
    storage: Storage
    settings: Settings
    caller: Caller
    idempotency_key: str | None

    def submit(self, spec: AnySpec) -> views.Job:
        """Check what the spec reads, and store a new job in the `preparing` state.

        The commit wakes the scheduler, which runs in `server/control_loops.py`.
        """
        request = json.dumps(spec.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        job_id, uris = folders.new_id("job"), inputs.uris_in(spec)
        copied: dict[str, Any] = {}
        # Look for a repeated request before these checks, because the data roots may have changed,
        # an alias have moved, or the model have been deleted, since the first request.
        needs_checks = uris.files or inputs.stored_models(spec)
        if needs_checks and (existing := self._find_repeated(request)):
            return existing
        models = input_models.find_all(self.db, self.caller.project, spec)
        if spec.kind == "evaluate":
            origins = {model.field: model.origin for model in models if model.origin}
            copied["trainings"] = trainings.of_models(self.db, self.caller.project, spec, origins)
            trainings.add_held_out_uris(uris, copied["trainings"].get("model"))
        if needs_checks:
            self._check_inputs(uris)

        message = "The job was accepted."
        for model in models:
            name = model.field if model.field == "compare_to" else "model"
            key = f"{folders.of_plan(self.db.cluster_id, job_id)}/given-{name}.ubj"
            copied[name] = input_models.copy(self.db, self.storage, self.caller.project, model, key)
            if (given := inputs.stored_models(spec)[model.field]) != model.reference:
                spec = input_models.pinned(spec, model.field, model.reference)
                message += f" Its {model.field} was {given}, which named {model.reference}."

        def create(session: Session, project: AnyRow, job: Job, current_time: datetime) -> None:
            new_specs.check(spec)
            new_specs.check_pool(session, spec)
            job.plan_owner = job.id
            job.inputs = self._admit(session, project, spec, uris).model_copy(update=copied)
            accepted = Notice(code="submitted", message=message)
            _store(session, job, spec, JobState.PREPARING, accepted, current_time)

        return job_views.view(self._accept(job_id, request, create))

    def resume(self, original_id: str) -> views.Job:
        """Store a new job that continues from the last undamaged checkpoint of `original_id`."""
        job_id, request = folders.new_id("job"), f"resume {original_id}"
        if existing := self._find_repeated(request):
            return existing
        spec, checkpoints = _spec_and_checkpoints_to_resume(self.db, original_id)
        uris = inputs.uris_in(spec)
        self._check_inputs(uris)
        # The new job gets its own copies of the checkpoints, so that either job can be deleted
        # without affecting the other.
        folder = f"{folders.of_job(self.db.cluster_id, job_id)}/inherited"
        inherited = _copy_checkpoints(self.storage, checkpoints, folder)

        def create(session: Session, project: AnyRow, job: Job, current_time: datetime) -> None:
            original = transitions.lock_job(session, original_id)
            new_specs.check_pool(session, spec)
            job.inputs, job.resumed_from = self._admit(session, project, spec, uris), original.id
            job.plan, job.plan_owner = original.plan, original.plan_owner
            job.demand, job.resources = original.demand, original.resources
            job.xgboost_version, job.warnings = original.xgboost_version, original.warnings
            job.done = max(inherited)
            if job.done < checkpoints[0].round:
                message = f"The checkpoint of round {checkpoints[0].round} is damaged or missing."
                job.warnings = [*job.warnings, Notice(code="checkpoint_damaged", message=message)]

            notice = Notice(code="resumed", message=f"It goes on from round {job.done}.")
            _store(session, job, spec, JobState.QUEUED, notice, current_time)
            session.add_all(
                Checkpoint(
                    job_id=job.id, round=round, attempt=0, booster=booster, created_at=current_time
                )
                for round, booster in inherited.items()
            )
            history = select(literal(job.id), RoundScores.round, RoundScores.scores).where(
                RoundScores.job_id == original.id, RoundScores.round <= job.done
            )
            session.execute(insert(RoundScores).from_select(["job_id", "round", "scores"], history))

        return job_views.view(self._accept(job_id, request, create))

    def _check_inputs(self, uris: inputs.Uris) -> None:
        """Check that the project may read everything that a spec names, without taking any lock."""
        with self.db.read() as session:
            project, _ = self._read_project(session)
            inputs.find_uploads(session, project, uris, lock=False)
        inputs.check_files(
            uris, inputs.allowed_for_project(project, self.settings, self.db.cluster_id)
        )

    def _admit(self, session: Session, project: AnyRow, spec: AnySpec, uris: inputs.Uris) -> Inputs:
        """Lock the datasets against deletion, check the project's limits, and return the inputs.

        The caller must have checked any files in `uris`, with `_check_inputs`.
        """
        allowed = inputs.allowed_for_project(project, self.settings, self.db.cluster_id)
        uploads = inputs.find_uploads(session, project, uris, lock=True)
        projects.check_admission(session, project, spec.priority)
        return allowed.model_copy(update={"uploads": uploads})

    def _accept(
        self, job_id: str, request: str, create: Callable[[Session, AnyRow, Job, datetime], None]
    ) -> job_views.JobRows:
        """Store the job in one transaction and return its rows, retrying if the outcome is unknown.

        `request` is the text that identifies a repeated request. `create` fills in the new job's
        row and stores it.
        """
        reached_commit = False
        deadline = time.monotonic() + COMMIT_RETRY_SECONDS
        while True:
            try:
                with self.db.write(self.caller.key_id) as session:
                    # An earlier try may have committed, although the connection failed.
                    if reached_commit and session.scalar(select(Job.id).where(Job.id == job_id)):
                        return job_views.read(session, job_id)
                    project, current_time = self._read_project(session)
                    if existing := _read_original(session, project, request):
                        return existing
                    job = Job(
                        id=job_id,
                        project=self.caller.project,
                        idempotency_key=self.idempotency_key,
                        request_sha256=_hash(request),
                    )
                    create(session, project, job, current_time)
                    reached_commit = True
                # The response takes no query, which could fail after the job is stored.
                return job_views.of_new(job)
            except exc.IntegrityError:
                # A job with this id or idempotency key was committed concurrently. The next try
                # finds that job and returns it.
                if time.monotonic() > deadline:
                    raise
            except database.TRANSIENT_ERRORS:
                if not reached_commit:
                    raise
                # The commit may have succeeded before the connection failed. An ordinary 503 would
                # tell the client that no job was stored, so retry to learn the outcome.
                if time.monotonic() > deadline:
                    raise Unavailable(
                        "submission_uncertain",
                        f"The database went away while storing {job_id}. Send the request again "
                        "with the same Idempotency-Key, or look for that job once it is back.",
                    ) from None
                time.sleep(0.25)

    def _find_repeated(self, request: str) -> views.Job | None:
        """Look for the job of an earlier request, in a transaction of its own."""
        with self.db.read() as session:
            project, _ = self._read_project(session)
            existing = _read_original(session, project, request)
        return job_views.view(existing) if existing else None

    def _read_project(self, session: Session) -> tuple[AnyRow, datetime]:
        """Return the row of `_PROJECT_AND_ORIGINAL` for this request, and the database's time."""
        values = {"project": self.caller.project, "key": self.idempotency_key}
        return database.read_with_time(session, _PROJECT_AND_ORIGINAL, **values)


def _read_original(session: Session, project: AnyRow, request: str) -> job_views.JobRows | None:
    """Return the job that an earlier request with the same idempotency key created, if any.

    Raise `Conflict` if the earlier request differed from `request`.
    """
    if project.original_id is None:
        return None
    if project.request_sha256 != _hash(request):
        raise Conflict(
            "idempotency_conflict",
            f"This Idempotency-Key made {project.original_id} from a different request. "
            "Use a new key.",
        )
    return job_views.read(session, project.original_id)


def new_child_job(
    session: Session, parent: Job, job_id: str, averaged_ids: Sequence[str], may_be_pruned: bool
) -> Job:
    """Return a child job of the sweep `parent`, for `store_child_job` to store.

    The child reads the data that the sweep has prepared, so the child pins no datasets itself.
    `averaged_ids` are the sweep's other jobs whose models the child averages with its own.
    """
    boosters = (select(Job.booster).where(Job.id == other_id) for other_id in averaged_ids)
    averaged = [booster["ubj"] for booster in map(session.scalar, boosters) if booster]
    own_inputs = {"sweep_plan": parent.plan, "averaged": averaged, "may_be_pruned": may_be_pruned}
    return Job(
        id=job_id,
        project=parent.project,
        parent_id=parent.id,
        plan_owner=parent.id,
        request_sha256="",
        inputs=parent.inputs.model_copy(update=own_inputs),
    )


def store_child_job(session: Session, job: Job, spec: AnySpec, current_time: datetime) -> None:
    """Store a sweep's new job. One that was given a plan skips preparing."""
    launched = Notice(code="submitted", message="Its sweep launched it.")
    state = JobState.QUEUED if job.plan else JobState.PREPARING
    _store(session, job, spec, state, launched, current_time)


def _hash(request: str) -> str:
    return hashlib.sha256(request.encode()).hexdigest()


def _store(
    session: Session,
    job: Job,
    spec: AnySpec,
    state: JobState,
    notice: Notice,
    current_time: datetime,
) -> None:
    """Insert a new job in its first state, with its labels, its datasets and its first event."""
    job.kind, job.priority, job.spec = spec.kind, spec.priority, spec.model_dump(mode="json")
    job.created_at, job.declined_by = current_time, new_specs.workers_too_old(session, spec)
    job.folded_name = spec.name and spec.name.casefold()
    resources = new_specs.resources_of(spec)
    job.pool, job.needs_gpu = resources.pool, resources.gpus_per_rank > 0
    rows: list[Base] = [
        JobLabel(job_id=job.id, key=key, value=spec.labels[key]) for key in spec.labels
    ]
    if not job.parent_id:
        dataset_ids = map(inputs.dataset_id_in, job.inputs.uploads)
        rows += [JobDataset(job_id=job.id, dataset_id=dataset_id) for dataset_id in dataset_ids]
    transitions.change_state(session, job, state, notice, current_time, new_rows=rows)


def _spec_and_checkpoints_to_resume(
    db: Database, job_id: str
) -> tuple[AnySpec, Sequence[Checkpoint]]:
    """Return the job's spec and its checkpoints, newest first, or raise if it cannot be resumed."""
    with db.read() as session:
        job = session.execute(select(Job.kind, Job.state, Job.spec).where(Job.id == job_id)).first()
        query = select(Checkpoint).where(Checkpoint.job_id == job_id)
        checkpoints = session.scalars(query.order_by(Checkpoint.round.desc())).all()
    if job is None:
        raise no_such_job(job_id)
    if job.kind in HANDLERS and not handler_for(job.kind).has_checkpoints:
        message = f"Only a train job can be resumed. Submit this {job.kind} job again."
        raise Conflict("job_not_resumable", message)
    if job.state not in (JobState.FAILED, JobState.CANCELLED):
        message = f"Only a failed or cancelled job can be resumed, and this one is {job.state}."
        raise Conflict("job_not_resumable", message)
    if job.kind not in HANDLERS:
        raise ReplicaTooOld(f"a job of the kind {job.kind!r}")
    try:
        return ANY_SPEC.validate_python(job.spec), checkpoints
    except ValidationError as error:
        # The spec was valid when it was stored, so a newer release stored it. Each error's location
        # starts with the job's kind, which is not a field.
        fields = {".".join(map(str, each["loc"][1:])) or "spec" for each in error.errors()}
        raise ReplicaTooOld(f"this job's {listing(sorted(fields))}") from None


def _copy_checkpoints(
    storage: Storage, checkpoints: Sequence[Checkpoint], prefix: str
) -> dict[int, StoredBooster]:
    """Copy the newest undamaged checkpoints under `prefix`, and return the copies by round."""
    copies: dict[int, StoredBooster] = {}
    for checkpoint in checkpoints:
        try:
            contents = {
                format: storage.read(stored) for format, stored in checkpoint.booster.items()
            }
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
