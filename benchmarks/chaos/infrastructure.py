"""A production cluster whose network, database and disks can be broken."""

import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.clusters import Production
from tests.support.proxy import Proxy
from tests.support.s3_proxy import S3Proxy
from tests.support.servers import S3, Postgres, Redis

WORKERS = ("w1", "w2", "w3")
NEVER_RESTARTED = ("w3", "api2")
"""A worker and a replica that live through the whole run, so that a slow leak can show."""
SETTINGS = {"heartbeat_timeout_seconds": 6, "progress_timeout_seconds": 10}
HAS_SMALL_DISKS = os.geteuid() == 0
"""Whether each worker's state folder is a small tmpfs that can be filled. Mounting needs root."""


@dataclass
class Infrastructure:
    """The cluster, and the proxies through which it reaches its servers."""

    cluster: Production
    postgres_proxy: Proxy
    redis_proxy: Proxy
    s3_proxy: S3Proxy
    servers: ExitStack
    """Stops the servers at the end, including any that are started later."""


@contextmanager
def infrastructure():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres, redis, s3 = (stack.enter_context(server()) for server in (Postgres, Redis, S3))
        servers = stack.enter_context(ExitStack())
        postgres_proxy, redis_proxy = (stack.enter_context(Proxy(to)) for to in (postgres, redis))
        s3_proxy = stack.enter_context(S3Proxy(s3))
        if HAS_SMALL_DISKS:
            for name in WORKERS:
                stack.enter_context(_small_disk(folder / f"state-{name}"))

        cluster = Production(folder, postgres, redis, s3, len(WORKERS), cpus=1, **SETTINGS)
        cluster.database_url = postgres_proxy.url_for(cluster.database_url)
        cluster.environment |= s3_proxy.environment | {
            "BOOSTYARD_DATABASE_URL": cluster.database_url,
            "BOOSTYARD_BROKER_URL": redis_proxy.url_for(redis.url),
        }
        stack.enter_context(cluster)
        cluster.start_api("api2")
        cluster.connect("api")
        yield Infrastructure(cluster, postgres_proxy, redis_proxy, s3_proxy, servers)


@contextmanager
def _small_disk(folder):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
