"""Checking a job's inputs. A job may read only its project's uploads and data roots."""

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from boostyard.errors import BoostyardError
from boostyard.specs import TRAIN_SET, AnySpec
from boostyard_app.common import locations
from boostyard_app.common.errors import Invalid
from boostyard_app.common.messages import Inputs, Upload
from boostyard_app.common.settings import Settings
from boostyard_app.db.tables import Dataset, Project
from boostyard_app.kinds.handlers import handler_for

_DATASET = select(Dataset.name, Dataset.content).where(
    Dataset.id == bindparam("id"), Dataset.project == bindparam("project")
)
_DATASET_LOCKED = _DATASET.with_for_update(read=True)


def allowed_for_project(project: Project, settings: Settings, cluster_id: str) -> Inputs:
    """Return the locations that the project's jobs may and may not read, with no uploads yet."""
    roots = settings.data_roots if project.data_roots is None else project.data_roots
    return Inputs(data_roots=roots, off_limits=settings.off_limits(cluster_id, roots), uploads={})


def resolve(
    session: Session, project: Project, spec: AnySpec, allowed: Inputs, *, lock: bool
) -> Inputs:
    """Check every URI in the spec, and return `allowed` with the spec's uploads added.

    Raise `Invalid` for a URI that the job may not read. With `lock`, the datasets' rows are locked,
    so that the datasets cannot be deleted before the transaction ends.
    """
    uploads = {}
    for field, uris in _uris_by_field(spec).items():
        for uri in uris:
            try:
                if uri.startswith(locations.DATASET_SCHEME):
                    uploads[uri] = _upload(session, project, uri, lock)
                else:
                    locations.confine(uri, allowed.data_roots, allowed.off_limits)
            except BoostyardError as error:
                raise Invalid.field(error.code, field, error.message) from None
    return allowed.model_copy(update={"uploads": uploads})


def dataset_id_in(uri: str) -> str:
    return uri.removeprefix(locations.DATASET_SCHEME)


def _upload(session: Session, project: Project, uri: str, lock: bool) -> Upload:
    values = {"id": dataset_id_in(uri), "project": project.name}
    dataset = session.execute(_DATASET_LOCKED if lock else _DATASET, values).first()
    if dataset is None:
        message = f"There is no dataset {uri!r}. Upload it with POST /v1/datasets."
        raise BoostyardError("dataset_not_found", message)
    return Upload(name=dataset.name, key=dataset.content.key)


def _uris_by_field(spec: AnySpec) -> dict[str, list[str]]:
    """Return the spec's URIs, keyed by the path of the field that names them."""
    handler = handler_for(spec.kind)
    data_field = handler.data_field
    fields = {
        data_field if name == TRAIN_SET else f"{data_field.rpartition('.')[0]}.evals.{name}": uris
        for name, uris in spec.data_spec.uris().items()
    }
    if spec.model_reference and "://" in spec.model_reference:
        fields[handler.model_field] = [spec.model_reference]
    return fields
