from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from boostyard_app.db.tables import Base
from tests.support.clusters import Cluster
from tests.support.ledger import database_of


@pytest.fixture(params=["sqlite", "postgres"])
def blank(request, tmp_path):
    url = f"sqlite:///{tmp_path}/blank.db"
    if request.param == "postgres":
        url = request.getfixturevalue("postgres").new_database()
    cluster = Cluster(tmp_path, database_url=url)
    cluster.database_url = url
    return cluster


def test_racing_migrations_produce_the_declared_schema(blank):
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(blank.run, ["migrate", "migrate"]))

    assert [run.stderr for run in runs] == ["", ""]
    with database_of(blank).read() as session:
        assert (
            compare_metadata(MigrationContext.configure(session.connection()), Base.metadata) == []
        )
        assert session.scalar(text("SELECT count(*) FROM cluster")) == 1


def test_a_schema_that_does_not_match_is_named_at_start_up(blank):
    assert "Run `boostyard migrate`" in blank.run("api", "--port", 0).stderr
    blank.run("migrate")
    with database_of(blank).write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    assert "A newer Boostyard" in blank.run("worker").stderr


def test_a_bad_setting_is_named_without_its_password(tmp_path):
    failed = Cluster(tmp_path, database_url="mysql://me:hunter2@db/x", data_root="x").run("migrate")
    assert "BOOSTYARD_DATABASE_URL: use postgresql://" in failed.stderr
    assert "Did you mean 'BOOSTYARD_DATA_ROOTS'?" in failed.stderr
    assert "hunter2" not in failed.stderr
