"""Fixtures that every test can use: throw-away servers and running Boostyard clusters.

Most tests take `embedded`, `service` or `closed`, and call the API through its `client` (the SDK)
or its `http`. These clusters are shared, so a test must cancel any job that it leaves running. A
test that kills a worker or needs other settings starts its own cluster: see `tests/support`.
"""

import os
from pathlib import Path

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

import pytest
from hypothesis import settings

from tests.support import servers
from tests.support.clusters import Embedded, Production
from tests.support.receivers import Receiver
from tests.support.teams import FIRST_KEY

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres():
    """A shared PostgreSQL server. `new_database()` returns the URL of an empty database on it."""
    with servers.Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    """A shared Redis server, at its `url`."""
    with servers.Redis() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    """A shared S3 server (SeaweedFS) with one bucket. `filesystem` reads and writes its objects."""
    with servers.S3() as server:
        yield server


@pytest.fixture(scope="session")
def gcs():
    """A shared emulator of Google Cloud Storage, with one bucket."""
    with servers.Gcs() as server:
        yield server


@pytest.fixture(scope="session")
def azurite():
    """A shared emulator of Azure, with one container. CI lacks it, so mark its tests slow."""
    with servers.Azurite() as server:
        yield server


@pytest.fixture(scope="session")
def embedded(tmp_path_factory):
    """A shared `boostyard serve` with one 4-CPU worker, named `local-1`, and no API keys."""
    with Embedded(tmp_path_factory.mktemp("embedded")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def closed(tmp_path_factory):
    """A shared cluster like `embedded` that requires API keys and limits uploads to 2 MiB.

    Its `client` and `http` send an operator's key. Use `teams.new_member` for a key in a new
    project. Its data root contains its own state folder, as with `--data-root .`, so that tests can
    check that jobs cannot read the service's files. Its webhooks may call only its `receiver`.
    """
    folder = tmp_path_factory.mktemp("closed")
    settings = {"first_key": FIRST_KEY, "data_roots": folder, "max_upload_size": "2MiB"}
    with (
        Receiver() as receiver,
        Embedded(folder, webhook_hosts=receiver.host, **settings) as cluster,
    ):
        cluster.receiver = receiver
        yield cluster


@pytest.fixture(scope="session")
def production(tmp_path_factory, postgres, redis, s3):
    """A shared cluster on Postgres, Redis and S3, with two 2-CPU workers named `w1` and `w2`."""
    with Production(tmp_path_factory.mktemp("production"), postgres, redis, s3) as cluster:
        yield cluster


@pytest.fixture(params=["embedded", pytest.param("production", marks=pytest.mark.slow)])
def service(request):
    """Run the test on `embedded` and on `production`, then wait until the cluster is idle.

    The two clusters share most of their code, so the `production` run is marked slow.
    """
    cluster = request.getfixturevalue(request.param)
    yield cluster
    cluster.wait_until_idle()


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets. The test is skipped if ACCEPTANCE_DATA_DIR is not set."""
    folder = os.environ.get("ACCEPTANCE_DATA_DIR")
    if not folder:
        pytest.skip("Set ACCEPTANCE_DATA_DIR to the folder of public data sets (CONTRIBUTING.md)")
    return Path(folder)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, embedded):
    """Run the test with "cpu", and with "cuda" if `embedded` has a GPU. Pass it in `params`."""
    if request.param == "cuda" and not any(worker.gpus for worker in embedded.client.workers()):
        pytest.skip("This machine has no GPU that XGBoost can use")
    return request.param


@pytest.fixture
def ranks(device, embedded):
    """The number of ranks to use on `device`: two, or one if the machine has only one GPU.

    Ranks never share a GPU.
    """
    return (
        2 if device == "cpu" else min(2, sum(worker.gpus for worker in embedded.client.workers()))
    )
