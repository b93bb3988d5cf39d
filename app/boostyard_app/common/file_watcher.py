"""Waiting on a file or folder, which is how the embedded service's processes wake each other."""

import time
from contextlib import suppress
from pathlib import Path

from inotify_simple import INotify, flags

MAX_WAIT_SECONDS = 0.1


class FileWatcher:
    """Rings when its path is touched, or when a file is moved into it."""

    def __init__(self, path: Path) -> None:
        self._changes: INotify | None = None
        with suppress(OSError):  # Past the user's limit of watches, the timer alone serves.
            self._changes = INotify()
            self._changes.add_watch(path, flags.ATTRIB | flags.MOVED_TO)

    def wait(self) -> None:
        if self._changes is None:
            time.sleep(MAX_WAIT_SECONDS)
        else:
            self._changes.read(timeout=1000 * MAX_WAIT_SECONDS)
