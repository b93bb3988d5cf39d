"""Reading a snapshot of a Delta table. deltalake replays the log, and so finds the data files."""

import base64
import functools
import json
import shutil
import string
import uuid
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable
from pyarrow import types

from boostyard.spelling import listing
from boostyard_workers.data.formats.column_mapping import constant_as_text, mapped_field
from boostyard_workers.data.formats.tables import Bounds
from boostyard_workers.data.lakehouse import deletion_vectors
from boostyard_workers.data.lakehouse.delta_log import LocalLog
from boostyard_workers.data.lakehouse.snapshots import (
    DataFile,
    Snapshot,
    blaming_metadata,
    unsupported_feature,
)
from boostyard_workers.data.lakehouse.table_files import TableFiles

NEWEST_READER_VERSION = 3
READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    # A variant column cannot be a feature, but the table's other columns can.
    "variantType",
    "variantType-preview",
    "variantShredding",
    "variantShredding-preview",
}
"""The features of the Delta protocol that Boostyard reads."""
CATALOG_FEATURES = {"catalogManaged", "catalogOwned", "catalogOwned-preview"}
PHYSICAL_NAME = b"delta.columnMapping.physicalName"
COLUMN_ID = b"delta.columnMapping.id"
TYPE_CHANGES = b"delta.typeChanges"
FLOAT_DIGITS = 15

_LETTERS = string.ascii_lowercase, string.ascii_uppercase
Z85_TO_BASE85 = str.maketrans(
    string.digits + "".join(_LETTERS) + ".-:+=^!/*?&<>()[]{}@%$#",
    string.digits + "".join(reversed(_LETTERS)) + "!#$%&()*+-;<=>?@^_`{|}~",
)
"""Delta encodes bytes as Z85, which is Python's base 85 with another alphabet."""
Z85_UUID_LENGTH = 20


def read_snapshot(
    files: TableFiles, version: int | None, filtered_columns: Collection[str], scratch: Path
) -> Snapshot:
    """Return the table at `version`, or else at its newest, with its files in order of path."""
    folder = scratch / uuid.uuid4().hex
    with blaming_metadata(f"The log of the Delta table {files.uri}"):
        log = LocalLog(files, version, folder)
        _check_protocol(log.latest("protocol"), files.uri)
        _replace_user_defined_types(log)
        table = DeltaTable(folder)
        adds = pa.table(table.get_add_actions())
        schema, metadata = pa.schema(table.schema().to_arrow()), table.metadata()
        del table  # It holds the statistics of every file, as text and parsed.
        adds = adds.sort_by("path")
        shutil.rmtree(folder)

        mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
        partition_columns = metadata.partition_columns
        fields = [
            mapped_field(field.name, field.type)
            if field.name in partition_columns
            else _mapped(field, mode)
            for field in schema
        ]
        bounds = {
            field.name: _partition_bounds(adds, field)
            if field.name in partition_columns
            else _bounds(adds, field, _stored_name(field, mode))
            for field in schema
            if field.name in filtered_columns
        }
        data_files = _data_files(adds, partition_columns, files)
    return Snapshot(str(log.version), pa.schema(fields), data_files, bounds)


def _check_protocol(protocol: dict[str, Any], uri: str) -> None:
    features = set(protocol.get("readerFeatures") or [])
    if managed := sorted(features & CATALOG_FEATURES):
        feature = f"the Delta feature {listing(managed)} (its catalog holds its newest commits)"
        raise unsupported_feature(uri, feature)
    if unknown := sorted(features - READER_FEATURES):
        raise unsupported_feature(uri, f"the Delta feature {listing(unknown)}")
    if (reader_version := protocol["minReaderVersion"]) > NEWEST_READER_VERSION:
        raise unsupported_feature(uri, f"Delta's reader version {reader_version}")


def _replace_user_defined_types(log: LocalLog) -> None:
    """Give each of Spark's user-defined types, such as an ML vector, the type it is stored as."""
    metadata = log.latest("metaData")
    schema = json.loads(
        metadata["schemaString"],
        object_hook=lambda node: node["sqlType"] if node.get("type") == "udt" else node,
    )
    if schema != json.loads(metadata["schemaString"]):
        log.append({"metaData": metadata | {"schemaString": json.dumps(schema)}})


def _stored_name(field: Any, mode: str) -> str:
    physical_name = (field.metadata or {}).get(PHYSICAL_NAME)
    return str(physical_name.decode() if physical_name and mode != "none" else field.name)


def _mapped(field: Any, mode: str) -> Any:
    """Return the `mapped_field` for a field of the table, by its column mapping `mode`."""
    field_id = (field.metadata or {}).get(COLUMN_ID) if mode == "id" else None
    arrow_type, names = _mapped_type(field.type, mode), [_stored_name(field, mode)]
    return mapped_field(field.name, arrow_type, int(field_id) if field_id else None, names)


