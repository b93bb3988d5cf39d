"""Where every child starts. The worker imports this too, so the heavy code is loaded by name."""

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
    stream: Any
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")
        os.dup2(output.fileno(), stream.fileno())
    config = (ProbeConfig if role == "probe" else ChildConfig).model_validate_json(config_json)
    # CUDA reads this once, at its first call. A child with no GPU of its own sees none.
    os.environ["CUDA_VISIBLE_DEVICES"] = config.gpu.uuid if config.gpu and role != "tracker" else ""
    # Short of memory, the kernel should take a child rather than the worker that reports it.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("800")
    # Or a rank that its peer wakes takes that peer's core, and each round is a tenth longer.
    # Other children have no peers, and on a busy machine would wait a turn for every S3 answer.
    if role == "rank" and isinstance(config, ChildConfig) and config.assignment.needs_tracker:
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    run = importlib.import_module(f"boostyard_workers.child.{role}").run

    if isinstance(config, ProbeConfig):
        importlib.import_module("boostyard_workers.child.prepare")  # Fails if DuckDB is absent.
        channel = WorkerChannel(channel_socket, scratch=None)
        channel.send(run(config))
    else:
        channel = WorkerChannel(channel_socket, config.scratch)
        try:
            run(config, channel)
        except Exception as error:
            for report in failures.reports_of(error, config.display_name):
                channel.send(report)
    # Leaving would close its sockets, and peers that are still busy would take that for a crash.
    channel.wait_until_killed()
