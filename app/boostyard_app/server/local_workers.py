"""The worker processes of `boostyard serve`."""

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

REVIVE_SECONDS = 1

log = structlog.get_logger()


class LocalWorkers:
    """Starts them, starts again any that crashes, and leaves none behind."""

    def __init__(self, settings: Settings, count: int, cpus: int | None) -> None:
        self._environment = os.environ | {"BOOSTYARD_STATE_DIR": str(settings.state_dir)}
        self._names = [f"local-{number}" for number in range(1, count + 1)]
        self._options = ["--advertise-host", "127.0.0.1"]
        if cpus:
            self._options += ["--cpus", str(cpus)]
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._reviver = Loop("local-workers", self._revive, REVIVE_SECONDS)

    def __enter__(self) -> Self:
        self._processes = {name: self._start(name) for name in self._names}
        self._reviver.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._reviver.stop()
        descendants = psutil.Process().children(recursive=True)
        with suppress(KeyboardInterrupt):  # A second Ctrl-C does not wait for checkpoints.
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
        # Its own session keeps Ctrl-C from the ranks. The pipe closes if this process is killed.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "boostyard", "worker", *options],
            env=self._environment,
            stdin=subprocess.PIPE,
            start_new_session=True,
        )

    def _revive(self) -> None:
        for name, process in self._processes.items():
            if process.poll() not in (None, 0):
                log.warning("worker crashed", worker=name, exit_code=process.returncode)
                _kill_group(process)
                self._processes[name] = self._start(name)


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
