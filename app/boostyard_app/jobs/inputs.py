"""Checking a job's inputs. A job may read only its project's uploads and data roots."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from boostyard.errors import BoostyardError
from boostyard.specs import TRAIN_SET, AnySpec
from boostyard.specs.base import is_stored_model
from boostyard_app.common import locations
from boostyard_app.common.errors import Conflict, Invalid, NotFound
from boostyard_app.common.messages import Inputs, Upload
from boostyard_app.common.settings import Settings
from boostyard_app.db.database import AnyRow
from boostyard_app.db.tables import Dataset
from boostyard_app.kinds.handlers import handler_for

HELD_OUT_FIELD = "data"
"""The field to blame for the rows that an evaluate job reads because it has no `data`."""

_DATASET = select(Dataset.name, Dataset.content).where(
    Dataset.id == bindparam("id"), Dataset.project == bindparam("project")
)
_DATASET_LOCKED = _DATASET.with_for_update(read=True)


def allowed_for_project(project: AnyRow, settings: Settings, cluster_id: str) -> Inputs:
    """Return the locations that the project's jobs may and may not read, with no uploads yet."""
    roots = settings.data_roots if project.data_roots is None else project.data_roots
    return Inputs(data_roots=roots, off_limits=settings.off_limits(cluster_id, roots), uploads={})


@dataclass(frozen=True)
class Uris:
    """The distinct URIs in a spec, each with the path of the first field that names it."""

    datasets: dict[str, str]
    files: dict[str, str]
    """The URIs of files and folders, which must be inside the data roots."""

    def add(self, field: str, uris: Iterable[str]) -> None:
        for uri in uris:
            is_dataset = uri.startswith(locations.DATASET_SCHEME)
            (self.datasets if is_dataset else self.files).setdefault(uri, field)


def uris_in(spec: AnySpec) -> Uris:
    found = Uris(datasets={}, files={})
    for field, uris in _uris_by_field(spec).items():
        found.add(field, uris)
    return found


def stored_models(spec: AnySpec) -> dict[str, str]:
    """Return the spec's references to jobs' models and registered models, by field."""
    return {field: model for field, model in _models(spec).items() if is_stored_model(model)}


@contextmanager
def blaming_field(field: str) -> Iterator[None]:
    """Turn an error about what the request's `field` refers to into an error about the field."""
    try:
        yield
    except (NotFound, Conflict) as error:
        raise Invalid.field(error.code, field, error.message) from None


def check_files(uris: Uris, allowed: Inputs) -> None:
    """Raise `Invalid` for a file or folder that the job may not read.

    Call this outside any transaction, because resolving 100,000 paths takes many seconds.
    """
    for uri, field in uris.files.items():
        try:
            locations.confine(uri, allowed.data_roots, allowed.off_limits)
        except BoostyardError as error:
            raise Invalid.field(error.code, field, error.message) from None


def find_uploads(session: Session, project: AnyRow, uris: Uris, *, lock: bool) -> dict[str, Upload]:
    """Return the upload for each dataset URI, or raise `Invalid` if the project lacks one.

    With `lock`, the datasets' rows are locked, so that the datasets cannot be deleted before the
    transaction ends.
    """
    uploads = {}
    for uri, field in uris.datasets.items():
        values = {"id": dataset_id_in(uri), "project": project.name}
        dataset = (
            session.connection().execute(_DATASET_LOCKED if lock else _DATASET, values).first()
        )
        if dataset is None:
            message = f"There is no dataset {uri!r}. Upload it with POST /v1/datasets."
            if field == HELD_OUT_FIELD:
                message = f"The held-out rows were in {uri}, which was deleted. Give data.input."
            raise Invalid.field("dataset_not_found", field, message)
        uploads[uri] = Upload(name=dataset.name, key=dataset.content.key)
    return uploads


def dataset_id_in(uri: str) -> str:
    return uri.removeprefix(locations.DATASET_SCHEME)


def _uris_by_field(spec: AnySpec) -> dict[str, list[str]]:
    """Return the spec's URIs, keyed by the path of the field that names them."""
    data, data_field = spec.data_spec, handler_for(spec.kind).data_field
    fields = {
        data_field if name == TRAIN_SET else f"{data_field.rpartition('.')[0]}.evals.{name}": uris
        for name, uris in (data.uris() if data else {}).items()
    }
    files = {field: [model] for field, model in _models(spec).items() if not is_stored_model(model)}
    return fields | files


def _models(spec: AnySpec) -> dict[str, str]:
    """Return the models that the spec names, keyed by the path of the field that names each."""
    models = {
        handler_for(spec.kind).model_field: spec.model_reference,
        "compare_to": spec.compare_to if spec.kind == "evaluate" else None,
    }
    return {field: model for field, model in models.items() if model}
