"""Reading a snapshot of an Iceberg table. pyiceberg parses its metadata and manifests."""

import struct
import uuid
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyiceberg.conversions import from_bytes
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.table.snapshots import Snapshot as IcebergSnapshot
from pyiceberg.types import (
    IcebergType,
    ListType,
    MapType,
    NestedField,
    PrimitiveType,
    StringType,
    StructType,
)

from boostyard_workers.data.errors import DataError
from boostyard_workers.data.formats.column_mapping import constant_as_text, mapped_field
from boostyard_workers.data.formats.tables import Bounds
from boostyard_workers.data.lakehouse import iceberg_manifests, iceberg_metadata
from boostyard_workers.data.lakehouse.iceberg_manifests import (
    REWRITE,
    DeleteFiles,
    Entry,
    Partition,
)
from boostyard_workers.data.lakehouse.snapshots import (
    DataFile,
    Snapshot,
    blaming_metadata,
    unsupported_feature,
)
from boostyard_workers.data.lakehouse.table_files import TableFiles

TIME_TRANSFORMS = {"year": "Y", "month": "M", "day": "D", "hour": "h"}
"""The partition transforms that count periods since 1970, each with NumPy's name for the period."""

FileBounds = tuple[Any, Any, int | None]
"""A column's lowest value, highest value and count of nulls in one file. None is unknown."""


def read_snapshot(
    files: TableFiles,
    metadata_uri: str | None,
    version: int | None,
    filtered_columns: Collection[str],
) -> Snapshot:
    """Return the snapshot with the id `version`, or else the current one.

    `metadata_uri` is the metadata file that the source names, or None if it names the folder.
    """
    is_folder = metadata_uri is None
    metadata_uri = metadata_uri or iceberg_metadata.current_file(files)
    metadata = iceberg_metadata.parse(files, metadata_uri)
    snapshot = _choose_snapshot(metadata, version, files.uri)
    # Changing the columns makes no new snapshot, so the current columns can differ from those of
    # the current snapshot. Only the metadata file then identifies what was read.
    own_schema = None if snapshot.schema_id is None else metadata.schema_by_id(snapshot.schema_id)
    is_current = version is None or (not is_folder and version == metadata.current_snapshot_id)
    schema = metadata.schema() if is_current or own_schema is None else own_schema
    pinned_uri = metadata_uri if is_folder and schema is not own_schema else None

    with blaming_metadata(metadata_uri):
        mapping = metadata.name_mapping()
        arrow_schema = pa.schema(_mapped_fields(schema.fields, mapping.root if mapping else []))
        listing = _Listing(files, metadata, schema, arrow_schema, filtered_columns)
        for entry in iceberg_manifests.entries(files, snapshot.manifest_list):
            listing.add(entry)
        data_files, bounds = listing.data_files(), listing.bounds()
    return Snapshot(str(snapshot.snapshot_id), arrow_schema, data_files, bounds, pinned_uri)


def _choose_snapshot(metadata: TableMetadata, version: int | None, uri: str) -> IcebergSnapshot:
    current = metadata.current_snapshot()
    if snapshot := current if version is None else metadata.snapshot_by_id(version):
        return snapshot
    if version is None:
        raise DataError("empty_set", f"The Iceberg table {uri} has no snapshot yet, so no rows.")
    example = f' The current one is "{current.snapshot_id}".' if current else ""
    raise DataError(
        "version_not_found",
        f"The Iceberg table {uri} has no snapshot with the id {version}, or it has expired."
        f"{example} Write an id as text, because many JSON tools round long numbers.",
    )


def _mapped_fields(fields: Sequence[NestedField], name_mapping: Sequence[MappedField]) -> list[Any]:
    """Return the `mapped_field`s of a struct. `name_mapping` is for files that have no ids."""
    by_id = {mapped.field_id: mapped for mapped in name_mapping}
    result = []
    for field in fields:
        mapped = by_id.get(field.field_id, MappedField(names=[]))
        arrow_type = _arrow_type(field.field_type, mapped.fields)
        default = field.initial_default
        text = None if default is None else _as_text(default, arrow_type)
        result.append(mapped_field(field.name, arrow_type, field.field_id, mapped.names, text))
    return result


def _arrow_type(field_type: IcebergType, name_mapping: Sequence[MappedField]) -> Any:
    if isinstance(field_type, StructType):
        return pa.struct(_mapped_fields(field_type.fields, name_mapping))
    if isinstance(field_type, ListType):
        return pa.list_(_mapped_fields([field_type.element_field], name_mapping)[0].type)
    if isinstance(field_type, MapType):
        parts = _mapped_fields([field_type.key_field, field_type.value_field], name_mapping)
        return pa.map_(*(part.type for part in parts))
    if isinstance(field_type, StringType):
        return pa.string()
    arrow_type = schema_to_pyarrow(field_type)
    return arrow_type.storage_type if isinstance(arrow_type, pa.BaseExtensionType) else arrow_type


def _as_text(value: Any, arrow_type: Any) -> str | None:
    return constant_as_text(pa.scalar(_for_arrow(value), arrow_type))


