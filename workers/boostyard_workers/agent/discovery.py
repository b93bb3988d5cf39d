"""What a worker offers the cluster: its options, and otherwise what its machine has."""

import math
import os
import re
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from sqlalchemy import URL

from boostyard.errors import BoostyardError
from boostyard_app.cluster.workers import WorkerInfo
from boostyard_workers.agent import gpus, probing

CGROUP = Path("/sys/fs/cgroup")
LOOPBACK = "127.0.0.1"
NAME_PATTERN = r"\w[\w.@-]{0,127}"


@dataclass(frozen=True)
class Options:
    name: str | None
    cpus: int | None
    gpus: str | None
    memory: int | None
    advertise_host: str | None
    share: tuple[int, int] | None
    """Under `serve`: this worker's place among the local workers, and how many there are."""


def describe_worker(options: Options, database: URL, prepare_slots: int) -> WorkerInfo:
    name = options.name or f"{socket.gethostname()}-{os.getpid()}"
    if not re.fullmatch(NAME_PATTERN, name):
        message = "A worker's name is up to 128 letters, digits, and the marks _ . @ -"
        raise BoostyardError("invalid_setting", message)
    place, sharers = options.share or (0, 1)
    own_gpus = gpus.allowed(gpus.installed(), os.environ, options.gpus)[place::sharers]
    return WorkerInfo(
        name=name,
        incarnation=secrets.token_hex(8),
        host=_own_address(name, options.advertise_host or _address_towards(database)),
        pid=os.getpid(),
        cpus=options.cpus or max(1, cores() // sharers),
        xgboost_version=probing.xgboost_version(),
        gpus=list(filter(probing.can_train_on, own_gpus)),
        memory_bytes=options.memory or _memory_bytes() // sharers,
        prepare_slots=prepare_slots,
    )


def cores() -> int:
    """How many this process may use, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # There is no such file, or it says "max".
        quota, period = map(int, (CGROUP / "cpu.max").read_text().split())
        return min(count or 1, math.ceil(quota / period))
    return count or 1


def _memory_bytes() -> int:
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        return min(total, int((CGROUP / "memory.max").read_text()))
    return total


def _address_towards(database: URL) -> str:
    """The address from which this machine reaches the database, as its peers probably do."""
    if not database.host or database.host.startswith("/"):
        return LOOPBACK
    port = database.port or 5432
    found = socket.getaddrinfo(database.host, port, type=socket.SOCK_DGRAM)
    family, kind, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    with socket.socket(family, kind) as route:
        route.connect(address)  # For UDP this only picks a route.
        return str(route.getsockname()[0])


def _own_address(name: str, host: str) -> str:
    """A tracker listens on it, so it must be one address, and this machine's."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
            trial.bind((host, 0))
            address = str(trial.getsockname()[0])
        problem = "it stands for every address" if address in ("0.0.0.0", "::") else None
    except (OSError, TypeError) as error:
        problem = str(error)
    if problem:
        raise BoostyardError(
            "invalid_setting",
            f"Worker {name!r} cannot advertise {host}: {problem}. Give --advertise-host an address "
            "of this machine that the other workers reach without NAT.",
        )
    return address
