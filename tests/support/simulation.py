"""A real database and scheduler, with the workers' part played by the test.

This is much quicker than starting a cluster, and lets a test choose exactly what each rank reports.
"""

from sqlalchemy import select, update

from boostyard import TrainSpec
from boostyard.views import JobState, Notice
from boostyard_app.cluster import workers
from boostyard_app.common import messages
from boostyard_app.common.messages import DataSize, Inputs
from boostyard_app.common.settings import Settings
from boostyard_app.db import schema
from boostyard_app.db.database import Database, now
from boostyard_app.db.paging import PageRequest
from boostyard_app.db.tables import DEFAULT_PROJECT, Attempt, Job, Rank
from boostyard_app.execution import ranks, reports, transitions
from boostyard_app.kinds.train import TrainKind
from boostyard_app.scheduling import scheduler
from boostyard_app.storage import folders

SIMULATED = Notice(code="simulated", message="By the simulation.")


class SimulatedCluster:
    def __init__(self, database_url):
        self.db = Database(Settings(database_url=database_url).database_url)
        schema.upgrade(self.db)

    def add_worker(self, name, cpus=2, memory=64 << 30, incarnation=None, gpus=(), pool="default"):
        """Register a worker, and return its `WorkerInfo` and the time of its registration."""
        info = workers.WorkerInfo(
            name, incarnation or name, "host", 1, cpus, list(gpus), memory, 2, "3.4", pool
        )
        return info, workers.register(self.db, info)

    def add_jobs(self, row_counts, state=JobState.QUEUED, **fields):
        """Add a train job of 28 columns for each row count, and return the jobs' ids."""
        spec, job_ids = TrainSpec(data={"train": "s3://lake/x", "label": "y"}, **fields), []
        with self.db.write() as session:
            current_time = now(session)
            for rows in row_counts:
                size = DataSize(train_rows=rows, eval_rows=0, features=28, row_cells=28, outputs=1)
                job_ids.append(folders.new_id("job"))
                job = Job(
                    id=job_ids[-1],
                    plan_owner=job_ids[-1],
                    project=DEFAULT_PROJECT,
                    kind="train",
                    priority=spec.priority,
                    pool=spec.resources.pool,
                    needs_gpu=spec.resources.gpus_per_rank > 0,
                    request_sha256="",
                    spec=spec.model_dump(mode="json"),
                    created_at=current_time,
                    inputs=Inputs(data_roots=[], uploads={}),
                    demand=TrainKind().demand(spec, size),
                )
                transitions.change_state(session, job, state, SIMULATED, current_time)
        return job_ids

    def add_job(self, state=JobState.QUEUED, **fields):
        """Add a job that is small enough for one CPU, and return its id."""
        return self.add_jobs([1000], state, **fields)[0]

    def schedule(self):
        """End every restart backoff, and run one scheduling pass."""
        with self.db.write() as session:
            session.execute(update(Job).where(Job.not_before.is_not(None)).values(not_before=None))
        scheduler.schedule(self.db)

    def job(self, job_id):
        """Return the job's row."""
        with self.db.read() as session:
            return session.scalars(select(Job).where(Job.id == job_id)).one()

    def outcomes(self, job_id):
        """Return how each of the job's attempts ended, and whether its restart was charged."""
        query = select(Attempt.outcome, Attempt.charged).where(Attempt.job_id == job_id)
        return [tuple(row) for row in self.db.fetch_all(query.order_by(Attempt.id))]

    def ranks_of(self, job_id):
        """Return the rows of the job's ranks that still hold reservations."""
        query = select(Rank).join(Attempt).where(Attempt.job_id == job_id)
        with self.db.read() as session:
            return session.scalars(query.where(Rank.released_at.is_(None))).all()

    def worker(self, name):
        """Return the worker as `GET /v1/workers` shows it."""
        page = workers.list_workers(self.db, PageRequest(limit=1000, cursor=None))
        return next(worker for worker in page.items if worker.name == name)

    def start(self, job_id):
        """Schedule a job of one rank and claim the rank. Return the `Claim`."""
        self.schedule()
        (rank,) = self.ranks_of(job_id)
        return ranks.Claim.of(rank.incarnation, ranks.claim(self.db, rank.incarnation, rank.id))

    def report(self, claim, *batch):
        reports.record(self.db, claim, batch)
        claim.reports_recorded += len(batch)

    def fail(self, job_id, code):
        """Start a job's next attempt and have its rank fail. Return the worker's incarnation."""
        claim = self.start(job_id)
        self.report(claim, messages.Exited(cause=Notice(code=code, message="It broke.")))
        return claim.incarnation