def _for_arrow(value: Any) -> Any:
    return value.bytes if isinstance(value, uuid.UUID) else value


@dataclass(frozen=True, slots=True)
class _Listed:
    """What is kept of a data file's entry, whose statistics of every column take much memory."""

    path: str
    rows: int
    sequence_number: int
    partition: Partition
    constants: dict[str, str | None]
    unsupported: str | None
    """The name of a feature of the file that cannot be read."""
    bounds: Mapping[str, FileBounds]


class _Listing:
    """Collects the entries of a snapshot's manifests, to pair each data file with its deletes."""

    def __init__(
        self,
        files: TableFiles,
        metadata: TableMetadata,
        schema: Schema,
        arrow_schema: Any,
        filtered_columns: Collection[str],
    ) -> None:
        self._files = files
        self._specs = metadata.specs()
        self._names = {field.field_id: field.name for field in schema.fields}
        self._types = {field.name: field.type for field in arrow_schema}
        self._filtered = [field for field in schema.fields if field.name in filtered_columns]
        self._deletes = DeleteFiles(files)
        self._listed: list[_Listed] = []

    def add(self, entry: Entry) -> None:
        file = entry.file
        if file.content != DataFileContent.DATA:
            self._deletes.add(entry)
            return
        partition_values = {
            (self._names[field.source_id], str(field.transform)): value
            for field, value in zip(self._specs[entry.spec_id].fields, entry.values, strict=True)
            if field.source_id in self._names
        }
        constants = {
            name: _as_text(value, self._types[name])
            for (name, transform), value in partition_values.items()
            if transform == "identity"
        }
        unsupported = None
        if file.key_metadata:
            unsupported = "encryption"
        elif file.file_format != FileFormat.PARQUET:
            unsupported = f"{file.file_format.value} data files"
        bounds = {
            field.name: self._file_bounds(field, entry, partition_values)
            for field in self._filtered
        }
        self._listed.append(
            _Listed(
                file.file_path,
                file.record_count,
                entry.sequence_number,
                entry.partition,
                constants,
                unsupported,
                bounds,
            )
        )

    def data_files(self) -> list[DataFile]:
        return list(map(self._data_file, self._listed))

    def bounds(self) -> dict[str, Bounds]:
        result, rows = {}, [listed.rows for listed in self._listed]
        for field in self._filtered:
            by_file = [listed.bounds[field.name] for listed in self._listed]
            lows, highs = (
                pa.array([_for_arrow(each[end]) for each in by_file], self._types[field.name])
                for end in (0, 1)
            )
            result[field.name] = Bounds(lows, highs, [each[2] for each in by_file], rows)
        return result

    def _data_file(self, listed: _Listed) -> DataFile:
        deletes = self._deletes.for_data_file(listed.path, listed.partition, listed.sequence_number)
        # A deletion vector replaces all the earlier position deletes of its data file.
        vectors = [entry for entry in deletes if entry.file.file_format == FileFormat.PUFFIN]
        rows = None if deletes else listed.rows
        if len(vectors) == 1:
            deletes, rows = vectors, listed.rows - vectors[0].file.record_count
        refusal = None
        if self._deletes.has_equality_deletes(listed.partition, listed.sequence_number):
            refusal, rows = unsupported_feature(self._files.uri, "equality deletes", REWRITE), None
        if listed.unsupported:
            refusal = unsupported_feature(self._files.uri, listed.unsupported)
        readers = [self._deletes.reader(entry, listed.path) for entry in deletes]
        uri = self._files.uri_of(listed.path)
        return DataFile(uri, listed.constants, listed.rows, rows, readers, refusal)

    def _file_bounds(
        self, field: NestedField, entry: Entry, partition_values: Mapping[tuple[str, str], Any]
    ) -> FileBounds:
        """Return a column's bounds in a data file, from its partition or else its statistics."""
        file, key = entry.file, field.field_id
        if not isinstance(field.field_type, PrimitiveType):
            return None, None, None
        nulls = (file.null_value_counts or {}).get(key)
        if (field.name, "identity") in partition_values:
            value = partition_values[field.name, "identity"]
            return value, value, file.record_count if value is None else nulls or 0
        low, high = ((each or {}).get(key) for each in (file.lower_bounds, file.upper_bounds))
        if low is not None and high is not None:
            # The bounds of a date column that has since become a timestamp are too short.
            with suppress(struct.error, UnicodeDecodeError):
                return from_bytes(field.field_type, low), from_bytes(field.field_type, high), nulls
        for transform, period in TIME_TRANSFORMS.items():
            # Early writers put times before 1970 in the next period, so those are not trusted.
            if (count := partition_values.get((field.name, transform)) or 0) > 0:
                unit = getattr(self._types[field.name], "unit", "D")
                ends = np.array([count, count + 1], f"datetime64[{period}]")
                start, end = ends.astype(f"datetime64[{unit}]").astype(np.int64).tolist()
                return start, end - 1, nulls
        return None, None, nulls
