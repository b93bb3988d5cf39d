"""Webhooks on real replicas and workers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from sqlalchemy import select

from boostyard_app.db.tables import Job
from boostyard_app.jobs import job_actions
from tests.support import plugins
from tests.support.clusters import Production
from tests.support.receivers import Receiver, answering, never_answering
from tests.support.reservations import database_of
from tests.support.tables import numbers, put_frame, spec_for, tune_spec
from tests.support.teams import new_member
from tests.support.waiting import until

JOB_EVENTS = ["job.succeeded", "job.failed", "job.cancelled"]


def test_ended_jobs_and_promotions_are_announced_but_a_sweeps_children_are_not(closed):
    team, stranger = new_member(closed, "admin"), new_member(closed, "admin")
    subscription = closed.receiver.url, JOB_EVENTS
    webhook, foreign = (each.client.create_webhook(*subscription) for each in (team, stranger))
    spec = team.small_spec()
    specs = [
        spec,
        spec | {"data": spec["data"] | {"label": "absent"}},
        tune_spec({"data": spec["data"] | {"validation_fraction": 0.2}}, trials=2),
    ]
    job_ids = [team.client.submit(each).id for each in specs]

    def delivered():
        return {each.id for each in team.client.deliveries(webhook.id, state="succeeded")}

    until(lambda: len(delivered()) >= 3, "three deliveries have succeeded")
    ids = {each.id for each in team.client.deliveries(webhook.id)}
    events = [each.verified(webhook.secret) for each in closed.receiver.requests if each.id in ids]
    assert {event["data"]["id"]: event["type"] for event in events} == dict(
        zip(job_ids, ["job.succeeded", "job.failed", "job.succeeded"], strict=True)
    )
    assert len(ids) == 3
    assert list(stranger.client.deliveries(foreign.id)) == []

    promotions = team.client.create_webhook(closed.receiver.url, "model.promoted")
    team.client.register_model("churn", job_ids[0])
    team.client.set_alias("churn", "production", 1)
    (delivery,) = until(
        lambda: list(team.client.deliveries(promotions.id, state="succeeded")), "it is delivered"
    )
    (request,) = [each for each in closed.receiver.requests if each.id == delivery.id]
    assert request.verified(promotions.secret)["data"]["uri"] == "model://churn/1"

    assert webhook.secret not in closed.log("serve")
    assert (
        'boostyard_webhook_try_seconds_count{outcome="succeeded"}' in team.http.get("/metrics").text
    )


def start_held_jobs(cluster, uri, paths):
    """Start a job for each path, which ends once that file exists. Every third one fails.

    Return each job's event type by its id. No other job can start afterwards.
    """
    environment = {"PYTHONPATH": plugins.install(cluster.folder / "plugins")}
    cluster.start_worker("w1", "--cpus", len(paths), environment=environment)
    types = {}
    for number, path in enumerate(paths):
        config = {"path": str(path), "fails": number % 3 == 0}
        waiting = {"callbacks": ["wait_for_file"], "config": config}
        job = cluster.client.submit(spec_for(uri, ranks=1, rounds=1, plugins=waiting))
        types[job.id] = "job.failed" if config["fails"] else "job.succeeded"

    def is_waiting(job_id):
        return any("waiting for the file" in line.message for line in cluster.client.logs(job_id))

    until(lambda: all(map(is_waiting, types)), "every job waits for its file")
    cluster.client.drain("w1")
    return types


@pytest.mark.slow
def test_killing_every_replica_as_100_jobs_end_loses_no_delivery(tmp_path, postgres, redis, s3):
    with (
        Receiver(answering(503)) as receiver,
        Production(
            tmp_path, postgres, redis, s3, 0, webhook_hosts=receiver.host, webhook_timeout_seconds=3
        ) as cluster,
    ):
        replicas, db = [cluster.http], database_of(cluster)
        cluster.start_api("api2")
        replicas.append(cluster.http)
        webhook = cluster.client.create_webhook(receiver.url, JOB_EVENTS)
        uri = put_frame(cluster, numbers(20))
        at_the_kill, after_the_kill = tmp_path / "at", tmp_path / "after"
        trained = start_held_jobs(cluster, uri, [at_the_kill, after_the_kill] * 6)
        cancelled = [cluster.client.submit(spec_for(uri)).id for _ in range(100 - len(trained))]

        # When the replicas die, one delivery waits for a retry, some are being sent, some have yet
        # to be claimed, and both replicas and the worker are in the middle of ending jobs.
        cluster.client.cancel(cancelled[0])
        until(lambda: next(cluster.client.deliveries(webhook.id)).tries, "a try has failed")
        metrics = cluster.http.get("/metrics").text
        assert "boostyard_webhook_pending_deliveries 1.0" in metrics
        assert 'boostyard_webhooks{state="enabled"} 1.0' in metrics
        receiver.answer = never_answering

        def cancel(number):
            with suppress(httpx.TransportError):
                replicas[number % 2].post(f"/v1/jobs/{cancelled[number]}/cancel")

        def ended_on_the_worker():
            states = db.fetch_all(select(Job.state).where(Job.id.in_(trained)))
            return sum(row.state.is_final for row in states)

        with ThreadPoolExecutor(8) as pool:
            cancellations = [pool.submit(cancel, number) for number in range(1, len(cancelled))]
            cancellations[20].result()
            receiver.wait_for(2)
            at_the_kill.touch()
            until(ended_on_the_worker, "the worker has ended a job")
            for name in ("api", "api2"):
                cluster.processes[name].kill()

        # The other jobs end while no replica runs.
        after_the_kill.touch()
        for job_id in cancelled:
            job_actions.cancel(db, job_id, None)
        until(lambda: ended_on_the_worker() == len(trained), "the worker has ended its jobs")
        receiver.answer, receiver.requests = answering(204), []
        cluster.start_api("api3")
        until(lambda: not list(cluster.client.deliveries(webhook.id, state="pending")), "all end")

        received = {each.id: each.verified(webhook.secret) for each in receiver.requests}
        events = [(event["data"]["id"], event["type"]) for event in received.values()]
        expected = trained | dict.fromkeys(cancelled, "job.cancelled")
        assert sorted(events) == sorted(expected.items())
        tries = [each for one in cluster.client.deliveries(webhook.id) for each in one.tries]
        assert {"bad_status", "try_interrupted"} <= {
            each.error.code for each in tries if each.error
        }


@pytest.mark.slow
def test_a_replica_that_shuts_down_hands_back_the_try_that_it_is_making(
    tmp_path, postgres, redis, s3
):
    with (
        Receiver(never_answering) as receiver,
        Production(
            tmp_path,
            postgres,
            redis,
            s3,
            0,
            webhook_hosts=receiver.host,
            webhook_timeout_seconds=3600,
        ) as cluster,
    ):
        cluster.client.create_webhook(receiver.url, ["job.cancelled"])
        cluster.client.cancel(cluster.client.submit(spec_for(put_frame(cluster, numbers(10)))).id)
        receiver.wait_for(1)
        cluster.processes["api"].terminate()
        assert cluster.processes["api"].wait(timeout=90) == 0

        cluster.start_api("api2")
        first, second = receiver.wait_for(2)
        assert first.id == second.id
