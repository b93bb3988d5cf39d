"""The histogram bin edges that are computed from a sample of the training rows."""

import numpy as np
import pytest
from scipy import sparse

from boostyard_workers.data.plan import Column, ColumnType, Schema
from boostyard_workers.data.rows import Rows
from boostyard_workers.engine import bins
from boostyard_workers.engine.matrices import MatrixBuilder

ROWS = 50_000
PARAMS = {"max_bin": 64}


def cuts_of(features, columns, weights=None):
    """Return the bin edges that XGBoost ends up with for each feature."""
    schema = Schema(features=columns, roles={})
    sample = Rows(features, {} if weights is None else {"weight": weights[:, None]})
    edge_rows = bins.edge_rows(sample, ROWS, schema, PARAMS)
    edges = MatrixBuilder(schema, PARAMS, threads=1).reference(edge_rows)
    starts, cuts = edges.get_quantile_cut()
    return np.split(cuts, starts[1:-1].astype(int))


@pytest.mark.parametrize("is_weighted", [False, True])
def test_bins_hold_equal_weight_and_span_every_value(is_weighted):
    random = np.random.default_rng(0)
    smooth = random.lognormal(size=ROWS).astype(np.float32)
    mostly_zero = np.where(random.random(ROWS) < 0.9, 0, smooth)
    few = random.choice([-1, 0.5, 7, np.nan], ROWS)
    features = np.column_stack([smooth, mostly_zero, few, np.full(ROWS, np.nan)]).astype(np.float32)
    weights = np.where(smooth > 1, 9, 1).astype(np.float32) if is_weighted else None

    cuts = cuts_of(
        features, [Column(name=name, kind=ColumnType.NUMBER) for name in "abcd"], weights
    )

    shares = np.histogram(smooth, cuts[0][:-1], weights=weights)[0]
    assert len(shares) == 63
    assert shares.max() < 1.05 * shares.min()
    assert cuts[0][-1] > smooth.max()
    assert len(cuts[1]) > 55
    assert cuts[2][1:-1].tolist() == [0.5, 7]


@pytest.mark.parametrize(("train_rows", "sketched"), [(5000, 5000), (20_000, 64)])
def test_a_small_sample_is_sketched_only_if_it_is_every_row(train_rows, sketched):
    sample = Rows(np.arange(5000, dtype=np.float32)[:, None], {})
    schema = Schema(features=[Column(name="a", kind=ColumnType.NUMBER)], roles={})
    assert len(bins.edge_rows(sample, train_rows, schema, PARAMS)) == sketched


def test_sparse_rows_keep_their_absent_entries_out_of_the_bins():
    matrix = sparse.random(ROWS, 3, density=0.01, format="csr", dtype=np.float32, random_state=0)
    matrix.data += 5
    cuts = cuts_of(matrix, [Column(name="features", kind=ColumnType.SPARSE, width=3)])
    assert [(len(each), each[1] > 5) for each in cuts] == [(65, True)] * 3


def mixed_rows(rows, *, is_weighted=False):
    random = np.random.default_rng(0)
    smooth = random.normal(size=rows)
    features = [
        smooth,
        random.integers(0, 5, rows),
        np.where(random.random(rows) < 0.8, 0, smooth),
        np.where(random.random(rows) < 0.5, np.nan, smooth),
        np.full(rows, np.nan),
        random.integers(1, 100, rows),
    ]
    columns = [Column(name=name, kind=ColumnType.NUMBER) for name in "abcde"]
    columns.append(Column(name="f", kind=ColumnType.TEXT, categories=list(map(str, range(100)))))
    roles = {"weight": (smooth[:, None] < 2).astype(np.float32)} if is_weighted else {}
    return Rows(np.column_stack(features).astype("f4"), roles), Schema(features=columns, roles={})


@pytest.mark.parametrize("kind", ["dense", "weighted", "sparse"])
def test_a_small_set_is_condensed_to_a_few_rows_with_the_same_edges(kind):
    rows, schema = mixed_rows(5000, is_weighted=kind == "weighted")
    if kind == "sparse":
        rows = Rows(sparse.csr_matrix(np.nan_to_num(rows.features)), {})
        schema = Schema(features=[Column(name="x", kind=ColumnType.SPARSE, width=6)], roles={})
    sketch = MatrixBuilder(schema, PARAMS, threads=2).reference

    few = bins.condensed(rows, schema, PARAMS, sketch)

    assert len(few) <= PARAMS["max_bin"] + 1
    one_thread = MatrixBuilder(schema, PARAMS, threads=1).reference
    np.testing.assert_equal(one_thread(few).get_quantile_cut(), one_thread(rows).get_quantile_cut())


def test_a_set_is_kept_whole_if_a_few_rows_give_other_edges():
    rows, schema = mixed_rows(5000)

    def sketch(given):
        return MatrixBuilder(schema, {"max_bin": len(given) // 10}, threads=1).reference(given)

    assert bins.condensed(rows, schema, PARAMS, sketch) is rows


def test_total_bins_counts_distinct_values_that_come_late():
    rows, schema = mixed_rows(5000)
    rows.features[:1000] = 0
    assert bins.total_bins(rows, schema, PARAMS) == 64 + 5 + 64 + 64 + 2 + 100
