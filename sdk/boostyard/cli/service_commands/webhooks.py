"""`boostyard webhooks`: manages a project's webhooks, and shows their deliveries."""

from __future__ import annotations

from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

import boostyard
from boostyard.cli import common

if TYPE_CHECKING:
    from boostyard.webhook_views import Delivery

app = typer.Typer(help="Manage webhooks, and see their deliveries.", no_args_is_help=True)

WebhookId = Annotated[str, typer.Argument(metavar="WEBHOOK", help="The webhook's id.")]


@app.command()
def create(
    receiver: Annotated[str, typer.Argument(help="The URL to which events are posted.")],
    event: Annotated[
        list[str],
        typer.Option(
            help="job.succeeded, job.failed, job.cancelled or model.promoted. Repeatable."
        ),
    ],
    as_json: common.AsJson = False,
    url: common.Url = None,
) -> None:
    """Create a webhook and print its secret.

    The secret is never shown again. The webhook's id goes to standard error.
    """
    with boostyard.Client(url) as client:
        webhook = client.create_webhook(receiver, event)
    if as_json:
        return common.say_json(webhook)
    typer.echo(f"Created {webhook.id}", err=True)
    return common.say(webhook.secret)


@app.command("list")
def list_webhooks(as_json: common.AsJson = False, url: common.Url = None) -> None:
    """List the project's webhooks, newest first."""
    with boostyard.Client(url) as client:
        found = list(client.webhooks())
    if as_json:
        return common.say_json(found)
    rows = [
        (each.id, "enabled" if each.enabled else "disabled", ",".join(each.events), each.url)
        for each in found
    ]
    return common.say_table(("WEBHOOK", "STATE", "EVENTS", "URL"), rows)


@app.command()
def deliveries(
    webhook_id: WebhookId,
    state: Annotated[str | None, typer.Option(help="pending, succeeded or failed.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many deliveries to list.")] = 20,
    as_json: common.AsJson = False,
    url: common.Url = None,
) -> None:
    """List a webhook's deliveries, newest first.

    The table shows each delivery's last try, and --json shows every try.
    """
    with boostyard.Client(url) as client:
        found = list(islice(client.deliveries(webhook_id, state=state), limit))
    if as_json:
        return common.say_json(found)
    headings = ("DELIVERY", "EVENT", "STATE", "CREATED", "NEXT TRY", "TRIES", "LAST TRY")
    return common.say_table(headings, map(_delivery_row, found))


@app.command()
def resend(
    webhook_id: WebhookId,
    delivery_id: Annotated[str, typer.Argument(metavar="DELIVERY", help="The delivery's id.")],
    url: common.Url = None,
) -> None:
    """Send a delivery again."""
    with boostyard.Client(url) as client:
        client.resend_delivery(webhook_id, delivery_id)
    common.say(f"Queued {delivery_id}")


@app.command()
def enable(webhook_id: WebhookId, url: common.Url = None) -> None:
    """Enable a webhook that a 410 disabled, and send the deliveries that waited."""
    with boostyard.Client(url) as client:
        client.enable_webhook(webhook_id)
    common.say(f"Enabled {webhook_id}")


@app.command()
def delete(webhook_id: WebhookId, url: common.Url = None) -> None:
    """Delete a webhook and its deliveries."""
    with boostyard.Client(url) as client:
        client.delete_webhook(webhook_id)
    common.say(f"Deleted {webhook_id}")


def _delivery_row(delivery: Delivery) -> tuple[object, ...]:
    last_try = ""
    if delivery.tries:
        last = delivery.tries[-1]
        last_try = last.error.message if last.error else f"The receiver answered {last.status}."
    times = map(_local_time, (delivery.created_at, delivery.next_try_at))
    return (delivery.id, delivery.type, delivery.state, *times, len(delivery.tries), last_try)


def _local_time(time: datetime | None) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}" if time else ""
