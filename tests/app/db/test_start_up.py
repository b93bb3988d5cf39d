"""Which database URLs and schemas a process starts on, and what it says about the others."""

import re
import secrets

import psycopg
import pytest
from sqlalchemy import text

from boostyard.errors import BoostyardError
from boostyard_app.db import schema
from boostyard_app.server import commands
from tests.app.db.conftest import open_database
from tests.support.servers import LOOPBACK, free_port

SECRET = "hunter2"


@pytest.fixture(scope="module")
def migrated_url(postgres):
    url = postgres.new_database()
    schema.upgrade(open_database(url))
    return url


def refusal(url, action=schema.check):
    """Return the message with which `action` refuses `url`. It must be one line with no secret."""
    with pytest.raises(BoostyardError) as refused:
        action(open_database(url))
    assert SECRET not in refused.value.message
    assert "\n" not in refused.value.message
    return refused.value.message


def run_sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


@pytest.mark.parametrize(
    "form",
    [
        "test:a%2Cb@{host}:{dead},{host}:{live}/{name}",
        "test@{host}:{live},[::1]:{dead}/{name}?application_name=x",
        "test@/{name}?host={host},{host}&port={dead},{live}",
        "test@{host},{host}/{name}?port={live}",
        "test:a,b@{host}:{live}/{name}",
    ],
)
def test_a_url_may_list_several_hosts(postgres, migrated_url, form):
    name = migrated_url.rpartition("/")[2]
    address = form.format(host=LOOPBACK, dead=free_port(), live=postgres.port, name=name)
    db = open_database(f"postgresql://{address}")
    schema.check(db)
    assert db.fetch_all(text("SELECT current_database()")) == [(name,)]


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("test@{host}:{dead}/x?password={secret}", "Connection refused"),
        ("test:{secret}@{host}:{dead},{host}:{live}/x", 'refused; .*"x" does not exist'),
        ("test:{secret}@{host}:{live}/x?ssl=true", 'invalid connection option "ssl"'),
        ("test:a@b:{secret}@{host}/x", "%40 for an @"),
        ("test:{secret}@{host}:port/x", "HOST:PORT"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(postgres, form, expected):
    address = form.format(host=LOOPBACK, dead=free_port(), live=postgres.port, secret=SECRET)
    for action in (schema.check, schema.upgrade):
        assert re.search(expected, refusal(f"postgresql://{address}", action))


def test_migrate_does_not_print_a_password_option(migrated_url, monkeypatch, capsys):
    monkeypatch.setenv("BOOSTYARD_DATABASE_URL", f"{migrated_url}?password={SECRET}")
    monkeypatch.setattr("boostyard_app.common.settings.configure_logging", lambda _: None)
    commands.migrate()
    assert capsys.readouterr().out.endswith(f"{migrated_url.partition('://')[2]} is up to date.\n")


def test_a_role_without_rights_is_refused(postgres, migrated_url):
    role = f"role_{secrets.token_hex(4)}"
    run_sql(migrated_url, f"CREATE ROLE {role} LOGIN")
    empty, migrated = (
        url.replace("test@", f"{role}:{SECRET}@") for url in (postgres.new_database(), migrated_url)
    )
    assert "permission denied for schema" in refusal(empty, schema.upgrade)
    assert "permission denied for table" in refusal(migrated)
    run_sql(migrated_url, f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
    assert "may not write" in refusal(migrated)


def test_a_read_only_database_is_refused(migrated_url):
    url = f"{migrated_url}?options=-cdefault_transaction_read_only%3Don"
    assert "a primary that accepts writes" in refusal(url)


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_a_newer_schema_is_used_only_if_it_is_marked_compatible(backend, postgres, tmp_path):
    url = postgres.new_database() if backend == "postgres" else f"sqlite:///{tmp_path}/new.db"
    db = open_database(url)
    schema.upgrade(db)
    with db.write() as session:
        session.execute(text("ALTER TABLE jobs ADD COLUMN added_later text"))
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))

    schema.check(db)
    schema.upgrade(db)
    assert db.fetch_all(text("SELECT version_num FROM alembic_version")) == [("9999",)]

    with db.write() as session:
        session.execute(text("UPDATE cluster SET oldest_compatible_revision = '9998'"))
    for action in (schema.check, schema.upgrade):
        assert "A newer Boostyard" in refusal(url, action)
