"""Decoding deletion vectors, which Delta and Iceberg store in the same binary form.

A deletion vector is a Roaring bitmap of the positions of one data file's deleted rows. deltalake
can decode them too, but it opens whatever path the log names, and holds those of all files at once.
"""

import struct
import zlib
from typing import Any

from pyroaring import BitMap64

from boostyard_workers.data.lakehouse.snapshots import blaming_metadata
from boostyard_workers.data.lakehouse.table_files import TableFiles

MAGIC = struct.pack("<I", 1681511377)
FRAME_BYTES = 8
"""In a file, a vector has four bytes for its length before it, and four for its CRC-32 after it."""


def read(files: TableFiles, uri: str, offset: int, size: int) -> Any:
    """Return the bitmap in the `size` bytes at `offset` of a file, which include the frame."""
    with blaming_metadata(f"The deletion vector in {uri}"):
        framed = files.read(uri, offset, size)
        vector = framed[4:-4]
        if framed[:4] + framed[-4:] != struct.pack(">II", len(vector), zlib.crc32(vector)):
            raise ValueError("its length or checksum is wrong")
        return decode(vector)


def decode(vector: bytes) -> Any:
    if not vector.startswith(MAGIC):
        raise ValueError("it is not a Roaring bitmap in the portable format")
    return BitMap64.deserialize(vector[len(MAGIC) :])
