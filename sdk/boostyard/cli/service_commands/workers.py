"""`boostyard workers`: lists the cluster's workers and their load."""

import boostyard
from boostyard.cli import common

GIB = 1 << 30


def workers(as_json: common.AsJson = False, url: common.Url = None) -> None:
    """List the workers and their free resources."""
    with boostyard.Client(url) as client:
        found = list(client.workers())
    if as_json:
        return common.say_json(found)
    rows = [
        (
            *(worker.name, worker.state, worker.host),
            f"{worker.free.cpus}/{worker.cpus}",
            f"{worker.free.gpus + sum(worker.free_gpu_shares):.4g}/{worker.gpus}",
            f"{worker.free.memory_bytes / GIB:.1f}/{worker.memory_bytes / GIB:.1f}",
            worker.pool,
        )
        for worker in found
    ]
    common.say_table(("WORKER", "STATE", "HOST", "FREE CPUS", "GPUS", "GIB", "POOL"), rows)
    for worker in found:
        if worker.avoid_reason and worker.avoided_until:
            until = worker.avoided_until.astimezone()
            common.say(
                f"{worker.name} is avoided until {until:%H:%M:%S}: {worker.avoid_reason.message}"
            )
    return None
