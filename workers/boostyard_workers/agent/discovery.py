"""Finding a worker's name, address and resources, from its options or else from its machine."""

import math
import os
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil

from boostyard.errors import BoostyardError
from boostyard_app.cluster.workers import WorkerInfo
from boostyard_app.common.settings import Settings
from boostyard_app.db.database import Database
from boostyard_workers.agent import gpus, probing
from boostyard_workers.supervisor import cgroups

LOOPBACK = "127.0.0.1"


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


def describe_worker(name: str, options: Options, db: Database, settings: Settings) -> WorkerInfo:
    """Return the identity and resources with which this worker registers.

    This runs probe children, to find XGBoost's version and to test each GPU.
    """
    index, local_workers = options.share or (0, 1)
    own_gpus = gpus.allowed(gpus.installed(), os.environ, options.gpus)[index::local_workers]
    host = _checked_local_address(name, options.advertise_host or address_towards(db))
    xgboost_version = probing.xgboost_version()
    return WorkerInfo(
        name=name,
        incarnation=secrets.token_hex(8),
        host=host,
        pid=os.getpid(),
        cpus=options.cpus or max(1, cores() // local_workers),
        xgboost_version=xgboost_version,
        gpus=[gpu for gpu in own_gpus if probing.can_train_on(gpu, xgboost_version)],
        memory_bytes=options.memory or memory_bytes() // local_workers,
        prepare_slots=settings.prepare_slots,
        pool=settings.pool,
    )


def cores() -> int:
    """Return how many cores this process may use, given its CPU affinity and cgroups' quotas."""
    return math.ceil(min(len(os.sched_getaffinity(0)), cgroups.cpu_limit()))


def memory_bytes() -> int:
    """Return the machine's memory, or the limit of this process's cgroups if that is lower."""
    return int(min(psutil.virtual_memory().total, cgroups.memory_limit()))


def address_towards(db: Database) -> str:
    """Return the local address from which this machine reaches the database.

    The other workers can probably reach this machine at the same address. It is taken from a live
    connection, because the URL may list several hosts, or leave the host to libpq's variables.
    """
    if db.is_sqlite:
        return LOOPBACK
    with db.engine.connect() as connection:
        driver: Any = connection.connection.driver_connection
        with socket.socket(fileno=os.dup(driver.fileno())) as own_end:
            family, address = own_end.family, own_end.getsockname()
        host, port = driver.info.host, driver.info.port
    if family == socket.AF_UNIX:
        return LOOPBACK
    if family == socket.AF_INET6:
        # Some peers may lack IPv6, so IPv4 is preferred if the database's host has an address of
        # each kind. Connecting a UDP socket sends nothing, but makes the kernel choose a route.
        with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
            udp_socket.connect((host, port))
            address = udp_socket.getsockname()
    return str(address[0])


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
