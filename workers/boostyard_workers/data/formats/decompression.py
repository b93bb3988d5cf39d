"""Reading a compressed file, with a limit on what it may grow to."""

import io
from pathlib import Path
from typing import Any

import pyarrow as pa

from boostyard_workers.data.errors import DataError

CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
MAX_GROWTH = 500
ALWAYS_ALLOWED_BYTES = 1 << 30


def decompressed(path: Path, name: str) -> Any:
    with path.open("rb") as stream:
        head = stream.read(4)
    codec = next((codec for magic, codec in CODECS.items() if head.startswith(magic)), None)
    stream = pa.input_stream(path, compression=codec)
    most_bytes = max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * path.stat().st_size)
    return io.BufferedReader(_Limited(stream, most_bytes, name), 1 << 20) if codec else stream


class _Limited(io.RawIOBase):
    def __init__(self, stream: Any, most_bytes: int, name: str) -> None:
        self._stream = stream
        self._bytes_left = most_bytes
        self._name = name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        self._bytes_left -= count
        if self._bytes_left < 0:
            raise DataError(
                "decompresses_too_far",
                f"{self._name} grows to more than {MAX_GROWTH} times its size, which is the limit. "
                "Give it uncompressed, or as Parquet.",
            )
        return count

    def close(self) -> None:
        self._stream.close()
        super().close()
