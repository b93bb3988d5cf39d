"""Celery's configuration, and the sending of ranks to workers.

A message holds only a rank's id, and goes to the queue of the worker that the rank was placed on.
"""

from celery import Celery
from kombu.exceptions import KombuError
from redis.exceptions import RedisError

START_RANK = "boostyard.start_rank"
SOCKET_TIMEOUT_SECONDS = 2


class BrokerDown(Exception):
    """The broker could not be reached, or failed to accept a message."""


def queue_name(incarnation: str) -> str:
    """Return the name of a worker process's own queue. See `tables.Worker.incarnation`."""
    return f"boostyard-{incarnation}"


def make_celery(broker_url: str) -> Celery:
    """Return a Celery app for Redis or for a spool folder, as used by both API and workers."""
    celery = Celery("boostyard", set_as_current=False, fixups=[])
    celery.conf.update(
        accept_content=["json"],
        # Redis would redeliver a long-running task that is acknowledged late. Acknowledging early
        # loses nothing, because the database records which ranks have been claimed.
        task_acks_late=False,
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        # 0 turns the prefetch limit off. A polling consumer that reaches the limit sleeps for
        # seconds, which would delay the start of ranks.
        worker_prefetch_multiplier=0,
    )
    if broker_url.startswith("spool://"):
        celery.conf.broker_url = "localhost"  # Unused, but kombu warns if no host is given.
        celery.conf.broker_transport = "boostyard_app.broker.spool:Transport"
        celery.conf.broker_transport_options = {
            "folder": broker_url.removeprefix("spool://"),
            "polling_interval": 0,  # The spool's `Channel._get` waits for messages itself.
        }
    else:
        celery.conf.broker_url = broker_url
        if broker_url.startswith("rediss://") and "ssl_cert_reqs" not in broker_url:
            # By default, kombu does not verify the server's certificate.
            celery.conf.broker_url += f"{'&' if '?' in broker_url else '?'}ssl_cert_reqs=required"
        celery.conf.broker_transport_options = {
            "socket_timeout": SOCKET_TIMEOUT_SECONDS,
            "socket_connect_timeout": SOCKET_TIMEOUT_SECONDS,
            "socket_keepalive": True,
            "max_retries": 0,
        }
    return celery


def check_broker(celery: Celery) -> None:
    """Raise `BrokerDown` unless a connection to the broker can be opened."""
    try:
        with celery.connection_for_write() as connection:
            connection.connect()
    except (KombuError, RedisError, OSError) as error:
        raise BrokerDown(str(error)) from error


def send_rank(celery: Celery, incarnation: str, rank_id: int) -> None:
    """Tell the worker process `incarnation` to start a rank, or raise `BrokerDown`."""
    try:
        celery.send_task(START_RANK, args=[rank_id], queue=queue_name(incarnation))
    except (KombuError, RedisError, OSError) as error:
        raise BrokerDown(str(error)) from error
