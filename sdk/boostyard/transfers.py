"""Streams uploads and downloads, and verifies their checksums."""

import functools
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from boostyard import frames
from boostyard.errors import BoostyardError
from boostyard.views import Dataset

CHUNK_BYTES = 1 << 20
CHECKSUMMED_MEDIA_TYPE = "application/vnd.boostyard.checksummed"
"""The media type of a body that is a file, followed by the file's SHA-256 in hexadecimal."""
CHECKSUM_BYTES = 64


class NoSuchFile(BoostyardError, FileNotFoundError):
    """The path to upload does not exist."""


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
            try:
                frames.write_parquet(source, self.path)
            except BaseException:
                self.close()
                raise
        _check_is_file(self.path)
        self.size = self.path.stat().st_size

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()

    @functools.cached_property
    def sha256(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def reuse_key(self, name: str) -> str:
        """Return the idempotency key under which this content is stored once in each project.

        The name counts too, because a job's messages call an upload by its name.
        """
        return "content-" + hashlib.sha256(f"{self.sha256} {name}".encode()).hexdigest()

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


def _check_is_file(path: Path) -> None:
    if path.is_file():
        return
    if not path.exists():
        raise NoSuchFile("not_a_file", f"There is no file {path}.")
    if not path.is_dir():
        raise BoostyardError("not_a_file", f"{path} is not a file. Upload one at a time.")
    kind, caution = "a folder", ""
    is_delta = (path / "_delta_log").is_dir()
    if is_delta or any(path.glob("metadata/*.metadata.json")):
        kind = "a Delta table" if is_delta else "an Iceberg table"
        caution = " Do not upload its Parquet files, because they may hold deleted rows."
    raise BoostyardError(
        "not_a_file",
        f"{path} is {kind}, which cannot be uploaded. Give it as {path.resolve().as_uri()}, which "
        f"must be within the service's data roots (boostyard serve --data-root).{caution}",
    )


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
