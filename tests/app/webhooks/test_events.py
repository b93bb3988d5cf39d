"""Recording events in the transaction that causes them."""

from datetime import timedelta

import pytest
from sqlalchemy import delete, event, func, select

from boostyard.views import JobState, Notice
from boostyard_app.db.database import now
from boostyard_app.db.tables import DEFAULT_PROJECT
from boostyard_app.db.webhook_tables import Delivery, Webhook
from boostyard_app.execution import transitions
from boostyard_app.webhooks import deliveries, events, leases
from tests.app.webhooks.conftest import on_both_databases, on_postgres
from tests.support.bare_api import DATA

BROKE = Notice(code="broke", message="It broke.")


def end_job(session, job_id, state=JobState.CANCELLED, notice=BROKE, parent_id=None):
    job = transitions.lock_job(session, job_id)
    job.parent_id = parent_id
    transitions.change_state(session, job, state, notice, now(session))


def new_job(rig, **fields):
    return rig.client.submit({"data": DATA, **fields}).id


@on_both_databases
def test_an_event_describes_its_job_whatever_text_the_error_holds(rig):
    url = rig.receiver().url
    failures, cancellations = rig.client.create_webhook(url, "job.failed"), rig.subscribe(url)
    job_id = new_job(rig, name="nightly", labels={"team": "risk"})
    message = '"\0é\n' + "x" * 5000
    with rig.db.write() as session:
        end_job(session, job_id, JobState.FAILED, Notice(code="broke", message=message))

    (delivery,) = rig.deliveries(failures)
    job = rig.http.get(f"/v1/jobs/{job_id}").json()
    fields = ("id", "project", "kind", "name", "labels", "state")
    times = ("created_at", "started_at", "finished_at")
    assert delivery.body == {
        "type": "job.failed",
        "timestamp": job["finished_at"],
        "data": {name: job[name] for name in fields + times}
        | {"error": {"code": "broke", "message": message[:2000]}},
    }
    assert rig.deliveries(cancellations) == []


def test_nothing_is_recorded_by_a_rollback_or_for_another_project(rig):
    webhook, job_id = rig.subscribe(rig.receiver().url), new_job(rig)
    with pytest.raises(ZeroDivisionError), rig.db.write() as session:
        end_job(session, job_id)
        session.flush()
        raise ZeroDivisionError
    with rig.db.write() as session:
        events.record(session, "another", "job.cancelled", {}, now(session))
    assert rig.deliveries(webhook) == []


@pytest.mark.parametrize(("parent_id", "count"), [(None, 1), ("job_sweep", 0)])
def test_without_webhooks_a_job_costs_one_statement_and_a_child_job_none(rig, parent_id, count):
    job_id, statements = new_job(rig), []
    event.listen(rig.db.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    with rig.db.write() as session:
        end_job(session, job_id, parent_id=parent_id)
    assert sum("webhook" in statement for statement in statements) == count


@on_postgres
def test_a_job_ends_without_waiting_for_a_webhook_that_is_being_deleted(rig):
    webhook, job_id = rig.subscribe(rig.receiver().url), new_job(rig)
    with rig.db.write() as deleting:
        deleting.execute(delete(Webhook).where(Webhook.project == DEFAULT_PROJECT))
        with rig.db.write() as session:
            end_job(session, job_id)
    assert rig.client.job(job_id).state == "cancelled"

    # The delivery that is left behind is never sent, and expires like any other.
    left_behind = select(func.count()).where(Delivery.webhook_id == webhook.id)
    assert rig.db.fetch_all(left_behind) == [(1,)]
    assert leases.claim(rig.db, timedelta(hours=1), lambda _: 1) == []
    deliveries.delete_expired(rig.db, timedelta())
    assert rig.db.fetch_all(left_behind) == [(0,)]
