"""Audits a cluster's whole history of reservations, from its database."""

from collections import defaultdict

from sqlalchemy import select

from boostyard_app.common.settings import Settings
from boostyard_app.db.database import Database
from boostyard_app.db.tables import Attempt, Rank, Worker


def database_of(cluster):
    return Database(Settings(database_url=cluster.database_url).database_url)


def assert_never_overbooked(cluster):
    changes = defaultdict(list)
    with database_of(cluster).read() as session:
        offers = dict(session.execute(select(Worker.name, Worker.cpus)).all())
        for rank, since in session.execute(select(Rank, Attempt.started_at).join(Attempt)):
            assert rank.released_at, f"A rank on {rank.worker} still holds its room"
            changes[rank.worker] += [(since, rank.cpus), (rank.released_at, -rank.cpus)]
    assert changes
    for worker, history in changes.items():
        held = 0
        for at, cpus in sorted(history):
            held += cpus
            assert held <= offers[worker], f"{worker} held {held} CPUs at {at}"
