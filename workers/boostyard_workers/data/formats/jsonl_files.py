"""Reads JSON Lines, in which each line is an object and each key is a column.

A column's type is known only after the last line, since a key may first appear there or first have
a fraction there. So lines are parsed once, into chunks that wait in the scratch folder, and are
cast to the final types afterwards. Python's parser is used because Arrow's refuses `NaN`, rounds
large integers, and fails on columns that the job does not use.
"""

import itertools
import json
import math
import re
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import NoneType
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc

from boostyard.specs import CsvSpec
from boostyard.spelling import listing
from boostyard_workers.data.cells.cell_patterns import DATES, CellPattern, Profile
from boostyard_workers.data.errors import DataError, Warn, for_message
from boostyard_workers.data.formats.csv.csv_files import NULL_VALUES_KEY
from boostyard_workers.data.formats.used_columns import UsedColumns
from boostyard_workers.data.plan import ColumnType

MAX_LINE_CHARACTERS = 8 << 20
MAX_KEYS = 10_000
CHUNK_CHARACTERS = 4 << 20
BATCH_CELLS = 1 << 20
LARGEST_EXACT_FLOAT = 2**53
"""A float holds every integer up to this one exactly."""

UNREAD = pa.struct({"json": pa.string()})
"""The type of a column that the job does not use and that has no single type. Its rows are null."""
ARRAY_OF_OBJECTS = re.compile(r'\s*\[\s*(\{\s*["}]|\]\s*$)')
OBJECT = re.compile(r'\s*\{\s*["}]')
EXTENSION = re.compile(r"\.(jsonl|ndjson)(\.gz|\.zst)?$", re.IGNORECASE)
SAVING_ADVICE = (
    "Save it as JSON Lines, with one object on each line, as pandas does with "
    "to_json(path, orient='records', lines=True, date_format='iso')."
)


class _RepeatedKey:
    """Stands for the value of a key that one object has twice, with different values."""


TEXT, NUMBER, BOOLEAN, VECTOR = "text", "a number", "true or false", "a list"
KINDS = {str: TEXT, int: NUMBER, float: NUMBER, bool: BOOLEAN, list: VECTOR}
"""The kinds of value that a column may hold, by Python type. A column holds only one kind."""


class _Unusable(Exception):
    """A value that no column can hold. The message is the rest of a sentence about its key."""


@dataclass
class _Key:
    """What the lines read so far have shown about one key."""

    first_lines: dict[str, int] = field(default_factory=dict)
    """The number of the first line that has each kind of value."""
    arrow_types: set[Any] = field(default_factory=set)
    """The types of the key's chunks."""
    has_large_integers: bool = False
    profile: Profile = field(default_factory=Profile)
    """The patterns of the key's strings."""
    is_unread: bool = False

    @property
    def needs_digits(self) -> bool:
        """Whether the key's numbers must be kept as text, since no numeric type holds them all."""
        return self.has_large_integers and self.arrow_types != {pa.int64()}

    @property
    def arrow_type(self) -> Any:
        if self.is_unread:
            return UNREAD
        if self.needs_digits:
            return pa.string()
        if len(self.arrow_types) > 1:
            return pa.float64()
        return next(iter(self.arrow_types), pa.null())


def looks_like_json(start: str, name: str) -> bool:
    """Return whether a file is meant as JSON. Its name counts too, as its first line may be bad."""
    return bool(OBJECT.match(start) or ARRAY_OF_OBJECTS.match(start) or EXTENSION.search(name))


