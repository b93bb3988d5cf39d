"""The worker processes that `boostyard serve` runs on its own machine.

Each worker's standard input is a socket to `serve`. The worker writes an empty line to it every
second, as a *pulse*, and writes the cause if it has to exit. Closing the socket asks it to leave.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import Self

import psutil
import structlog

from boostyard.errors import BoostyardError
from boostyard_app.common.settings import Settings
from boostyard_app.db.loop import Loop

CHECK_SECONDS = 1
MIN_SILENCE_SECONDS = 10
"""A worker may be silent for the heartbeat timeout, or for this long if that timeout is shorter."""
START_SECONDS = 1200
"""How long a worker may take to send its first pulse. It first tests each of its GPUs."""
RESTART_DELAYS = (1, 2, 4)
"""The seconds to wait after each crash in a row. One more crash ends `serve`."""
STEADY_PULSES = 60
"""A worker that has sent this many pulses has recovered from any earlier crashes."""

log = structlog.get_logger()


class LocalWorkers:
    """A context manager that starts workers, replaces any that crash or freeze, and stops them.

    If a worker keeps crashing, the main thread is interrupted as by SIGTERM, and leaving the block
    raises the cause.
    """

    def __init__(self, settings: Settings, count: int, cpus: int | None) -> None:
        options = ["--advertise-host", "127.0.0.1", *(["--cpus", str(cpus)] if cpus else [])]
        self._workers = [
            _LocalWorker(
                f"local-{index + 1}", ["--share", str(index), str(count), *options], settings
            )
            for index in range(count)
        ]
        self._failure: BoostyardError | None = None
        self._loop = Loop("local-workers", self._keep_running, CHECK_SECONDS)

    def __enter__(self) -> Self:
        # SIGTERM must unwind the block, even if it comes before the API has started.
        self._old_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        for worker in self._workers:
            worker.start()
        self._loop.start()
        return self

    def __exit__(self, *_: object) -> None:
        descendants = psutil.Process().children(recursive=True)
        # Workers let their ranks write checkpoints before exiting. A second Ctrl-C skips the wait.
        with suppress(KeyboardInterrupt):
            self._loop.stop()
            for worker in self._workers:
                worker.ask_to_leave()
            log.info("waiting for the local workers to checkpoint and exit")
            while running := [worker for worker in self._workers if worker.watch()]:
                with suppress(subprocess.TimeoutExpired):
                    running[0].process.wait(CHECK_SECONDS)
        for worker in self._workers:
            worker.kill()
        psutil.wait_procs(descendants, timeout=2)
        signal.signal(signal.SIGTERM, self._old_handler)
        if self._failure:
            raise self._failure from None

    def _keep_running(self) -> None:
        for worker in self._workers:
            if not worker.watch() and not self._failure:
                try:
                    worker.restart_if_crashed()
                except BoostyardError as failure:
                    self._failure = failure
                    os.kill(os.getpid(), signal.SIGTERM)


class _LocalWorker:
    """One named worker, and the process that is currently running it."""

    def __init__(self, name: str, options: list[str], settings: Settings) -> None:
        self._name = name
        self._command = [
            sys.executable,
            "-P",
            "-m",
            "boostyard",
            "worker",
            "--name",
            name,
            *options,
        ]
        self._environment = os.environ | {"BOOSTYARD_STATE_DIR": str(settings.state_dir)}
        self._silence_limit = max(MIN_SILENCE_SECONDS, settings.heartbeat_timeout_seconds)
        self._crashes_in_a_row = 0

    def start(self) -> None:
        self._link, workers_end = socket.socketpair()
        self._link.setblocking(False)
        # The new process session keeps the terminal's Ctrl-C from reaching the worker's ranks.
        with workers_end:
            self.process = subprocess.Popen(
                self._command,
                env=self._environment,
                stdin=workers_end.fileno(),
                start_new_session=True,
            )
        self._pulses, self._cause = 0, b""
        self._silent_seconds, self._watched_at = 0.0, time.monotonic()
        self._restart_at: float | None = None
        self._was_killed = False

    def watch(self) -> bool:
        """Return whether the process is running, and kill it if it has been silent for too long.

        A frozen worker may hold SQLite's only write lock, and nothing but its death releases that.
        """
        is_running = self.process.poll() is None
        last_watched_at, self._watched_at = self._watched_at, time.monotonic()
        # A long gap means that this process was suspended too, so the gap proves nothing.
        self._silent_seconds += min(self._watched_at - last_watched_at, 2 * CHECK_SECONDS)
        self._read_link()
        limit = self._silence_limit if self._pulses else START_SECONDS
        if is_running and self._silent_seconds > limit and not self._was_killed:
            log.warning("killing a frozen worker", worker=self._name, silent_seconds=limit)
            self.kill()
        return is_running

    def restart_if_crashed(self) -> None:
        """Restart the exited process once its delay is over, or raise if it keeps crashing."""
        if self.process.returncode == 0:
            return
        if self._restart_at is None:
            self.kill()
            self._restart_at = time.monotonic() + self._record_crash()
        if time.monotonic() >= self._restart_at:
            self._link.close()
            self.start()

    def ask_to_leave(self) -> None:
        """Ask the worker to shut down gracefully, or kill it if it is still starting.

        This sends no signal, because a worker that a service manager has also signalled would take
        it as a second signal, and exit without waiting for checkpoints.
        """
        self._read_link()
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_WR)
        if not self._pulses:
            self.kill()

    def kill(self) -> None:
        """Kill whatever remains of the worker's process group, which includes its ranks."""
        if not self._was_killed:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self._was_killed = True

    def _read_link(self) -> None:
        with suppress(OSError):
            while received := self._link.recv(4096):
                self._silent_seconds = 0
                self._cause += received.lstrip(b"\n")
                if received.startswith(b"\n"):
                    self._pulses += received.count(b"\n")

    def _record_crash(self) -> float:
        """Log the crash, and return how many seconds to wait before the restart."""
        code = self.process.returncode
        log.warning("worker crashed", worker=self._name, exit_code=code)
        # A worker that started and was then killed is not faulty. Counting that would let a job
        # that runs the machine out of memory end the whole service.
        if self._pulses >= STEADY_PULSES or (self._pulses and code == -signal.SIGKILL):
            self._crashes_in_a_row = 0
            return 0
        self._crashes_in_a_row += 1
        if self._crashes_in_a_row > len(RESTART_DELAYS):
            ending = f"It exited with code {code}." if code > 0 else f"It died of signal {-code}."
            raise BoostyardError(
                "worker_crashing",
                f"Worker {self._name!r} crashed {self._crashes_in_a_row} times in a row, so the "
                f"service has stopped. {self._cause.decode(errors='replace').strip() or ending}",
            )
        return RESTART_DELAYS[self._crashes_in_a_row - 1]
