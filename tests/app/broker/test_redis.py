"""Ranks reach a worker's consumer through a Redis that goes silent, fails over or is a cluster."""

import secrets
import sys
from contextlib import contextmanager, suppress

import pytest
from redis import Redis as RedisClient

from boostyard.errors import BoostyardError
from boostyard_app.broker import celery_app
from boostyard_workers.agent import consumer
from tests.support.clusters import Cluster
from tests.support.proxy import Proxy
from tests.support.servers import Redis
from tests.support.waiting import until

CONSUMER = """
import sys
from boostyard_workers.agent.consumer import consume
consume(*sys.argv[1:], lambda rank_id: print(f"got {rank_id};", flush=True)).join()
"""


class ClusterNode(Redis):
    """A Redis in cluster mode."""

    def command(self):
        return [*super().command(), "--cluster-enabled", "yes"]


def tell(server, *command):
    with RedisClient(server.host, server.port) as client:
        return client.execute_command(*command)


def form_cluster(*nodes):
    """Divide the 16,384 hash slots among `nodes`, and wait until they serve them."""
    share = 16_384 // len(nodes)
    for index, node in enumerate(nodes):
        tell(node, "CLUSTER", "ADDSLOTSRANGE", index * share, (index + 1) * share - 1)
    for node in nodes[1:]:
        tell(node, "CLUSTER", "MEET", nodes[0].host, nodes[0].port)
    for node in nodes:
        until(lambda node=node: tell(node, "CLUSTER INFO")["cluster_state"] == "ok", "it is formed")


@contextmanager
def consuming(url, folder):
    """Run a worker's consumer in a process of its own, because it cannot be stopped.

    Yields a function that sends a rank until it arrives, as the scheduler does.
    """
    celery, incarnation = celery_app.make_celery(url), secrets.token_hex(4)
    machine = Cluster(folder)

    def deliver(rank_id):
        def has_arrived():
            with suppress(celery_app.BrokerDown):
                celery_app.send_rank(celery, incarnation, rank_id)
            return f"got {rank_id};" in machine.log("consumer")

        until(has_arrived, f"rank {rank_id} arrives", timeout=20)

    process = machine.spawn_command("consumer", [sys.executable, "-c", CONSUMER, url, incarnation])
    try:
        yield deliver
    finally:
        process.kill()
        process.wait()


@pytest.mark.slow
def test_the_sender_and_the_consumer_replace_silent_connections(redis, tmp_path):
    with Proxy(redis) as proxy, consuming(proxy.url_for(redis.url), tmp_path) as deliver:
        deliver(1)
        proxy.silence_open_connections()
        deliver(2)


@pytest.mark.slow
def test_the_sender_and_the_consumer_leave_a_demoted_server(tmp_path):
    with (
        Redis() as old,
        Redis() as new,
        Proxy(old) as proxy,
        consuming(proxy.url_for(old.url), tmp_path) as deliver,
    ):
        deliver(1)
        proxy.switch_to(new)
        tell(old, "REPLICAOF", new.host, new.port)
        deliver(2)
        with pytest.raises(celery_app.BrokerDown, match="read only"):
            celery_app.check_broker(celery_app.make_celery(old.url))


def test_a_rank_is_sent_to_the_list_that_every_release_reads(redis):
    incarnation = secrets.token_hex(4)
    celery_app.send_rank(celery_app.make_celery(redis.url), incarnation, 1)
    assert tell(redis, "KEYS", f"*{incarnation}*") == [f"boostyard-{incarnation}".encode()]
    tell(redis, "DEL", f"boostyard-{incarnation}")


@pytest.mark.slow
def test_a_cluster_with_one_endpoint_delivers_ranks(tmp_path):
    with ClusterNode() as node, consuming(node.url, tmp_path) as deliver:
        form_cluster(node)
        deliver(1)
        deliver(2)
        assert "errorstat_CROSSSLOT" not in tell(node, "INFO", "errorstats")


@pytest.mark.slow
def test_a_sharded_cluster_is_refused_by_name(tmp_path):
    with ClusterNode() as first, ClusterNode() as second:
        form_cluster(first, second)
        with pytest.raises(celery_app.BrokerDown, match="Redis Cluster"):
            celery_app.check_broker(celery_app.make_celery(first.url))
        with pytest.raises(BoostyardError, match="BOOSTYARD_BROKER_URL: This is a Redis Cluster"):
            consumer.consume(first.url, "worker", print)
        refused = Cluster(tmp_path, broker_url=first.url).run("serve", "--port", 0, timeout=60)
    assert "BOOSTYARD_BROKER_URL: This is a Redis Cluster" in refused.stderr
    assert "Traceback" not in refused.stderr
