"""Jobs survive outages of Redis, Postgres and S3, and lost or duplicated queue messages."""

import time

import pytest
from redis import Redis
from sqlalchemy import select

from boostyard_app.broker import celery_app
from boostyard_app.db.tables import Attempt, Rank
from tests.recovery.conftest import HEARTBEAT_TIMEOUT_SECONDS
from tests.support.faults import assert_matches_reference, down, frozen, kill
from tests.support.jobs import all_cpus_reserved, wait_for, wait_for_reason
from tests.support.reservations import database_of
from tests.support.waiting import until

pytestmark = pytest.mark.slow

S3_OUTAGE_SECONDS = 20


def wait_until_ready_without(cluster, part):
    """Wait until /readyz names `part` as down. It must answer 200 all along."""

    def is_named():
        return cluster.http.get("/readyz").raise_for_status().json()["down"] == [part]

    until(is_named, f"/readyz says that {part} is down")


def test_a_placed_job_starts_although_the_api_died_before_sending_its_ranks(
    cluster, spec, reference
):
    with all_cpus_reserved(cluster) as blocker:
        job = wait_for_reason(cluster, cluster.client.submit(spec), "waiting_for_resources")
        with down(cluster.redis):
            cluster.client.cancel(blocker.id)
            placed = wait_for_reason(cluster, job, "broker_unavailable")
            wait_until_ready_without(cluster, "broker")
            kill(cluster.processes["api"].pid)
        cluster.start_api()

    assert [rank.pid for rank in placed.attempts[0].ranks] == [None, None]
    assert_matches_reference(cluster, job, reference, ["succeeded"])


def test_running_and_waiting_jobs_survive_redis_losing_its_messages(
    cluster, start_job, spec, reference
):
    running = start_job()
    (spare,) = {"w1", "w2", "w3"} - {rank.worker for rank in running.attempts[0].ranks}
    with frozen(cluster.processes[spare].pid):
        with down(cluster.redis):
            pass  # The restart drops the frozen worker's connection, so its messages stay queued.
        waiting = [cluster.client.submit(spec) for _ in range(3)]  # One prepares on each worker.
        with Redis.from_url(cluster.redis.url) as redis:
            until(lambda: redis.keys("boostyard-*"), "a message waits in Redis")
        with down(cluster.redis):
            pass

    for job in waiting[1:]:
        wait_for(cluster, job, lambda latest: latest.state != "preparing", "it is prepared")
        cluster.client.cancel(job.id)
    cluster.client.wait(waiting[0].id, timeout=200)
    for job in (running, waiting[0]):
        assert_matches_reference(cluster, job, reference, ["succeeded"])


def test_a_job_survives_a_postgres_outage_longer_than_the_heartbeat_timeout(
    cluster, start_job, spec, reference
):
    job = start_job()
    jobs_before = len(list(cluster.client.jobs()))
    with down(cluster.postgres):
        answers = [cluster.http.post("/v1/jobs", json=spec), cluster.http.get("/readyz")]
        time.sleep(HEARTBEAT_TIMEOUT_SECONDS + 2)
        assert cluster.http.get("/healthz").status_code == 200

    assert [(each.status_code, each.headers["retry-after"]) for each in answers] == [(503, "2")] * 2
    assert answers[1].json()["detail"].startswith("Down: database")
    assert_matches_reference(cluster, job, reference, ["succeeded"])
    assert len(list(cluster.client.jobs())) == jobs_before
    assert not any("rejoining" in cluster.log(name) for name in ("w1", "w2", "w3"))


def test_jobs_survive_an_s3_outage_longer_than_the_progress_timeout(
    cluster, start_job, spec, reference
):
    job = start_job()
    with down(cluster.s3):
        preparing = cluster.client.submit(spec)
        upload = cluster.http.post("/v1/datasets", content=b"a,b\n1,2\n")
        wait_until_ready_without(cluster, "storage")
        time.sleep(S3_OUTAGE_SECONDS)

    assert (upload.status_code, upload.json()["code"]) == (503, "storage_unavailable")
    cluster.client.wait(preparing.id, timeout=200)
    for each in (job, preparing):
        assert_matches_reference(cluster, each, reference, ["succeeded"])
    assert any("Storage is unavailable" in line.message for line in cluster.client.logs(job.id))


def test_a_duplicate_message_does_not_start_a_rank_twice(cluster, start_job, reference):
    job = start_job()
    with database_of(cluster).read() as session:
        query = select(Rank.incarnation, Rank.id).join(Attempt).where(Attempt.job_id == job.id)
        messages = session.execute(query).all()
    celery = celery_app.make_celery(cluster.redis.url)
    for incarnation, _ in messages:
        # Each worker is sent every rank: also other workers' ranks, and the one that prepared.
        for _, rank_id in messages:
            celery_app.send_rank(celery, incarnation, rank_id)

    assert_matches_reference(cluster, job, reference, ["succeeded"])
    loads = [line for line in cluster.client.logs(job.id) if "rows of 'train'" in line.message]
    pids = [rank.pid for rank in cluster.client.job(job.id).attempts[0].ranks]
    assert (len(loads), pids) == (2, [rank.pid for rank in job.attempts[0].ranks])
