"""The test plays the autoscaler: it starts and stops real workers as `desired_workers` says."""

import asyncio
import itertools
import json

import pytest
from sqlalchemy import select

from boostyard import AsyncClient, BoostyardError
from boostyard_app.db.tables import Job
from tests.support.clusters import Production
from tests.support.faults import frozen
from tests.support.jobs import ENDLESS, children_of, outcomes, rounds_trained_when_requeued
from tests.support.reservations import database_of
from tests.support.tables import numbers, put_frame, spec_for
from tests.support.waiting import until

POOLS = {"cpu": {"cpus": 1, "memory": "4GiB", "max_workers": 3}}
TRIAL_ROUNDS = 2000


class Autoscaler:
    def __init__(self, cluster):
        self.cluster, self.names, self.figures = cluster, [], []
        self._numbers = itertools.count(1)

    def remove(self, name):
        self.names.remove(name)
        self.cluster.processes[name].terminate()
        assert self.cluster.processes[name].wait() == 0

    def follow_until(self, condition, what, ceiling=3):
        """Keep the pool at its desired size, or at `ceiling` if that is lower."""

        def step():
            desired = self.cluster.client.pool("cpu").desired_workers
            if self.figures[-1:] != [desired]:
                self.figures.append(desired)
            started = [
                f"w{next(self._numbers)}" for _ in range(min(desired, ceiling) - len(self.names))
            ]
            for name in started:
                self.cluster.spawn_worker(name, "--pool", "cpu", "--memory", "4GiB")
            for name in started:
                self.cluster.wait_for_log(name, "worker ready")
            self.names += started
            while len(self.names) > min(desired, ceiling):
                workers = self.cluster.alive_workers()
                self.remove(min(self.names, key=lambda name: workers[name].busy))
            return condition()

        return until(step, what, timeout=400)

    def finish(self, job, ceiling=3):
        """Follow until the job has ended and the pool is empty. Return the succeeded job."""
        client = self.cluster.client
        self.follow_until(
            lambda: client.job(job.id).state.is_final and not self.names, "it is over", ceiling
        )
        return client.wait(job.id)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres, redis, s3):
    folder, pools = tmp_path_factory.mktemp("autoscaling"), json.dumps(POOLS)
    with Production(folder, postgres, redis, s3, workers=0, cpus=1, pools=pools) as cluster:
        yield cluster


@pytest.mark.slow
def test_a_gang_brings_its_workers_outlives_a_busy_one_and_leaves_none(cluster):
    client, scaler = cluster.client, Autoscaler(cluster)
    assert client.pool("cpu").desired_workers == 0
    spec = spec_for(put_frame(cluster, numbers()), ranks=3, rounds=ENDLESS, max_restarts=0)
    job = client.submit(spec)
    scaler.follow_until(lambda: client.job(job.id).progress.done, "it trains")
    assert 'boostyard_pool_desired_workers{pool="cpu"} 3.0' in cluster.http.get("/metrics").text

    scaler.remove(scaler.names[0])
    trained = rounds_trained_when_requeued(cluster, job)
    scaler.follow_until(lambda: client.job(job.id).progress.done > trained, "it trains again")
    client.stop(job.id)
    job = scaler.finish(job)

    assert outcomes(job) == ["drained", "succeeded"]
    assert job.attempts[1].start_round == trained
    assert [len({rank.worker for rank in each.ranks}) for each in job.attempts] == [3, 3]
    assert scaler.figures == [1, 3, 0]
    assert client.pool("cpu").workers == 0


@pytest.mark.slow
def test_a_sweep_whose_pool_shrinks_midway_gives_the_same_best_model(cluster):
    client, scaler = cluster.client, Autoscaler(cluster)
    train = spec_for(
        put_frame(cluster, numbers()),
        ranks="auto",
        rounds=TRIAL_ROUNDS,
        params={"subsample": 0.8},
        data={"validation_fraction": 0.2},
        resources={"pool": "cpu"},
    )
    space = {"eta": {"uniform": [0.01, 0.1]}}
    search = {"search": "random", "pruner": "none", "trials": 5, "parallel_trials": 2}
    spec = {"kind": "tune", "train": train, "space": space, **search}

    shrunk = client.submit(spec)

    def young_trial():
        """Return a trial that has most of its rounds to go, if two workers are up."""
        trials = children_of(cluster, shrunk) if len(scaler.names) == 2 else []
        return next((job for job in trials if 0 < job.progress.done < TRIAL_ROUNDS / 3), None)

    trial = scaler.follow_until(young_trial, "a trial trains on one of two workers")
    (rank,) = client.job(trial.id).attempts[-1].ranks
    # The trial is frozen until its worker drains, so that it cannot finish first.
    with frozen(rank.pid):
        cluster.processes[rank.worker].terminate()
        until(lambda: rank.worker not in cluster.alive_workers(), "its worker drains")
    assert cluster.processes[rank.worker].wait() == 0
    scaler.names.remove(rank.worker)
    shrunk = scaler.finish(shrunk, ceiling=1)
    assert scaler.figures == [1, 2, 1, 0]
    assert outcomes(client.job(trial.id)) == ["drained", "succeeded"]

    undisturbed = scaler.finish(client.submit(spec))
    models = [cluster.http.get(f"/v1/jobs/{job.id}/model") for job in (shrunk, undisturbed)]
    assert models[0].status_code == 200
    assert models[0].content == models[1].content


def test_a_job_is_not_resumed_into_a_pool_that_is_gone(embedded):
    client = embedded.client
    spec = spec_for(put_frame(embedded, numbers(100)), ranks=1, rounds=ENDLESS)
    job = client.submit(spec | {"checkpoint": {"every_rounds": 5}})
    until(lambda: list(client.checkpoints(job.id)), "it has a checkpoint")
    client.cancel(job.id)
    with database_of(embedded).write() as session:
        row = session.scalars(select(Job).where(Job.id == job.id)).one()
        row.spec = row.spec | {"resources": {"pool": "removed"}}
    with pytest.raises(BoostyardError, match="There is no pool 'removed'"):
        client.resume(job.id)


def test_the_clients_show_the_default_pool_and_run_a_job_in_it(embedded, tmp_path):
    async def read():
        async with AsyncClient(embedded.url) as client:
            return [pool.name async for pool in client.pools()], await client.pool("default")

    names, pool = asyncio.run(read())
    assert (names, pool.workers, pool.cpus, pool.max_workers) == (["default"], 1, 4, None)
    assert embedded.run("pools", "--url", embedded.url).stdout.split()[9] == "default"
    with pytest.raises(BoostyardError, match="Did you mean 'default'"):
        embedded.client.pool("defalt")

    numbers(100).to_csv(tmp_path / "rows.csv", index=False)
    train = ["train", tmp_path / "rows.csv", "--label", "y", "--rounds", 2, "--url", embedded.url]
    assert "--pool: There is no pool 'gpu'" in embedded.run(*train, "--pool", "gpu").stderr
    assert embedded.run(*train, "--pool", "default").returncode == 0
