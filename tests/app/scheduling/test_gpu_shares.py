"""Fractions of a GPU, through the real scheduler and database."""

import json

import pytest
from pydantic import ValidationError
from sqlalchemy import delete, select, update

from boostyard import EvaluateSpec, PredictSpec, TrainSpec, TuneSpec
from boostyard.views import Notice
from boostyard_app.access import projects
from boostyard_app.cluster.cluster_metrics import ClusterMetrics
from boostyard_app.common import messages
from boostyard_app.common.gpu_shares import GPU_UNITS
from boostyard_app.db.database import now
from boostyard_app.db.tables import ExitingRank, Job, Project, Worker, WorkerFault
from boostyard_app.execution import exiting_ranks
from boostyard_app.jobs import submission
from boostyard_app.kinds.footprint import gpu_bytes_per_rank
from boostyard_app.kinds.train import TrainKind
from boostyard_app.kinds.tune import TuneKind
from boostyard_app.scheduling import placement, scheduler, trial_sizing
from tests.app.scheduling.test_handover import FINISHED, IDLE, add_trial, finish
from tests.support.simulation import SimulatedCluster

DATA = {"train": "s3://lake/x", "label": "y"}
OUT_OF_MEMORY = messages.Failed(error=Notice(code="gpu_out_of_memory", message="It is full."))


def add_gpus(simulated, count, name="w", cpus=16, gib=16, is_shareable=True):
    fields = {"memory_bytes": gib << 30, "is_shareable": is_shareable}
    gpus = [messages.Gpu(number=at, uuid=f"GPU-{at}", **fields) for at in range(count)]
    simulated.add_worker(name, cpus, gpus=gpus)


def asking(fraction, **fields):
    return {"resources": {"gpus_per_rank": fraction}, **fields}


def place(simulated, *fractions):
    """Add a job for each fraction, run a pass, and return the jobs' ids."""
    job_ids = [simulated.add_job(**asking(fraction)) for fraction in fractions]
    simulated.schedule()
    return job_ids


def gpus_of(simulated, job_ids):
    """Return each job's GPU number, or the code of its reason for waiting."""
    return [
        int(ranks[0].gpu[-1])
        if (ranks := simulated.ranks_of(job_id))
        else simulated.job(job_id).reason.code
        for job_id in job_ids
    ]


def size_of(rows, width=28):
    widths = {"features": width, "row_cells": width}
    return messages.DataSize(train_rows=rows, eval_rows=0, outputs=1, **widths)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (TrainSpec, {"data": DATA, "params": {"device": "cuda"}}),
        (PredictSpec, {"data": {"input": "s3://lake/x"}, "model": "job_a"}),
        (EvaluateSpec, {"model": "job_a"}),
    ],
)
def test_a_fraction_means_one_rank(kind, fields):
    resources = kind(**fields, **asking(0.25)).resources
    assert (resources.ranks, resources.gpus_per_rank) == (1, 0.25)
    for several in ({"ranks": 2}, {"min_ranks": 2}):
        with pytest.raises(ValidationError, match="NCCL cannot have two ranks on one device"):
            kind(**fields, resources={"gpus_per_rank": 0.5, **several})


@pytest.mark.parametrize("bad", [-0.5, 0.001, 1.5, 2, True, "0.5", float("nan")])
def test_other_amounts_are_refused(bad):
    with pytest.raises(ValidationError, match=r"a fraction of one GPU from 0\.01"):
        TrainSpec(data=DATA, **asking(bad))


@pytest.mark.parametrize("whole", [0, 0.0, 1, 1.0])
def test_a_spec_without_a_fraction_is_stored_as_older_releases_read_it(whole):
    stored = TuneSpec(train={"data": DATA, **asking(whole)}, folds=2).model_dump(mode="json")
    assert json.dumps(stored["train"]["resources"]["gpus_per_rank"]) == str(int(whole))
    assert "share_gpus" not in stored


@pytest.mark.parametrize("in_one_pass", [True, False])
def test_shares_are_placed_by_device(simulated, in_one_pass):
    add_gpus(simulated, 3)
    fractions = [0.6, 0.5, 1, 0.6, 1, 0.25, 0.4, 0.25]
    batches = [fractions] if in_one_pass else [[each] for each in fractions]
    job_ids = [job_id for batch in batches for job_id in place(simulated, *batch)]

    waits = "waiting_for_resources"
    assert gpus_of(simulated, job_ids) == [0, 1, 2, waits, waits, 0, 1, waits]
    assert "1 rank of 1 CPU, 0.6 of a GPU and" in simulated.job(job_ids[3]).reason.message


