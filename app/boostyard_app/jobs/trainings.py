"""What an evaluate job takes, when it is submitted, from the jobs that trained its models.

Those jobs may be deleted before the evaluate job runs, so it keeps its own record of them. A
registered model's version keeps the same facts, as an `Origin`.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from sqlalchemy import select

from boostyard.specs import (
    HOLDOUT_SET,
    TRAIN_SET,
    DataSpec,
    EvaluateSpec,
    SourceSpec,
)
from boostyard.specs.data import TEST_SET
from boostyard.spelling import listing, suggest
from boostyard.views import JobState, TrainResult
from boostyard_app.common import locations
from boostyard_app.common.errors import Invalid, ReplicaTooOld, no_such_job
from boostyard_app.common.messages import Training
from boostyard_app.common.version_records import Origin
from boostyard_app.db.database import AnyRow, Database
from boostyard_app.db.tables import Dataset, Job
from boostyard_app.jobs import inputs

MAX_UPLOADS_COMPARED = 1000
GIVE_DATA = "Give data.input, with rows that it was not trained on"


def origin_of(db: Database, job_id: str, round: int | None) -> Origin:
    """Return how a job's model, or its checkpoint at `round`, was trained. It must have one."""
    job = _job(db, job_id)
    if job.kind == "tune":
        job = _job(db, job.result["best"]["job_id"])
    sweep = _job(db, job.parent_id) if job.parent_id else None
    training = _training(job, sweep, is_checkpoint=round is not None)
    return Origin(
        training=training,
        state=job.state,
        sweep_id=job.parent_id,
        best_trial_job_id=_best_trial_job_id(sweep.result) if sweep and sweep.result else None,
        upload_checksums=_upload_checksums(db, job.project, _data(job.id, training.data)),
    )


def of_models(
    db: Database, project: str, spec: EvaluateSpec, origins: Mapping[str, Origin]
) -> dict[str, Training]:
    """Return the training of each model in `origins`, by the field that names the model.

    If the spec has no `data`, the training of `model` names the set to evaluate on. Raise `Invalid`
    if there is no such set.
    """
    data = spec.data_spec
    # These are the uploads that the rows come from. Another job may have read a copy of one.
    given = _upload_checksums(db, project, data) if data and origins else {}
    if data is None and "model" in origins:
        given = origins["model"].upload_checksums
    trainings = {}
    for field, origin in origins.items():
        trainings[field] = training = origin.training.model_copy()
        trained = origin.upload_checksums
        training.copies = {
            uri: [other for other in trained if trained[other] == checksum]
            for uri, checksum in given.items()
        }
        if data is None and field == "model":
            training.held_out = _set_to_evaluate_on(spec, origin)
    return trainings


def add_held_out_uris(uris: inputs.Uris, training: Training | None) -> None:
    """Add the URIs of the held-out rows to `uris`, so that they are checked as a spec's own are."""
    if training and training.held_out:
        data = DataSpec.model_validate(training.data)
        source = training.held_out if training.held_out in data.evals else TRAIN_SET
        uris.add(inputs.HELD_OUT_FIELD, data.uris()[source])


def _job(db: Database, job_id: str) -> AnyRow:
    columns = Job.id, Job.kind, Job.state, Job.parent_id, Job.spec, Job.result, Job.created_at
    for job in db.fetch_all(select(*columns, Job.project).where(Job.id == job_id)):
        if job.kind not in ("train", "tune"):
            raise ReplicaTooOld(f"a job of the kind {job.kind!r}")
        return job
    raise no_such_job(job_id)


def _data(job_id: str, stored: dict[str, Any]) -> DataSpec:
    try:
        return DataSpec.model_validate(stored)
    except ValidationError:
        raise ReplicaTooOld(f"the data of {job_id}") from None


