"""Pools against a real database and scheduler: where jobs run, and how many workers they bring."""

import json
from datetime import timedelta

import pytest
from sqlalchemy import select, update

from boostyard import BoostyardError, TrainSpec
from boostyard.views import JobState
from boostyard_app.access.callers import OWNER
from boostyard_app.cluster import pool_records, pool_views, workers
from boostyard_app.common.messages import Gpu
from boostyard_app.common.settings import Settings, load_settings
from boostyard_app.db.database import now
from boostyard_app.db.tables import Attempt, Job, PoolRecord, Project, Worker
from boostyard_app.execution import ranks
from boostyard_app.jobs.submission import Submission

GIB = 2**30
CPU = {"cpus": 2, "memory": "64GiB", "max_workers": 4}
GPU = CPU | {"gpus": 1, "gpu_memory": "24GiB"}
WHOLE = {"cpus_per_rank": 2}


def declare(simulated, is_starting=True, **pools):
    pool_records.refresh(simulated.db, Settings(pools=pools).pools, is_starting=is_starting)


def desired(simulated):
    return {pool.name: pool.desired_workers for pool in pool_views.all_pools(simulated.db)}


def reason(simulated, job_id):
    simulated.schedule()
    return simulated.job(job_id).reason.code


def change(simulated, table, **values):
    with simulated.db.write() as session:
        session.execute(update(table).values(**values))


def age(simulated, column, **delta):
    with simulated.db.read() as session:
        long_ago = now(session) - timedelta(**delta)
    change(simulated, PoolRecord, **{column: long_ago})


def submit(simulated, **resources):
    spec = TrainSpec(data={"train": "file:///d/x", "label": "y"}, resources=resources)
    return Submission(simulated.db, None, Settings(data_roots=["/d"]), OWNER, None).submit(spec).id


def test_an_auto_job_waits_for_the_size_that_its_pool_can_reach(simulated):
    declare(simulated, cpu=CPU | {"memory": "4GiB", "max_workers": 3})
    (job_id,) = simulated.add_jobs([40_000_000])
    for number in range(3):
        assert reason(simulated, job_id) == "waiting_for_workers"
        assert desired(simulated) == {"cpu": 3}
        simulated.add_worker(f"w{number}", memory=4 * GIB, pool="cpu")
    simulated.schedule()

    resources = simulated.job(job_id).resources
    assert (resources.ranks, resources.cpus_per_rank, resources.external_memory) == (3, 2, False)
    assert desired(simulated) == {"cpu": 3}


def test_a_job_is_prepared_and_run_only_in_the_pool_that_it_names(simulated):
    declare(simulated, a=CPU, b=CPU)
    simulated.add_worker("in-a", pool="a")
    unprepared = [submit(simulated, pool="b") for _ in range(3)]
    queued, elsewhere = simulated.add_job(resources={"pool": "b"}), submit(simulated)
    assert {reason(simulated, each) for each in (*unprepared, queued)} == {"waiting_for_workers"}
    assert [rank.worker for rank in simulated.ranks_of(elsewhere)] == ["in-a"]

    simulated.add_worker("in-b", pool="b")
    assert reason(simulated, unprepared[2]) == "waiting_to_prepare"
    for job_id in (unprepared[0], queued):
        assert [rank.worker for rank in simulated.ranks_of(job_id)] == ["in-b"]
    assert desired(simulated) == {"a": 1, "b": 2}


@pytest.mark.parametrize("state", [JobState.PREPARING, JobState.QUEUED])
@pytest.mark.parametrize(("gpus", "expected"), [(0, (1, 0)), (1, (0, 1))])
def test_a_job_without_a_pool_wakes_only_a_pool_of_its_kind(simulated, state, gpus, expected):
    declare(simulated, z=CPU, a=GPU)
    job_id = simulated.add_job(state, resources={"gpus_per_rank": gpus})
    assert desired(simulated) == dict(zip("za", expected, strict=True))
    assert reason(simulated, job_id) == "waiting_for_workers"


