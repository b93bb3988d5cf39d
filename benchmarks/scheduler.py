"""Simulates large clusters: the real scheduler runs on Postgres, but no worker or rank does.

Workers and ranks exist only as database rows. Usage: python -m benchmarks.scheduler [PART...],
where a part is `throughput` or `latency`.
"""

import random
import statistics
import sys
import time

from sqlalchemy import func, select

from boostyard.views import JobState
from boostyard_app.common import gc_tuning
from boostyard_app.common.logs import configure_logging
from boostyard_app.db.database import now
from boostyard_app.db.loop import Loop
from boostyard_app.db.tables import Job, Rank
from boostyard_app.execution import attempts, transitions
from boostyard_app.scheduling import scheduler
from tests.support.servers import Postgres
from tests.support.simulation import SIMULATED, SimulatedCluster
from tests.support.waiting import until

RANKS = CPUS_PER_WORKER = 32
WORKER_MEMORY = 128 << 30
SECONDS = 60
DATA_SETS = 50
LATENCY_TARGET_SECONDS = 2


def cluster_of(postgres, worker_count):
    cluster = SimulatedCluster(postgres.new_database())
    for number in range(worker_count):
        cluster.add_worker(str(number), CPUS_PER_WORKER, WORKER_MEMORY)
    return cluster


def queue_gangs(cluster, count):
    row_counts = [1_000_000 * random.randint(1, DATA_SETS) for _ in range(count)]
    cluster.add_jobs(row_counts, resources={"ranks": RANKS, "cpus_per_rank": 1})


def end_job(db, job_id):
    with db.write() as session:
        job, at = transitions.lock_job(session, job_id), now(session)
        attempts.close(session, attempts.current_attempt(session, job), "succeeded", at)
        transitions.change_state(session, job, JobState.SUCCEEDED, SIMULATED, at)


def keep_busy(cluster, worker_count, job_count):
    """Run the scheduler for `SECONDS`, and print the duration of its passes and the CPU use.

    Each job is a gang of 32 ranks that runs for 20 to 40 seconds, and is replaced when it ends.
    """
    db = cluster.db
    queue_gangs(cluster, job_count)
    end_times, pass_seconds, busy_seconds = {}, [], 0.0
    reserved_cpus = select(func.sum(Rank.cpus)).where(Rank.released_at.is_(None))
    running = select(Job.id).where(Job.state == JobState.RUNNING)
    began = None
    while began is None or time.monotonic() < began + SECONDS:
        started = time.monotonic()
        while scheduler.schedule(db) == 0:  # The pass started as many jobs as it may at once.
            pass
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
        queue_gangs(cluster, len(due))

    first, *later = pass_seconds
    cpus = worker_count * CPUS_PER_WORKER
    print(
        f"{cpus:,} CPUs, {job_count:,} jobs: filling the cluster {first:.2f} s; "
        f"{len(later)} later passes: median {statistics.median(later):.3f} s, "
        f"longest {max(later):.3f} s; use {busy_seconds / (cpus * SECONDS):.1%}",
        flush=True,
    )


def throughput(postgres):
    for worker_count, job_count in ((32, 2 * 31), (320, 320 + 10_000)):
        keep_busy(cluster_of(postgres, worker_count), worker_count, job_count)


def latency(postgres):
    """Time how long a small job is queued behind 10,000 large `"auto"` jobs of distinct sizes.

    The scheduler runs in a throttled loop, as it does in a replica. In the second series a worker
    joins with each small job, so that every job in the queue has to be sized again.
    """
    cluster = cluster_of(postgres, 50)
    cluster.add_jobs(random.sample(range(26_000_000, 49_000_000), 10_000))
    gc_tuning.freeze_gc()
    loop = Loop("scheduler", lambda: scheduler.schedule(cluster.db), 1, throttled=True)
    loop.start()

    def wait_of_small_job():
        job_id = cluster.add_job()
        loop.wake()
        until(lambda: cluster.job(job_id).started_at, "the small job starts", 300)
        job = cluster.job(job_id)
        end_job(cluster.db, job_id)
        return (job.started_at - job.created_at).total_seconds()

    print(f"10,000 sizes, 50 workers: just after start-up {wait_of_small_job():.2f} s", flush=True)
    longest = 0
    for series in ("steady", "as a worker joins"):
        waits = []
        for number in range(10):
            time.sleep(random.uniform(1, 3))
            if series != "steady":
                cluster.add_worker(f"joined-{number}", 1, WORKER_MEMORY)
            waits.append(wait_of_small_job())
        print(f"{series}: median {statistics.median(waits):.2f} s, longest {max(waits):.2f} s")
        longest = max(longest, *waits)
    loop.stop()
    if longest > LATENCY_TARGET_SECONDS:
        sys.exit(f"A small job waited for longer than {LATENCY_TARGET_SECONDS} s.")


def main(*parts):
    random.seed(0)
    configure_logging("warning")
    gc_tuning.freeze_gc()  # An API replica, where the scheduler normally runs, does this too.
    with Postgres() as postgres:
        for part in parts or ("throughput", "latency"):
            {"throughput": throughput, "latency": latency}[part](postgres)


if __name__ == "__main__":
    main(*sys.argv[1:])
