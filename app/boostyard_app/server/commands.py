"""The implementations of `boostyard serve`, `boostyard api` and `boostyard migrate`."""

import fcntl
import ipaddress
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog

from boostyard.errors import BoostyardError
from boostyard_app.access import keys
from boostyard_app.broker import celery_app
from boostyard_app.cluster import pool_records
from boostyard_app.common import gc_tuning
from boostyard_app.common.settings import Settings, load_settings
from boostyard_app.db import schema
from boostyard_app.db.database import Database
from boostyard_app.server.local_workers import LocalWorkers
from boostyard_app.server.replica import Replica

log = structlog.get_logger()


def migrate() -> None:
    """Upgrade the database to the schema of this version."""
    db = Database(load_settings().database_url)
    schema.upgrade(db)
    print(f"The database at {db.public_url} is up to date.")


def api(host: str, port: int) -> None:
    """Run one API replica. The database must already have been migrated."""
    settings = load_settings()
    db = Database(settings.database_url)
    schema.check(db)
    celery_app.refuse_sharded_redis(settings.broker_url)
    with _listen(host, port) as listener:
        _run(settings, db, listener)


def serve(
    host: str,
    port: int,
    state_dir: Path | None,
    workers: int,
    cpus: int | None,
    data_roots: list[str],
) -> None:
    """Run the whole service on this machine: migrate, then start local workers and a replica."""
    settings = load_settings(state_dir=state_dir, data_roots=data_roots)
    with _listen(host, port) as listener, _lock_state_dir(settings.state_dir):
        db = Database(settings.database_url)
        schema.upgrade(db)
        schema.check(db)
        celery_app.refuse_sharded_redis(settings.broker_url)
        with LocalWorkers(settings, workers, cpus):
            _run(settings, db, listener)


def _run(settings: Settings, db: Database, listener: socket.socket) -> None:
    """Run a replica on `listener` until the process receives SIGINT or SIGTERM."""
    host, port = listener.getsockname()[:2]
    on_loopback = ipaddress.ip_address(host).is_loopback
    if settings.first_key:
        keys.create_first(db, settings.first_key.get_secret_value())
    if not on_loopback and not keys.any_exists(db):
        log.warning("off loopback every request needs a key: run `boostyard keys create`")
    pool_records.refresh(db, settings.pools, is_starting=True)
    replica = Replica(settings, db, on_loopback=on_loopback)
    gc_tuning.freeze_gc()
    print(f"Boostyard is listening on http://{f'[{host}]' if ':' in host else host}:{port}")
    sys.stdout.flush()
    # After shutting down, uvicorn raises the signal again. Turn SIGTERM into KeyboardInterrupt so
    # that the process survives it, and the callers can stop the workers and close the socket.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        replica.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        message = f"Cannot listen: {error.strerror}. Choose another --host or --port."
        raise BoostyardError("cannot_listen", message) from None
    # Accepted connections inherit TCP_NODELAY. Without that option, a response on a keep-alive
    # connection is delayed by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _lock_state_dir(state_dir: Path) -> Iterator[None]:
    """Lock the state directory, so that a second `boostyard serve` cannot use it meanwhile."""
    state_dir.mkdir(parents=True, exist_ok=True)
    with (state_dir / "serve.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"Another `boostyard serve` is using {state_dir}. Choose another --state-dir."
            raise BoostyardError("state_dir_in_use", message) from None
        yield
