"""Direct access to a cluster's database, and a check of the CPU reservations recorded there."""

from collections import defaultdict

from sqlalchemy import select

from boostyard_app.common.settings import Settings
from boostyard_app.db.database import Database
from boostyard_app.db.tables import Attempt, Rank, Worker


def database_of(cluster):
    """Connect to the cluster's database. Use the result's `read()` or `write()` for a session."""
    return Database(Settings(database_url=cluster.database_url).database_url)


def assert_never_overbooked(cluster):
    """Assert that no worker ever had more CPUs reserved than it has, and that all are released.

    Call `cluster.wait_until_idle()` first. At least one job must have run.
    """
    changes = defaultdict(list)
    with database_of(cluster).read() as session:
        worker_cpus = dict(session.execute(select(Worker.name, Worker.cpus)).all())
        for rank, reserved_at in session.execute(select(Rank, Attempt.started_at).join(Attempt)):
            assert rank.released_at, f"A rank on {rank.worker} still holds its reservation"
            changes[rank.worker] += [(reserved_at, rank.cpus), (rank.released_at, -rank.cpus)]
    assert changes
    for worker, history in changes.items():
        reserved = 0
        for moment, cpus in sorted(history):
            reserved += cpus
            assert reserved <= worker_cpus[worker], f"{worker} held {reserved} CPUs at {moment}"
