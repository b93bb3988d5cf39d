"""Fixtures for tests that inject a fault into a running job.

A typical test calls `start_job()`, kills or freezes a process, and then checks with
`assert_matches_reference` that the job still produced the model of `reference`.
"""

import pytest

from tests.support.clusters import Production
from tests.support.jobs import wait_for
from tests.support.tables import mixed, spec_for
from tests.support.waiting import until

HEARTBEAT_TIMEOUT_SECONDS = 6
ROUNDS = 600


@pytest.fixture(scope="module")
def _module_cluster(tmp_path_factory, postgres, redis, s3):
    """One cluster for each test module, with short timeouts so that faults are detected quickly."""
    settings = {
        "heartbeat_timeout_seconds": HEARTBEAT_TIMEOUT_SECONDS,
        "progress_timeout_seconds": 8,
    }
    folder = tmp_path_factory.mktemp("breakable")
    with Production(folder, postgres, redis, s3, workers=3, cpus=1, **settings) as cluster:
        yield cluster


@pytest.fixture
def cluster(_module_cluster):
    """An idle cluster of three 1-CPU workers, repaired after the previous test's faults."""
    cluster = _module_cluster
    if cluster.processes["api"].poll() is not None:
        cluster.start_api()
    for job in cluster.client.jobs():
        if not job.state.is_final:
            cluster.client.cancel(job.id)
    for name in ("w1", "w2", "w3"):
        if cluster.processes[name].poll() is not None:
            cluster.start_worker(name)
        cluster.client.undrain(name)
    until(lambda: len(cluster.alive_workers()) == 3, "all workers are alive")
    cluster.wait_until_idle()
    return cluster


@pytest.fixture(scope="module")
def spec(_module_cluster):
    """A two-rank job that checkpoints every 20 rounds, and runs long enough to be interrupted."""
    return spec_for(
        _module_cluster.client.upload(mixed()).uri,
        rounds=ROUNDS,
        params={"max_depth": 3, "eta": 0.05, "colsample_bynode": 0.8},
        data={"validation_fraction": 0.2},
        checkpoint={"every_rounds": 20},
    )


@pytest.fixture(scope="module")
def reference(_module_cluster, spec):
    """A finished job that ran `spec` with no fault."""
    return _module_cluster.train(spec)


@pytest.fixture
def start_job(cluster, spec, reference):
    """A function that submits `spec` and returns the job once it has a checkpoint.

    Its keywords replace top-level fields of the spec.
    """

    def submit(**changes):
        job = cluster.client.submit(spec | changes)
        return wait_for(
            cluster, job, lambda _: any(cluster.client.checkpoints(job.id)), "a checkpoint"
        )

    return submit
