import pytest

from boostyard.errors import BoostyardError
from boostyard_workers.data.sources import store as store_module
from boostyard_workers.data.sources.store import Store


@pytest.fixture
def obstacle(tmp_path):
    """A file where the store needs a folder."""
    path = tmp_path / "job"
    path.touch()
    return path


def test_a_refusal_that_passes_loses_nothing(tmp_path, obstacle, monkeypatch):
    monkeypatch.setattr(store_module, "print", lambda *_: obstacle.unlink(True), raising=False)
    store = Store(tmp_path.as_uri(), outage_seconds=5)
    assert store.get(store.put("job/model", b"trees")) == b"trees"


def test_a_refusal_that_lasts_names_its_cause(tmp_path, obstacle):
    with pytest.raises(BoostyardError, match="File exists") as refusal:
        Store(tmp_path.as_uri(), outage_seconds=5).put("job/model", b"trees")
    assert refusal.value.code == "storage_failed"
