"""Database migrations, and the start-up checks of the schema and the settings."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from boostyard_app.db import registry_tables, webhook_tables  # noqa: F401 (they add to `Base`)
from boostyard_app.db.tables import Base
from tests.support.clusters import Cluster
from tests.support.reservations import database_of


@pytest.fixture(params=["sqlite", "postgres"])
def unmigrated(request, tmp_path):
    """A `Cluster` with no process running, whose database is empty and has not been migrated."""
    url = f"sqlite:///{tmp_path}/blank.db"
    if request.param == "postgres":
        url = request.getfixturevalue("postgres").new_database()
    cluster = Cluster(tmp_path, database_url=url)
    cluster.database_url = url
    return cluster


def test_racing_migrations_produce_the_declared_schema(unmigrated):
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(unmigrated.run, ["migrate", "migrate"]))

    assert [run.stderr for run in runs] == ["", ""]
    with database_of(unmigrated).read() as session:
        assert (
            compare_metadata(MigrationContext.configure(session.connection()), Base.metadata) == []
        )
        assert session.scalar(text("SELECT count(*) FROM cluster")) == 1


@pytest.mark.slow
def test_an_older_or_newer_schema_is_reported_at_start_up(unmigrated):
    assert "Run `boostyard migrate`" in unmigrated.run("api", "--port", 0).stderr
    unmigrated.run("migrate")
    with database_of(unmigrated).write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        session.execute(text("UPDATE cluster SET oldest_compatible_revision = '9999'"))
    assert "A newer Boostyard" in unmigrated.run("worker").stderr


def test_a_bad_setting_is_reported_without_its_password(tmp_path):
    failed = Cluster(tmp_path, database_url="mysql://me:hunter2@db/x", data_root="x").run("migrate")
    assert "BOOSTYARD_DATABASE_URL: use postgresql://" in failed.stderr
    assert "Did you mean 'BOOSTYARD_DATA_ROOTS'?" in failed.stderr
    assert "hunter2" not in failed.stderr


def test_sqlite_waits_for_the_disk_unless_a_commit_can_be_redone(simulated):
    levels = []
    for can_be_redone in (False, True, False):
        with simulated.db.write(can_be_redone=can_be_redone) as session:
            levels.append(session.connection().exec_driver_sql("PRAGMA synchronous").scalar())
    assert levels == [2, 1, 2]
