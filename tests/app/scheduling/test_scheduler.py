"""Whole scheduling passes, against a real database."""

import pytest
from sqlalchemy import update

from boostyard.views import JobState
from boostyard_app.cluster import workers
from boostyard_app.db.tables import Job
from boostyard_app.kinds.footprint import PREPARE_BYTES
from boostyard_app.scheduling import placement, scheduler
from tests.support.simulation import SimulatedCluster


def test_a_pass_over_many_distinct_sizes_commits_and_starts_what_fits(postgres):
    simulated = SimulatedCluster(postgres.new_database())
    for number in range(50):
        simulated.add_worker(f"w{number}", cpus=32)
    job_ids = simulated.add_jobs(range(30_000_000, 30_000_400))
    small = simulated.add_job()
    scheduler.schedule(simulated.db)

    states = [simulated.job(job_id).state for job_id in (*job_ids[:2], small)]
    assert states == ["running", "queued", "running"]
    assert simulated.job(job_ids[-1]).reason.code == "waiting_for_resources"


@pytest.mark.parametrize("meanwhile", ["another pass", "a drain"])
def test_a_decision_is_dropped_if_the_cluster_changed_while_it_was_made(
    simulated, monkeypatch, meanwhile
):
    simulated.add_worker("w1", cpus=1)
    job_id, real_place = simulated.add_job(), placement.place

    def place_slowly(*arguments):
        monkeypatch.setattr(placement, "place", real_place)
        if meanwhile == "a drain":
            workers.set_draining(simulated.db, "w1", True)
        else:
            simulated.add_job(priority=1)
            simulated.schedule()
        return real_place(*arguments)

    monkeypatch.setattr(placement, "place", place_slowly)
    assert scheduler.schedule(simulated.db) == 0
    assert simulated.job(job_id).state is JobState.QUEUED


def test_preparing_reserves_memory_and_waits_for_it(simulated):
    simulated.add_worker("w1", memory=PREPARE_BYTES + 1)
    first, second = (simulated.add_job(JobState.PREPARING) for _ in range(2))
    simulated.schedule()

    assert (len(simulated.ranks_of(first)), simulated.worker("w1").free.memory_bytes) == (1, 1)
    assert simulated.job(second).reason.code == "waiting_to_prepare"


ALL_MEMORY = {"memory_per_rank": 4 << 30}


def test_a_backlog_that_fills_memory_delays_only_its_own_projects_preparing(simulated):
    simulated.add_worker("w1", memory=4 << 30)
    simulated.add_jobs([1000, 1000], resources=ALL_MEMORY)
    own = simulated.add_job(JobState.PREPARING)
    simulated.schedule()
    urgent = simulated.add_job(JobState.PREPARING, priority=1)
    other = simulated.add_job(JobState.PREPARING)
    with simulated.db.write() as session:
        session.execute(update(Job).where(Job.id == other).values(project="other"))
    simulated.schedule()

    assert [len(simulated.ranks_of(job_id)) for job_id in (own, urgent, other)] == [0, 1, 1]


@pytest.mark.parametrize(("priority", "outcome"), [(0, None), (1, "preempted")])
def test_a_job_that_needs_preparings_memory_waits_for_it_or_preempts_it(
    simulated, priority, outcome
):
    simulated.add_worker("w1", memory=4 << 30)
    preparing = simulated.add_job(JobState.PREPARING)
    simulated.start(preparing)
    large = simulated.add_job(priority=priority, resources=ALL_MEMORY)
    later = simulated.add_job(JobState.PREPARING)
    for _ in range(2):
        simulated.schedule()

    assert simulated.outcomes(preparing) == [(outcome, False)]
    assert (simulated.job(large).reason.code, simulated.ranks_of(later)) == ("making_room", [])
