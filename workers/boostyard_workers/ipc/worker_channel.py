"""A child's end of the socket that connects it to its worker."""

import os
import queue
import shutil
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from boostyard.views import Notice
from boostyard_app.common.messages import Finished, Prepared, RankControl, Scored, Warned
from boostyard_workers.ipc.child_config import Instruction, Task

HELD_REPORTS = (Scored, Prepared, Finished)
"""Reports that are sent with the next other message, or else after `HOLD_SECONDS`.

Waking the worker for each fast round would cost as much as a tenth of the round. A task's last
report is held so that the worker learns in the same moment whether the child is idle.
"""
HOLD_SECONDS = 0.1

Value = TypeVar("Value")


class WorkerChannel:
    """Sends reports to the worker and receives its instructions, as lines of JSON.

    When the socket closes, a background thread removes `scratch` and exits the process, so that no
    child outlives its worker.
    """

    def __init__(self, connection: socket.socket) -> None:
        self.control = RankControl()
        """The latest controls for the current task."""
        self.scratch: Path | None = None
        self._connection = connection
        self._tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
        self._unsent: list[bytes] = []
        self._timer: threading.Timer | None = None
        self._send_lock = threading.RLock()
        self._control_changed = threading.Condition()
        self._listener = threading.Thread(target=self._listen, name="worker-channel", daemon=True)
        self._listener.start()

    def send(self, message: BaseModel) -> None:
        with self._send_lock:
            self._unsent.append(message.model_dump_json().encode() + b"\n")
            if not isinstance(message, HELD_REPORTS):
                self._flush()
            elif self._timer is None:
                self._timer = threading.Timer(HOLD_SECONDS, self._flush)
                self._timer.start()

    def warn(self, code: str, message: str) -> None:
        self.send(Warned(warning=Notice(code=code, message=message)))

    def wait_for(self, select: Callable[[RankControl], Value | None]) -> Value:
        """Block until `select(control)` gives a truthy value, and return that value."""
        with self._control_changed:
            while not (value := select(self.control)):
                self._control_changed.wait()
            return value

    def wait_for_task(self) -> Task:
        return self._tasks.get()

    def wait_until_killed(self) -> None:
        """Block until the worker kills this process or closes the socket. This never returns."""
        self._flush()
        self._listener.join()

    def _flush(self) -> None:
        with self._send_lock:
            if self._timer:
                self._timer.cancel()
            lines, self._unsent, self._timer = self._unsent, [], None
            self._connection.sendall(b"".join(lines))

    def _listen(self) -> None:
        try:
            with suppress(ConnectionError):
                for line in self._connection.makefile("rb"):
                    instruction = Instruction.model_validate_json(line)
                    with self._control_changed:
                        self.control = instruction.control
                        self._control_changed.notify_all()
                    if instruction.task:
                        self._tasks.put(instruction.task)
            # The socket has closed, so the worker is gone. PDEATHSIG cannot detect that, because
            # this process's parent is the fork server.
            if self.scratch:
                shutil.rmtree(self.scratch, ignore_errors=True)
        finally:
            os._exit(1)
