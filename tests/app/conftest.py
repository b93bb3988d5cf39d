"""Fixtures for the tests of the app's folders."""

import pytest

from tests.support.simulation import SimulatedCluster


@pytest.fixture
def simulated(tmp_path):
    """A `SimulatedCluster` on SQLite, with no workers or jobs yet."""
    return SimulatedCluster(f"sqlite:///{tmp_path}/simulated.db")
