"""What an evaluate job takes, when it is submitted, from the jobs that trained its models.

Those jobs may be deleted before the evaluate job runs, so it keeps its own record of them.
"""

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
from boostyard.spelling import listing, suggest
from boostyard.views import TrainResult
from boostyard_app.access import projects
from boostyard_app.common import locations
from boostyard_app.common.errors import Invalid, ReplicaTooOld, no_such_job
from boostyard_app.common.messages import Training
from boostyard_app.db.database import AnyRow, Database
from boostyard_app.db.tables import Dataset, Job
from boostyard_app.jobs import inputs, job_outputs

MAX_UPLOADS_COMPARED = 1000
GIVE_DATA = "Give data.input, with rows that it was not trained on"


def of_models(db: Database, project: str, spec: EvaluateSpec) -> dict[str, Training]:
    """Return the training of each model that comes from a job, by the field that names the model.

    If the spec has no `data`, the training of `model` names the set to evaluate on. Raise `Invalid`
    if there is no such set.
    """
    trainings = {}
    for field, reference in inputs.job_references(spec).items():
        with inputs.blaming_field(field):
            projects.check_owns_job(db, reference[1], project)
            job_outputs.model(db, reference[1], "ubj", int(reference[2] or 0) or None)
            job = _job(db, reference[1])
            if job.kind == "tune":
                job = _job(db, job.result["best"]["job_id"])
            sweep = _job(db, job.parent_id) if job.parent_id else None
        trainings[field] = training = _training(job, sweep, is_checkpoint=bool(reference[2]))
        data = DataSpec.model_validate(training.data)
        if spec.data_spec:
            training.copies = _copies(db, project, spec.data_spec, data)
        elif field == "model":
            training.held_out = _set_to_evaluate_on(spec, job, data, sweep)
    return trainings


def add_held_out_uris(uris: inputs.Uris, training: Training | None) -> None:
    """Add the URIs of the held-out rows to `uris`, so that they are checked as a spec's own are."""
    if training and training.held_out:
        data = DataSpec.model_validate(training.data)
        source = training.held_out if training.held_out in data.evals else TRAIN_SET
        uris.add(inputs.HELD_OUT_FIELD, data.uris()[source])


def _job(db: Database, job_id: str) -> AnyRow:
    columns = Job.id, Job.kind, Job.state, Job.parent_id, Job.spec, Job.result, Job.created_at
    for job in db.fetch_all(select(*columns).where(Job.id == job_id)):
        if job.kind not in ("train", "tune"):
            raise ReplicaTooOld(f"a job of the kind {job.kind!r}")
        return job
    raise no_such_job(job_id)


def _training(job: AnyRow, sweep: AnyRow | None, *, is_checkpoint: bool) -> Training:
    try:
        data = DataSpec.model_validate(job.spec["data"])
    except ValidationError:
        raise ReplicaTooOld(f"the data of {job.id}") from None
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


def _set_to_evaluate_on(
    spec: EvaluateSpec, job: AnyRow, data: DataSpec, sweep: AnyRow | None
) -> str:
    names = data.eval_names()
    if not names and sweep:
        message = f"The model was refitted on all the rows of {sweep.id}, so none are held out."
        message += f" {GIVE_DATA}{_best_trial_advice(sweep)}."
        raise Invalid.field("no_held_out_rows", "data", message)
    if not names:
        message = f"{job.id} held out no rows. {GIVE_DATA}, or train with data.validation_fraction."
        raise Invalid.field("no_held_out_rows", "data", message)
    if not job.result:
        message = f"{job.id} is {job.state}, so it has no record of the rows that it held out."
        raise Invalid.field("no_held_out_rows", "data", f"{message} {GIVE_DATA}.")
    if spec.eval_set is None and len(names) > 1 and not data.holds_out:
        message = f"{job.id} has several eval sets. Name one of {listing(names)}."
        raise Invalid.field("invalid_spec", "eval_set", message)
    if spec.eval_set is None:
        return HOLDOUT_SET if data.holds_out else names[0]
    if spec.eval_set not in names:
        message = f"{job.id} has no eval set {spec.eval_set!r}. {suggest(spec.eval_set, names)}"
        raise Invalid.field("invalid_spec", "eval_set", message)
    return spec.eval_set


def _best_trial_advice(sweep: AnyRow) -> str:
    if not sweep.result:
        return ""
    best = sweep.result["best"]["number"]
    trial = next(trial for trial in sweep.result["trials"] if trial["number"] == best)
    # The last fold of a backtest has the latest rows, so it is the most like the refitted model.
    job_id = trial["job_ids"][-1 if sweep.result.get("periods") else 0]
    return f", or evaluate {job_id}, which has the same parameters and held rows out"


def _copies(db: Database, project: str, given: DataSpec, trained: DataSpec) -> dict[str, list[str]]:
    """Return, for each upload in `given`, the uploads in `trained` that have the same content."""

    def checksums(data: DataSpec) -> dict[str, str]:
        uris = (uri for each in data.uris().values() for uri in each)
        ids = [
            inputs.dataset_id_in(uri) for uri in uris if uri.startswith(locations.DATASET_SCHEME)
        ]
        is_named = Dataset.id.in_(ids[:MAX_UPLOADS_COMPARED]), Dataset.project == project
        found = db.fetch_all(select(Dataset.id, Dataset.content).where(*is_named)) if ids else []
        return {locations.DATASET_SCHEME + row.id: row.content.sha256 for row in found}

    in_training = checksums(trained)
    return {
        uri: [other for other in in_training if in_training[other] == checksum]
        for uri, checksum in checksums(given).items()
    }
