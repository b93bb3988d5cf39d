import os
from pathlib import Path

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

import pytest
from hypothesis import settings

from tests.support import servers
from tests.support.clusters import Embedded, Production
from tests.support.teams import FIRST_KEY

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres():
    with servers.Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    with servers.Redis() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with servers.S3() as server:
        yield server


@pytest.fixture(scope="session")
def embedded(tmp_path_factory):
    """One worker of four CPUs, shared by the tests that break nothing."""
    with Embedded(tmp_path_factory.mktemp("embedded")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def closed(tmp_path_factory):
    """As `embedded`, with keys. Its data root holds its own state, as `--data-root .` does."""
    folder = tmp_path_factory.mktemp("closed")
    settings = {"first_key": FIRST_KEY, "data_roots": folder, "max_upload_size": "2MiB"}
    with Embedded(folder, **settings) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def production(tmp_path_factory, postgres, redis, s3):
    """Two workers of two CPUs, shared likewise."""
    with Production(tmp_path_factory.mktemp("production"), postgres, redis, s3) as cluster:
        yield cluster


@pytest.fixture(params=["embedded", pytest.param("production", marks=pytest.mark.slow)])
def service(request):
    """Run a test on both kinds of cluster. The two share most code, so CI runs only the first."""
    cluster = request.getfixturevalue(request.param)
    yield cluster
    cluster.wait_until_idle()


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("ACCEPTANCE_DATA_DIR")
    if not folder:
        pytest.skip("Set ACCEPTANCE_DATA_DIR to the folder of public data sets (CONTRIBUTING.md)")
    return Path(folder)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, embedded):
    if request.param == "cuda" and not any(worker.gpus for worker in embedded.client.workers()):
        pytest.skip("This machine has no GPU that XGBoost can use")
    return request.param


@pytest.fixture
def ranks(device, embedded):
    """Two, unless there is only one GPU: ranks never share one."""
    return 2 if device == "cpu" else min(2, sum(each.gpus for each in embedded.client.workers()))
