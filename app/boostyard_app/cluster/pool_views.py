"""Showing pools, each with the number of workers that an autoscaler should give it."""

from collections import Counter

from boostyard import views
from boostyard.spelling import suggest
from boostyard_app.common.errors import NotFound
from boostyard_app.db.database import Database
from boostyard_app.db.paging import PageRequest
from boostyard_app.scheduling.desired_workers import desired_workers
from boostyard_app.scheduling.pool_load import LoadSnapshot


def all_pools(db: Database) -> list[views.Pool]:
    """Return every pool, in order of name."""
    with db.read() as session:
        snapshot = LoadSnapshot(session)
    cluster = snapshot.cluster
    desired = desired_workers(cluster.pools, snapshot.load())
    holding = {name for gang in cluster.gangs for name in gang.allocation.by_worker}
    workers = Counter(worker.pool for worker in cluster.alive_workers)
    busy = Counter(worker.pool for worker in cluster.alive_workers if worker.name in holding)
    return [
        views.Pool(
            name=pool.name,
            desired_workers=desired[pool.name],
            workers=workers[pool.name],
            busy_workers=busy[pool.name],
            min_workers=pool.min_workers,
            max_workers=pool.max_workers,
            declared=pool.is_declared,
            cpus=pool.size.cpus,
            gpus=pool.size.gpus,
            memory_bytes=pool.size.memory,
            gpu_memory_bytes=pool.size.gpu_memory or None,
        )
        for pool in cluster.pools
    ]


def list_pools(db: Database, page_request: PageRequest) -> views.Page[views.Pool]:
    """Return a page of pools. All are counted together, so the cursor is simply a position."""
    pools, start = all_pools(db), int(page_request.cursor or 0)
    end = start + page_request.limit
    return views.Page(items=pools[start:end], next_cursor=str(end) if end < len(pools) else None)


def get_pool(db: Database, name: str) -> views.Pool:
    pools = {pool.name: pool for pool in all_pools(db)}
    if name not in pools:
        raise NotFound("pool_not_found", f"There is no pool {name!r}. {suggest(name, pools)}")
    return pools[name]
