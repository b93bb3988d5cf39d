"""Searching for jobs by name or id, on SQLite and on PostgreSQL."""

import asyncio
import importlib
import json
import secrets

import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import create_engine, text

from boostyard import AsyncClient
from tests.support.tables import numbers, put_frame

NAMES = ["Churn 100%", "churn 1000", "a_b", "axb", "Große STRAẞE", "c:\\d/e", "it's", None]


def test_a_search_matches_plain_text_in_any_case(service):
    labels, data = {"run": secrets.token_hex(4)}, {"input": put_frame(service, numbers(5))}
    common = {"kind": "inspect", "data": data, "labels": labels, "metadata": "\0"}
    ids = {name: service.client.submit(common | {"name": name}).id for name in NAMES}

    def found(search):
        return {job.name for job in service.client.jobs(search=search, labels=labels)}

    assert found("CHURN") == {"Churn 100%", "churn 1000"}
    assert found("100%") == found("%") == {"Churn 100%"}
    assert found("a_b") == {"a_b"}
    assert found("grosse straße") == {"Große STRAẞE"}
    assert found("\\d/") == {"c:\\d/e"}
    assert found("'") == {"it's"}
    assert found(ids[None][6:].upper()) == {None}
    assert found("") == set(NAMES)
    assert service.http.get("/v1/jobs?search=%00").json()["code"] == "invalid_parameter"

    async def found_by_async_client():
        async with AsyncClient(service.url) as client:
            return [job.id async for job in client.jobs(search="AXB", labels=labels)]

    assert asyncio.run(found_by_async_client()) == [ids["axb"]]
    listed = service.run("jobs", "--search", ids["a_b"], "--json", "--url", service.url)
    assert [job["name"] for job in json.loads(listed.stdout)] == ["a_b"]
    for job_id in ids.values():
        service.client.wait(job_id)


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def test_the_migration_makes_older_jobs_searchable(request, database):
    migration = importlib.import_module("boostyard_migrations.versions.0008_job_search")
    url = "sqlite://"
    if database == "postgres":
        url = request.getfixturevalue("postgres").new_database().replace(":", "+psycopg:", 1)
    names = NAMES * migration.BATCH_SIZE
    specs = [json.dumps({"name": name, "metadata": "\0"}) for name in names]

    with create_engine(url).begin() as connection:
        connection.execute(text("CREATE TABLE jobs (seq INTEGER PRIMARY KEY, spec JSON)"))
        rows = [{"seq": seq, "spec": spec} for seq, spec in enumerate(specs, 1)]
        connection.execute(text("INSERT INTO jobs VALUES (:seq, :spec)"), rows)
        with Operations.context(MigrationContext.configure(connection)):
            migration.upgrade()
        folded = connection.scalars(text("SELECT folded_name FROM jobs ORDER BY seq")).all()

    assert folded == [name and name.casefold() for name in names]
