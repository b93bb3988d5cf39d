"""The worker processes that `boostyard serve` runs on its own machine."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Self

import psutil
import structlog

from boostyard_app.common.settings import Settings
from boostyard_app.db.loop import Loop

CRASH_CHECK_SECONDS = 1

log = structlog.get_logger()


class LocalWorkers:
    """A context manager that starts workers, restarts any that crash, and stops them on exit.

    On exit, each worker is asked to shut down, and then whatever remains of its process group is
    killed.
    """

    def __init__(self, settings: Settings, count: int, cpus: int | None) -> None:
        self._environment = os.environ | {"BOOSTYARD_STATE_DIR": str(settings.state_dir)}
        self._names = [f"local-{number}" for number in range(1, count + 1)]
        self._options = ["--advertise-host", "127.0.0.1"]
        if cpus:
            self._options += ["--cpus", str(cpus)]
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._restart_loop = Loop("local-workers", self._restart_crashed, CRASH_CHECK_SECONDS)

    def __enter__(self) -> Self:
        self._processes = {name: self._start(name) for name in self._names}
        self._restart_loop.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._restart_loop.stop()
        descendants = psutil.Process().children(recursive=True)
        # Workers let their ranks write checkpoints before exiting. A second Ctrl-C skips the wait.
        with suppress(KeyboardInterrupt):
            for process in self._processes.values():
                process.terminate()
            for process in self._processes.values():
                process.wait()
        for process in self._processes.values():
            _kill_group(process)
        psutil.wait_procs(descendants, timeout=2)

    def _start(self, name: str) -> subprocess.Popen[bytes]:
        share = ["--share", str(self._names.index(name)), str(len(self._names))]
        options = ["--name", name, *share, *self._options]
        # The new process session keeps the terminal's Ctrl-C from reaching the worker's ranks. The
        # stdin pipe closes if this process is killed, which makes the worker shut down.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "boostyard", "worker", *options],
            env=self._environment,
            stdin=subprocess.PIPE,
            start_new_session=True,
        )

    def _restart_crashed(self) -> None:
        for name, process in self._processes.items():
            if process.poll() not in (None, 0):
                log.warning("worker crashed", worker=name, exit_code=process.returncode)
                _kill_group(process)
                self._processes[name] = self._start(name)


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    """Kill whatever remains of a worker's process group, which includes the worker's ranks."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
