"""Reading and writing the part of UBJSON that XGBoost uses for its models.

An array of numbers becomes a NumPy view of the file's bytes. Editing a large model this way takes
a small part of the time and memory that its JSON would. Read only what XGBoost itself has written.
"""

import struct
from typing import Any

import numpy as np

_NUMBERS = {
    ord(marker): struct.Struct(f">{code}")
    for marker, code in zip("iUIlLdD", "bBhiqfd", strict=True)
}
"""The layout of each type of number, by the byte that marks it."""
_DTYPES = {marker: np.dtype(number.format) for marker, number in _NUMBERS.items()}
_MARKERS = {dtype: marker for marker, dtype in _DTYPES.items()}
_CONSTANTS = {ord("T"): True, ord("F"): False, ord("Z"): None}
_OBJECT, _OBJECT_END, _ARRAY, _ARRAY_TYPE, _TEXT = b"{}[$S"
_LENGTH = struct.Struct(">cq")


def loads(content: bytearray) -> Any:
    """Return the document in `content`. Changing one of its NumPy arrays changes `content`."""
    return _read(content, 0)[0]


def dumps(document: Any) -> bytearray:
    content = bytearray()
    _write(document, content)
    return content


def object_start(name: str) -> bytes:
    """Return the bytes with which an object called `name` starts, up to its opening brace.

    The name's length has zero bytes, which no text in a model has, so these are safe to search for.
    """
    key = bytearray()
    _write_text(name, key)
    return bytes(key + b"{")


def replace_object(content: bytearray, name: str, value: dict[str, Any]) -> None:
    """Replace the first object called `name`, without reading the rest of the document."""
    marker = object_start(name)
    start = content.index(marker) + len(marker) - 1
    content[start : _read(content, start)[1]] = dumps(value)


def _read(content: bytearray, at: int) -> tuple[Any, int]:
    """Return the value that starts at the byte `at`, and where the next value starts."""
    marker, at = content[at], at + 1
    if marker == _ARRAY:
        return _read_array(content, at)
    if marker == _TEXT:
        return _read_text(content, at)
    if marker == _OBJECT:
        fields = {}
        while content[at] != _OBJECT_END:
            name, at = _read_text(content, at)
            fields[name], at = _read(content, at)
        return fields, at + 1
    if marker in _CONSTANTS:
        return _CONSTANTS[marker], at
    number = _NUMBERS[marker]
    return number.unpack_from(content, at)[0], at + number.size


def _read_text(content: bytearray, at: int) -> tuple[str, int]:
    length, at = _read(content, at)
    return content[at : at + length].decode(errors="surrogateescape"), at + length


def _read_array(content: bytearray, at: int) -> tuple[Any, int]:
    # An array starts with `$` and a type if it holds plain numbers, and then has `#` and a length.
    if content[at] == _ARRAY_TYPE:
        dtype = _DTYPES[content[at + 1]]
        length, at = _read(content, at + 3)
        return np.ndarray(length, dtype, content, at), at + length * dtype.itemsize
    length, at = _read(content, at + 1)
    values = []
    for _ in range(length):
        value, at = _read(content, at)
        values.append(value)
    return values, at


def _write(value: Any, content: bytearray) -> None:
    if isinstance(value, np.ndarray):
        content += b"[$%c#" % _MARKERS[value.dtype] + _LENGTH.pack(b"L", len(value))
        content += value.tobytes()
    elif isinstance(value, dict):
        content += b"{"
        for name, field in value.items():
            _write_text(name, content)
            _write(field, content)
        content += b"}"
    elif isinstance(value, list):
        content += b"[#" + _LENGTH.pack(b"L", len(value))
        for element in value:
            _write(element, content)
    elif isinstance(value, str):
        content += b"S"
        _write_text(value, content)
    elif value is None or isinstance(value, bool):
        content += {True: b"T", False: b"F", None: b"Z"}[value]
    elif isinstance(value, int):
        content += _LENGTH.pack(b"L", value)
    else:
        content += struct.pack(">cf", b"d", value)


def _write_text(text: str, content: bytearray) -> None:
    encoded = text.encode(errors="surrogateescape")
    content += _LENGTH.pack(b"L", len(encoded)) + encoded