def test_a_job_is_not_placed_on_gpus_too_small_for_the_size_it_got_in_its_home(simulated):
    declare(
        simulated,
        large=GPU | {"max_workers": 1},
        small=GPU | {"gpu_memory": "2GiB", "max_workers": 1},
    )
    gpu = Gpu(number=0, uuid="GPU-0", memory_bytes=2 * GIB)
    simulated.add_worker("w", gpus=[gpu], pool="small")
    (job_id,) = simulated.add_jobs([50_000_000], resources={"gpus_per_rank": 1})
    assert reason(simulated, job_id) == "waiting_for_workers"
    assert desired(simulated) == {"large": 1, "small": 0}


@pytest.mark.parametrize(
    ("resources", "code"),
    [
        ({"ranks": 5, **WHOLE}, "exceeds_pool"),
        ({"gpus_per_rank": 1}, "exceeds_pool"),
        ({"ranks": 4, **WHOLE}, "exceeds_quota"),
        ({"pool": "removed"}, "unknown_pool"),
    ],
)
def test_a_job_that_could_never_fit_adds_nothing_and_says_why(simulated, resources, code):
    declare(simulated, cpu=CPU)
    change(simulated, Project, cpus=6)
    assert reason(simulated, simulated.add_job(resources=resources)) == code
    assert desired(simulated) == {"cpu": 0}


def test_a_quota_limits_the_workers_that_a_queue_brings(simulated):
    declare(simulated, cpu=CPU)
    simulated.add_jobs([1000] * 20)
    assert desired(simulated) == {"cpu": 4}
    change(simulated, Project, cpus=3)
    simulated.add_worker("w", pool="cpu")
    simulated.schedule()
    assert desired(simulated) == {"cpu": 2}


def test_small_jobs_fill_one_worker_and_leave_the_other_idle(simulated):
    for name in "ab":
        simulated.add_worker(name)
    for _ in range(2):
        simulated.add_job()
        simulated.schedule()
    assert [simulated.worker(name).busy for name in "ab"] == [True, False]
    pool = pool_views.get_pool(simulated.db, "default")
    assert (pool.desired_workers, pool.workers, pool.busy_workers) == (1, 2, 1)


def test_a_drained_worker_is_replaced_while_there_is_work(simulated):
    declare(simulated, cpu=CPU)
    simulated.add_worker("w", pool="cpu")
    workers.set_draining(simulated.db, "w", True)
    assert desired(simulated) == {"cpu": 0}
    simulated.add_job()
    assert desired(simulated) == {"cpu": 2}


def test_an_avoided_worker_is_replaced_while_there_is_work(simulated):
    declare(simulated, cpu=CPU)
    simulated.add_worker("w", pool="cpu")
    simulated.fail(simulated.add_job(), "worker_disk_failed")
    assert desired(simulated) == {"cpu": 2}


def test_a_backlog_in_another_pool_does_not_let_small_jobs_starve_a_gang(simulated):
    for pool in "ab":
        simulated.add_worker(pool, pool=pool)
    first = simulated.add_job(resources={"pool": "b"})
    simulated.add_jobs([1000] * 3, resources={"pool": "a"})
    simulated.schedule()
    gang = simulated.add_job(resources={"pool": "b", "ranks": 2})
    later = simulated.add_job(resources={"pool": "b"})
    simulated.schedule()

    with simulated.db.read() as session:
        passed = dict(session.execute(select(Attempt.job_id, Attempt.backfilled_past)).all())
    assert (passed[first], passed[later]) == (None, simulated.job(gang).seq)


def test_a_real_workers_size_wins_until_the_declared_size_changes(simulated):
    declare(simulated, cpu=CPU | {"cpus": 8})
    job_id = simulated.add_job(resources={"cpus_per_rank": 8})
    assert desired(simulated) == {"cpu": 1}
    info, _ = simulated.add_worker("w", cpus=4, pool="cpu")
    assert (reason(simulated, job_id), desired(simulated)) == ("exceeds_pool", {"cpu": 0})
    workers.deregister(simulated.db, info)
    declare(simulated, cpu=CPU | {"cpus": 8})
    assert desired(simulated) == {"cpu": 0}

    info, _ = simulated.add_worker("w", cpus=4, pool="cpu")
    declare(simulated, cpu=CPU | {"cpus": 16})
    workers.deregister(simulated.db, info)
    assert desired(simulated) == {"cpu": 1}


