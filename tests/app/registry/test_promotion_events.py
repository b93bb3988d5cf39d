"""The webhook event `model.promoted`."""

from datetime import UTC, datetime

from boostyard_app.db.registry_tables import ModelVersion, RegisteredModel
from tests.app.registry.conftest import refused
from tests.support.bare_api import bare_api


def test_each_move_records_one_event_and_nothing_else_does(tmp_path):
    with bare_api(tmp_path, webhook_hosts="127.0.0.1:9") as api:  # It has no sender.
        client, file = api.client, api.storage.write("model.ubj", [b"model"])
        churn = {"project": "default", "name": "churn", "created_at": datetime.now(UTC)}
        api.add(RegisteredModel(**churn, versions_registered=1))
        api.add(
            ModelVersion(**churn, id="v", version=1, job_id="", booster={"ubj": file}, record="")
        )
        webhook = client.create_webhook("http://127.0.0.1:9", ["model.promoted"])

        with refused(409, "gate_failed"):
            client.set_alias("churn", "production", 1, gate={"evaluation": "job_unknown"})
        move = client.set_alias("churn", "production", 1, idempotency_key="first")
        client.set_alias("churn", "production", 1)
        client.delete_alias("churn", "production")
        client.set_alias("churn", "production", 1, idempotency_key="first")

        (delivery,) = client.deliveries(webhook.id)
    version = {"project": "default", "uri": "model://churn/1", "sha256": file.sha256}
    assert delivery.body["data"] == move.model_dump(mode="json") | version
