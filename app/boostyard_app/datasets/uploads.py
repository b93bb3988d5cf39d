"""Storing, listing and deleting datasets, which are the files that clients upload."""

from collections.abc import Iterable
from contextlib import suppress

from sqlalchemy import exc, select
from sqlalchemy.orm import Session

from boostyard import views
from boostyard_app.common.errors import Conflict, Invalid, NotFound
from boostyard_app.common.locations import DATASET_SCHEME
from boostyard_app.common.records import UNFINISHED
from boostyard_app.db.database import Database, now
from boostyard_app.db.paging import PageRequest, page
from boostyard_app.db.tables import Dataset, Job, JobDataset
from boostyard_app.storage import folders, garbage
from boostyard_app.storage.objects import Storage, release_buffers


def upload(
    db: Database,
    storage: Storage,
    project: str,
    name: str,
    chunks: Iterable[bytes],
    idempotency_key: str | None,
) -> views.Dataset:
    """Store a file as a new dataset, or return the original for a repeated `idempotency_key`."""
    dataset = Dataset(
        id=folders.new_id("ds"), project=project, name=name, idempotency_key=idempotency_key
    )
    # The object's key does not include `name`, because a name is arbitrary text from the client.
    folder = folders.of_dataset(db.cluster_id, dataset.id)
    try:
        dataset.content = storage.write(f"{folder}/content", chunks)
        if dataset.content.bytes == 0:
            message = "The file is empty. With curl, send it with --data-binary @FILE."
            raise Invalid.field("empty_upload", "body", message)
    except Exception:
        with suppress(OSError):
            storage.delete_folder(folder)
        raise
    finally:
        release_buffers()
    try:
        with db.write() as session:
            dataset.created_at = now(session)
            session.add(dataset)
    except exc.IntegrityError:  # The project already has a dataset with this idempotency key.
        with suppress(OSError):  # The cleaner deletes a folder that no dataset owns.
            storage.delete_folder(folder)
        return _original_of(db, dataset)
    return _view(dataset)


def _original_of(db: Database, repeat: Dataset) -> views.Dataset:
    """Return the dataset with `repeat`'s idempotency key, if its name and content are the same."""
    same_key = Dataset.project == repeat.project, Dataset.idempotency_key == repeat.idempotency_key
    with db.read() as session:
        original = session.scalars(select(Dataset).where(*same_key)).one()
    if (original.name, original.content.sha256) != (repeat.name, repeat.content.sha256):
        message = f"This Idempotency-Key made {original.id} from a different file. Use a new key."
        raise Conflict("idempotency_conflict", message)
    return _view(original)


def get(db: Database, project: str, dataset_id: str) -> views.Dataset:
    with db.read() as session:
        return _view(_find(session, project, dataset_id))


def list_datasets(
    db: Database, project: str, page_request: PageRequest, idempotency_key: str | None
) -> views.Page[views.Dataset]:
    query = select(Dataset).where(Dataset.project == project)
    if idempotency_key is not None:
        query = query.where(Dataset.idempotency_key == idempotency_key)
    with db.read() as session:
        return page(session, query, Dataset.seq, page_request, _view, newest_first=True)


def delete(db: Database, project: str, dataset_id: str) -> None:
    """Delete a dataset and schedule its file's deletion, unless an unfinished job needs it."""
    folder = folders.of_dataset(db.cluster_id, dataset_id)
    with db.write() as session:
        dataset = _find(session, project, dataset_id, lock=True)
        jobs_using_it = select(Job.id).join(JobDataset).where(JobDataset.dataset_id == dataset.id)
        if job_id := session.scalar(jobs_using_it.where(Job.state.in_(UNFINISHED)).limit(1)):
            message = f"{job_id} still needs this dataset. Wait for it to end, or cancel it."
            raise Conflict("dataset_in_use", message)
        session.delete(dataset)
        garbage.schedule_deletion(session, [folder], now(session))


def _find(session: Session, project: str, dataset_id: str, *, lock: bool = False) -> Dataset:
    query = select(Dataset).where(Dataset.id == dataset_id, Dataset.project == project)
    dataset = session.scalar(query.with_for_update() if lock else query)
    if dataset is None:
        raise NotFound("dataset_not_found", f"There is no dataset {dataset_id!r}.")
    return dataset


def _view(dataset: Dataset) -> views.Dataset:
    return views.Dataset(
        id=dataset.id,
        uri=DATASET_SCHEME + dataset.id,
        name=dataset.name,
        bytes=dataset.content.bytes,
        sha256=dataset.content.sha256,
        created_at=dataset.created_at,
    )
