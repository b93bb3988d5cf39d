import pytest

from tests.support.clusters import Production
from tests.support.jobs import wait_for
from tests.support.tables import mixed, spec_for
from tests.support.waiting import until

LEASE_SECONDS = 6
ROUNDS = 600


@pytest.fixture(scope="module")
def _breakable(tmp_path_factory, postgres, redis, s3):
    settings = {"heartbeat_timeout_seconds": LEASE_SECONDS, "progress_timeout_seconds": 8}
    folder = tmp_path_factory.mktemp("breakable")
    with Production(folder, postgres, redis, s3, workers=3, cpus=1, **settings) as cluster:
        yield cluster


@pytest.fixture
def cluster(_breakable):
    """Three workers of one CPU, with whatever the last test broke put right."""
    cluster = _breakable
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
def spec(_breakable):
    return spec_for(
        _breakable.client.upload(mixed()).uri,
        rounds=ROUNDS,
        params={"max_depth": 3, "eta": 0.05, "colsample_bynode": 0.8},
        data={"validation_fraction": 0.2},
        checkpoint={"every_rounds": 20},
    )


@pytest.fixture(scope="module")
def twin(_breakable, spec):
    return _breakable.train(spec)


@pytest.fixture
def start(cluster, spec, twin):
    """Submit the twin's job, and return it once it has a checkpoint."""

    def submit(**changes):
        job = cluster.client.submit(spec | changes)
        return wait_for(
            cluster, job, lambda _: any(cluster.client.checkpoints(job.id)), "a checkpoint"
        )

    return submit
