"""What this machine has to offer."""

import math
import os
import socket
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

import psutil
from sqlalchemy import URL

from boostyard.errors import BoostyardError
from boostyard_workers.children.errand import Findings, NoErrand
from boostyard_workers.processes import Child

CGROUP = Path("/sys/fs/cgroup")
LOOPBACK = "127.0.0.1"
PROBE_SECONDS = 120


def cpus() -> int:
    """The cores that this process may use, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # There is no such file, or it says "max".
        quota, period = map(int, (CGROUP / "cpu.max").read_text().split())
        return min(count or 1, math.ceil(quota / period))
    return count or 1


def memory_bytes() -> int:
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        return min(total, int((CGROUP / "memory.max").read_text()))
    return total


def address_towards(database: URL) -> str:
    """The address from which this machine reaches the database, as its peers probably do."""
    if not database.host or database.host.startswith("/"):
        return LOOPBACK
    family, kind, _, _, address = socket.getaddrinfo(
        database.host, database.port or 5432, type=socket.SOCK_DGRAM
    )[0]
    with socket.socket(family, kind) as route:
        route.connect(address)  # For UDP this only picks a route.
        return str(route.getsockname()[0])


def probe() -> Findings:
    """Ask a child what XGBoost finds here, since this process never imports it."""
    child = Child("probe", NoErrand(), longest_output_line=1000)
    output: list[bytes] = []
    try:
        while child.exit_code is None and wait(child.waitables(), PROBE_SECONDS):
            messages, lines = child.poll()
            output += lines
            if messages:
                return Findings.model_validate_json(messages[0])
    finally:
        child.kill()
        while child.exit_code is None:
            wait(child.waitables())
            child.poll()
    said = output[-1].decode(errors="replace") if output else "it did not answer"
    raise BoostyardError(
        "missing_extra",
        f"A worker needs Boostyard's [server] extra, and XGBoost could not be started: {said}",
    )
