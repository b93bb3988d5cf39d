"""Remote files that a worker has fetched, for the later trials of a sweep. Processes share it."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

COPY_BYTES = 8 << 20
LOCKS = 16


class Cache:
    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._files = folder / "files"
        self._work = folder / "work"
        self._most_bytes = most_bytes

    def holds(self, size: int) -> bool:
        return size <= self._most_bytes

    def open(
        self, identity: str, source: Callable[[], Any], check: Callable[[], Any] = lambda: None
    ) -> Any:
        """`identity` must change with the content. `check` may refuse a new copy, by raising."""
        digest = hashlib.sha256(identity.encode(errors="surrogateescape"))
        path = self._files / digest.hexdigest()
        with suppress(FileNotFoundError):
            return _touched(path)
        for folder in (self._files, self._work):
            folder.mkdir(parents=True, exist_ok=True)
        # Ranks that want one file wait for the first to fetch it. Each lock has one partial
        # file, so that killed ranks cannot pile them up.
        slot = digest.digest()[0] % LOCKS
        with (self._work / f"{slot}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with suppress(FileNotFoundError):
                return _touched(path)
            partial = self._work / f"{slot}.partial"
            with source() as remote, partial.open("wb") as local:
                self._make_room(remote.size())
                shutil.copyfileobj(remote, local, COPY_BYTES)
                local.flush()
                os.fsync(local.fileno())
            check()
            opened = pa.OSFile(str(partial))
            partial.rename(path)
        return opened

    def evict_unused(self, seconds: float) -> None:
        for used_at, _, path in self._oldest_first():
            if used_at < time.time() - seconds:
                path.unlink(missing_ok=True)

    def _make_room(self, needed: int) -> None:
        """A rank that has a removed file open can still read it."""
        entries = self._oldest_first()
        excess = needed + sum(size for _, size, _ in entries) - self._most_bytes
        for _, size, path in entries:
            if excess > 0:
                path.unlink(missing_ok=True)
                excess -= size

    def _oldest_first(self) -> list[tuple[float, int, Path]]:
        entries = []
        for path in self._files.glob("*"):
            with suppress(FileNotFoundError):
                entries.append((path.stat().st_mtime, path.stat().st_size, path))
        return sorted(entries)


def _touched(path: Path) -> Any:
    os.utime(path)
    return pa.OSFile(str(path))
