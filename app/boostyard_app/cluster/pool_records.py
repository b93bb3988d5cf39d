"""Keeping the table of pools: what `BOOSTYARD_POOLS` declares, and what real workers have offered.

Every replica decides from the table, so all agree even while their settings differ. A replica
writes its own declarations when it starts, and confirms them regularly. One that finds other
declarations replaces them only when no replica confirms them any more. So the newer value wins
during a rolling upgrade, and the older one returns if that upgrade is abandoned.
"""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta

import structlog
from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard_app.common.pools import PoolDeclaration, WorkerSize
from boostyard_app.db import notifications
from boostyard_app.db.database import Database, lock_cluster, now
from boostyard_app.db.tables import PoolRecord, Worker
from boostyard_app.scheduling.snapshot import schedulable_workers, size_of

REFRESH_SECONDS = 10
CONFIRMED_FOR = timedelta(seconds=60)
MISSING_GPUS_BELIEVED_FOR = timedelta(hours=1)
"""A worker with a broken GPU offers fewer than declared. If that were remembered for ever, no GPU
job would wake the pool again."""

log = structlog.get_logger()


def refresh(
    db: Database, declarations: Mapping[str, PoolDeclaration], *, is_starting: bool = False
) -> None:
    """Store or confirm this replica's declarations, and remember the workers' sizes."""
    with db.write(can_be_redone=True) as session:
        lock_cluster(session)
        at, records = now(session), _records(session)
        declared = [record for record in records.values() if record.declared_size]
        stored = {
            each.name: (each.declared_size, each.min_workers, each.max_workers) for each in declared
        }
        own = {
            name: (each.size, each.min_workers, each.max_workers)
            for name, each in declarations.items()
        }
        is_confirmed = any(at - (each.confirmed_at or at) < CONFIRMED_FOR for each in declared)
        if is_starting or stored == own or not is_confirmed:
            _declare(session, records, declarations, at)
            if stored != own:
                notifications.send(session, notifications.SCHEDULE)
        remember_sizes(session, at)


def remember_sizes(session: Session, at: datetime) -> None:
    """Record the size of each pool that has workers. The caller holds the cluster lock."""
    records = _records(session)
    sizes = defaultdict(list)
    for worker in schedulable_workers(session):
        if _describes_its_pool(worker, records.get(worker.pool), at):
            sizes[worker.pool].append(size_of(worker))
    for name in sizes:
        record = records.get(name) or PoolRecord(name=name)
        declared = record.declared_size
        size = WorkerSize.least_of(sizes[name], declared)
        if declared and size != record.seen_size and _offer(size) != _offer(declared):
            log.warning("pool differs from BOOSTYARD_POOLS", pool=name, **_offer(size))
        record.seen_size, record.seen_at = size, at
        session.add(record)
    for record in records.values():
        declared, seen = record.declared_size, record.seen_size
        is_old = at - (record.seen_at or at) > MISSING_GPUS_BELIEVED_FOR
        if declared and seen and seen.gpus < declared.gpus and is_old:
            record.seen_size = record.seen_at = None


def _describes_its_pool(worker: Worker, record: PoolRecord | None, at: datetime) -> bool:
    """Return whether the workers that the pool gets in future should be like this one."""
    if record is None:
        # Only a worker that is registering adds a pool, or those of a removed pool would bring it
        # back. A worker of an older release cannot do that for itself.
        return worker.registered_at == at or not worker.knows_pools
    return record.resized_at is None or (worker.registered_at or at) >= record.resized_at


def _records(session: Session) -> dict[str, PoolRecord]:
    return {record.name: record for record in session.scalars(select(PoolRecord))}


def _offer(size: WorkerSize) -> dict[str, int]:
    return size.model_dump(include={"cpus", "gpus", "memory"})


def _declare(
    session: Session,
    records: Mapping[str, PoolRecord],
    declarations: Mapping[str, PoolDeclaration],
    at: datetime,
) -> None:
    for name, record in records.items():
        if record.declared_size and name not in declarations:
            session.delete(record)
    for name, declaration in declarations.items():
        record = records.get(name) or PoolRecord(name=name)
        if record.declared_size != declaration.size:
            record.resized_at = at if record.declared_size else None
            record.declared_size, record.seen_size, record.seen_at = declaration.size, None, None
        record.min_workers, record.max_workers = declaration.min_workers, declaration.max_workers
        record.confirmed_at = at
        session.add(record)