@pytest.mark.parametrize("on_postgres", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_views_keep_their_integers_and_add_the_fractions(simulated, on_postgres, request):
    if on_postgres:
        simulated = SimulatedCluster(request.getfixturevalue("postgres").new_database())
    add_gpus(simulated, 2)
    job_id, _ = place(simulated, 0.25) + place(simulated, 0.5)

    worker, resources = simulated.worker("w"), simulated.job(job_id).resources
    assert (worker.free.gpus, worker.free_gpu_shares) == (1, [0.25])
    assert (resources.gpus_per_rank, resources.gpu_share) == (1, 0.25)
    with simulated.db.read() as session:
        usage = projects._view(session, session.scalar(select(Project))).usage
    assert (usage.gpus, usage.exact_gpus) == (1, 0.75)
    metrics = {metric.name: metric.samples for metric in ClusterMetrics(simulated.db).collect()}
    reserved = {each.labels["resource"]: each.value for each in metrics["boostyard_reserved"]}
    assert reserved["gpus"] == 0.75


def test_a_quota_counts_shares_exactly_across_devices(simulated):
    add_gpus(simulated, 4)
    with simulated.db.write() as session:
        session.execute(update(Project).values(gpus=2))
    job_ids = place(simulated, 0.7, 0.6, 0.5, 0.25, 0.2)
    assert gpus_of(simulated, job_ids) == [0, 1, 2, "waiting_for_quota", 0]


def test_gpu_seconds_count_the_share(simulated):
    add_gpus(simulated, 1)
    claim = simulated.start(simulated.add_job(**asking(0.25)))
    simulated.report(claim, FINISHED, IDLE)
    job = simulated.job(claim.job_id)
    assert job.gpu_seconds == pytest.approx(job.cpu_seconds / 4) and job.gpu_seconds > 0


def test_a_whole_gpu_preempts_the_shares_of_one_device_only(simulated):
    add_gpus(simulated, 2)
    shares = place(simulated, 0.5, 0.5, 0.5, 0.5)
    urgent = simulated.add_job(**asking(1, priority=1))
    for _ in range(2):
        simulated.schedule()
    assert gpus_of(simulated, [urgent, *shares]) == [1, 0, 0, *["waiting_for_resources"] * 2]


def test_a_gpu_that_empties_during_a_pass_is_not_given_out_twice(simulated, monkeypatch):
    add_gpus(simulated, 2)
    claim, real_place = simulated.start(simulated.add_job(**asking(0.5))), placement.place
    job_ids = [simulated.add_job(**asking(fraction)) for fraction in (1, 0.5)]

    def place_slowly(*arguments):
        simulated.report(claim, FINISHED, IDLE)
        return real_place(*arguments)

    monkeypatch.setattr(placement, "place", place_slowly)
    scheduler.schedule(simulated.db)
    assert gpus_of(simulated, job_ids) == [1, 0]


@pytest.mark.parametrize(("by_old_replica", "placed"), [(False, 0), (True, "making_room")])
def test_a_deleted_jobs_rank_keeps_its_share(simulated, by_old_replica, placed):
    add_gpus(simulated, 1)
    deleted, _ = place(simulated, 0.5, 0.25)
    with simulated.db.write() as session:
        exiting_ranks.keep_reservations(session, Job.id == deleted, now(session))
        session.execute(delete(Job).where(Job.id == deleted))
        if by_old_replica:
            session.execute(update(ExitingRank).values(gpu_share=None))
    assert gpus_of(simulated, place(simulated, 0.25, 0.5)) == [placed, "making_room"]


def test_a_share_avoids_workers_that_cannot_share(simulated):
    add_gpus(simulated, 1, "old", is_shareable=False)
    (job_id,) = place(simulated, 0.5)
    assert simulated.job(job_id).reason == placement.NO_SHAREABLE_GPUS
    add_gpus(simulated, 1, "young")
    simulated.schedule()
    assert [rank.worker for rank in simulated.ranks_of(job_id)] == ["young"]


@pytest.mark.parametrize(("fraction", "preparers"), [(0.5, []), (1, ["old"])])
def test_an_old_worker_is_not_sent_a_fraction_to_prepare(simulated, fraction, preparers):
    simulated.add_worker("old")
    sweep = Job(
        id="job_sweep", project="default", inputs=messages.Inputs(data_roots=[], uploads={})
    )
    with simulated.db.write() as session:
        session.execute(update(Worker).values(deferring_incarnation=""))
        job = submission.new_child_job(session, sweep, "job_a", [], may_be_pruned=False)
        spec = TrainSpec(data=DATA, **asking(fraction))
        submission.store_child_job(session, job, spec, now(session))
    simulated.schedule()
    assert [rank.worker for rank in simulated.ranks_of("job_a")] == preparers


@pytest.mark.parametrize(
    ("rows", "params", "share", "cpus", "warning"),
    [
        (1_000_000, {}, 0.25, 4, None),
        (40_000_000, {}, 0.49, 7, "reserves 0.49 of a GPU, and not the 0.25"),
        (1_000_000, {"max_depth": 12, "max_bin": 2048}, 0.52, 8, "estimated memory does not fit"),
        (200_000_000, {}, None, 16, "a whole GPU, and not the 0.25"),
    ],
)
def test_a_share_that_cannot_hold_its_job_is_raised(simulated, rows, params, share, cpus, warning):
    add_gpus(simulated, 1)
    (job_id,) = simulated.add_jobs([rows], **asking(0.25, params=params))
    simulated.schedule()

    job = simulated.job(job_id)
    assert (job.resources.gpu_share, job.resources.cpus_per_rank) == (share, cpus)
    assert [warning in each.message for each in job.warnings] == ([True] if warning else [])


def test_a_trials_gpu_memory_includes_the_folds_that_its_process_keeps():
    def needed(folds):
        sweep = TuneSpec(train={"data": DATA, **asking(1)}, folds=folds)
        demand = TuneKind().trial_demand(sweep, sweep.trial({}), size_of(10_000))
        return gpu_bytes_per_rank(demand.in_memory, 1)

    assert needed(5) - needed(2) >= 3 * 10_000 * 28


@pytest.mark.parametrize(
    ("later", "takes_over"),
    [
        (asking(0.25, params={"max_depth": 4}), True),
        (asking(0.5), False),
        (asking(1), False),
    ],
)
def test_a_trial_takes_over_only_the_share_that_it_asks_for(simulated, later, takes_over):
    add_gpus(simulated, 1)
    claim = simulated.start(add_trial(simulated, **asking(0.25)))
    add_trial(simulated, **later)
    assignment = finish(simulated, claim)

    assert (assignment and assignment.gpu_share) == (GPU_UNITS // 4 if takes_over else None)
    assert simulated.worker("w").free_gpu_shares == ([0.75] if takes_over else [])


def test_a_trial_that_outgrows_the_share_does_not_take_it_over(simulated):
    add_gpus(simulated, 1, gib=5)
    resources = {"gpus_per_rank": 0.25, "memory_per_rank": "8GiB"}
    claim = simulated.start(add_trial(simulated, resources=resources))
    add_trial(simulated, resources=resources, params={"max_depth": 12, "max_bin": 1000})
    assert finish(simulated, claim) is None


def test_a_full_shared_gpu_fails_the_job_with_advice_and_blames_no_worker(simulated):
    add_gpus(simulated, 1)
    claim = simulated.start(simulated.add_job(**asking(0.25)))
    simulated.report(claim, OUT_OF_MEMORY, IDLE)

    error = simulated.job(claim.job_id).error
    assert error.code == "gpu_out_of_memory" and "Raise resources.gpus_per_rank" in error.message
    assert simulated.db.fetch_all(select(WorkerFault.id)) == []


def test_a_trial_that_shares_by_default_restarts_on_a_whole_gpu_if_it_is_full(simulated):
    add_gpus(simulated, 1)
    job_id = add_trial(simulated, **asking(1, max_restarts=0))
    demand = simulated.job(job_id).demand.model_copy(update={"gpu_share": GPU_UNITS // 4})
    with simulated.db.write() as session:
        session.execute(update(Job).values(demand=demand))
    simulated.report(simulated.start(job_id), OUT_OF_MEMORY, IDLE)
    simulated.schedule()

    assert simulated.outcomes(job_id) == [("shared_gpu_full", False), (None, False)]
    assert [(rank.gpu, rank.gpu_share) for rank in simulated.ranks_of(job_id)] == [("GPU-0", None)]


@pytest.mark.parametrize(
    ("worker", "rows", "parallel_jobs", "resources", "trials_per_gpu"),
    [
        ({}, 1_000_000, 24, {}, 4),
        ({}, 1_000_000, 5, {}, 3),
        ({}, 1_000_000, 2, {}, 1),
        ({}, 10_000_000, 24, {}, 1),
        ({"gib": 6}, 1_000_000, 24, {}, 2),
        ({"cpus": 4}, 1_000_000, 24, {}, 2),
        ({}, 1_000_000, 24, {"cpus_per_rank": 8}, 1),
        ({}, 1_000_000, 24, {"ranks": 2}, 1),
        ({"is_shareable": False}, 1_000_000, 24, {}, 1),
    ],
)
def test_how_many_trials_share_a_gpu(
    simulated, worker, rows, parallel_jobs, resources, trials_per_gpu
):
    add_gpus(simulated, 2, **worker)
    spec = TrainSpec(data=DATA, resources={"gpus_per_rank": 1, **resources})
    demand = TrainKind().demand(spec, size_of(rows))
    with simulated.db.read() as session:
        room = trial_sizing.room_for(session, "default", demand, parallel_jobs, True)

    assert (room.gpu_share or GPU_UNITS) * trials_per_gpu == GPU_UNITS
    assert room.free_gangs * resources.get("ranks", 1) == 2 * trials_per_gpu
