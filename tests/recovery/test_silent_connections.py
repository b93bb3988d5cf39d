"""Jobs survive a proxy that stops forwarding the connections that API and workers have open."""

import pytest

from tests.support.clusters import Production
from tests.support.faults import assert_matches_reference
from tests.support.jobs import wait_for_round
from tests.support.proxy import Proxy
from tests.support.tables import mixed, spec_for

pytestmark = pytest.mark.slow


def test_running_and_new_jobs_survive_silent_postgres_and_redis_connections(
    tmp_path, postgres, redis, s3
):
    cluster = Production(tmp_path, postgres, redis, s3, workers=2, cpus=1)
    with Proxy(postgres) as database, Proxy(redis) as broker:
        cluster.environment["BOOSTYARD_DATABASE_URL"] = database.url_for(cluster.database_url)
        cluster.environment["BOOSTYARD_BROKER_URL"] = broker.url_for(redis.url)
        with cluster:
            spec = spec_for(cluster.client.upload(mixed()).uri, rounds=200)
            running = wait_for_round(cluster, cluster.client.submit(spec))
            database.silence_open_connections()
            broker.silence_open_connections()

            assert_matches_reference(cluster, running, cluster.train(spec), ["succeeded"])
            assert cluster.http.get("/healthz").status_code == 200
            assert not any("rejoining" in cluster.log(name) for name in ("w1", "w2"))
