"""The worker's handle on one child process. Only the supervisor's thread may use it."""

import os
import signal
import socket
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

from boostyard_workers.child import entry
from boostyard_workers.ipc.child_config import Instruction, Task
from boostyard_workers.supervisor import fork_server

READ_BYTES = 1 << 18
MAX_OUTPUT_LINE_BYTES = 4_000
MAX_INSTRUCTION_BYTES = 1 << 16
"""What surely fits in the socket's buffer, so that sending never has to wait for the child."""


class LineReader:
    """Reads whole lines from a socket, and truncates those longer than `longest_line` bytes.

    Reading never blocks, because a child can freeze halfway through writing a line.
    """

    def __init__(self, source: socket.socket, longest_line: int | None = None) -> None:
        source.setblocking(False)
        self.source = source
        self.is_open = True
        self.unfinished = b""
        """The start of a line whose newline has not arrived yet."""
        self._longest_line = longest_line

    def read(self) -> list[bytes]:
        """Receive once from the socket, and return the lines that this completes."""
        try:
            received = self.source.recv(READ_BYTES)
        except BlockingIOError:
            return []
        except ConnectionError:
            received = b""
        self.is_open = bool(received)
        *lines, unfinished = (self.unfinished + received).split(b"\n")
        self.unfinished = unfinished[: self._longest_line]
        return [line[: self._longest_line] for line in lines]

    def read_all(self) -> list[bytes]:
        """Return all the whole lines that have arrived."""
        lines: list[bytes] = []
        while more := self.read():
            lines += more
        return lines


class Child:
    """A forked child process, with one socket for messages and one for its printed output."""

    def __init__(self, task: Task | None) -> None:
        """Fork a child that runs `task`, or a spare one that waits for a task."""
        channel, child_channel = socket.socketpair()
        output, child_output = socket.socketpair()
        self._channel = LineReader(channel)
        self._output = LineReader(output, MAX_OUTPUT_LINE_BYTES)
        with child_channel, child_output:
            arguments = task and task.model_dump_json(), child_channel, child_output
            self._process = fork_server.CONTEXT.Process(target=entry.main, args=arguments)
            self._process.start()
        assert self._process.pid is not None
        self.pid = self._process.pid
        self.exit_code: int | None = None

    def waitables(self) -> list[Any]:
        """Return the objects that `multiprocessing.connection.wait` needs to watch this child."""
        readers = [reader.source for reader in (self._channel, self._output) if reader.is_open]
        return [self._process.sentinel, *readers] if self.exit_code is None else []

    def poll(self) -> tuple[list[bytes], list[bytes]]:
        """Return the child's new messages and new lines of output.

        If the child has exited, this returns everything that is left and sets `exit_code`.
        """
        if self.exit_code is not None:
            return [], []
        exit_code = self._process.exitcode
        messages, output = self._channel.read(), self._output.read()
        if exit_code is not None:
            # An exit code is also reported when the fork server dies. The child is then still
            # running, and closing its channel makes it exit.
            messages += self._channel.read_all()
            output += self.remaining_output()
            self._channel.source.close()
            self._output.source.close()
            self._process.close()
            self.exit_code = exit_code
        return messages, output

    def remaining_output(self) -> list[bytes]:
        """Return the unread output of a task that is over, including an unfinished last line."""
        lines = self._output.read_all()
        last, self._output.unfinished = self._output.unfinished, b""
        return [*lines, last] if last else lines

    def send(self, instruction: Instruction) -> bool:
        """Send an instruction, and return whether that worked.

        It fails if the instruction is too long, or if the child has died, which `poll` will detect.
        """
        line = instruction.model_dump_json().encode() + b"\n"
        with suppress(OSError):
            if len(line) <= MAX_INSTRUCTION_BYTES:
                self._channel.source.sendall(line)
                return True
        return False

    def kill_and_wait(self, timeout: float | None = None) -> None:
        """Kill the child, and discard its messages until it has exited or `timeout` has passed."""
        self.kill()
        while self.exit_code is None and wait(self.waitables(), timeout):
            self.poll()

    def kill(self) -> None:
        if self.exit_code is None and self._process.exitcode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
