"""Celery's configuration, and the sending of ranks to workers.

A message holds only a rank's id, and goes to the queue of the worker that the rank was placed on.
"""

from celery import Celery
from kombu import Queue
from kombu.exceptions import KombuError
from redis.exceptions import MovedError, RedisError

from boostyard.errors import BoostyardError

START_RANK = "boostyard.start_rank"
SOCKET_TIMEOUT_SECONDS = 2
PROBE_KEYS = [f"boostyard-probe-{number}" for number in range(32)]
"""Keys that never exist, and are enough to fall on more than one shard of a Redis Cluster."""
SHARDED = (
    "This is a Redis Cluster that redirects clients to other nodes, which Celery cannot follow. "
    "Use a Redis with cluster mode off, or one endpoint that serves every key."
)


class BrokerDown(Exception):
    """The broker could not be reached, or failed to accept a message."""


def queue_of(incarnation: str) -> Queue:
    """Return a worker process's own queue. See `tables.Worker.incarnation`."""
    # Messages go straight to the queue by its name, so it needs no binding. Declaring one would
    # write two keys in one transaction, which Redis refuses in cluster mode.
    return Queue(f"boostyard-{incarnation}", no_declare=True)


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
            # The socket's timeout does not cover a consumer's wait for a message. kombu replaces
            # that connection once Redis has been silent for one or two of these intervals.
            "health_check_interval": SOCKET_TIMEOUT_SECONDS,
            # In cluster mode, Redis refuses a command or a transaction that has several keys. kombu
            # uses several for priorities and for redelivery, and Boostyard needs neither.
            "priority_steps": [0],
            "ack_emulation": False,
        }
    return celery


def check_broker(celery: Celery) -> None:
    """Raise `BrokerDown` unless a new connection to the broker could use any worker's queue."""
    try:
        with celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            if connection.transport.driver_type == "redis":
                # RPOP counts as a write, so a read-only replica refuses it too.
                pipeline = connection.default_channel.client.pipeline(transaction=False)
                for key in PROBE_KEYS:
                    pipeline.rpop(key)
                pipeline.execute()
    except (KombuError, RedisError, OSError) as error:
        raise _broker_down(error) from error


def refuse_sharded_redis(broker_url: str) -> None:
    """Raise an error at start-up if the broker can never work. One that is only down may return."""
    try:
        check_broker(make_celery(broker_url))
    except BrokerDown as error:
        if isinstance(error.__cause__, MovedError):
            raise BoostyardError("invalid_setting", f"BOOSTYARD_BROKER_URL: {error}") from None


def send_rank(celery: Celery, incarnation: str, rank_id: int) -> None:
    """Tell the worker process `incarnation` to start a rank, or raise `BrokerDown`."""
    try:
        celery.send_task(START_RANK, args=[rank_id], queue=queue_of(incarnation))
    except (KombuError, RedisError, OSError) as error:
        raise _broker_down(error) from error


def _broker_down(error: Exception) -> BrokerDown:
    return BrokerDown(SHARDED if isinstance(error, MovedError) else str(error))