def test_a_missing_gpu_does_not_keep_a_pool_asleep_for_ever(simulated):
    declare(simulated, gpu=GPU)
    workers.deregister(simulated.db, simulated.add_worker("broken", pool="gpu")[0])
    simulated.add_job(resources={"gpus_per_rank": 1})
    assert desired(simulated) == {"gpu": 0}
    age(simulated, "seen_at", hours=2)
    declare(simulated, is_starting=False, gpu=GPU)
    assert desired(simulated) == {"gpu": 1}


def test_a_worker_with_a_broken_gpu_is_replaced_if_another_has_all_its_gpus(simulated):
    declare(simulated, gpu=GPU | {"gpus": 1, "max_workers": 4})
    simulated.add_worker("broken", pool="gpu")
    simulated.add_worker("good", gpus=[Gpu(number=0, uuid="G", memory_bytes=16 * GIB)], pool="gpu")
    job_id = simulated.add_job(resources={"ranks": 2, "gpus_per_rank": 1})
    assert reason(simulated, job_id) == "waiting_for_workers"
    assert desired(simulated) == {"gpu": 3}


def test_an_undeclared_pool_is_remembered_and_a_removed_one_is_not(simulated):
    declare(simulated, removed=CPU)
    infos = [simulated.add_worker(name, pool=name)[0] for name in ("removed", "spot")]
    declare(simulated)
    for info in infos:
        workers.deregister(simulated.db, info)
    simulated.add_job(resources={"ranks": 3, **WHOLE})
    assert desired(simulated) == {"spot": 3}


def test_the_newest_replicas_declaration_holds_for_as_long_as_it_is_confirmed(simulated):
    declare(simulated, old=CPU)
    declare(simulated, new=CPU | {"min_workers": 2})
    declare(simulated, is_starting=False, old=CPU)
    assert desired(simulated) == {"new": 2}
    age(simulated, "confirmed_at", minutes=2)
    declare(simulated, is_starting=False, old=CPU)
    assert desired(simulated) == {"old": 0}


def test_an_unknown_pool_is_refused_and_no_pool_is_left_out_of_the_stored_spec(simulated):
    declare(simulated, large=CPU)
    with pytest.raises(BoostyardError, match=r"resources.pool.*Did you mean 'large'"):
        submit(simulated, pool="larg")
    assert "pool" not in simulated.job(submit(simulated)).spec["resources"]


def test_an_older_worker_is_in_the_default_pool_and_gets_no_job_that_names_one(simulated):
    simulated.add_worker("w", pool="cpu")
    change(simulated, Worker, incarnation="older")
    assert simulated.worker("w").pool == "default"
    assert reason(simulated, submit(simulated, pool="default")) == "needs_newer_worker"


def test_a_worker_declines_a_job_that_an_older_scheduler_placed_outside_its_pool(simulated):
    simulated.add_worker("w")
    job_id = simulated.add_job()
    simulated.schedule()
    change(simulated, Job, pool="other")
    (rank,) = simulated.ranks_of(job_id)
    assert ranks.claim(simulated.db, rank.incarnation, rank.id) is None
    assert simulated.outcomes(job_id) == [("format_newer", False)]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("POOL", "Big_one", "BOOSTYARD_POOL: .*lower-case"),
        ("POOLS", "cpu=8", "BOOSTYARD_POOLS: it is not JSON"),
        ("POOLS", json.dumps({"cpu": {"cpus": 8}}), "BOOSTYARD_POOLS: cpu.memory: Field required"),
        ("POOLS", json.dumps({"cpu": CPU | {"min_workers": 5}}), "cpu: min_workers is more"),
    ],
)
def test_a_bad_setting_names_its_cause(monkeypatch, name, value, message):
    monkeypatch.setenv(f"BOOSTYARD_{name}", value)
    monkeypatch.setattr("boostyard_app.common.settings.configure_logging", lambda level: None)
    with pytest.raises(BoostyardError, match=message):
        load_settings()
