"""Retrains a classifier, and promotes it only if it is no worse than the one in production.

It needs the extra `score` and the package `standardwebhooks`. To try it on made-up subscribers:

    BOOSTYARD_WEBHOOK_HOSTS=127.0.0.1:9000 boostyard serve &
    head -n 1001 examples/churn.csv > train.csv
    sed 2,1001d examples/churn.csv > test.csv
    python examples/retrain.py train.csv test.csv --listen 127.0.0.1:9000

The exit code is 1 if the new model is refused. Production then keeps its model.
"""

import argparse
import json
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from standardwebhooks import Webhook, WebhookVerificationError

from boostyard import ApiError, BoostyardError, Client, ModelVersion

ALIAS = "production"
METRIC = "auc"
WEBHOOK_SECONDS = 60
SUBSCRIBER = {
    "plan": "monthly",
    "payment": "invoice",
    "months": 3,
    "monthly_fee": 89.5,
    "support_calls": 4,
    "hours_used": None,
}


def retrain(client: Client, options: argparse.Namespace) -> ModelVersion:
    """Train, register and promote a model. Raise `ApiError` if the promotion is refused."""
    data = {"train": options.train, "label": options.label}
    spec = {"kind": "tune", "preset": "fast", "metric": METRIC, "train": {"data": data}}
    trained = client.wait(client.submit(spec).id)

    production = version_in_production(client, options.name)
    gate = None
    if production:
        spec = {"kind": "evaluate", "model": trained.id, "data": {"input": options.test}}
        evaluation = client.submit(spec | {"compare_to": f"model://{options.name}@{ALIAS}"})
        client.wait(evaluation.id)
        gate = {"evaluation": evaluation.id, "metric": METRIC, "max_loss": options.max_loss}

    # A refused model is registered too, so that someone can look into it.
    version = client.register_model(options.name, trained.id)
    print(f"Registered {version.uri}")
    # `expect` keeps two runs at once from overwriting each other, even when there is no gate.
    moved = client.set_alias(options.name, ALIAS, version.version, expect=production, gate=gate)
    if moved.gate:
        print(f"Promoted: the {METRIC} changed by {moved.gate.difference:+.4f}")
    else:
        print("Promoted without a gate, because there was no model in production")
    return version


def version_in_production(client: Client, name: str) -> int:
    """Return the version that is in production, or 0 if there is none yet."""
    try:
        return client.model_version(name, ALIAS).version
    except ApiError as error:
        if error.code in ("model_not_found", "alias_not_found"):
            return 0
        raise


@contextmanager
def promotions(client: Client, address: str) -> Iterator[Iterator[dict[str, Any]]]:
    """Receive webhooks at `address`, and yield an iterator over the verified promotions.

    In a real system this runs in the program that serves the model. An admin creates its webhook
    once, and gives that program the secret.
    """
    received: queue.Queue[dict[str, Any]] = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            try:
                received.put(Webhook(webhook.secret).verify(body, dict(self.headers))["data"])
            except WebhookVerificationError:
                self.send_response_only(401)
            else:
                self.send_response_only(204)
            self.end_headers()

    def each_promotion() -> Iterator[dict[str, Any]]:
        try:
            while True:
                yield received.get(timeout=WEBHOOK_SECONDS)
        except queue.Empty:
            sys.exit(f"No webhook reached {address}: {list(client.deliveries(webhook.id))}")

    host, _, port = address.rpartition(":")
    with ThreadingHTTPServer((host, int(port)), Handler) as server:
        webhook = client.create_webhook(f"http://{host}:{server.server_port}", ["model.promoted"])
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield each_promotion()
        finally:
            server.shutdown()
            client.delete_webhook(webhook.id)


def source(text: str) -> str | Path:
    """Return a URI as it is, and a local file as a path, which the client uploads."""
    return text if "://" in text else Path(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("train", type=source, help="the rows to train on: a file or a URI")
    parser.add_argument("test", type=source, help="rows that neither model was trained on")
    parser.add_argument("--name", default="churn", help="the registered model")
    parser.add_argument("--label", default="Churn", help="the column to predict")
    parser.add_argument("--max-loss", type=float, default=0.01, help="the AUC that may be lost")
    parser.add_argument("--record", type=json.loads, default=SUBSCRIBER, help="JSON to score")
    parser.add_argument("--listen", metavar="HOST:PORT", help="wait here for the webhook")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    with Client() as client:
        try:
            if options.listen:
                with promotions(client, options.listen) as announced:
                    version = retrain(client, options)
                    event = next(each for each in announced if each["uri"] == version.uri)
                print(f"Received the webhook: {event['alias']} is now {event['uri']}")
            else:
                retrain(client, options)
        except BoostyardError as error:
            sys.exit(f"{error.code}: {error.message}")
        model = client.load_model(f"model://{options.name}@{ALIAS}")
    print(json.dumps(model.predict_one(options.record)))


if __name__ == "__main__":
    main()
