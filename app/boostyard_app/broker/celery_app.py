"""The Celery side of dispatch. A message is one rank's id, sent to one worker's own queue."""

from celery import Celery
from kombu.exceptions import KombuError
from redis.exceptions import RedisError

START_RANK = "boostyard.start_rank"
SOCKET_TIMEOUT_SECONDS = 2


class BrokerDown(Exception):
    pass


def queue_name(incarnation: str) -> str:
    return f"boostyard-{incarnation}"


def make_celery(broker_url: str) -> Celery:
    celery = Celery("boostyard", set_as_current=False, fixups=[])
    celery.conf.update(
        accept_content=["json"],
        # The database records what was done, and Redis would redeliver a late-acknowledged task.
        task_acks_late=False,
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        # With a limit, the polling consumer sleeps for seconds once it is reached.
        worker_prefetch_multiplier=0,
    )
    if broker_url.startswith("spool://"):
        celery.conf.broker_url = "localhost"  # Unused, but kombu warns without one.
        celery.conf.broker_transport = "boostyard_app.broker.spool:Transport"
        celery.conf.broker_transport_options = {
            "folder": broker_url.removeprefix("spool://"),
            "polling_interval": 0,  # The transport itself waits.
        }
    else:
        celery.conf.broker_url = broker_url
        if broker_url.startswith("rediss://") and "ssl_cert_reqs" not in broker_url:
            # kombu would take any certificate.
            celery.conf.broker_url += f"{'&' if '?' in broker_url else '?'}ssl_cert_reqs=required"
        celery.conf.broker_transport_options = {
            "socket_timeout": SOCKET_TIMEOUT_SECONDS,
            "socket_connect_timeout": SOCKET_TIMEOUT_SECONDS,
            "socket_keepalive": True,
            "max_retries": 0,
        }
    return celery


def check_broker(celery: Celery) -> None:
    try:
        with celery.connection_for_write() as connection:
            connection.connect()
    except (KombuError, RedisError, OSError) as error:
        raise BrokerDown(str(error)) from error


def send_rank(celery: Celery, incarnation: str, rank_id: int) -> None:
    try:
        celery.send_task(START_RANK, args=[rank_id], queue=queue_name(incarnation))
    except (KombuError, RedisError, OSError) as error:
        raise BrokerDown(str(error)) from error
