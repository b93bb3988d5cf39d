"""Fixtures that point the GCS and Azure clients of the test's own process at this machine."""

import os

import pytest

from boostyard_app.storage import store_errors
from tests.support.servers import CLOUD_VARIABLES


@pytest.fixture
def use_variables(monkeypatch):
    """A function that sets variables for new clients, which see none of the machine's own."""
    for name in list(os.environ):
        if name.startswith(CLOUD_VARIABLES) and name != "AWS_EC2_METADATA_DISABLED":
            monkeypatch.delenv(name)

    def use(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        store_errors.reconnect()

    yield use
    store_errors.reconnect()


@pytest.fixture(params=["gcs", "azurite"])
def store(request, use_variables):
    """Run the test on each emulator, with this process's clients pointed at it."""
    server = request.getfixturevalue(request.param)
    use_variables(server.environment)
    return server
