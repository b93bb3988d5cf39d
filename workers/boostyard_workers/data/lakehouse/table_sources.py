"""Turning a source that names a Delta or Iceberg table into the files and rows to read."""

import importlib.util
import itertools
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boostyard.specs import SourceSpec
from boostyard.spelling import suggest
from boostyard.views import LeftOut
from boostyard_app.common.messages import StoredObject
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.filters.row_filter import RowFilter
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.lakehouse.snapshots import DataFile, Snapshot
from boostyard_workers.data.lakehouse.table_files import TableFiles
from boostyard_workers.data.plan import SourceFile
from boostyard_workers.data.sources.source_files import MAX_FILES, InputFiles
from boostyard_workers.data.sources.table_formats import TableAddress

EXTRAS = {"Delta": ("delta", "deltalake"), "Iceberg": ("iceberg", "pyiceberg")}
"""For each table format, the extra that reads it and the library that the extra installs."""


@dataclass(frozen=True)
class TableSource:
    """The data files of a snapshot that a source's `where` does not rule out."""

    uri: str
    """The URI that, together with `version`, reads the same rows and columns again."""
    version: str
    files: list[SourceFile]
    data_files: list[DataFile]
    """What the table's metadata says of each of `files`."""
    skipped: LeftOut
    """The rows of the files that were ruled out."""

    def drop_deleted_rows(self, tables: list[Table]) -> None:
        """Leave the deleted rows out of `tables`, which are the opened `files`."""
        for table, data_file in zip(tables, self.data_files, strict=True):
            if data_file.stored_rows not in (None, table.stored_rows):
                raise _mismatch(table, f"{data_file.stored_rows:,} rows in it")
            if not data_file.deletes:
                continue
            mask = np.ones(table.stored_rows, bool)
            for read_bitmap in data_file.deletes:
                bitmap = read_bitmap()
                if bitmap and bitmap.max() >= table.stored_rows:
                    raise _mismatch(table, f"that its row {bitmap.max() + 1:,} is deleted")
                mask[np.frombuffer(bitmap.to_array(), np.uint64)] = False
            table.keep(mask)


def _mismatch(table: Table, claim: str) -> DataError:
    message = (
        f"{table.file.name} has {table.stored_rows:,} rows, but its table's metadata records "
        f"{claim}. The file has been replaced, or the table is damaged."
    )
    return DataError("unreadable_file", message)


class TableReader:
    """Reads the tables of one job. Sources that name the same table get the same snapshot.

    The tables' schemas are stored under `prefix`. `filtered_columns` are all the columns that the
    job's sources filter by.
    """

    def __init__(
        self, sources: InputFiles, prefix: str, scratch: Path, filtered_columns: Collection[str]
    ) -> None:
        self._sources = sources
        self._prefix = prefix
        self._scratch = scratch
        self._filtered_columns = filtered_columns
        self._snapshots: dict[tuple[TableAddress, int | None], tuple[Snapshot, StoredObject]] = {}

    def list_source(
        self, spec: SourceSpec, address: TableAddress, row_filter: RowFilter
    ) -> TableSource:
        """Return the files to read for a source, without opening any of them."""
        uri = spec.uri
        if spec.sheet is not None:
            message = f"{uri} is a table and not an Excel workbook, so drop its source's 'sheet'."
            raise DataError("sheet_not_found", message)
        files = TableFiles(self._sources, uri, address.folder)
        key = address, None if spec.version is None else int(spec.version)
        if key not in self._snapshots:
            snapshot = self._read_snapshot(files, *key)
            schema_key = f"{self._prefix}/table-schema-{len(self._snapshots)}.arrow"
            schema = self._sources.store.put(schema_key, snapshot.schema.serialize().to_pybytes())
            self._snapshots[key] = snapshot, schema
            print(f"Reading the {address.format} table {uri} at version {snapshot.version}.")
        snapshot, schema = self._snapshots[key]

        chosen, skipped = _prune(snapshot, row_filter, uri)
        if len(chosen) > MAX_FILES:
            raise DataError(
                "too_many_files",
                f"The job needs {len(chosen):,} files of the table {uri}; the limit is "
                f"{MAX_FILES:,}. Compact the table, or choose fewer rows with where.",
            )
        for data_file in chosen:
            if data_file.refusal:
                raise data_file.refusal
        found = files.find_all([data_file.uri for data_file in chosen])
        for file, data_file in zip(found, chosen, strict=True):
            file.partition, file.table_schema = data_file.partition, schema
        return TableSource(snapshot.pinned_uri or uri, snapshot.version, found, chosen, skipped)

    def _read_snapshot(
        self, files: TableFiles, address: TableAddress, version: int | None
    ) -> Snapshot:
        # The libraries are imported only here, because they are optional, and because a process
        # that has used deltalake cannot be forked.
        extra, library = EXTRAS[address.format]
        if not all(map(importlib.util.find_spec, (library, "pyroaring"))):
            raise DataError(
                "missing_extra",
                f"Reading the {address.format} table {files.uri} needs {library}. Install "
                f"boostyard[{extra}] on the workers.",
            )
        if address.format == "Delta":
            from boostyard_workers.data.lakehouse import delta

            return delta.read_snapshot(files, version, self._filtered_columns, self._scratch)
        from boostyard_workers.data.lakehouse import iceberg

        metadata_uri = address.metadata_file.uri if address.metadata_file else None
        return iceberg.read_snapshot(files, metadata_uri, version, self._filtered_columns)


def _prune(snapshot: Snapshot, row_filter: RowFilter, uri: str) -> tuple[list[DataFile], LeftOut]:
    """Return the files that may have matching rows, and a count of the rows of the others."""
    mask = np.ones(len(snapshot.files), bool)
    for column in dict.fromkeys(condition.column for condition in row_filter.conditions):
        if column not in snapshot.bounds:
            message = f"where names {column!r}, but the table {uri} has no such column."
            raise DataError(
                "column_not_found", f"{message} {suggest(column, snapshot.schema.names)}"
            )
        mask &= row_filter.may_match(column, snapshot.bounds[column], uri)
    counts = [file.rows for file in itertools.compress(snapshot.files, ~mask)]
    skipped = LeftOut(rows=sum(filter(None, counts)), uncounted_files=counts.count(None))
    return list(itertools.compress(snapshot.files, mask)), skipped
