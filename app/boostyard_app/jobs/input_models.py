"""The models that a spec takes from the service itself: from other jobs, or from the registry.

Submitting copies each one. The new job is then unaffected if the other job or the version is
deleted, or if an alias moves.
"""

from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel

from boostyard.specs import JOB_REFERENCE, AnySpec
from boostyard.specs.base import registry_reference, version_uri
from boostyard_app.access import projects
from boostyard_app.common.messages import StoredObject
from boostyard_app.common.version_records import Origin, VersionRecord
from boostyard_app.db.database import Database
from boostyard_app.jobs import inputs, job_outputs, registered_models, trainings
from boostyard_app.storage.objects import DamagedObject, Storage

Section = TypeVar("Section", bound=BaseModel)


@dataclass(frozen=True)
class InputModel:
    """The model that one field of a spec names."""

    field: str
    reference: str
    """What the field holds, but with a version in place of an alias."""
    stored: StoredObject
    origin: Origin | None
    """How the model was trained. Only an evaluate job needs that."""


def find_all(db: Database, project: str, spec: AnySpec) -> list[InputModel]:
    """Resolve the spec's references, or raise `Invalid` for the field of one that names nothing."""
    return [
        _find(db, project, field, reference, with_origin=spec.kind == "evaluate")
        for field, reference in inputs.stored_models(spec).items()
    ]


def copy(db: Database, storage: Storage, project: str, model: InputModel, key: str) -> StoredObject:
    try:
        return storage.copy(model.stored, key)
    except DamagedObject:
        # If the model has just been deleted, say so instead of blaming storage.
        _find(db, project, model.field, model.reference, with_origin=False)
        raise


def pinned(spec: Section, field: str, reference: str) -> Section:
    """Return a copy of `spec` whose dotted `field` holds `reference`."""
    name, _, rest = field.partition(".")
    value = pinned(getattr(spec, name), rest, reference) if rest else reference
    return spec.model_copy(update={name: value})


def _find(
    db: Database, project: str, field: str, reference: str, *, with_origin: bool
) -> InputModel:
    with inputs.blaming_field(field):
        if job := JOB_REFERENCE.fullmatch(reference):
            job_id, round = job[1], int(job[2] or 0) or None
            projects.check_owns_job(db, job_id, project)
            stored = job_outputs.model(db, job_id, "ubj", round)
            origin = trainings.origin_of(db, job_id, round) if with_origin else None
            return InputModel(field, reference, stored, origin)
        with db.read() as session:
            found = registered_models.find_version(session, project, *registry_reference(reference))
    origin = VersionRecord.parse(found.record).origin if with_origin else None
    return InputModel(field, version_uri(found.name, found.version), found.booster["ubj"], origin)
