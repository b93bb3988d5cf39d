"""Taking new jobs in: submitted ones, resumed ones, and those of sweeps."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam, exc, insert, literal, select
from sqlalchemy.orm import Session

from boostyard import views
from boostyard.specs import ANY_SPEC, JOB_REFERENCE, AnySpec
from boostyard.views import JobState, Notice
from boostyard_app.access import projects
from boostyard_app.access.callers import Caller
from boostyard_app.common.errors import Conflict, Invalid, NotFound, Unavailable, no_such_job
from boostyard_app.common.messages import Inputs, StoredBooster, StoredObject
from boostyard_app.common.settings import Settings
from boostyard_app.db import database
from boostyard_app.db.database import Database
from boostyard_app.db.tables import Checkpoint, Job, JobDataset, JobLabel, RoundScores
from boostyard_app.execution import transitions
from boostyard_app.jobs import inputs, job_outputs, job_views
from boostyard_app.kinds.handlers import handler_for
from boostyard_app.storage import folders
from boostyard_app.storage.objects import DamagedObject, Storage

COMMIT_DOUBT_SECONDS = 20
CHECKPOINTS_INHERITED = 2

_WITH_KEY = select(Job.id, Job.request_sha256).where(
    Job.project == bindparam("project"), Job.idempotency_key == bindparam("key")
)


@dataclass(frozen=True)
class Submission:
    """One request for a new job. Sent again with its key, it gets the original job."""

    db: Database
    storage: Storage
    settings: Settings
    caller: Caller
    idempotency_key: str | None

    def submit(self, spec: AnySpec) -> views.Job:
        request = json.dumps(spec.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        job_id, model = folders.new_id("job"), None
        if reference := JOB_REFERENCE.fullmatch(spec.model_reference or ""):
            with self.db.read() as session:  # The other job may have been deleted since.
                if seen := self._seen_before(session, request):
                    return seen
                self._inputs_of(session, spec, admit=False)
            model = self._copy_model(spec, reference, folders.of_plan(self.db.cluster_id, job_id))

        def create(session: Session, job: Job, at: datetime) -> None:
            job.plan_owner = job.id
            job.inputs = self._inputs_of(session, spec).model_copy(update={"model": model})
            accepted = Notice(code="submitted", message="The job was accepted.")
            _store(session, job, spec, JobState.PREPARING, accepted, at)

        return self._accept(job_id, request, create)

    def resume(self, original_id: str) -> views.Job:
        """Store a job that goes on from another's last checkpoint."""
        job_id, request = folders.new_id("job"), f"resume {original_id}"
        with self.db.read() as session:
            if seen := self._seen_before(session, request):
                return seen
            checkpoints = _checkpoints_to_resume(session, original_id)
        # Copies, so that either job can be deleted without the other.
        folder = f"{folders.of_job(self.db.cluster_id, job_id)}/inherited"
        inherited = _copy(self.storage, checkpoints, folder)

        def create(session: Session, job: Job, at: datetime) -> None:
            original = transitions.lock_job(session, original_id)
            spec = ANY_SPEC.validate_python(original.spec)
            job.inputs, job.resumed_from = self._inputs_of(session, spec), original.id
            job.plan, job.plan_owner = original.plan, original.plan_owner
            job.demand, job.resources = original.demand, original.resources
            job.xgboost_version, job.warnings = original.xgboost_version, original.warnings
            job.done = max(inherited)
            if job.done < checkpoints[0].round:
                message = f"The checkpoint of round {checkpoints[0].round} is damaged or missing."
                job.warnings = [*job.warnings, Notice(code="checkpoint_damaged", message=message)]

            why = Notice(code="resumed", message=f"It goes on from round {job.done}.")
            _store(session, job, spec, JobState.QUEUED, why, at)
            session.add_all(
                Checkpoint(job_id=job.id, round=round, attempt=0, booster=booster, created_at=at)
                for round, booster in inherited.items()
            )
            history = select(literal(job.id), RoundScores.round, RoundScores.scores).where(
                RoundScores.job_id == original.id, RoundScores.round <= job.done
            )
            session.execute(insert(RoundScores).from_select(["job_id", "round", "scores"], history))

        return self._accept(job_id, request, create)

    def _inputs_of(self, session: Session, spec: AnySpec, *, admit: bool = True) -> Inputs:
        project = projects.get_by_name(session, self.caller.project)
        allowed = inputs.allowed_for_project(project, self.settings, self.db.cluster_id)
        checked = inputs.resolve(session, project, spec, allowed, lock=admit)
        if admit:
            projects.check_admission(session, project, spec.priority)
        return checked

    def _copy_model(self, spec: AnySpec, reference: re.Match[str], folder: str) -> StoredObject:
        """A copy, so that the other job can be deleted, or can prune that checkpoint."""
        try:
            projects.check_owns_job(self.db, reference[1], self.caller.project)
            stored = job_outputs.model(self.db, reference[1], "ubj", int(reference[2] or 0) or None)
        except (NotFound, Conflict) as refusal:
            field = handler_for(spec.kind).model_field
            raise Invalid.field(refusal.code, field, refusal.message) from None
        copy = self.storage.write(f"{folder}/given-model.ubj", self.storage.stream(stored))
        if copy.sha256 != stored.sha256:
            raise DamagedObject(stored.key, "does not match its checksum")
        return copy

    def _accept(
        self, job_id: str, request: str, create: Callable[[Session, Job, datetime], None]
    ) -> views.Job:
        """The answer is read before the commit, so that nothing can fail once the job is stored."""
        reached_commit = False
        deadline = time.monotonic() + COMMIT_DOUBT_SECONDS
        while True:
            try:
                with self.db.write(self.caller.key_id) as session:
                    if reached_commit and session.scalar(select(Job.id).where(Job.id == job_id)):
                        return job_views.read(session, job_id)
                    if seen := self._seen_before(session, request):
                        return seen
                    job = Job(
                        id=job_id,
                        project=self.caller.project,
                        idempotency_key=self.idempotency_key,
                        request_sha256=_hash(request),
                    )
                    create(session, job, database.now(session))
                    session.add_all(
                        JobDataset(job_id=job_id, dataset_id=inputs.dataset_id_in(uri))
                        for uri in job.inputs.uploads
                    )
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
                        f"The database went away while storing {job_id}. Send the request again "
                        "with the same Idempotency-Key, or look for that job once it is back.",
                    ) from None
                time.sleep(0.25)

    def _seen_before(self, session: Session, request: str) -> views.Job | None:
        if self.idempotency_key is None:
            return None
        values = {"project": self.caller.project, "key": self.idempotency_key}
        original = session.execute(_WITH_KEY, values).first()
        if original and original.request_sha256 != _hash(request):
            raise Conflict(
                "idempotency_conflict",
                f"This Idempotency-Key made {original.id} from a different request. Use a new key.",
            )
        return job_views.read(session, original.id) if original else None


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


def _hash(request: str) -> str:
    return hashlib.sha256(request.encode()).hexdigest()


def _store(
    session: Session, job: Job, spec: AnySpec, state: JobState, why: Notice, at: datetime
) -> None:
    job.kind, job.priority, job.spec = spec.kind, spec.priority, spec.model_dump(mode="json")
    job.created_at = at
    transitions.change_state(session, job, state, why, at)
    session.add_all(JobLabel(job_id=job.id, key=key, value=spec.labels[key]) for key in spec.labels)


def _checkpoints_to_resume(session: Session, job_id: str) -> Sequence[Checkpoint]:
    found = session.execute(select(Job.kind, Job.state).where(Job.id == job_id)).first()
    if found is None:
        raise no_such_job(job_id)
    kind, state = found
    if not handler_for(kind).has_checkpoints:
        message = f"Only a train job can be resumed. Submit this {kind} job again."
        raise Conflict("job_not_resumable", message)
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
