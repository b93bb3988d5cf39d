"""Recording an event as one delivery for each webhook that subscribes to it.

The deliveries are written in the transaction that causes the event (a transactional outbox), so
they exist if and only if that transaction commits. Recording takes no lock and checks no foreign
key, so nothing that happens to a webhook meanwhile can delay that transaction or make it fail.
"""

import json
from datetime import datetime
from typing import Any

from pydantic_core import to_jsonable_python
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from boostyard.webhook_views import DeliveryState
from boostyard_app.db import notifications
from boostyard_app.db.tables import Job
from boostyard_app.db.webhook_tables import Delivery, Webhook
from boostyard_app.storage import folders

MAX_ERROR_CHARACTERS = 2000

_SUBSCRIPTIONS = select(Webhook.id, Webhook.events).where(Webhook.project == bindparam("project"))


def record(
    session: Session, project: str, type: str, data: dict[str, Any], current_time: datetime
) -> None:
    """Record an event for the project's webhooks. `data` may hold times and pydantic models."""
    subscriptions = session.execute(_SUBSCRIPTIONS, {"project": project})
    webhook_ids = [webhook_id for webhook_id, events in subscriptions if type in events]
    if not webhook_ids:
        return
    event = {"type": type, "timestamp": current_time, "data": data}
    # `json.dumps` escapes all but printable ASCII, so the database accepts any text in `data`.
    body = json.dumps(to_jsonable_python(event, inf_nan_mode="null"), separators=(",", ":"))
    session.add_all(
        Delivery(
            id=folders.new_id("msg"),
            webhook_id=webhook_id,
            type=type,
            body=body,
            state=DeliveryState.PENDING,
            due_at=current_time,
            created_at=current_time,
            queued_at=current_time,
        )
        for webhook_id in webhook_ids
    )
    notifications.send(session, notifications.WEBHOOKS)


def record_job_ended(session: Session, job: Job, current_time: datetime) -> None:
    """Record the event for a job that has just reached a final state."""
    error = job.error and {
        "code": job.error.code,
        "message": job.error.message[:MAX_ERROR_CHARACTERS],
    }
    data = {
        "id": job.id,
        "project": job.project,
        "kind": job.kind,
        "name": job.spec.get("name"),
        "labels": job.spec.get("labels", {}),
        "state": job.state,
        "error": error,
        "created_at": job.created_at,
        "started_at": job.started_at,
        "finished_at": job.finished_at,
    }
    record(session, job.project, f"job.{job.state}", data, current_time)
