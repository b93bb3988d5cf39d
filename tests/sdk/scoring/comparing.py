"""Comparing the scorer's output with a predict job's, bit for bit."""

import io

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from boostyard import Model
from tests.support.tables import predict_spec


def model_of(cluster, job, **options):
    return Model.load(cluster.http.get(f"/v1/jobs/{job.id}/model").content, **options)


def job_output(cluster, model, source, **options):
    """Run a predict job on a URI, a path or a table, and return its output as an Arrow table."""
    job = cluster.client.submit(predict_spec(model, source, ranks=1, **options))
    response = cluster.http.get(f"/v1/jobs/{cluster.client.wait(job.id).id}/predictions")
    return pq.read_table(io.BytesIO(response.content))


def rows_of(scores):
    """Return any kind of output as text for each row, which shows every bit and every name."""
    if isinstance(scores, pd.DataFrame):
        scores = pa.Table.from_pandas(scores, preserve_index=False)
    elif isinstance(scores, pl.DataFrame):
        scores = scores.to_arrow()
    return [repr(row) for row in (scores if isinstance(scores, list) else scores.to_pylist())]


def assert_same_everywhere(model, table, expected, **options):
    """Assert that an Arrow table's rows score as `expected`, whichever way they are given."""
    wanted = rows_of(expected)
    assert rows_of([model.predict_one(row, **options) for row in table.to_pylist()]) == wanted
    for data in (table.to_pylist(), table, table.to_pandas(), pl.from_arrow(table)):
        scores = model.predict(data, **options)
        assert type(scores) is type(data)
        assert rows_of(scores) == wanted
    assert model.predict(table, **options).schema.types == expected.schema.types
