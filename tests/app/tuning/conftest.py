"""Sweeps in a real database, which a test advances step by step with no API or workers."""

import json

import pytest
from sqlalchemy import JSON, Text, cast, select, type_coerce, update
from structlog.testing import capture_logs

from boostyard import TuneSpec
from boostyard.views import JobState
from boostyard_app.access.callers import OWNER
from boostyard_app.common.messages import DataSize, Goal, StoredObject
from boostyard_app.common.settings import Settings
from boostyard_app.db import schema
from boostyard_app.db.database import Database, now
from boostyard_app.db.paging import PageRequest
from boostyard_app.db.tables import Job, RoundScores, Sweep, Trial
from boostyard_app.jobs import job_views
from boostyard_app.jobs.submission import Submission
from boostyard_app.kinds.tune import TuneKind
from boostyard_app.tuning import sweep_views, tuner

TRAIN = {"data": {"train": "file:///d/x", "label": "y"}, "num_boost_round": 64}
SIZE = DataSize(train_rows=9, eval_rows=3, features=1, row_cells=1, outputs=1)
MODEL = StoredObject(key="model.ubj", bytes=1, sha256="0")
RESULT = {
    "best_round": None,
    "stop_reason": "completed",
    "features": [],
    "classes": None,
    "model": {"uri": "file:///model.ubj", "bytes": 1, "sha256": "0"},
    **{name: {} for name in ("rows", "files", "importance", "timings", "versions")},
}


class SteppedSweeps:
    """Stores prepared sweeps, and writes what workers would report for their jobs.

    No resources are free, so a sweep launches a job only when none of its jobs is waiting.
    """

    def __init__(self, db):
        self.db = db

    def add(self, **options):
        """Store a prepared sweep of two folds, and return its id."""
        defaults = {"space": {"eta": {"uniform": [0.1, 1]}}, "folds": 2, "refit": False}
        spec = TuneSpec(**{"train": TRAIN, "trials": 2, **defaults, **options})
        job = Submission(self.db, None, Settings(data_roots=["/d"]), OWNER, None).submit(spec)
        self.change(job.id, state=JobState.QUEUED, demand=TuneKind().demand(spec, SIZE))
        with self.db.write() as session:
            goal = Goal(metric="rmse", maximize=False, inherited_rounds=0)
            session.add(Sweep(job_id=job.id, goal=goal))
        return job.id

    def step(self):
        # Until structlog is configured it prints tracebacks with all their locals, which is slow.
        with capture_logs():
            tuner.advance_all(self.db)

    def job(self, job_id):
        return job_views.get(self.db, job_id)

    def trials(self, job_id):
        return sweep_views.list_trials(self.db, job_id, PageRequest(100, None)).items

    def change(self, job_id, **columns):
        with self.db.write() as session:
            session.execute(update(Job).where(Job.id == job_id).values(**columns))

    def train(self, job_id, rounds, score=1.0):
        """Have the job run, up to `rounds` rounds that all have this score."""
        with self.db.write() as session:
            job = session.scalars(select(Job).where(Job.id == job_id)).one()
            session.add_all(
                RoundScores(job_id=job_id, round=round, scores={"valid": {"rmse": score}})
                for round in range(job.done + 1, rounds + 1)
            )
            job.state, job.done, job.started_at = JobState.RUNNING, rounds, now(session)

    def finish(self, job_id, rounds=64, score=1.0):
        self.train(job_id, rounds, score)
        result = RESULT | {"rounds": rounds, "metrics": {"valid": {"rmse": score}}}
        self.change(job_id, state=JobState.SUCCEEDED, result=result, booster={"ubj": MODEL})

    def record(self, job_id, **changes):
        """Return the stored JSON of the sweep's first trial, after making `changes` to it."""
        first = Trial.job_id == job_id, Trial.number == 0
        with self.db.write() as session:
            stored = session.scalar(select(cast(Trial.record, Text)).where(*first))
            record = json.loads(stored) | changes
            session.execute(update(Trial).where(*first).values(record=type_coerce(record, JSON)))
        return record


@pytest.fixture
def stepped(request, tmp_path):
    """`SteppedSweeps` on SQLite, or on Postgres if it is parametrized with "postgres"."""
    url = f"sqlite:///{tmp_path}/db"
    if getattr(request, "param", None) == "postgres":
        url = request.getfixturevalue("postgres").new_database()
    db = Database(Settings(database_url=url).database_url)
    schema.upgrade(db)
    yield SteppedSweeps(db)
    db.engine.dispose()
