"""Waiting for a file or folder to change, which is how processes wake each other on one machine.

The SQLite notifications and the spool broker use this in place of Postgres and Redis.
"""

import time
from contextlib import suppress
from pathlib import Path

from inotify_simple import INotify, flags

MAX_WAIT_SECONDS = 0.1


class FileWatcher:
    """Waits, using inotify, until a path is touched or a file is moved into that folder."""

    def __init__(self, path: Path) -> None:
        self._inotify: INotify | None = None
        # inotify fails once the user's limit on watches is reached. `wait` then always lasts
        # `MAX_WAIT_SECONDS`, so the caller falls back to polling.
        with suppress(OSError):
            self._inotify = INotify()
            self._inotify.add_watch(path, flags.ATTRIB | flags.MOVED_TO)

    def wait(self) -> None:
        """Block until the path changes, or for at most `MAX_WAIT_SECONDS`."""
        if self._inotify is None:
            time.sleep(MAX_WAIT_SECONDS)
        else:
            self._inotify.read(timeout=1000 * MAX_WAIT_SECONDS)
