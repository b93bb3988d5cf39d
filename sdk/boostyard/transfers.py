"""Streams uploads and downloads, and verifies their checksums."""

import hashlib
import importlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from boostyard.errors import BoostyardError
from boostyard.views import Dataset

CHUNK_BYTES = 1 << 20
CHECKSUMMED_MEDIA_TYPE = "application/vnd.boostyard.checksummed"
"""The media type of a body that is a file, followed by the file's SHA-256 in hexadecimal."""
CHECKSUM_BYTES = 64


class Upload:
    """The file to upload. A table is first written to a temporary Parquet file.

    Close the upload after use to delete the temporary file.
    """

    def __init__(self, source: Any) -> None:
        self._folder = None
        if isinstance(source, str | os.PathLike):
            self.path = Path(source)
        else:
            self._folder = tempfile.TemporaryDirectory()
            self.path = Path(self._folder.name, "table.parquet")
            _write_table(source, self.path)
        self.size = self.path.stat().st_size
        if not self.path.is_file():
            raise BoostyardError("not_a_file", f"{self.path} is not a file. Upload one at a time.")

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()

    def chunks(self) -> Iterator[bytes]:
        """Yield the file's content while computing its checksum. Each call starts afresh."""
        self._digest = hashlib.sha256()
        with self.path.open("rb") as file:
            while chunk := file.read(min(CHUNK_BYTES, self.size - file.tell())):
                self._digest.update(chunk)
                yield chunk
        if self.path.stat().st_size != self.size:
            raise BoostyardError("damaged_upload", f"{self.path} changed while it was being sent.")

    def checked(self, dataset: Dataset) -> Dataset:
        """Return `dataset`, or raise if its checksum differs from that of the bytes sent."""
        if dataset.sha256 != self._digest.hexdigest():
            raise BoostyardError("damaged_upload", f"{dataset.id} arrived damaged. Try again.")
        return dataset


@contextmanager
def saving(target: Path, headers: Mapping[str, str]) -> Iterator[Callable[[bytes], None]]:
    """Yield a function that writes one chunk of a download.

    The chunks go to a temporary file, which replaces `target` only after the download is complete
    and matches its checksum. A model's checksum is in a header, and that of predictions ends the
    body. Version 0.1.0 of the service sends none for predictions.
    """
    ends_with_checksum = headers.get("Content-Type", "").startswith(CHECKSUMMED_MEDIA_TYPE)
    digest, tail = hashlib.sha256(), b""
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        partial = Path(folder, target.name)
        with partial.open("wb") as file:

            def write(chunk: bytes) -> None:
                nonlocal tail
                if ends_with_checksum:  # Hold back the last bytes, in case no more follow.
                    chunk = tail + chunk
                    chunk, tail = chunk[:-CHECKSUM_BYTES], chunk[-CHECKSUM_BYTES:]
                digest.update(chunk)
                file.write(chunk)

            yield write
        expected = tail.decode("latin-1") if ends_with_checksum else headers.get("Boostyard-Sha256")
        if expected not in (None, digest.hexdigest()):
            raise BoostyardError("damaged_download", f"{target.name} arrived damaged. Try again.")
        partial.replace(target)


def _write_table(table: Any, path: Path) -> None:
    if hasattr(table, "write_parquet"):  # Polars
        table.write_parquet(path)
    elif hasattr(table, "to_parquet"):  # pandas. Only a named index counts as data.
        table.to_parquet(path, index=any(name is not None for name in table.index.names))
    elif hasattr(table, "__arrow_c_stream__"):
        arrow_table = importlib.import_module("pyarrow").table(table)
        importlib.import_module("pyarrow.parquet").write_table(arrow_table, path)
    else:
        type_name = type(table).__name__
        raise TypeError(f"Upload a path or a pandas, Polars or Arrow table, not a {type_name}.")
