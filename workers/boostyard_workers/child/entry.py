"""The entry point of every child process.

The worker's own process imports this module too, and must not load XGBoost. The module for each
role is therefore imported by name, inside the child.
"""

import importlib
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from boostyard_workers.ipc import failures
from boostyard_workers.ipc.child_config import ChildConfig, ProbeConfig
from boostyard_workers.ipc.worker_channel import WorkerChannel

Role = Literal["probe", "prepare", "rank", "tracker"]


def main(
    role: Role, config_json: str, channel_socket: socket.socket, output: socket.socket
) -> None:
    """Set up the child process, run its role, and report any failure to the worker.

    Standard output and standard error are redirected to the `output` socket.
    """
    stream: Any
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")
        os.dup2(output.fileno(), stream.fileno())
    config = (ProbeConfig if role == "probe" else ChildConfig).model_validate_json(config_json)
    # CUDA reads this variable only once, at its first call. A child that was not assigned a GPU
    # must not see any.
    os.environ["CUDA_VISIBLE_DEVICES"] = config.gpu.uuid if config.gpu and role != "tracker" else ""
    # When memory runs out, the kernel should kill a child, so that the worker can report it.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("800")
    run = importlib.import_module(f"boostyard_workers.child.{role}").run

    if isinstance(config, ProbeConfig):
        # This import makes the probe fail if a dependency of preparing, such as DuckDB, is missing.
        importlib.import_module("boostyard_workers.child.prepare")
        channel = WorkerChannel(channel_socket, scratch=None)
        channel.send(run(config))
    else:
        channel = WorkerChannel(channel_socket, config.scratch)
        try:
            run(config, channel)
        except Exception as error:
            for report in failures.reports_of(error, config.display_name, config.scratch):
                channel.send(report)
    # Exiting would close this rank's rabit sockets, which looks like a crash to peers that are
    # still working.
    channel.wait_until_killed()
