"""`boostyard pools`: lists the worker pools, and how many workers each has and needs."""

import boostyard
from boostyard.cli import common
from boostyard.cli.service_commands.workers import GIB


def pools(as_json: common.AsJson = False, url: common.Url = None) -> None:
    """List the worker pools, and how many workers each has and needs."""
    with boostyard.Client(url) as client:
        found = list(client.pools())
    if as_json:
        return common.say_json(found)
    rows = [
        (
            pool.name,
            *map(str, (pool.desired_workers, pool.workers, pool.busy_workers, pool.min_workers)),
            "none" if pool.max_workers is None else str(pool.max_workers),
            *(str(pool.cpus), str(pool.gpus), f"{pool.memory_bytes / GIB:.1f}"),
        )
        for pool in found
    ]
    headings = ("POOL", "DESIRED", "WORKERS", "BUSY", "MIN", "MAX", "CPUS", "GPUS", "GIB")
    return common.say_table(headings, rows)
