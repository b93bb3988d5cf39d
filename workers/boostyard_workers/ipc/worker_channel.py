"""A child's line to its worker: reports go up, orders come down, and its end is the child's."""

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

Given = TypeVar("Given")


class WorkerChannel:
    def __init__(self, connection: socket.socket, scratch: Path | None) -> None:
        self.control = RankControl()
        self._connection = connection
        self._scratch = scratch
        self._sending = threading.Lock()
        self._control_changed = threading.Condition()
        self._listener = threading.Thread(target=self._listen, name="link", daemon=True)
        self._listener.start()

    def send(self, message: BaseModel) -> None:
        with self._sending:
            self._connection.sendall(message.model_dump_json().encode() + b"\n")

    def warn(self, code: str, message: str) -> None:
        self.send(Warned(warning=Notice(code=code, message=message)))

    def wait_for(self, order: Callable[[RankControl], Given | None]) -> Given:
        with self._control_changed:
            while not (given := order(self.control)):
                self._control_changed.wait()
            return given

    def wait_until_killed(self) -> None:
        self._listener.join()

    def _listen(self) -> None:
        try:
            with suppress(ConnectionError):
                for line in self._connection.makefile("rb"):
                    with self._control_changed:
                        self.control = RankControl.model_validate_json(line)
                        self._control_changed.notify_all()
            # The worker is gone. PDEATHSIG would not tell: the fork server is the parent.
            if self._scratch:
                shutil.rmtree(self._scratch, ignore_errors=True)
        finally:
            os._exit(1)
