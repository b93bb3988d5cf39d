"""Simulates a large cluster: the real scheduler runs on Postgres, but no worker or rank does.

Workers and ranks exist only as database rows. Each job is a gang of 32 ranks that runs for
20 to 40 seconds. Whenever a job ends, another is queued.
"""

import random
import statistics
import time

from sqlalchemy import func, select

from boostyard import TrainSpec
from boostyard.views import JobState, Notice
from boostyard_app.cluster import workers
from boostyard_app.common import gc_tuning
from boostyard_app.common.logs import configure_logging
from boostyard_app.common.messages import DataSize, Inputs
from boostyard_app.common.settings import Settings
from boostyard_app.db import schema
from boostyard_app.db.database import Database, now
from boostyard_app.db.tables import DEFAULT_PROJECT, Job, Rank
from boostyard_app.execution import attempts, transitions
from boostyard_app.kinds.train import TrainKind
from boostyard_app.scheduling import scheduler
from boostyard_app.storage import folders
from tests.support.servers import Postgres

RANKS = CPUS_PER_WORKER = 32
SECONDS = 60
DATA_SETS = 50
SPEC = TrainSpec(
    data={"train": "s3://lake/x", "label": "y"}, resources={"ranks": RANKS, "cpus_per_rank": 1}
)
SIMULATED = Notice(code="simulated", message="By the benchmark.")


def queue_jobs(db, count):
    """Insert `count` jobs directly in the `queued` state, as if they had been prepared."""
    with db.write() as session:
        at = now(session)
        for _ in range(count):
            rows = 1_000_000 * random.randint(1, DATA_SETS)
            size = DataSize(train_rows=rows, eval_rows=0, features=28, row_cells=28, outputs=1)
            job_id = folders.new_id("job")
            job = Job(
                id=job_id,
                plan_owner=job_id,
                project=DEFAULT_PROJECT,
                kind="train",
                priority=0,
                request_sha256="",
                spec=SPEC.model_dump(mode="json"),
                created_at=at,
                inputs=Inputs(data_roots=[], uploads={}),
                demand=TrainKind().demand(SPEC, size),
            )
            transitions.change_state(session, job, JobState.QUEUED, SIMULATED, at)


def end_job(db, job_id):
    with db.write() as session:
        job, at = transitions.lock_job(session, job_id), now(session)
        attempts.close(session, attempts.current_attempt(session, job), "succeeded", at)
        transitions.change_state(session, job, JobState.SUCCEEDED, SIMULATED, at)


def simulate(db, worker_count, job_count):
    """Run the scheduler for `SECONDS`, and print the duration of its passes and the CPU use."""
    for name in map(str, range(worker_count)):
        worker_info = workers.WorkerInfo(
            name, name, "host", 1, CPUS_PER_WORKER, [], 128 << 30, 2, "3.4"
        )
        workers.register(db, worker_info)
    queue_jobs(db, job_count)

    end_times, pass_seconds, busy_seconds = {}, [], 0.0
    reserved_cpus = select(func.sum(Rank.cpus)).where(Rank.released_at.is_(None))
    running = select(Job.id).where(Job.state == JobState.RUNNING)
    began = None
    while began is None or time.monotonic() < began + SECONDS:
        started = time.monotonic()
        scheduler.schedule(db)
        pass_seconds.append(time.monotonic() - started)
        at = time.monotonic()
        began = began or at
        for job in db.fetch_all(running):
            if job.id not in end_times:
                end_times[job.id] = at + random.uniform(20, 40)
                busy_seconds += RANKS * max(0, min(end_times[job.id], began + SECONDS) - at)
        assert db.fetch_all(reserved_cpus)[0][0] <= worker_count * CPUS_PER_WORKER
        time.sleep(max(0, min(end_times.values()) - time.monotonic()))
        due = [job_id for job_id, end in end_times.items() if end <= time.monotonic()]
        for job_id in due:
            end_job(db, job_id)
            del end_times[job_id]
        queue_jobs(db, len(due))

    first, *later = pass_seconds
    cpus = worker_count * CPUS_PER_WORKER
    print(
        f"{cpus:,} CPUs, {job_count:,} jobs: the first pass {first:.2f} s; "
        f"{len(later)} later ones: median {statistics.median(later):.3f} s, "
        f"longest {max(later):.3f} s; use {busy_seconds / (cpus * SECONDS):.1%}",
        flush=True,
    )


def main():
    random.seed(0)
    configure_logging("warning")
    gc_tuning.freeze_gc()  # An API replica, where the scheduler normally runs, does this too.
    with Postgres() as postgres:
        for worker_count, job_count in ((32, 2 * 31), (320, 320 + 10_000)):
            db = Database(Settings(database_url=postgres.new_database()).database_url)
            schema.upgrade(db)
            simulate(db, worker_count, job_count)


if __name__ == "__main__":
    main()
