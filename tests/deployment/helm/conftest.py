import pytest

from tests.support.kubernetes import Namespace, control_plane


@pytest.fixture(scope="package")
def kubernetes():
    """A shared control plane. Mark its tests slow: CI does not install it."""
    with control_plane() as api_server:
        yield api_server


@pytest.fixture
def namespace(kubernetes):
    return Namespace(kubernetes)
