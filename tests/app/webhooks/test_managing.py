"""Managing webhooks through the API, the clients and the command line."""

import asyncio
import json

import pytest
from structlog.testing import capture_logs
from typer.testing import CliRunner

from boostyard import ApiError, AsyncClient
from boostyard.cli import create_app
from boostyard_app.webhooks import subscriptions
from tests.support.receivers import answering


def refusal(call, *arguments):
    with pytest.raises(ApiError) as raised:
        call(*arguments)
    return raised.value


def test_only_the_first_answer_has_the_secret_and_none_has_the_urls_credentials(rig):
    spec = {"url": "https://me:hunter2@listed.test/in?key=hunter2", "events": ["job.failed"] * 2}
    answer = rig.http.post("/v1/webhooks", json=spec)
    created = answer.json()

    assert answer.status_code == 201
    assert created.pop("secret").startswith("whsec_")
    assert (created["url"], created["events"]) == ("https://***@listed.test/in?***", ["job.failed"])
    assert rig.http.get(f"/v1/webhooks/{created['id']}").json() == created
    assert rig.http.get("/v1/webhooks").json()["items"] == [created]


@pytest.mark.parametrize(
    ("url", "events", "code", "advice"),
    [
        ("https://hunter2@a.test/hunter2", ["job.failed"], "host_not_allowed", "WEBHOOK_HOSTS"),
        ("listed.test/hunter2", ["job.failed"], "invalid_url", "https://HOST/PATH"),
        ("https://listed.test/hunter2", ["job.done"], "invalid_spec", "'job.succeeded'"),
        ("https://listed.test/hunter2", [], "invalid_spec", "at least 1"),
    ],
)
def test_a_bad_webhook_is_refused_without_repeating_its_token(rig, url, events, code, advice):
    error = refusal(rig.client.create_webhook, url, events)
    assert (error.status, error.code) == (422, code)
    assert advice in error.message
    assert "hunter2" not in error.message


def test_by_default_no_host_is_allowed(embedded, rig):
    error = refusal(embedded.client.create_webhook, rig.receiver().url, ["job.failed"])
    assert error.code == "host_not_allowed"
    assert "BOOSTYARD_WEBHOOK_HOSTS" in error.message


def test_a_project_has_a_limited_number_of_webhooks(rig):
    url = rig.receiver().url
    webhooks = [rig.subscribe(url) for _ in range(subscriptions.MAX_WEBHOOKS)]
    assert refusal(rig.subscribe, url).code == "too_many_webhooks"
    rig.client.delete_webhook(webhooks[0].id)
    assert rig.subscribe(url).enabled


def test_a_delivery_is_resent_only_through_its_own_webhook(rig):
    first, second = (rig.subscribe(rig.receiver().url) for _ in range(2))
    rig.cancel_job()
    (delivery,) = rig.deliveries(first)
    assert refusal(rig.client.resend_delivery, second.id, delivery.id).code == "delivery_not_found"


def test_the_async_client_manages_webhooks(rig):
    async def manage():
        async with AsyncClient(rig.client.url, "") as client:
            webhook = await client.create_webhook(rig.receiver().url, ["job.cancelled"])
            rig.cancel_job()
            (delivery,) = [each async for each in client.deliveries(webhook.id)]
            assert (await client.resend_delivery(webhook.id, delivery.id)).id == delivery.id
            assert await client.enable_webhook(webhook.id) == await client.webhook(webhook.id)
            await client.delete_webhook(webhook.id)
            assert [each async for each in client.webhooks()] == []

    asyncio.run(manage())


def test_the_command_manages_webhooks(rig):
    def run(*arguments):
        with capture_logs():  # The API runs in this process, and would log to the same output.
            done = CliRunner().invoke(
                create_app(), ["webhooks", *arguments, "--url", rig.client.url]
            )
        assert done.exit_code == 0, done.output
        return done.stdout

    receiver = rig.receiver(answering(410))
    secret = run(
        "create", receiver.url, "--event", "job.cancelled", "--event", "job.failed"
    ).strip()
    (webhook,) = rig.client.webhooks()
    rig.cancel_job()
    rig.start_sender()
    delivery = rig.tried(webhook)
    assert receiver.requests[0].verified(secret)["type"] == "job.cancelled"
    row = [webhook.id, "disabled", "job.cancelled,job.failed", receiver.url]
    assert run("list").splitlines()[1].split() == row
    assert "The receiver answered 410." in run("deliveries", webhook.id, "--state", "pending")

    receiver.answer = answering(204)
    run("enable", webhook.id)
    rig.tried(webhook, 2)
    run("resend", webhook.id, delivery.id)
    rig.tried(webhook, 3)
    (shown,) = json.loads(run("deliveries", webhook.id, "--json"))
    assert [each["status"] for each in shown["tries"]] == [410, 204, 204]
    run("delete", webhook.id)
    assert json.loads(run("list", "--json")) == []
