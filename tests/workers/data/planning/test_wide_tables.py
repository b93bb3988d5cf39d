"""Preparing reads a wide Parquet file a few columns at a time, and finds the same rows."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from boostyard_workers.data.formats import tables
from boostyard_workers.data.splits.sampling import Sampler

ROWS, GROUP_ROWS, BAND = 5000, 3000, 3


@pytest.fixture
def uri(lake):
    """Return a folder with one file, which has two row groups and columns of every layout."""
    random = np.random.default_rng(0)
    text = pa.array(random.choice(["a", "b", "c"], ROWS), mask=random.random(ROWS) < 0.1)
    columns = {
        "text": text,
        "dictionary": text.dictionary_encode(),
        "vector": random.random((ROWS, 2)).tolist(),
        "date": pa.array(random.integers(0, 9999, ROWS, np.int32), pa.date32()),
        **{f"x{number}": random.random(ROWS) for number in range(5)},
        "y": random.integers(0, 2, ROWS),
    }
    (lake.root / "wide/year=2024").mkdir(parents=True)
    pq.write_table(pa.table(columns), lake.root / "wide/year=2024/a.parquet", GROUP_ROWS)
    return lake.uri("wide")


def test_only_a_band_of_columns_is_open_at_once_and_the_sample_is_the_same(lake, uri, monkeypatch):
    samples, open_columns = [], []
    finish, iter_batches = Sampler.finish, pq.ParquetFile.iter_batches

    def recording_finish(sampler, warn):
        samples.append(finish(sampler, warn))
        return samples[-1]

    def recording_iter_batches(file, batch_rows, groups, names, **options):
        open_columns.append(len(names))
        return iter_batches(file, batch_rows, groups, names, **options)

    monkeypatch.setattr(Sampler, "finish", recording_finish)
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", recording_iter_batches)
    monkeypatch.setattr(tables, "MAX_BATCH_ROWS", 1024)
    whole = lake.prepare(uri)
    assert max(open_columns) == 10

    open_columns.clear()
    budget = "boostyard_workers.data.planning.wide_tables.PREPARE_READER_BYTES"
    monkeypatch.setattr(budget, BAND * GROUP_ROWS * 12)
    banded = lake.prepare(uri)
    assert max(open_columns) == BAND
    assert banded.plan == whole.plan
    np.testing.assert_equal(vars(samples[1]), vars(samples[0]))