class JsonLinesFile:
    """One file, whose lines are parsed on construction. `name` is the file's name for messages."""

    def __init__(
        self, text: TextIO, name: str, options: CsvSpec, used: UsedColumns, scratch: Path
    ) -> None:
        self.name = name
        self.keys: dict[str, _Key] = {}
        self._options = options
        self._used = used
        self._found_null_values: set[str] = set()
        self._chunk_rows: list[int] = []
        self._chunks_path = scratch / uuid.uuid4().hex
        with pa.OSFile(str(self._chunks_path), "w") as sink:
            for line_numbers, records in self._parse(text):
                chunk = pa.record_batch(self._columns(line_numbers, records))
                with pa.ipc.new_stream(sink, chunk.schema) as writer:
                    writer.write_batch(chunk)
                self._chunk_rows.append(len(records))

    def read(
        self, names: Collection[str], set_profiles: dict[str, Profile]
    ) -> tuple[Any, Iterator[Any], list[str]]:
        """Return an Arrow schema, the record batches, and the columns to parse like CSV cells.

        `names` are the columns to return, which are null where the file has no such key.
        `set_profiles` describe the strings of all the set's files, by key.
        """
        keys = {name: self.keys.get(name, _Key()) for name in names}
        metadata = {NULL_VALUES_KEY: json.dumps(sorted(self._found_null_values))}
        schema = pa.schema({name: key.arrow_type for name, key in keys.items()}, metadata)
        strings = [name for name, key in keys.items() if TEXT in key.first_lines]
        dates = [
            name
            for name in strings
            if not keys[name].is_unread
            and name not in self._used.verbatim
            and _may_hold_dates(set_profiles[name])
        ]
        digits = [name for name, key in keys.items() if key.needs_digits and not key.is_unread]
        trimmed = {
            name
            for name in dates
            if set_profiles[name].kind() is not ColumnType.TEXT or not +set_profiles[name].counts
        }
        return schema, self._batches(schema, trimmed), [*dates, *digits]

    def _batches(self, schema: Any, trimmed: set[str]) -> Iterator[Any]:
        def final(chunk: Any, column: Any, rows: int) -> Any:
            if column.type == UNREAD or chunk.schema.get_field_index(column.name) < 0:
                return pa.nulls(rows, column.type)
            values = chunk.column(column.name).cast(column.type, safe=False)
            return _trimmed(values) if column.name in trimmed else values

        step = max(1, BATCH_CELLS // max(1, len(schema)))
        with pa.OSFile(str(self._chunks_path)) as source:
            for rows in self._chunk_rows:
                (chunk,) = pa.ipc.open_stream(source)
                for start in range(0, rows, step):
                    part, length = chunk.slice(start, step), min(step, rows - start)
                    columns = [final(part, column, length) for column in schema]
                    yield pa.record_batch(columns, schema)
        self._chunks_path.unlink()

    def _parse(self, text: TextIO) -> Iterator[tuple[list[int], list[dict[str, Any]]]]:
        """Yield the file's objects in chunks of bounded size, with their line numbers."""
        decoder = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_constant)
        line_numbers: list[int] = []
        records: list[dict[str, Any]] = []
        characters = 0
        lines = iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), "")
        for line_number, line in enumerate(lines, 1):
            # Files that were joined end to end each bring their own byte order mark.
            content = line.lstrip("\ufeff").strip()
            if not content:
                continue
            try:
                record = decoder.decode(content)
            except (ValueError, RecursionError) as error:
                raise self._malformed(line_number, line, error) from None
            if not isinstance(record, dict):
                raise self._malformed(line_number, line, None)
            if not record.keys() <= self.keys.keys():
                self._add_keys(record, line_number)
            line_numbers.append(line_number)
            records.append(record)
            characters += len(line)
            if characters >= CHUNK_CHARACTERS or len(records) * len(self.keys) >= BATCH_CELLS:
                yield line_numbers, records
                line_numbers, records, characters = [], [], 0
        if records:
            yield line_numbers, records

    def _add_keys(self, record: dict[str, Any], line_number: int) -> None:
        self.keys |= {name: _Key() for name in record if name not in self.keys}
        if len(self.keys) > MAX_KEYS:
            raise DataError(
                "too_many_features",
                f"By line {line_number:,}, {self.name} has over {MAX_KEYS:,} different keys, which "
                "is the limit. Put numbers in a list, or save sparse data as LIBSVM.",
            )

    def _malformed(self, line_number: int, line: str, error: Exception | None) -> DataError:
        """Return the error for a line that is not a JSON object. `error` is the parser's."""
        content = line.strip()
        if not self.keys and content.startswith("["):
            message = f"{self.name} is a JSON array. {SAVING_ADVICE}"
            return DataError("unsupported_format", message)
        if len(line) > MAX_LINE_CHARACTERS:
            problem = f"is longer than the limit of {MAX_LINE_CHARACTERS >> 20} MiB"
        elif isinstance(error, json.JSONDecodeError):
            cause = error.msg.removesuffix(" at")
            problem = f"is not valid JSON ({cause} at character {error.pos + 1:,})"
        elif error:
            problem = "is nested too deeply, or has a number with too many digits"
        else:
            problem = "is not a JSON object"
        advice = "Each line holds one whole object." if self.keys else SAVING_ADVICE
        message = f"Line {line_number:,} of {self.name} {problem}: {for_message(content)}. {advice}"
        return DataError("malformed_jsonl", message)

    def _columns(self, line_numbers: list[int], records: list[dict[str, Any]]) -> dict[str, Any]:
        """Return a chunk's values as an Arrow array for each key that has any."""
        columns = {}
        for name, key in self.keys.items():
            if key.is_unread:
                continue
            values = [record.get(name) for record in records]
            try:
                array = self._array(name, values, line_numbers)
            except DataError:
                if name in self._used:
                    raise
                key.is_unread = True
                continue
            if array is not None:
                key.arrow_types.add(array.type)
                columns[name] = array
        return columns

    def _array(self, name: str, values: list[Any], line_numbers: list[int]) -> Any:
        """Return one key's values as an Arrow array, or None if they are all null."""
        key, types = self.keys[name], set(map(type, values)) - {NoneType}
        if str in types:
            null_texts = set() if name in self._used.verbatim else set(self._options.null_values)
            # Among numbers or booleans, an empty string can only mean that there is no value.
            null_texts |= {""} if types != {str} or key.first_lines.keys() - {TEXT} else set()
            if null_texts:
                self._found_null_values |= {text for text in null_texts if text in values}
                values = [
                    None if type(each) is str and each in null_texts else each for each in values
                ]
                types = set(map(type, values)) - {NoneType}
        if not types:
            return None
        try:
            array = _as_array(values, types)
        except _Unusable:
            array = None
        for kind in {KINDS[each] for each in types & KINDS.keys()} - key.first_lines.keys():
            position = next(at for at, each in enumerate(values) if KINDS.get(type(each)) == kind)
            key.first_lines[kind] = line_numbers[position]
        if array is None or len(key.first_lines) > 1:
            raise self._column_error(name, values, line_numbers)
        if int in types and not key.has_large_integers:
            largest = max(abs(each) for each in values if type(each) is int)
            key.has_large_integers = largest > LARGEST_EXACT_FLOAT
        if str in types and name in self._used:
            key.profile.add(_trimmed(array), self._options.date_format)
        return array

    def _column_error(self, name: str, values: list[Any], line_numbers: list[int]) -> DataError:
        """Return the error for a key that has an unusable value, or values of several kinds."""
        remedy = "Remove it from data.keep."
        if name not in self._used.verbatim:
            remedy = "To train without it, name it in data.exclude."
        for line_number, value in zip(line_numbers, values, strict=True):
            where = f"In line {line_number:,} of {self.name}, key {name!r}"
            if isinstance(value, _RepeatedKey):
                message = f"{where} occurs twice, with different values. {remedy}"
                return DataError("duplicate_column", message)
            try:
                if value is not None:
                    _as_array([value], {type(value)})
            except _Unusable as unusable:
                is_whole_table = len(values) == 1 and not self._chunk_rows
                advice = f" If the line is a whole table: {SAVING_ADVICE}" * is_whole_table
                return DataError("unusable_column", f"{where} {unusable} {remedy}{advice}")
        first_lines = sorted(self.keys[name].first_lines.items(), key=lambda item: item[1])
        (first_kind, first_line), (kind, line_number) = first_lines[:2]
        value = for_message(values[line_numbers.index(line_number)])
        advice = "If a text stands for a missing value, add it to data.csv.null_values. "
        return DataError(
            "bad_cell",
            f"In line {line_number:,} of {self.name}, key {name!r} has {kind}"
            f"{'' if kind == VECTOR else f' ({value})'}, but in line {first_line:,} it has "
            f"{first_kind}. Write it one way. {advice * (TEXT in (kind, first_kind))}{remedy}",
        )


