"""Opening each set's sources as tables."""

from collections.abc import Sequence

from boostyard.specs import CsvSpec, DataSpec
from boostyard.spelling import counted
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.formats.staging import Stager
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Provenance
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.planning.wide_tables import BandedTable
from boostyard_workers.data.schema.model_schemas import KnownColumns


def open_tables(
    data: DataSpec,
    context: PrepareContext,
    known: KnownColumns | None,
    kept_columns: Sequence[str] | None = None,
) -> tuple[dict[str, list[Table]], Provenance]:
    """Open the files of each source, and return the tables that have rows, by source name.

    `kept_columns` are the columns that a predict job copies to its output, and None for other jobs.
    Raise `empty_set` if a source has no rows at all.
    """
    effective_data, features = (known.csv.applied_to(data), known.names()) if known else (data, [])
    stager = Stager(
        context.sources,
        effective_data,
        features,
        context.scratch / "staged",
        context.warn,
        kept_columns,
    )
    files = {name: context.sources.list_files(uris) for name, uris in data.uris().items()}
    tables: dict[str, list[Table]] = {}
    for name in files:
        opened = stager.open_all(files[name])
        for table in opened:
            print(f"{name}: {counted(table.rows, 'row')} in {table.file.name}")
        tables[name] = [BandedTable(table, context.scratch) for table in opened if table.rows]
        if not tables[name]:
            others = ", nor has any other file of its set" if len(files[name]) > 1 else ""
            raise DataError("empty_set", f"{files[name][0].name} has no rows{others}.")
    is_any_csv = any(table.is_csv for source_tables in tables.values() for table in source_tables)
    if data.csv != CsvSpec() and not is_any_csv:
        context.warn("unused_params", "data.csv has no effect, since no file is CSV.")
    return tables, Provenance()