def _mapped_type(arrow_type: Any, mode: str) -> Any:
    if types.is_struct(arrow_type):
        return pa.struct([_mapped(field, mode) for field in arrow_type])
    if types.is_map(arrow_type):
        parts = (arrow_type.key_type, arrow_type.item_type)
        return pa.map_(*(_mapped_type(part, mode) for part in parts))
    if types.is_list(arrow_type):
        return pa.list_(_mapped_type(arrow_type.value_type, mode))
    return arrow_type


def _data_files(adds: Any, partition_columns: list[str], files: TableFiles) -> list[DataFile]:
    """Return a `DataFile` for each row of `adds`, the table of the snapshot's add actions."""
    partitions = {name: _nested(adds, "partition", name) for name in partition_columns}
    wanted = [
        name for name in ("path", "num_records", "deletion_vector") if name in adds.schema.names
    ]
    data_files = []
    for number, add in enumerate(adds.select(wanted).to_pylist()):
        rows, vector = add["num_records"], add.get("deletion_vector")
        data_files.append(
            DataFile(
                uri=files.uri_of(unquote(add["path"])),
                partition={
                    name: constant_as_text(each[number]) for name, each in partitions.items()
                },
                stored_rows=rows,
                rows=rows - vector["cardinality"] if vector and rows is not None else rows,
                deletes=[functools.partial(_read_vector, vector, files)] if vector else (),
            )
        )
    return data_files


def _read_vector(vector: dict[str, Any], files: TableFiles) -> Any:
    """Return the bitmap of a deletion vector, which is inline in the log or in a file."""
    storage, text, size = vector["storageType"], vector["pathOrInlineDv"], vector["sizeInBytes"]
    with blaming_metadata(f"A deletion vector of the Delta table {files.uri}"):
        if storage == "i":
            bitmap = deletion_vectors.decode(_from_z85(text)[:size])
        else:
            if storage == "p":
                path = unquote(text)
            elif storage == "u":
                prefix, name = text[:-Z85_UUID_LENGTH], _from_z85(text[-Z85_UUID_LENGTH:])
                path = f"./{prefix}/deletion_vector_{uuid.UUID(bytes=name)}.bin"
            else:
                raise unsupported_feature(files.uri, f"deletion vectors of type {storage!r}")
            # A file's first byte is its format version, so its first vector is at offset 1.
            offset, framed_size = vector["offset"] or 1, size + deletion_vectors.FRAME_BYTES
            bitmap = deletion_vectors.read(files, files.uri_of(path), offset, framed_size)
        if len(bitmap) != vector["cardinality"]:
            raise ValueError(f"it has {len(bitmap)} rows, but the log says {vector['cardinality']}")
    return bitmap


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(Z85_TO_BASE85))


def _partition_bounds(adds: Any, field: Any) -> Bounds:
    values, rows = _nested(adds, "partition", field.name), [1] * len(adds)
    # All the rows of a file have the same value, so one row stands for them.
    return Bounds(values, values, values.is_null().cast(pa.int8()).to_pylist(), rows)


def _bounds(adds: Any, field: Any, stored_name: str) -> Bounds:
    """Return a column's bounds from the log's statistics, widened where writers round them."""
    lows, highs, null_counts = (
        _nested(adds, key, stored_name) for key in ("min", "max", "null_count")
    )
    arrow_type, rows = field.type, adds["num_records"].to_pylist()
    if types.is_nested(arrow_type) or null_counts is None:
        null_counts = pa.nulls(len(adds))
    # Statistics are JSON, in which some writers round a long decimal to a float. Those from before
    # a type was widened were rounded to the narrower type.
    is_rounded = TYPE_CHANGES in (field.metadata or {}) or (
        types.is_decimal(arrow_type) and arrow_type.precision > FLOAT_DIGITS
    )
    if lows is None or highs is None or is_rounded or types.is_nested(arrow_type):
        lows = highs = pa.nulls(len(adds), arrow_type)
    elif types.is_timestamp(arrow_type):  # Writers truncate times to milliseconds.
        millisecond = pa.scalar(1000, pa.duration("us"))
        lows, highs = pc.subtract(lows, millisecond), pc.add(highs, millisecond)
    elif types.is_string(arrow_type):  # Writers truncate long text.
        highs = pc.binary_join_element_wise(highs.cast(arrow_type), "\U0010ffff", "")
    return Bounds(lows.cast(arrow_type), highs.cast(arrow_type), null_counts.to_pylist(), rows)


def _nested(adds: Any, column: str, name: str) -> Any:
    """Return the field `name` of a struct column of `adds`, or None if there is no such field."""
    if column not in adds.schema.names or (index := adds[column].type.get_field_index(name)) < 0:
        return None
    return pc.struct_field(adds[column], [index]).combine_chunks()
