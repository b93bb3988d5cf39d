"""The Prometheus metrics that each API replica measures in its own process.

A replica exports only its own observations, so queries must sum them over the replicas.
"""

from prometheus_client import Counter, Histogram

REQUEST_SECONDS = Histogram(
    "boostyard_request_seconds",
    "Time until the answer began.",
    ["method", "route", "status"],
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60),
)
QUEUE_WAIT = Histogram(
    "boostyard_queue_wait_seconds",
    "Time from entering the queue to being placed.",
    buckets=(0.1, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600),
)
WEBHOOK_TRY_SECONDS = Histogram(
    "boostyard_webhook_try_seconds",
    "Time that a try to send a webhook delivery took.",
    ["outcome"],
    buckets=(0.01, 0.05, 0.25, 1, 5, 20, 60),
)
FAILED_DELIVERIES = Counter(
    "boostyard_webhook_failed_deliveries", "Webhook deliveries that ran out of retries."
)
