"""Uploaded files."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard import views
from boostyard_app.db import Database, now
from boostyard_app.locations import DATASET_SCHEME
from boostyard_app.refusals import Conflict, Invalid, NotFound
from boostyard_app.rules.lifecycle import UNFINISHED
from boostyard_app.services import folders, garbage
from boostyard_app.services.paging import Window, page
from boostyard_app.storage import Storage
from boostyard_app.tables import Dataset, Job, JobDataset


def upload(db: Database, storage: Storage, name: str, chunks: Iterable[bytes]) -> views.Dataset:
    dataset_id = folders.new_id("ds")
    # The name is the user's text, so it stays out of the key.
    folder = folders.of_dataset(db.cluster_id, dataset_id)
    content = storage.write(f"{folder}/content", chunks)
    if content.bytes == 0:
        storage.delete_folder(folder)
        message = "The file is empty. With curl, send it with --data-binary @FILE."
        raise Invalid.field("empty_upload", "body", message)
    with db.write() as session:
        dataset = Dataset(id=dataset_id, name=name, content=content, created_at=now(session))
        session.add(dataset)
    return _view(dataset)


def get(db: Database, dataset_id: str) -> views.Dataset:
    with db.read() as session:
        return _view(_find(session, dataset_id))


def list_datasets(db: Database, window: Window) -> views.Page[views.Dataset]:
    with db.read() as session:
        return page(session, select(Dataset), Dataset.seq, window, _view, newest_first=True)


def delete(db: Database, dataset_id: str) -> None:
    folder = folders.of_dataset(db.cluster_id, dataset_id)
    with db.write() as session:
        dataset = _find(session, dataset_id, lock=True)
        users = select(Job.id).join(JobDataset).where(JobDataset.dataset_id == dataset.id)
        if job_id := session.scalar(users.where(Job.state.in_(UNFINISHED)).limit(1)):
            message = f"{job_id} still needs this dataset. Wait for it to end, or cancel it."
            raise Conflict("dataset_in_use", message)
        session.delete(dataset)
        garbage.discard(session, [folder], now(session))


def _find(session: Session, dataset_id: str, *, lock: bool = False) -> Dataset:
    query = select(Dataset).where(Dataset.id == dataset_id)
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
