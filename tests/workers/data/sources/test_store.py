"""How the worker's object store retries a write that fails."""

import pytest

from boostyard.errors import BoostyardError
from boostyard_workers.data.sources import store as store_module
from boostyard_workers.data.sources.store import Store


@pytest.fixture
def obstacle(tmp_path):
    """A file where the store needs a folder, so that writes fail until it is removed."""
    path = tmp_path / "job"
    path.touch()
    return path


def test_a_transient_write_error_is_retried(tmp_path, obstacle, monkeypatch):
    monkeypatch.setattr(store_module, "print", lambda *_: obstacle.unlink(True), raising=False)
    store = Store(tmp_path.as_uri(), outage_seconds=5)
    assert store.get(store.put("job/model", b"trees")) == b"trees"


def test_a_persistent_write_error_is_reported_with_its_cause(tmp_path, obstacle):
    with pytest.raises(BoostyardError, match="File exists") as raised:
        Store(tmp_path.as_uri(), outage_seconds=5).put("job/model", b"trees")
    assert raised.value.code == "storage_failed"
