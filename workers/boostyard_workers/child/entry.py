"""The entry point of every child process.

The worker's own process imports this module too, and must not load XGBoost. The module for each
role is therefore imported by name, inside the child.
"""

import gc
import importlib
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from boostyard_workers.ipc import failures
from boostyard_workers.ipc.child_config import Idle, ProbeConfig, Task
from boostyard_workers.ipc.worker_channel import WorkerChannel

BUSY_NAME, IDLE_NAME = "boostyard-task", "boostyard-idle"
"""The names under which `ps` and `top` show a child."""


def main(task_json: str | None, channel_socket: socket.socket, output: socket.socket) -> None:
    """Set up the child process, and run its tasks. A spare process starts without a task.

    Standard output and standard error are redirected to the `output` socket.
    """
    stream: Any
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")
        os.dup2(output.fileno(), stream.fileno())
    task = Task.model_validate_json(task_json) if task_json else None
    # CUDA reads this variable only once, at its first call. A child that was not assigned a GPU
    # must not see any.
    gpu = task.config.gpu if task and task.role != "tracker" else None
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu.uuid if gpu else ""
    # When memory runs out, the kernel should kill a child, so that the worker can report it.
    _set_own("oom_score_adj", "800")
    channel = WorkerChannel(channel_socket)
    if task is None:
        _set_own("comm", IDLE_NAME)

    while _run(task or channel.wait_for_task(), channel):
        task = None
        # A reference cycle would keep the task's matrices and threads through many later tasks.
        gc.collect()
        _set_own("comm", IDLE_NAME)
        # All the task's output must be written before the worker learns that the task is over.
        sys.stdout.flush()
        channel.send(Idle())
    # Exiting would close this rank's rabit sockets, which looks like a crash to peers that are
    # still working.
    channel.wait_until_killed()


def _run(task: Task, channel: WorkerChannel) -> bool:
    """Run a task and report any failure. Return whether this process may run another task."""
    _set_own("comm", BUSY_NAME)
    config, run = task.config, _module(task.role).run
    if isinstance(config, ProbeConfig):
        # This import makes the probe fail if a dependency of preparing, such as DuckDB, is missing.
        _module("prepare")
        channel.send(run(config))
        return False
    channel.scratch = config.scratch
    try:
        return bool(run(config, channel))
    except Exception as error:
        for report in failures.reports_of(error, config.display_name, config.scratch):
            channel.send(report)
        return False


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"boostyard_workers.child.{name}")


def _set_own(attribute: str, value: str) -> None:
    with suppress(OSError):
        Path("/proc/self", attribute).write_text(value)
