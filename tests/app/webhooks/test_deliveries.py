"""Retrying, resending, disabling and expiring deliveries, and sharing them between replicas."""

import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import REGISTRY
from sqlalchemy import exc
from standardwebhooks import WebhookVerificationError

from boostyard import ApiError
from boostyard_app.common.settings import Settings
from boostyard_app.server.control_loops import ControlLoops
from boostyard_app.storage.objects import Storage
from boostyard_app.webhooks import backoff, deliveries, leases, sender
from boostyard_app.webhooks.leases import Outcome
from tests.app.webhooks.conftest import on_both_databases, on_postgres
from tests.support.receivers import answering, never_answering
from tests.support.waiting import until

NOW = datetime(2030, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


def claim_one(rig):
    (lease,) = leases.claim(rig.db, HOUR, lambda _: 1)
    return lease


@on_both_databases
def test_a_failed_delivery_is_retried_by_a_later_sender_with_the_same_id_and_body(rig):
    receiver = rig.receiver(answering(503, Retry_After=7200))
    webhook, other = rig.subscribe(receiver.url), rig.subscribe(rig.receiver().url)
    job = rig.cancel_job(name="Zürich ☃")
    stop = rig.start_sender()
    waiting = rig.tried(webhook)
    stop()
    assert waiting.state == "pending"
    assert 2 * HOUR <= waiting.next_try_at - waiting.tries[0].at < 2.5 * HOUR

    receiver.answer = answering(200)
    rig.skip_waits()
    rig.start_sender()
    delivery = rig.tried(webhook, 2)

    assert (delivery.state, delivery.next_try_at) == ("succeeded", None)
    assert [(each.status, each.error and each.error.code) for each in delivery.tries] == [
        (503, "bad_status"),
        (200, None),
    ]
    first, second = receiver.requests
    assert (first.id, first.body) == (second.id, second.body)
    assert second.id == delivery.id
    assert second.headers["webhook-timestamp"] == str(int(delivery.tries[1].at.timestamp()))
    assert second.verified(webhook.secret) == delivery.body
    assert (delivery.body["data"]["id"], delivery.body["data"]["name"]) == (job.id, "Zürich ☃")
    with pytest.raises(WebhookVerificationError):
        second.verified(other.secret)


def test_a_delivery_fails_after_its_last_retry_and_a_resend_starts_afresh(rig):
    def failed_count():
        return REGISTRY.get_sample_value("boostyard_webhook_failed_deliveries_total")

    receiver, failed_before = rig.receiver(answering(500)), failed_count()
    webhook = rig.subscribe(receiver.url)
    rig.cancel_job()
    rig.start_sender()
    for count in range(1, 11):
        assert rig.tried(webhook, count).state == "pending"
        rig.skip_waits()
    failed = rig.tried(webhook, 11)
    assert (failed.state, failed.next_try_at) == ("failed", None)
    assert rig.deliveries(webhook, state="failed") == [failed]
    assert rig.deliveries(webhook, state="pending") == []
    until(lambda: failed_count() == failed_before + 1, "the failure is counted")

    assert rig.client.resend_delivery(webhook.id, failed.id).state == "pending"
    assert rig.tried(webhook, 12).state == "pending"
    assert {request.id for request in receiver.requests} == {failed.id}


@on_both_databases
def test_a_410_holds_deliveries_back_until_the_webhook_is_enabled(rig):
    receiver = rig.receiver(answering(410))
    webhook = rig.subscribe(receiver.url)
    rig.cancel_job()
    stop = rig.start_sender()
    refused = rig.tried(webhook)
    stop()
    rig.cancel_job()

    shown = rig.client.webhook(webhook.id)
    assert (shown.enabled, shown.disabled_reason.code) == (False, "receiver_gone")
    assert leases.claim(rig.db, HOUR, lambda _: 1) == []
    with pytest.raises(ApiError) as raised:
        rig.client.resend_delivery(webhook.id, refused.id)
    assert raised.value.code == "webhook_disabled"

    receiver.answer = answering(204)
    assert rig.client.enable_webhook(webhook.id).enabled
    rig.start_sender()
    until(lambda: len(rig.deliveries(webhook, state="succeeded")) == 2, "both are delivered")
    assert len(receiver.requests) == 3


@on_both_databases
def test_a_lease_that_runs_out_passes_to_another_replica_and_its_late_outcome_is_only_shown(rig):
    webhook = rig.subscribe(rig.receiver().url)
    rig.cancel_job()
    old = claim_one(rig)
    assert leases.claim(rig.db, HOUR, lambda _: 1) == []
    rig.skip_waits()
    new = claim_one(rig)
    assert [each.error.code for each in rig.tried(webhook).tries] == ["try_interrupted"]

    leases.release(rig.db, new, Outcome(None, 0.1, 200))
    leases.release(rig.db, old, Outcome(leases.GONE, 0.1, 410))

    delivery = rig.tried(webhook)
    assert (delivery.state, [each.status for each in delivery.tries]) == ("succeeded", [410, 200])
    assert rig.client.webhook(webhook.id).enabled


def test_a_resend_during_a_try_is_not_undone_by_that_try(rig):
    webhook = rig.subscribe(rig.receiver().url)
    rig.cancel_job()
    lease = claim_one(rig)
    rig.client.resend_delivery(webhook.id, lease.delivery_id)
    leases.release(rig.db, lease, Outcome(None, 0.1, 200))
    assert claim_one(rig).delivery_id == lease.delivery_id


def test_a_webhook_may_be_deleted_during_a_try(rig):
    webhook = rig.subscribe(rig.receiver().url)
    rig.cancel_job()
    lease = claim_one(rig)
    rig.client.delete_webhook(webhook.id)
    leases.release(rig.db, lease, Outcome(leases.INTERRUPTED))
    assert leases.claim(rig.db, HOUR, lambda _: 1) == []


def test_an_outcome_is_kept_through_an_outage_of_the_database(rig, monkeypatch):
    release, outage = leases.release, threading.Event()

    def release_after_one_failure(*arguments):
        if not outage.is_set():
            outage.set()
            raise exc.TimeoutError
        release(*arguments)

    monkeypatch.setattr(leases, "release", release_after_one_failure)
    assert rig.try_once(rig.receiver().url).status == 204
    assert outage.is_set()


@on_postgres
def test_replicas_share_the_deliveries_and_send_each_once(rig):
    receiver = rig.receiver()
    webhooks = [rig.subscribe(receiver.url) for _ in range(4)]
    for _ in range(12):
        rig.cancel_job()
    for _ in range(3):
        rig.start_sender()
    until(lambda: not any(rig.deliveries(each, state="pending") for each in webhooks), "all end")
    assert len(receiver.requests) == len({request.id for request in receiver.requests}) == 48


def test_silent_receivers_and_slow_lookups_delay_neither_other_webhooks_nor_shutdown(rig, names):
    silent, healthy, test_ended = rig.receiver(never_answering), rig.receiver(), threading.Event()
    names["slow.wild.test"] = lambda: test_ended.wait() and []
    # Together they make more lookups than asyncio's own pool has threads.
    slow = [rig.subscribe(f"http://slow.wild.test:{silent.server_port}") for _ in range(9)]
    slow.append(rig.subscribe(silent.url))
    rig.subscribe(healthy.url.replace("127.0.0.1", "listed.test"))
    stop = rig.start_sender(webhook_timeout_seconds=3600)
    try:
        for count in range(1, 7):
            rig.cancel_job()
            healthy.wait_for(count)
        assert len(silent.wait_for(sender.TRIES_PER_WEBHOOK)) == sender.TRIES_PER_WEBHOOK
        stop()
    finally:
        test_ended.set()

    # Stopping handed the deliveries back, so that they need not wait for their leases to run out.
    assert [each.error.code for each in rig.deliveries(slow[-1])[-1].tries] == ["try_interrupted"]
    assert len(leases.claim(rig.db, HOUR, lambda id: 6 * (id == slow[-1].id))) == 6


@on_both_databases
def test_old_deliveries_are_deleted_unless_they_are_still_being_tried(rig, tmp_path):
    webhooks = [rig.subscribe(rig.receiver(answering(each)).url) for each in (204, 410, 500)]
    rig.cancel_job()
    rig.start_sender()
    for webhook in webhooks:
        rig.tried(webhook)

    deliveries.delete_expired(rig.db, HOUR)
    assert [len(rig.deliveries(webhook)) for webhook in webhooks] == [1, 1, 1]

    settings = Settings(state_dir=tmp_path, keep_deliveries_days=1e-9)
    loops = ControlLoops(settings, rig.db, Storage(settings.storage_url))
    loops.start()
    try:
        until(lambda: not rig.deliveries(webhooks[0]), "the cleaner has run")
    finally:
        loops.stop()
    assert [len(rig.deliveries(webhook)) for webhook in webhooks] == [0, 0, 1]


@pytest.mark.parametrize(
    ("failures", "retry_after", "seconds"),
    [
        (1, "", 5),
        (10, "", 24 * 3600),
        (1, "120", 120),
        (3, "1", 300),
        (1, "9" * 5000, 24 * 3600),
        (1, format_datetime(NOW + HOUR, usegmt=True), 3600),
        (1, "Tue Jan  1 01:00:00 2030", 3600),
        (1, format_datetime(NOW - HOUR, usegmt=True), 5),
        (1, "-60", 5),
        (1, "nan", 5),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_backoff_has_jitter_and_heeds_retry_after_within_bounds(failures, retry_after, seconds):
    waits = {
        (backoff.next_try_at(failures, retry_after, NOW) - NOW).total_seconds() for _ in range(20)
    }
    assert len(waits) > 1
    assert seconds <= min(waits) <= max(waits) <= seconds * 1.2


DATE_PARTS = [
    "Tue,",
    "1",
    "Jan",
    "9999",
    "9" * 30,
    "1:2",
    "23:59:59",
    "GMT",
    "-9999",
    ",",
    "-",
    ":",
]


@given(st.text() | st.lists(st.sampled_from(DATE_PARTS), min_size=4, max_size=7).map(" ".join))
def test_no_retry_after_breaks_the_backoff(retry_after):
    assert NOW < backoff.next_try_at(1, retry_after, NOW) < NOW + 29 * HOUR
