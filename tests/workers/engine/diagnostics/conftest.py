"""Fixtures for the tests of warnings and drift."""

import pytest

from tests.workers.engine.diagnostics.in_process import Files


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)
