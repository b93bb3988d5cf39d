"""Reading and writing objects in a local folder or in an object store.

Each object is written completely, under a new key, before the database records it with its
checksum. No row therefore ever refers to a half-written object.
"""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow.fs

from boostyard.errors import BoostyardError
from boostyard_app.common import locations
from boostyard_app.common.locations import Location
from boostyard_app.common.messages import StoredObject
from boostyard_app.storage import azure, gcs, s3
from boostyard_app.storage.store_errors import reconnecting_if_refused

CHUNK_BYTES = 1 << 20
MAX_BYTES_IN_FLIGHT = 32 << 20
"""How much is written between flushes.

Without flushes, pyarrow queues S3 parts in memory without limit when they are written faster than
they upload.
"""


class DamagedObject(BoostyardError):
    """A stored object is missing, or differs from what was recorded when it was written."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__("damaged_object", f"The stored object {key} {problem}.")


def filesystem_of(location: Location) -> Any:
    """Return the pyarrow file system that can open `location.path`."""
    if location.scheme == "file":
        return pyarrow.fs.LocalFileSystem()
    if location.scheme == "gs":
        return gcs.filesystem()
    if location.scheme == "abfss":
        return azure.filesystem_for(location.account)
    return s3.filesystem_for(location.path.partition("/")[0])


def read_chunks(stream: Any) -> Iterator[bytes]:
    """Yield the contents of a binary stream in chunks, and then close the stream."""
    with stream:
        while chunk := stream.read(CHUNK_BYTES):
            yield chunk


class Storage:
    """The service's object storage. Keys and prefixes are relative to the storage URL."""

    def __init__(self, url: str) -> None:
        self._root = locations.parse(url)

    def locate(self, key: str) -> Location:
        return self._root.at(f"{self._root.path}/{key}")

    @reconnecting_if_refused()
    def write(self, key: str, chunks: Iterable[bytes]) -> StoredObject:
        """Write an object, and return the reference to record in the database."""
        digest, size, flushed_size = hashlib.sha256(), 0, 0
        with self._create(key) as stream:
            for chunk in chunks:
                stream.write(chunk)
                digest.update(chunk)
                size += len(chunk)
                if size - flushed_size >= MAX_BYTES_IN_FLIGHT:
                    stream.flush()
                    flushed_size = size
        return StoredObject(key=key, bytes=size, sha256=digest.hexdigest())

    def copy(self, stored: StoredObject, key: str) -> StoredObject:
        """Copy an object to `key`, or raise `DamagedObject` if it is missing or has changed."""
        copy = self.write(key, self.stream(stored))
        if copy.sha256 != stored.sha256:
            raise DamagedObject(stored.key, "does not match its checksum")
        return copy

    def read(self, stored: StoredObject) -> bytes:
        """Return an object's bytes, or raise `DamagedObject` if it is missing or has changed."""
        return b"".join(self.stream_verified(stored))

    def stream_verified(self, stored: StoredObject) -> Iterator[bytes]:
        """Yield an object's chunks, and then raise `DamagedObject` if their checksum is wrong."""
        digest = hashlib.sha256()
        for chunk in self.stream(stored):
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != stored.sha256:
            raise DamagedObject(stored.key, "does not match its checksum")

    @reconnecting_if_refused()
    def stream(self, stored: StoredObject) -> Iterator[bytes]:
        """Return an object's chunks. Unlike `read`, this checks the size but not the checksum."""
        try:
            stream, size = self._open(stored.key)
        except FileNotFoundError:
            raise DamagedObject(stored.key, "is missing") from None
        if size != stored.bytes:
            raise DamagedObject(stored.key, f"has {size:,} of {stored.bytes:,} bytes")
        return read_chunks(stream)

    @reconnecting_if_refused()
    def delete_folder(self, prefix: str) -> None:
        with suppress(FileNotFoundError):
            self._filesystem.delete_dir(self.locate(prefix).path)

    def names_in(self, prefix: str) -> set[str]:
        """Return the names of the files and folders directly inside a folder."""
        # A GCS listing that is not recursive leaves out the folders.
        listed = self._list(prefix, recursive=self._root.scheme == "gs")
        depth = len(PurePosixPath(self.locate(prefix).path).parts)
        return {PurePosixPath(info.path).parts[depth] for info in listed}

    def last_written(self, prefix: str) -> datetime | None:
        """Return when the newest file under `prefix` was written, or None if there is no file."""
        files = [info for info in self._list(prefix, recursive=True) if info.is_file]
        return max((info.mtime for info in files), default=None)

    @reconnecting_if_refused()
    def check_reachable(self, prefix: str) -> None:
        """Raise `OSError` if storage does not answer. The folder does not have to exist."""
        self._filesystem.get_file_info(self.locate(prefix).path)

    def check_writable(self, prefix: str) -> None:
        """Write and delete a small object under `prefix`, and raise `OSError` if either fails."""
        probe = self.write(f"{prefix}/probe-{secrets.token_hex(8)}", [b"probe"])
        self._filesystem.delete_file(self.locate(probe.key).path)

    @reconnecting_if_refused()
    def _list(self, prefix: str, *, recursive: bool) -> Any:
        path = self.locate(prefix).path
        selector = pyarrow.fs.FileSelector(path, allow_not_found=True, recursive=recursive)
        return self._filesystem.get_file_info(selector)

    def _open(self, key: str) -> tuple[Any, int]:
        """Open an object for reading from start to end, and return it with its size."""
        path = self.locate(key).path
        if self._root.scheme == "gs":  # Opening it for random access can block every thread.
            info = self._filesystem.get_file_info(path)
            if not info.is_file:
                raise FileNotFoundError(path)
            return self._filesystem.open_input_stream(path, compression=None), info.size
        file = self._filesystem.open_input_file(path)
        return file, file.size()

    @property
    def _filesystem(self) -> Any:
        return filesystem_of(self._root)

    @contextmanager
    def _create(self, key: str) -> Iterator[Any]:
        """Open a new object for writing, and delete the object if the block raises an exception."""
        path = self.locate(key).path
        is_local = self._root.scheme == "file"
        if is_local:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            stream = Path(path).open("wb")  # noqa: SIM115
        else:
            stream = self._filesystem.open_output_stream(path, compression=None)
        try:
            with stream:
                yield stream
                if is_local:
                    stream.flush()
                    os.fsync(stream.fileno())
        except BaseException:
            # pyarrow commits a partial object when an exception closes the stream.
            with suppress(OSError):
                self._filesystem.delete_file(path)
            raise


def release_buffers() -> None:
    """Give the memory of finished writes back to the system.

    Each write to S3 takes a buffer of 10 MiB, which Arrow would keep. After a burst of uploads, an
    idle replica would hold hundreds of megabytes.
    """
    pyarrow.default_memory_pool().release_unused()
