"""A worker's default name and scratch folder, in a state folder that other workers may share.

A worker holds a file lock on each for as long as it lives, and the kernel releases the locks
however the worker ends. Process ids could not tell a live worker from a dead one, because each
container numbers its own processes.
"""

import fcntl
import os
import re
import secrets
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import BinaryIO

import structlog
from sqlalchemy import select

from boostyard.errors import BoostyardError
from boostyard_app.db.database import Database, now
from boostyard_app.db.tables import Worker, WorkerState

NAME_PATTERN = r"\w[\w.@-]{0,127}"
TOKEN_BYTES = 4
LOCK_SUFFIX = ".lock"
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

log = structlog.get_logger()


@contextmanager
def worker_name(state_dir: Path, given: str | None) -> Iterator[str]:
    """Yield the `given` name, or else a name `HOSTNAME-TOKEN` that no live worker is using.

    Each default name is kept as a file, so that a restarted worker gets its name back. The token is
    random because containers on the host's network have the same host name but separate folders.
    """
    if given:
        if not re.fullmatch(NAME_PATTERN, given):
            message = "A worker's name is up to 128 letters, digits, and the marks _ . @ -"
            raise BoostyardError("invalid_setting", message)
        yield given
        return
    folder = state_dir / "worker-names"
    prefix = "-".join(re.findall(r"\w[\w.-]*", socket.gethostname()) or ["worker"]) + "-"
    with _explaining_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        earlier = sorted(folder.glob(prefix + "[0-9a-f]" * 2 * TOKEN_BYTES))
        lock = next(filter(None, map(_lock_if_free, earlier)), None) or _new_lock(folder, prefix)
    with lock:
        yield Path(lock.name).name


@contextmanager
def scratch_folder(scratch_dir: Path, name: str) -> Iterator[Path]:
    """Yield a new folder for the ranks of the worker called `name`, and remove it afterwards."""
    with _explaining_errors(scratch_dir):
        scratch_dir.mkdir(parents=True, exist_ok=True)
        remove_abandoned_scratch(scratch_dir, name)
        # No name contains "+", so this is never the folder of a worker that holds no lock.
        lock = _new_lock(scratch_dir, f"{name}+", LOCK_SUFFIX)
        with suppress(OSError):  # The disk may be full.
            os.write(lock.fileno(), BOOT_ID.read_bytes())
        folder = Path(lock.name).with_suffix("")
        folder.mkdir()
    try:
        yield folder
    finally:
        _remove_scratch(lock)


def remove_abandoned_scratch(scratch_dir: Path, *gone_names: str) -> None:
    """Remove every scratch folder whose lock is free, because its worker has died.

    Some network file systems keep locks for each machine separately. A lock that was taken on
    another machine, or before a reboot, therefore counts only for the workers in `gone_names`.
    """
    for lock in filter(None, map(_lock_if_free, scratch_dir.glob(f"*+*{LOCK_SUFFIX}"))):
        boot_id, name = lock.read(), Path(lock.name).name.partition("+")[0]
        if not boot_id or boot_id == BOOT_ID.read_bytes() or name in gone_names:
            _remove_scratch(lock)
        else:
            lock.close()


def remove_lockless_scratch(scratch_dir: Path, db: Database, outage_seconds: float) -> None:
    """Remove the scratch folders of dead workers that have no lock on this machine.

    Those are workers of release 0.1.0 and workers on other machines, so the database decides. A
    worker that has sent no heartbeat for `outage_seconds` has no ranks: even if it is alive, it has
    ended them.
    """
    names = [folder.name for folder in scratch_dir.glob("*/") if "+" not in folder.name]
    with db.read() as session:
        gone = select(Worker.name).where(
            Worker.state != WorkerState.ALIVE,
            Worker.heartbeat_at < now(session) - timedelta(seconds=outage_seconds),
        )
        gone_names = session.scalars(gone).all()
    remove_abandoned_scratch(scratch_dir, *gone_names)
    for name in set(names).intersection(gone_names):
        shutil.rmtree(scratch_dir / name, ignore_errors=True)


def _remove_scratch(lock: BinaryIO) -> None:
    """Remove the folder that `lock` guards, and release the lock."""
    folder = Path(lock.name).with_suffix("")
    with lock, suppress(OSError):
        shutil.rmtree(folder, ignore_errors=True)
        # The lock's file stays beside a folder that could not be removed, for a later try.
        if not folder.exists():
            Path(lock.name).unlink()


def _lock_if_free(path: Path) -> BinaryIO | None:
    """Lock an existing file and return it, or return None if another worker may be using it."""
    try:
        lock = path.open("r+b")  # NFS locks only files that are open for writing.
    except OSError:
        return None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        lock.close()
        return None
    return lock


def _new_lock(folder: Path, prefix: str, suffix: str = "") -> BinaryIO:
    """Create a file with a random token between `prefix` and `suffix`, and return it locked."""
    while True:
        lock = (folder / f"{prefix}{secrets.token_hex(TOKEN_BYTES)}{suffix}").open("xb")
        # Until the file is locked, another worker can mistake it for a dead worker's, and take it
        # or remove it. In that case a new token is tried.
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(lock.fileno()).st_nlink:
                return lock
        except BlockingIOError:
            pass
        except OSError as error:
            log.warning(
                "this folder has no file locks, so what a crashed worker leaves there will stay",
                folder=str(folder),
                cause=error.strerror,
            )
            return lock
        lock.close()


@contextmanager
def _explaining_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BoostyardError(
            "invalid_setting",
            f"The worker cannot use {folder} as a folder ({error.strerror}). Make it a writable "
            "folder, or choose another BOOSTYARD_STATE_DIR.",
        ) from None
