"""Where every child starts. The worker imports this too, so the heavy code is loaded by name."""

import importlib
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal

from boostyard_workers.children import failures
from boostyard_workers.children.errand import Errand, Findings
from boostyard_workers.children.link import Link

Role = Literal["probe", "prepare", "tracker", "train"]


def main(role: Role, errand_json: str, link_socket: socket.socket, output: socket.socket) -> None:
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output.fileno(), stream.fileno())
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    if role == "probe":
        _probe(Link(link_socket, scratch=None))
        return

    errand = Errand.model_validate_json(errand_json)
    link = Link(link_socket, errand.scratch)
    # Short of memory, the kernel should take a rank rather than the worker that reports it.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("800")
    try:
        importlib.import_module(f"boostyard_workers.children.{role}").run(errand, link)
    except Exception as error:
        for report in failures.reports_of(error, errand):
            link.send(report)
    # Leaving would close its sockets, and peers that are still busy would take that for a crash.
    link.wait_to_be_ended()


def _probe(link: Link) -> None:
    importlib.import_module("boostyard_workers.children.prepare")
    link.send(Findings(xgboost_version=importlib.import_module("xgboost").__version__))
    link.wait_to_be_ended()
