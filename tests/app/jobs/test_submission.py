"""What a submission stores and answers, and when it wakes the scheduler."""

from types import SimpleNamespace

import pytest
from sqlalchemy import select

from boostyard import TrainSpec
from boostyard_app.access.callers import OWNER
from boostyard_app.common.settings import Settings
from boostyard_app.db import inserts, notifications
from boostyard_app.db.tables import Event, JobLabel
from boostyard_app.jobs import job_views
from boostyard_app.jobs.submission import Submission
from boostyard_app.server.control_loops import ControlLoops
from tests.support.simulation import SimulatedCluster

DATA = {"train": "s3://lake/rows.csv", "label": "y"}


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    url = f"sqlite:///{tmp_path}/jobs.db"
    if request.param == "postgres":
        url = Settings(database_url=request.getfixturevalue("postgres").new_database()).database_url
    db = SimulatedCluster(url).db
    yield db
    db.engine.dispose()


def submit(db, idempotency_key=None, **fields):
    request = Submission(db, None, Settings(data_roots=["s3://lake"]), OWNER, idempotency_key)
    return request.submit(TrainSpec(data=DATA, **fields))


def test_the_answer_to_a_submission_is_the_job_that_was_stored(db):
    labels = {f"key{number}": str(number) for number in range(inserts.MAX_ROWS_IN_A_STATEMENT + 1)}

    job = submit(db, "once", labels=labels, name="100% é", metadata={"nested": [1.5, None]})

    assert job == job_views.get(db, job.id)
    assert job == submit(db, "once", labels=labels, name=job.name, metadata=job.metadata)
    assert dict(db.fetch_all(select(JobLabel.key, JobLabel.value))) == labels
    events = db.fetch_all(select(Event.job_id, Event.at, Event.from_state, Event.state))
    assert events == [(job.id, job.created_at, None, "preparing")]


def test_a_commit_whose_answer_is_lost_stores_the_job_once(db, monkeypatch):
    dialect = db.engine.dialect

    def commit_and_fail(connection):
        monkeypatch.undo()
        dialect.do_commit(connection)
        raise dialect.loaded_dbapi.OperationalError("the connection was lost")

    monkeypatch.setattr(dialect, "do_commit", commit_and_fail)

    job = submit(db)

    assert dialect.do_commit is not commit_and_fail
    assert db.fetch_all(select(Event.job_id)) == [(job.id,)]


def test_a_job_that_joins_a_backlog_does_not_wake_the_scheduler(simulated, tmp_path):
    loops = ControlLoops(Settings(state_dir=tmp_path), simulated.db, None)
    wakes = []
    loops._scheduler = SimpleNamespace(wake=lambda: wakes.append(True))

    def wakes_for_a_new_job():
        wakes.clear()
        submit(simulated.db)
        loops.on_notification(notifications.SUBMITTED)
        return bool(wakes)

    loops._schedule()
    assert wakes_for_a_new_job()
    loops._schedule()  # There is no worker, so the job stays unprepared.
    assert not wakes_for_a_new_job()

    # The pass that ends the backlog asks for another, for any job that it was too early to see.
    simulated.add_worker("w", cpus=2)
    loops._send = lambda incarnation, rank_id: None
    loops._schedule()
    assert wakes
    assert wakes_for_a_new_job()