def _training(job: AnyRow, sweep: AnyRow | None, *, is_checkpoint: bool) -> Training:
    data = _data(job.id, job.spec["data"])
    training = Training(
        job_id=job.id,
        data=data.model_dump(mode="json"),
        read_at=(sweep or job).created_at,
    )
    if job.result:
        result = TrainResult.model_validate(job.result)
        training.data = _with_versions(data, result).model_dump(mode="json")
        training.rows, training.fingerprints = result.rows, result.fingerprints
        training.periods = result.periods
        # A checkpoint is saved before anything is chosen on held-out rows.
        training.chosen_on = {} if is_checkpoint else _chosen_on(job.spec, data, result)
    if sweep:
        training.chosen_on.setdefault(sweep.spec["eval_set"], []).append("parameters")
    return training


def _chosen_on(spec: dict[str, Any], data: DataSpec, result: TrainResult) -> dict[str, list[str]]:
    """Return the result's `chosen_on`, or for a job of version 0.1.0 what it would have been."""
    if result.chosen_on or not spec["early_stopping"]:
        return result.chosen_on
    return {spec["early_stopping"]["eval_set"] or data.eval_names()[0]: ["rounds"]}


def _with_versions(data: DataSpec, result: TrainResult) -> DataSpec:
    """Return `data` with each Delta or Iceberg table pinned to the version that the job read."""
    sets: dict[str, list[str | SourceSpec]] = {}
    for name, sources in data.sources().items():
        sets[name] = list(sources)
        for position, read in enumerate(result.sources.get(name, [])):
            if read.version is not None:
                pinned = {"uri": read.uri, "version": read.version}
                sets[name][position] = sources[position].model_copy(update=pinned)
    return data.model_copy(update={"train": sets.pop(TRAIN_SET), "evals": sets})


def _set_to_evaluate_on(spec: EvaluateSpec, origin: Origin) -> str:
    job_id = origin.training.job_id
    data = _data(job_id, origin.training.data)
    names = [*data.eval_names(), *([TEST_SET] if data.test_fraction else [])]
    if not names and origin.sweep_id:
        message = f"The model was refitted on all the rows of {origin.sweep_id}, so none are held "
        message += f"out. {GIVE_DATA}"
        if trial := origin.best_trial_job_id:
            message += f", or evaluate {trial}, which has the same parameters and held rows out"
        raise Invalid.field("no_held_out_rows", "data", f"{message}.")
    if not names:
        message = f"{job_id} held out no rows. {GIVE_DATA}, or train with data.validation_fraction."
        raise Invalid.field("no_held_out_rows", "data", message)
    if origin.state is not JobState.SUCCEEDED:
        message = f"{job_id} is {origin.state}, so it has no record of the rows that it held out."
        raise Invalid.field("no_held_out_rows", "data", f"{message} {GIVE_DATA}.")
    if spec.eval_set is None and data.test_fraction:
        return TEST_SET
    if spec.eval_set is None and len(names) > 1 and not data.holds_out:
        message = f"{job_id} has several eval sets. Name one of {listing(names)}."
        raise Invalid.field("invalid_spec", "eval_set", message)
    if spec.eval_set is None:
        return HOLDOUT_SET if data.holds_out else names[0]
    if spec.eval_set not in names:
        message = f"{job_id} has no eval set {spec.eval_set!r}. {suggest(spec.eval_set, names)}"
        raise Invalid.field("invalid_spec", "eval_set", message)
    return spec.eval_set


def _best_trial_job_id(sweep_result: dict[str, Any]) -> str:
    best = sweep_result["best"]["number"]
    trial = next(trial for trial in sweep_result["trials"] if trial["number"] == best)
    # The last fold of a backtest has the latest rows, so it is the most like the refitted model.
    return str(trial["job_ids"][-1 if sweep_result.get("periods") else 0])


def _upload_checksums(db: Database, project: str, data: DataSpec) -> dict[str, str]:
    """Return the checksum of each upload that `data` names and that still exists, by URI."""
    uris = (uri for each in data.uris().values() for uri in each)
    ids = [inputs.dataset_id_in(uri) for uri in uris if uri.startswith(locations.DATASET_SCHEME)]
    is_named = Dataset.id.in_(ids[:MAX_UPLOADS_COMPARED]), Dataset.project == project
    found = db.fetch_all(select(Dataset.id, Dataset.content).where(*is_named)) if ids else []
    return {locations.DATASET_SCHEME + row.id: row.content.sha256 for row in found}
