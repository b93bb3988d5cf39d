import pytest

from boostyard_workers.engine.evaluation import ordering, spill


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a few thousand rows take the paths of millions: files, many blocks and a nested sort."""
    monkeypatch.setattr(spill, "BLOCK_ROWS", 500)
    monkeypatch.setattr(spill, "SMALL_BYTES", 2048)
    monkeypatch.setattr(spill, "COLUMNS_AT_ONCE", 2)
    monkeypatch.setattr(ordering, "SORT_ROWS", 300)
    monkeypatch.setattr(ordering, "WINDOW_ROWS", 700)
    monkeypatch.setattr(ordering, "MAX_PIVOTS", 3)
