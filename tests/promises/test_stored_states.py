"""This version can open and use the database and objects that each release stored.

The archives in `states` were written by `stored_state.py`. Never change one.
"""

import tarfile

import numpy as np
import pandas as pd
import pytest
from alembic import command
from sqlalchemy import MetaData, create_engine, text

from boostyard_app.db import schema
from tests.promises.stored_state import ARCHIVES, CANCELLED_AFTER, KEY, ROUNDS
from tests.support.clusters import Embedded
from tests.support.reservations import database_of
from tests.support.tables import booster_of, output_of, predict, predictions_from

RELEASES = sorted(ARCHIVES.iterdir())


def copy_rows(source_url, target):
    """Copy a SQLite database to PostgreSQL, keeping the schema revision that it has."""
    old, new = MetaData(), MetaData()
    with create_engine(source_url).connect() as source, target.engine.begin() as connection:
        revision = source.scalar(text("SELECT version_num FROM alembic_version"))
        command.upgrade(schema.alembic_config(connection), revision)
        connection.execute(text("SET LOCAL TIME ZONE 'UTC'"))
        old.reflect(source)
        new.reflect(connection)
        for table in new.sorted_tables:
            connection.execute(table.delete())
            for row in source.execute(old.tables[table.name].select()).mappings():
                present = {name: value for name, value in row.items() if value is not None}
                connection.execute(table.insert(), present)
            if (serial := table.autoincrement_column) is not None:
                sequence = f"pg_get_serial_sequence('{table.name}', '{serial.name}')"
                connection.execute(
                    text(f"SELECT setval({sequence}, max({serial.name})) FROM {table.name}")
                )


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def archive(request):
    return request.param


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def old(request, archive, tmp_path_factory):
    """A cluster of this version, started on an archived state.

    `jobs` holds the archived jobs by name, `rows` their training data, and `chances` the
    probabilities that the archived predict job wrote.
    """
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(archive) as stored:
        stored.extractall(folder, filter="data")
    cluster = Embedded(folder, first_key=KEY)
    if request.param == "postgres":
        source_url = cluster.database_url
        cluster.database_url = request.getfixturevalue("postgres").new_database()
        cluster.environment["BOOSTYARD_DATABASE_URL"] = cluster.database_url
        copy_rows(source_url, database_of(cluster))
    with cluster:
        cluster.jobs = {job.name: job for job in cluster.client.jobs(top_level=True)}
        cluster.rows = pd.read_csv(folder / "rows.csv")
        cluster.chances = output_of(cluster, cluster.jobs["predicted"])["probability_Yes"]
        yield cluster


def test_all_stored_records_can_be_read(old):
    client, trained = old.client, old.jobs["trained"]
    assert (trained.state, trained.metadata) == ("succeeded", {"owner": "risk"})
    assert client.metrics(trained.id).rounds == list(range(1, ROUNDS + 1))
    assert [each.round for each in client.checkpoints(trained.id)] == [4, 8, 12]
    assert [event.code for event in client.events(trained.id)][-1] == "completed"
    assert any("Loaded" in line.message for line in client.logs(trained.id))
    assert [trial.state for trial in client.trials(old.jobs["tuned"].id)] == ["succeeded"] * 2
    assert client.project("default").quotas.cpus == 8
    assert len(old.chances) == len(old.rows) == 300


def test_stored_models_predict_as_they_did(old):
    (dataset,) = old.client.datasets()
    again = predictions_from(old, old.jobs["trained"], dataset.uri)
    np.testing.assert_allclose(again["probability_Yes"], old.chances, atol=1e-6)
    stock = predict(booster_of(old, old.jobs["trained"]), old.rows)
    np.testing.assert_allclose(stock, old.chances, atol=1e-6)
    assert set(predictions_from(old, old.jobs["tuned"], dataset.uri)["prediction"]) == {"Yes", "No"}


def test_stored_jobs_can_be_registered(old):
    for job in (old.jobs["trained"], old.jobs["tuned"]):
        version = old.client.register_model(job.name, job.id)
        assert (version.sha256, version.spec) == (job.result.model.sha256, job.spec)


def test_a_stored_cancelled_job_resumes_from_its_checkpoint(old):
    job = old.client.wait(old.client.resume(old.jobs["cancelled"].id).id)
    assert (job.attempts[0].start_round, job.result.rounds) == (CANCELLED_AFTER, ROUNDS)
    resumed, unbroken = (booster_of(old, each) for each in (job, old.jobs["trained"]))
    # A different XGBoost version may grow different trees after the checkpoint.
    is_same_version = (
        job.result.versions["xgboost"] == old.jobs["trained"].result.versions["xgboost"]
    )
    rounds = ROUNDS if is_same_version else CANCELLED_AFTER
    np.testing.assert_array_equal(
        predict(resumed[:rounds], old.rows), predict(unbroken[:rounds], old.rows)
    )
    assert ("restart_not_exact" in {each.code for each in job.warnings}) != is_same_version


def test_a_stored_queued_job_trains_from_its_stored_plan(old):
    stored = old.client.wait(old.jobs["queued"].id)
    fresh = old.train(stored.spec)
    np.testing.assert_array_equal(
        *(predict(booster_of(old, job), old.rows) for job in (stored, fresh))
    )


@pytest.fixture
def production(old, archive):
    """`old`, if its release had presets, reports, the registry and webhooks."""
    if archive.name == "0.1.0.tar.xz":
        pytest.skip("Version 0.1.0 had none of these")
    return old


def test_a_stored_alias_scores_as_its_model_did(production):
    scored = production.client.load_model("model://kept@production").predict(production.rows)
    stored = output_of(production, production.jobs["predicted by the preset"])
    np.testing.assert_allclose(scored["probability_Yes"], stored["probability_Yes"], atol=1e-6)
    assert list(scored["prediction"]) == list(stored["prediction"])


def test_a_stored_model_is_evaluated_on_the_rows_that_it_set_aside(production):
    client, evaluated = production.client, production.jobs["evaluated"]
    before, again = (client.report(job.id) for job in (evaluated, production.train(evaluated.spec)))
    assert before.rows == again.rows == 60
    assert again.metrics["logloss"].value == pytest.approx(before.metrics["logloss"].value)


def test_a_stored_webhook_keeps_its_deliveries(production):
    (webhook,) = production.client.webhooks()
    (delivery,) = production.client.deliveries(webhook.id)
    assert (delivery.type, delivery.state, len(delivery.tries)) == (
        "model.promoted",
        "succeeded",
        1,
    )
