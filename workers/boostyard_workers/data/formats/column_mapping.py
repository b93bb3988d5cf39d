"""Presenting a data file of a Delta or Iceberg table with the table's columns.

A table's columns can be renamed, dropped, added and widened without rewriting its files, and its
partition columns may be in no file. The plan therefore stores the table's Arrow schema, in which
the metadata of each field says where a file keeps that field's values.
"""

import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from boostyard_workers.data.errors import DataError
from boostyard_workers.data.plan import SourceFile

FIELD_ID = b"PARQUET:field_id"
STORED_NAMES = b"stored_names"
DEFAULT = b"default"


def mapped_field(
    name: str,
    arrow_type: Any,
    field_id: int | None = None,
    stored_names: Sequence[str] = (),
    default: str | None = None,
) -> Any:
    """Return a field of a table's schema, at any depth.

    A file's field with the same `field_id` holds its values. If either has no id, the file's field
    must have one of `stored_names` instead. `default` is the value in files that have no such
    field, in the form of `constant_as_text`.
    """
    metadata = {STORED_NAMES: json.dumps(list(stored_names))}
    if field_id is not None:
        metadata[FIELD_ID] = str(field_id)
    if default is not None:
        metadata[DEFAULT] = default
    return pa.field(name, arrow_type, metadata=metadata)


def constant_as_text(value: Any) -> str | None:
    """Return an Arrow scalar as text that a plan can store. Dates and times become their ticks."""
    if not value.is_valid:
        return None
    if _is_bytes(value.type):
        return str(value.as_py().hex())
    return str(value.value if types.is_temporal(value.type) else value.cast(pa.string()).as_py())


def _constant(text: str, arrow_type: Any) -> Any:
    """Return the Arrow scalar that `constant_as_text` turned into `text`."""
    if _is_bytes(arrow_type):
        return pa.scalar(bytes.fromhex(text), arrow_type)
    if types.is_temporal(arrow_type):
        return pa.scalar(int(text), arrow_type)
    return pa.scalar(text).cast(arrow_type)


def _is_bytes(arrow_type: Any) -> bool:
    tests = (types.is_binary, types.is_large_binary, types.is_fixed_size_binary)
    return any(test(arrow_type) for test in tests)


class ColumnMapping:
    """Where one data file, whose own schema is `file_schema`, keeps each column of its table."""

    def __init__(self, table_schema: bytes, file_schema: Any, file: SourceFile) -> None:
        self._fields, self.schema = _load(table_schema)
        self._partition = file.partition
        self.stored_fields = _match_once(
            table_schema, file_schema.remove_metadata().serialize().to_pybytes()
        )
        """The file's field for each of the table's columns that the file holds."""
        if not self.stored_fields and not any(map(_field_id, file_schema)):
            _require_stored_names(self._fields.values(), file)

    def stored_names(self, names: Iterable[str]) -> list[str]:
        """Return the columns of the file that must be read for the table's columns `names`."""
        return [self.stored_fields[name].name for name in names if name in self.stored_fields]

    def column(self, name: str, batch: Any) -> Any:
        """Return the table's column `name` for a record batch of the file."""
        field = self._fields[name]
        if name in self.stored_fields:
            return _conformed(batch.column(self.stored_fields[name].name), field.type)
        text = self._partition.get(name, _default(field))
        return _repeated(text, self.schema.field(name).type, len(batch))


@functools.lru_cache(maxsize=8)
def _load(table_schema: bytes) -> tuple[Mapping[str, Any], Any]:
    """Return a stored schema's fields by name, and the same schema without its metadata."""
    schema = pa.ipc.read_schema(pa.py_buffer(table_schema))
    plain = pa.schema([(field.name, _plain(field.type)) for field in schema])
    return {field.name: field for field in schema}, plain


@functools.lru_cache(maxsize=64)
def _match_once(table_schema: bytes, file_schema: bytes) -> Mapping[str, Any]:
    """Return `_match` for two serialized schemas. Most of a table's files have the same one."""
    fields, _ = _load(table_schema)
    return _match(fields.values(), pa.ipc.read_schema(pa.py_buffer(file_schema)))


