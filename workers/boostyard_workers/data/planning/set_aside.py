"""The rows that `data.test_fraction` sets aside, before anything is learnt from the data.

A train job drops them as it would rows that fail a `where`, and an evaluate job later finds them
again. The choice depends only on the number of rows, or on their times. It ignores `data.seed` and
the other hold-out fields, which differ between a sweep's trials and its refit.
"""

from collections.abc import Sequence

import numpy as np

from boostyard.specs import DataSpec
from boostyard.specs.data import TEST_ROWS_PROBLEM
from boostyard.spelling import counted, listing
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats import libsvm_files
from boostyard_workers.data.formats.tables import Table, narrowed
from boostyard_workers.data.plan import CsvConventions
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.rows import Array
from boostyard_workers.data.schema.encoding import Encoder
from boostyard_workers.data.schema.libsvm_schemas import is_libsvm
from boostyard_workers.data.schema.model_schemas import KnownColumns, schema_for_model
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
    data: DataSpec, tables: Sequence[Table], known: KnownColumns, context: PrepareContext
) -> list[Table]:
    """Return the test rows that the model, which `known` describes, can be scored on."""
    rows = narrowed(tables, _is_test_row(data, tables, known.csv, context))
    return _stored(_with_known_classes(data, rows, known, context.warn), f"{context.prefix}/test")


def _with_known_classes(
    data: DataSpec, tables: list[Table], known: KnownColumns, warn: Warn
) -> list[Table]:
    """Leave out the rows of any class that has no training row, and warn of them.

    The model gives such a class no probability, so most metrics are undefined for its rows. A
    stratified choice would not avoid them, because a class can first appear in the latest rows.
    """
    if not known.classes:
        return tables
    # Finding a schema records in each table how to parse it, which the caller has yet to decide.
    copies = [table.copy() for table in tables]
    schema = schema_for_model(data, known, copies, [], lambda code, message: None)
    encoder, label = Encoder(schema), schema.roles["label"][0]
    masks, classes = [], set[str]()
    for batch in (batch for table in copies for batch in table.batches([label])):
        masks.append(encoder.has_unseen_class(batch, label))
        classes.update(map(str, batch.arrays[label.name].filter(masks[-1]).unique().to_pylist()))
    is_unseen = np.concatenate(masks)
    if not is_unseen.any():
        return tables
    found = (
        f"{int(is_unseen.sum()):,} of {counted(len(is_unseen), 'test row')} had a class that no "
        f"training row has: {listing(sorted(classes))}."
    )
    if is_unseen.all():
        raise DataError("unknown_class", f"{found} So no row is left to score.")
    warn(
        "labels_dropped",
        f"{found} The model cannot predict such a class, so it is wrong on those rows. They are "
        "left out, and the scores describe only the other classes.",
    )
    return narrowed(tables, ~is_unseen)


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
