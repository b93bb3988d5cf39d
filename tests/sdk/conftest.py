"""Fixtures for the tests of the clients."""

import pytest

from tests.support.bare_api import bare_api


@pytest.fixture(scope="module")
def shared_api(tmp_path_factory):
    with bare_api(tmp_path_factory.mktemp("api")) as running:
        yield running


@pytest.fixture
def api(shared_api):
    """An API with no workers, which runs nothing. It starts with no jobs and no uploads."""
    yield shared_api
    client = shared_api.client
    for job in list(client.jobs()):
        client.delete(client.cancel(job.id).id)
    for dataset in list(client.datasets()):
        client.delete_dataset(dataset.id)
