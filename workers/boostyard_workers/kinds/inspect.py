"""Runs an inspect job: opens the data as a train job would, and lists its columns."""

from collections.abc import Sequence

import pyarrow as pa

from boostyard.specs import TRAIN_SET, DataSpec
from boostyard.spelling import suggest
from boostyard.views import InspectedColumn, InspectResult
from boostyard_app.common.messages import Assignment, Finished
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import ColumnType
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.planning.opening import open_tables
from boostyard_workers.data.schema.column_types import column_type_of
from boostyard_workers.data.schema.inference import TypeInferrer, require_columns

EXAMPLE_ROWS = 100
MAX_EXAMPLES = 3
MAX_EXAMPLE_LENGTH = 40
EXCLUDE_ADVICE = "To leave a column out, name it in data.exclude."


def prepare(assignment: Assignment, context: PrepareContext) -> Finished:
    spec = assignment.spec
    assert spec.kind == "inspect"
    data = spec.data_spec
    tables_by_set, provenance = open_tables(data, context, None, is_inspecting=True)
    tables = tables_by_set[TRAIN_SET]
    names = _column_names(data, tables)
    types = _types(data, tables, names, context.warn)
    examples = _examples(tables[0], list(types))
    result = InspectResult(
        rows=sum(table.rows for table in tables),
        columns=[
            InspectedColumn(name=name, type=types.get(name), examples=examples.get(name, []))
            for name in names
        ],
        sources=provenance.sources,
        left_out=provenance.left_out,
    )
    return Finished(booster=None, result=result.model_dump(mode="json"))


def _column_names(data: DataSpec, tables: Sequence[Table]) -> list[str]:
    """Return the columns that are not excluded, or raise if a file lacks one of them."""
    present = dict.fromkeys(name for table in tables for name in table.names)
    for name in data.exclude:
        if name not in present:
            message = f"{tables[0].file.name} has no column {name!r}. {suggest(name, [*present])}"
            raise DataError("column_not_found", message)
    excluded = set(data.exclude)
    names = [name for name in present if name not in excluded]
    for table in tables:
        require_columns(table, names, EXCLUDE_ADVICE)
    return names


def _types(
    data: DataSpec, tables: Sequence[Table], names: Sequence[str], warn: Warn
) -> dict[str, ColumnType]:
    """Return the type of each column that a job can use."""
    usable = [name for name in names if all(column_type_of(t.arrow_type(name)) for t in tables)]
    inferrer = TypeInferrer(data, tables, usable, EXCLUDE_ADVICE)
    types = inferrer.infer_types(tables, [], [])
    for name in usable:
        if types[name] is ColumnType.NUMBER and inferrer.holds_codes(name, tables, warn):
            types[name] = ColumnType.TEXT
    return types


def _examples(table: Table, names: Sequence[str]) -> dict[str, list[str]]:
    """Return a few different values of each column, from the table's first rows."""
    if not names:
        return {}
    batch = next(table.raw(names, stop=min(table.rows, EXAMPLE_ROWS)))
    examples = {}
    for name in names:
        try:
            cells = batch.arrays[name].cast(pa.string()).to_pylist()
        except (
            pa.ArrowException
        ):  # Arrow has no text for a vector, or for bytes that are not UTF-8.
            continue
        different = dict.fromkeys(_shortened(cell) for cell in cells if cell and cell.strip())
        examples[name] = list(different)[:MAX_EXAMPLES]
    return examples


def _shortened(cell: str) -> str:
    return cell if len(cell) <= MAX_EXAMPLE_LENGTH else f"{cell[: MAX_EXAMPLE_LENGTH - 1]}…"
