"""Telling a fault in the worker's own disk, which holds scratch and cache, from one in a job."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from boostyard.errors import BoostyardError

COPY_BYTES = 8 << 20
PROBE_BYTES = 1 << 20
DEVICE_ERRORS = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.ESTALE})
"""The errors of a disk that is full, read-only or failing."""
FOLDER_ERRORS = frozenset({errno.EACCES, errno.EPERM, errno.ENOENT, errno.ENOTDIR, errno.EEXIST})
"""The errors of a folder that has been locked, removed or replaced."""


class DiskError(BoostyardError):
    """The worker cannot write or read one of its own folders. Another worker may succeed."""

    def __init__(self, folder: Path | str, cause: str) -> None:
        super().__init__("worker_disk_failed", f"{folder} cannot be used: {cause}.")
        self.folder = folder
        self.cause = cause


@contextmanager
def blaming_disk(folder: Path) -> Iterator[None]:
    """Turn a system error in a block that touches only files in `folder` into a `DiskError`.

    pyarrow also raises `OSError` for a file's damaged content, but with no `errno`.
    """
    try:
        yield
    except OSError as error:
        if error.errno is None or error.errno not in DEVICE_ERRORS | FOLDER_ERRORS:
            raise
        raise DiskError(folder, os.strerror(error.errno)) from error


def save(source: Any, path: Path) -> None:
    """Copy a stream to `path`. Only errors in writing are blamed on the worker's disk."""
    with blaming_disk(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
    while chunk := source.read(COPY_BYTES):
        with blaming_disk(path.parent), path.open("ab") as target:
            target.write(chunk)


def check_writable(folder: Path) -> None:
    """Raise `DiskError` unless a small file can be written in `folder`."""
    with blaming_disk(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(PROBE_BYTES))
