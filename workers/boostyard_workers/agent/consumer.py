"""The worker's Celery consumer. Its only task hands a rank's id to `Reporter.request_claim`."""

import threading
from collections.abc import Callable

from boostyard_app.broker import celery_app


def consume(
    broker_url: str, incarnation: str, on_rank_id: Callable[[int], None]
) -> threading.Thread:
    """Start consuming this worker's own queue on a daemon thread, and return the thread."""
    celery_app.refuse_sharded_redis(broker_url)
    celery = celery_app.make_celery(broker_url)
    celery.conf.task_queues = [celery_app.queue_of(incarnation)]

    def start_rank(rank_id: int) -> None:
        on_rank_id(rank_id)

    celery.task(name=celery_app.START_RANK)(start_rank)

    def run() -> None:
        celery.set_current()
        celery.WorkController(
            hostname=f"boostyard@{incarnation}",
            pool_cls="solo",
            concurrency=1,
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=True,
        ).start()

    thread = threading.Thread(target=run, name="celery", daemon=True)
    thread.start()
    return thread
