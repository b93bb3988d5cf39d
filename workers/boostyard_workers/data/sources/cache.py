"""A worker's disk cache of remote files, so that a sweep's trials do not each download them."""

import fcntl
import hashlib
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from boostyard_workers.data.sources import disks

LOCK_SLOTS = 16


class Cache:
    """A folder of downloaded files that all the processes of a worker share.

    The least recently used files are evicted to keep it within `max_bytes`. A file's modification
    time records when it was last used. A process that finds the cache's disk full, read-only or
    failing goes on without the cache.
    """

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder = folder
        self._is_usable = True
        self._files_folder = folder / "files"
        self._work_folder = folder / "work"
        self._max_bytes = max_bytes

    def can_hold(self, size: int) -> bool:
        return self._is_usable and size <= self._max_bytes

    def open(
        self, identity: str, open_source: Callable[[], Any], check: Callable[[], Any] = lambda: None
    ) -> Any:
        """Open the cached copy of a file, first copying it from `open_source()` if there is none.

        `identity` is the cache key, so it must change whenever the content does. `check` is called
        after a download, and may raise to keep the new copy out of the cache.
        """
        try:
            return self._open_copy(identity, open_source, check)
        except disks.DiskError as error:
            self._is_usable = False
            print(f"Going on without the worker's cache. {error.message}")
            return open_source()

    def evict_unused(self, seconds: float) -> None:
        """Delete the files that have not been used in the last `seconds`, if the disk allows."""
        with suppress(OSError):
            for used_at, _, path in self._oldest_first():
                if used_at < time.time() - seconds:
                    path.unlink(missing_ok=True)

    def _open_copy(
        self, identity: str, open_source: Callable[[], Any], check: Callable[[], Any]
    ) -> Any:
        digest = hashlib.sha256(identity.encode(errors="surrogateescape"))
        path = self._files_folder / digest.hexdigest()
        # Ranks that want the same file take the same lock, so only the first downloads it. Each
        # lock reuses one partial file, so that killed ranks cannot leave more and more behind.
        slot = digest.digest()[0] % LOCK_SLOTS
        partial = self._work_folder / f"{slot}.partial"
        with ExitStack() as cleanup:
            with disks.blaming_disk(self.folder):
                with suppress(FileNotFoundError):
                    return _touch_and_open(path)
                for folder in (self._files_folder, self._work_folder):
                    folder.mkdir(parents=True, exist_ok=True)
                lock = cleanup.enter_context((self._work_folder / f"{slot}.lock").open("w"))
                fcntl.flock(lock, fcntl.LOCK_EX)
                with suppress(FileNotFoundError):
                    return _touch_and_open(path)
            # A download that filled the disk must give the room back, since scratch may need it.
            cleanup.callback(_discard, partial)
            with open_source() as remote:
                with disks.blaming_disk(self.folder):
                    self._evict_to_fit(remote.size())
                disks.save(remote, partial)
            check()
            with disks.blaming_disk(self.folder):
                opened = pa.OSFile(str(partial))
                os.fsync(opened.fileno())
                partial.rename(path)
            return opened

    def _evict_to_fit(self, needed_bytes: int) -> None:
        """Delete the least recently used files until `needed_bytes` more would fit.

        A rank that already has a deleted file open can still read it.
        """
        entries = self._oldest_first()
        excess = needed_bytes + sum(size for _, size, _ in entries) - self._max_bytes
        for _, size, path in entries:
            if excess > 0:
                path.unlink(missing_ok=True)
                excess -= size

    def _oldest_first(self) -> list[tuple[float, int, Path]]:
        """Return each file's time of last use, size and path, least recently used first."""
        entries = []
        for path in self._files_folder.glob("*"):
            with suppress(FileNotFoundError):
                entries.append((path.stat().st_mtime, path.stat().st_size, path))
        return sorted(entries)


def _discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _touch_and_open(path: Path) -> Any:
    os.utime(path)
    return pa.OSFile(str(path))
