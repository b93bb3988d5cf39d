"""A child's end of the socket that connects it to its worker."""

import os
import shutil
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from boostyard.views import Notice
from boostyard_app.common.messages import RankControl, Warned

Value = TypeVar("Value")


class WorkerChannel:
    """Sends reports to the worker and receives `RankControl` updates, as lines of JSON.

    When the socket closes, a background thread removes `scratch` and exits the process, so that no
    child outlives its worker.
    """

    def __init__(self, connection: socket.socket, scratch: Path | None) -> None:
        self.control = RankControl()
        """The latest instructions from the worker."""
        self._connection = connection
        self._scratch = scratch
        self._send_lock = threading.Lock()
        self._control_changed = threading.Condition()
        self._listener = threading.Thread(target=self._listen, name="worker-channel", daemon=True)
        self._listener.start()

    def send(self, message: BaseModel) -> None:
        with self._send_lock:
            self._connection.sendall(message.model_dump_json().encode() + b"\n")

    def warn(self, code: str, message: str) -> None:
        self.send(Warned(warning=Notice(code=code, message=message)))

    def wait_for(self, select: Callable[[RankControl], Value | None]) -> Value:
        """Block until `select(control)` gives a truthy value, and return that value."""
        with self._control_changed:
            while not (value := select(self.control)):
                self._control_changed.wait()
            return value

    def wait_until_killed(self) -> None:
        """Block until the worker kills this process or closes the socket. This never returns."""
        self._listener.join()

    def _listen(self) -> None:
        try:
            with suppress(ConnectionError):
                for line in self._connection.makefile("rb"):
                    with self._control_changed:
                        self.control = RankControl.model_validate_json(line)
                        self._control_changed.notify_all()
            # The socket has closed, so the worker is gone. PDEATHSIG cannot detect that, because
            # this process's parent is the fork server.
            if self._scratch:
                shutil.rmtree(self._scratch, ignore_errors=True)
        finally:
            os._exit(1)
