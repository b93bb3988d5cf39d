"""A trial skips preparing only if it has one rank, and every worker could run it."""

import pytest
from sqlalchemy import update

from boostyard_app.db.tables import DEFAULT_PROJECT, Worker
from boostyard_app.scheduling import trial_sizing


@pytest.mark.parametrize(
    "workers, rows, can_skip", [(2, 1000, True), (2, 200_000_000, False), (0, 200_000_000, False)]
)
def test_only_a_trial_that_is_known_to_have_one_rank(simulated, workers, rows, can_skip):
    for number in range(workers):
        simulated.add_worker(f"w{number}")
    assert room_for(simulated, rows).can_skip_preparing is can_skip


def test_not_after_an_older_worker_has_taken_a_newer_ones_name(simulated):
    simulated.add_worker("w1")
    with simulated.db.write() as session:
        session.execute(update(Worker).values(incarnation="older"))
    assert not room_for(simulated, 1000).can_skip_preparing


def room_for(simulated, rows):
    demand = simulated.job(simulated.add_jobs([rows])[0]).demand
    with simulated.db.read() as session:
        return trial_sizing.room_for(session, DEFAULT_PROJECT, demand, 4, may_share_gpus=False)
