"""The rows that `data.test_fraction` sets aside, before anything is learnt from the data.

A train job drops them as it would rows that fail a `where`, and an evaluate job later finds them
again. The choice depends only on the number of rows, or on their times. It ignores `data.seed` and
the other hold-out fields, which differ between a sweep's trials and its refit.
"""

from collections.abc import Sequence

import numpy as np

from boostyard.specs import DataSpec
from boostyard.specs.data import TEST_ROWS_PROBLEM
from boostyard.spelling import counted
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.formats import libsvm_files
from boostyard_workers.data.formats.tables import Table, narrowed
from boostyard_workers.data.plan import CsvConventions
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.rows import Array
from boostyard_workers.data.schema.libsvm_schemas import is_libsvm
from boostyard_workers.data.splits.row_hashes import is_picked
from boostyard_workers.data.splits.time_cuts import Timeline

SEED = 0x7E57
"""It must never change, or an older model would be evaluated on rows that it was trained on."""


def without_test_rows(
    data: DataSpec, tables: Sequence[Table], conventions: CsvConventions, context: PrepareContext
) -> list[Table]:
    is_test = _is_test_row(data, tables, conventions, context)
    print(f"test: set aside {counted(int(is_test.sum()), 'row')} of {len(is_test):,}")
    return _stored(narrowed(tables, ~is_test), f"{context.prefix}/without-test")


def only_test_rows(
    data: DataSpec, tables: Sequence[Table], conventions: CsvConventions, context: PrepareContext
) -> list[Table]:
    is_test = _is_test_row(data, tables, conventions, context)
    return _stored(narrowed(tables, is_test), f"{context.prefix}/test")


def _is_test_row(
    data: DataSpec, tables: Sequence[Table], conventions: CsvConventions, context: PrepareContext
) -> Array:
    assert data.test_fraction is not None
    if any(is_libsvm(table) and table.has(libsvm_files.QID) for table in tables):
        raise DataError("bad_split", f"{tables[0].file.name} has queries. {TEST_ROWS_PROBLEM}")
    if data.time:
        latest = DataSpec(train=data.train, time=data.time, validation_fraction=data.test_fraction)
        cut = Timeline(data, tables, conventions).cut(latest, context.warn)
        assert cut.valid is not None
        return cut.valid
    rows = sum(table.rows for table in tables)
    size = round(rows * data.test_fraction)
    if not 0 < size < rows:
        raise DataError(
            "empty_set",
            f"With {counted(rows, 'row')}, a data.test_fraction of {data.test_fraction} leaves no "
            f"row to {'train' if size else 'test'} on.",
        )
    return is_picked(np.arange(rows), rows, size, SEED)


def _stored(tables: list[Table], prefix: str) -> list[Table]:
    """Store which rows each table has, so that ranks can open the same rows."""
    for number, table in enumerate(tables):
        table.store_selection(f"{prefix}-{number}")
    return tables
