"""Garbage collection goes on past a folder that it cannot delete, in short transactions."""

import os
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event, select, update
from structlog.testing import capture_logs

from boostyard_app.common.messages import StoredObject
from boostyard_app.db import schema
from boostyard_app.db.database import Database
from boostyard_app.db.tables import Dataset, Garbage
from boostyard_app.storage import folders, garbage
from boostyard_app.storage.objects import Storage
from tests.support.s3_client import s3_environment
from tests.support.s3_proxy import S3Proxy

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.fixture
def db(postgres):
    db = Database(postgres.new_database())
    schema.upgrade(db)
    yield db
    db.engine.dispose()


def discard(db, *prefixes):
    with db.write() as session:
        garbage.schedule_deletion(session, prefixes, LONG_AGO)


def pending(db):
    return sorted(prefix for (prefix,) in db.fetch_all(select(Garbage.prefix)))


def write_old(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.utime(path, (0, 0))


def test_a_folder_that_cannot_be_deleted_is_logged_and_retried_later(db, tmp_path):
    storage = Storage(tmp_path.as_uri())
    write_old(tmp_path / "first")
    write_old(tmp_path / "second/model")
    discard(db, "first", "second")

    with capture_logs() as logs:
        garbage.collect(db, storage)
        garbage.collect(db, storage)
    assert (pending(db), (tmp_path / "second").exists()) == (["first"], False)
    assert [entry["folder"] for entry in logs] == ["first"]

    (tmp_path / "first").unlink()
    with db.write() as session:
        session.execute(update(Garbage).values(not_before=LONG_AGO))
    garbage.collect(db, storage)
    assert pending(db) == []


def test_a_server_error_ends_the_pass_and_the_next_starts_with_other_folders(db, s3):
    storage = Storage(f"s3://{s3.bucket}/{db.cluster_id}")
    discard(db, "first", "second")
    with (
        S3Proxy(s3) as proxy,
        s3_environment(proxy.environment),
        proxy.refusing(lambda request: "first" in request.path, 500, "InternalError"),
    ):
        with pytest.raises(OSError, match="first"):
            garbage.collect(db, storage)
        assert pending(db) == ["first", "second"]
        garbage.collect(db, storage)
    assert pending(db) == ["first"]


def test_an_orphan_that_cannot_be_deleted_does_not_hide_the_others(db, tmp_path):
    stray_file = tmp_path / folders.of_dataset(db.cluster_id, "stray")
    orphan = tmp_path / folders.of_job(db.cluster_id, "orphan")
    write_old(stray_file)
    write_old(orphan / "model")

    garbage.collect_orphans(db, Storage(tmp_path.as_uri()), timedelta(days=1))
    assert not orphan.exists()


def test_the_orphan_search_reads_ids_in_batches(db, tmp_path, monkeypatch):
    monkeypatch.setattr(garbage, "BATCH_ROWS", 4, raising=False)
    owned = {f"ds_{number}" for number in range(10)}
    content = StoredObject(key="", bytes=0, sha256="")
    with db.write() as session:
        session.add_all(
            Dataset(id=id, project="p", name="", content=content, created_at=LONG_AGO)
            for id in owned
        )
    datasets = tmp_path / folders.of_dataset(db.cluster_id, "")
    for name in (*owned, "a_orphan", "z_orphan"):
        write_old(datasets / name / "content")
    row_counts = []

    @event.listens_for(db.engine, "after_cursor_execute")
    def count_rows(connection, cursor, *_):
        row_counts.append(cursor.rowcount)

    garbage.collect_orphans(db, Storage(tmp_path.as_uri()), timedelta(days=1))
    assert {path.name for path in datasets.iterdir()} == owned
    assert max(row_counts) == 4