def _plain(arrow_type: Any) -> Any:
    """Return the type without the metadata of its nested fields."""
    if types.is_struct(arrow_type):
        return pa.struct([(field.name, _plain(field.type)) for field in arrow_type])
    if types.is_map(arrow_type):
        return pa.map_(_plain(arrow_type.key_type), _plain(arrow_type.item_type))
    if types.is_list(arrow_type):
        return pa.list_(_plain(arrow_type.value_type))
    return arrow_type


def _match(fields: Iterable[Any], stored_fields: Iterable[Any]) -> dict[str, Any]:
    """Return the one of `stored_fields` that holds each of `fields`, if any does, by name."""
    by_id = {_field_id(stored): stored for stored in stored_fields if _field_id(stored)}
    by_name = {stored.name: stored for stored in stored_fields}
    by_folded_name = {name.lower(): stored for name, stored in by_name.items()}
    matches = {}
    for field in fields:
        names = json.loads(field.metadata[STORED_NAMES])
        candidates = [by_name[name] for name in names if name in by_name]
        if field_id := _field_id(field):
            # A stored field with another id is a column that was dropped, whatever its name.
            candidates = [stored for stored in candidates if not _field_id(stored)]
            candidates = [by_id[field_id]] if field_id in by_id else candidates
        elif not candidates:
            # Delta, whose fields are the ones that can lack an id, ignores the case of names.
            candidates = [by_folded_name[n] for n in map(str.lower, names) if n in by_folded_name]
        if candidates:
            matches[field.name] = candidates[0]
    return matches


def _require_stored_names(fields: Iterable[Any], file: SourceFile) -> None:
    """Raise unless the table says how to find its columns in a file that has no field ids."""
    if not any(json.loads(field.metadata[STORED_NAMES]) for field in fields):
        raise DataError(
            "unreadable_file",
            f"{file.name} has no field ids, and its table has no name mapping, so its columns "
            "cannot be identified. Set the table's property schema.name-mapping.default.",
        )


def _conformed(array: Any, arrow_type: Any) -> Any:
    """Convert a file's array to the table's type, matching structs' fields as `_match` does."""
    plain = _plain(arrow_type)
    if types.is_struct(arrow_type) and types.is_struct(array.type):
        stored = _match(arrow_type, array.type)
        children = [
            _conformed(array.field(stored[field.name].name), field.type)
            if field.name in stored
            else _repeated(_default(field), _plain(field.type), len(array))
            for field in arrow_type
        ]
        return pa.StructArray.from_arrays(children, fields=list(plain), mask=array.is_null())
    if types.is_map(arrow_type) and types.is_map(array.type):
        keys = _conformed(array.keys, arrow_type.key_type)
        items = _conformed(array.items, arrow_type.item_type)
        return pa.MapArray.from_arrays(_offsets(array), keys, items, plain, mask=array.is_null())
    if types.is_list(arrow_type) and isinstance(array, pa.ListArray | pa.LargeListArray):
        values = _conformed(array.values, arrow_type.value_type)
        return pa.ListArray.from_arrays(_offsets(array), values, plain, mask=array.is_null())
    if array.type == plain:
        return array
    # Some writers store nanoseconds in a column that the table declares as microseconds.
    return pc.cast(array, options=pc.CastOptions(plain, allow_time_truncate=True))


def _offsets(array: Any) -> Any:
    """Return a copy of the offsets of a list or map, since `from_arrays` cannot take a slice."""
    return pa.concat_arrays([array.offsets]).cast(pa.int32())


def _repeated(text: str | None, arrow_type: Any, rows: int) -> Any:
    return (
        pa.nulls(rows, arrow_type) if text is None else pa.repeat(_constant(text, arrow_type), rows)
    )


def _field_id(field: Any) -> bytes | None:
    field_id: bytes | None = (field.metadata or {}).get(FIELD_ID)
    return field_id


def _default(field: Any) -> str | None:
    return str(field.metadata[DEFAULT].decode()) if DEFAULT in field.metadata else None
