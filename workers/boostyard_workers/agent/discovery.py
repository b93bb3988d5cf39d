"""Finding a worker's name, address and resources, from its options or else from its machine."""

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
    """The options of `boostyard worker`. A value that is None is discovered from the machine."""

    name: str | None
    cpus: int | None
    gpus: str | None
    """A comma-separated list of GPU numbers or UUIDs, or "none"."""
    memory: int | None
    """The memory to offer, in bytes."""
    advertise_host: str | None
    share: tuple[int, int] | None
    """Under `boostyard serve`: this worker's index, and how many workers share the machine."""


def describe_worker(options: Options, database: URL, prepare_slots: int) -> WorkerInfo:
    """Return the identity and resources with which this worker registers.

    This runs probe children, to find XGBoost's version and to test each GPU.
    """
    name = options.name or f"{socket.gethostname()}-{os.getpid()}"
    if not re.fullmatch(NAME_PATTERN, name):
        message = "A worker's name is up to 128 letters, digits, and the marks _ . @ -"
        raise BoostyardError("invalid_setting", message)
    index, local_workers = options.share or (0, 1)
    own_gpus = gpus.allowed(gpus.installed(), os.environ, options.gpus)[index::local_workers]
    return WorkerInfo(
        name=name,
        incarnation=secrets.token_hex(8),
        host=_checked_local_address(name, options.advertise_host or _address_towards(database)),
        pid=os.getpid(),
        cpus=options.cpus or max(1, cores() // local_workers),
        xgboost_version=probing.xgboost_version(),
        gpus=list(filter(probing.can_train_on, own_gpus)),
        memory_bytes=options.memory or _memory_bytes() // local_workers,
        prepare_slots=prepare_slots,
    )


def cores() -> int:
    """Return how many cores this process may use, given its CPU affinity and container quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # There is no quota if the file is missing or holds "max".
    with suppress(OSError, ValueError):
        quota, period = map(int, (CGROUP / "cpu.max").read_text().split())
        return min(count or 1, math.ceil(quota / period))
    return count or 1


def _memory_bytes() -> int:
    """Return the machine's memory, or the container's limit if that is lower."""
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        return min(total, int((CGROUP / "memory.max").read_text()))
    return total


def _address_towards(database: URL) -> str:
    """Return the local address from which this machine reaches the database.

    The other workers can probably reach this machine at the same address.
    """
    if not database.host or database.host.startswith("/"):
        return LOOPBACK
    port = database.port or 5432
    candidates = socket.getaddrinfo(database.host, port, type=socket.SOCK_DGRAM)
    family, socket_type, _, _, address = min(
        candidates, key=lambda candidate: candidate[0] != socket.AF_INET
    )
    with socket.socket(family, socket_type) as udp_socket:
        # Connecting a UDP socket sends nothing. It only makes the kernel choose a route.
        udp_socket.connect(address)
        return str(udp_socket.getsockname()[0])


def _checked_local_address(name: str, host: str) -> str:
    """Resolve `host`, and raise unless it is one specific address of this machine.

    A tracker both listens on this address and gives it to the ranks on other workers.
    """
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as test_socket:
            test_socket.bind((host, 0))
            address = str(test_socket.getsockname()[0])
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
