"""Reads gzip and zstd files, with a limit on their decompressed size."""

import io
from pathlib import Path
from typing import Any

import pyarrow as pa

from boostyard_workers.data.errors import DataError

CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
MAX_COMPRESSION_RATIO = 500
ALWAYS_ALLOWED_BYTES = 1 << 30
"""Any file may decompress to this size, whatever its compression ratio."""


def decompressed(path: Path, name: str) -> Any:
    """Open `path` as a binary stream, decompressing it if its first bytes show gzip or zstd."""
    with path.open("rb") as stream:
        head = stream.read(4)
    codec = next((codec for magic, codec in CODECS.items() if head.startswith(magic)), None)
    stream = pa.input_stream(path, compression=codec)
    max_bytes = max_bytes_for(path)
    return (
        io.BufferedReader(_SizeLimitedReader(stream, max_bytes, name), 1 << 20) if codec else stream
    )


def max_bytes_for(path: Path) -> int:
    """Return the largest size to which the compressed file at `path` may grow."""
    return max(ALWAYS_ALLOWED_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)


def too_far_error(name: str) -> DataError:
    return DataError(
        "decompresses_too_far",
        f"{name} grows to more than {MAX_COMPRESSION_RATIO} times its size, which is the limit. "
        "Give it uncompressed, or as Parquet.",
    )


class _SizeLimitedReader(io.RawIOBase):
    """Wraps a stream, and raises `decompresses_too_far` once it gives more than `max_bytes`."""

    def __init__(self, stream: Any, max_bytes: int, name: str) -> None:
        self._stream = stream
        self._bytes_left = max_bytes
        self._name = name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        self._bytes_left -= count
        if self._bytes_left < 0:
            raise too_far_error(self._name)
        return count

    def close(self) -> None:
        self._stream.close()
        super().close()