def describe_set(
    files: Collection[JsonLinesFile], used: UsedColumns, warn: Warn
) -> tuple[list[str], dict[str, Profile]]:
    """Return the keys of all of a set's files, and the profile of each key's strings.

    Spark and others leave out a key whose value is null, so a file may lack a key altogether.
    """
    profiles: dict[str, Profile] = defaultdict(Profile)
    for file in files:
        for name, key in file.keys.items():
            profiles[name].merge(key.profile)
    for file in files:
        absent = [name for name in profiles if name not in file.keys and name in used]
        if absent and file.keys:
            warn(
                "absent_keys",
                f"No line of {file.name} has {listing(absent)}, although other files of its set "
                "do. Those values counted as missing.",
            )
            break
    return list(profiles), profiles


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        for name, value in pairs:
            if value != record[name]:
                record[name] = _RepeatedKey()
    return record


def _constant(word: str) -> float | None:
    """Return the value of `NaN` or `Infinity`. Python writes `NaN` for gaps in text columns too."""
    return None if math.isnan(number := float(word)) else number


def _as_array(values: list[Any], types: set[type]) -> Any:
    """Convert values of one kind, whose Python types are `types`, or raise `_Unusable`."""
    if types == {bool}:
        return pa.array(values, pa.bool_())
    if types == {str}:
        try:
            return pa.array(values, pa.string())
        except UnicodeError:
            raise _Unusable("has text with half of a surrogate pair.") from None
    if types <= {int, float}:
        try:
            return pa.array(values, pa.int64() if types == {int} else pa.float64())
        except (OverflowError, pa.ArrowInvalid):
            return pa.array([None if each is None else str(each) for each in values], pa.string())
    if types != {list}:
        raise _Unusable(
            "has an object, which cannot be a column. Give its fields keys of their own."
        )
    elements = list(itertools.chain.from_iterable(filter(None, values)))
    if not set(map(type, elements)) <= {int, float, bool, NoneType}:
        raise _Unusable("has a list that holds something other than numbers.")
    try:
        numbers = pa.array(
            [None if each is None else float(each) for each in elements], pa.float64()
        )
    except OverflowError:
        raise _Unusable("has a list with a number that is too large.") from None
    offsets = pa.array([0, *itertools.accumulate(len(each or ()) for each in values)], pa.int32())
    is_null = pa.array([each is None for each in values])
    return pa.ListArray.from_arrays(offsets, numbers, mask=is_null)


def _trimmed(strings: Any) -> Any:
    """Return the strings as CSV cells would be: without padding, and null where empty."""
    strings = pc.utf8_trim_whitespace(strings)
    return pc.if_else(pc.equal(strings, ""), None, strings)


def _may_hold_dates(profile: Profile) -> bool:
    """Return whether a column's strings should be judged like CSV cells, to find dates or times.

    Strings that would then turn into numbers or booleans are not, since JSON has types for those.
    A column of nothing but gaps suits a date as well as any other type.
    """
    patterns = set(+profile.counts)
    is_typed_otherwise = profile.kind() in (ColumnType.INTEGER, ColumnType.NUMBER)
    has_dates = bool(patterns & {*DATES, CellPattern.TIME_OF_DAY})
    return not patterns or (has_dates and not is_typed_otherwise)
