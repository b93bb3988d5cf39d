"""A kombu transport that makes a folder Celery's broker, so that `boostyard serve` needs no Redis.

kombu's own `filesystem://` transport writes messages in place, and reading a half-written message
kills the consumer. This transport writes each message under a temporary name and then renames it.
Reading takes no lock, because each queue has only one consumer.
"""

import functools
import time
import uuid
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import virtual
from kombu.utils.json import dumps, loads

from boostyard_app.common.file_watcher import FileWatcher


class Channel(virtual.Channel):  # type: ignore[misc]
    """Stores each message as a file named `QUEUE.TIME.RANDOM`, so that names sort by age."""

    @functools.cached_property
    def _folder(self) -> str:
        folder: str = self.connection.client.transport_options["folder"]
        Path(folder).mkdir(parents=True, exist_ok=True)
        return folder

    @functools.cached_property
    def _watcher(self) -> FileWatcher:
        return FileWatcher(Path(self._folder))

    def _put(self, queue: str, message: Any, **_: Any) -> None:
        draft = Path(self._folder, f"draft.{uuid.uuid4().hex}")
        draft.write_text(dumps(message))
        draft.rename(draft.with_name(f"{queue}.{time.time_ns()}{draft.suffix}"))

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        # Start watching before listing the folder, so that a message that arrives between the
        # listing and the wait still ends the wait.
        watcher = self._watcher
        oldest = min(Path(self._folder).glob(f"{queue}.*"), default=None)
        if oldest is None:
            watcher.wait()
            raise Empty
        message = oldest.read_text()
        oldest.unlink()
        return loads(message)


class Transport(virtual.Transport):  # type: ignore[misc]
    """The entry point that `make_celery` names as Celery's `broker_transport`."""

    Channel = Channel
    driver_type = "spool"
    driver_name = "spool"
