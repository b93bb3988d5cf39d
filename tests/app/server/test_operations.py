"""What operators rely on: Prometheus metrics, logs, TLS to the broker, and retention."""

import json
import os
import signal
import ssl

import pytest
from prometheus_client.parser import text_string_to_metric_families

from boostyard_app.broker.celery_app import make_celery
from tests.support.clusters import Embedded
from tests.support.jobs import ENDLESS, wait_for_reason, wait_for_round
from tests.support.tables import numbers, put_frame, spec_for
from tests.support.waiting import until

A_SECOND = 1 / 86_400  # In days, the unit of the retention settings.


def scrape_metrics(cluster):
    """Scrape /metrics, and return each sample's value by (name, *label values)."""
    families = text_string_to_metric_families(cluster.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {(each.name, *each.labels.values()): each.value for each in samples}


def test_prometheus_metrics_track_jobs_reservations_and_restarts(service):
    before, uri = scrape_metrics(service), put_frame(service, numbers())
    running = wait_for_round(service, service.client.submit(spec_for(uri, rounds=ENDLESS)))
    os.kill(running.attempts[0].ranks[1].pid, signal.SIGKILL)
    wait_for_round(service, running, attempt=2)
    waiting = service.client.submit(spec_for(uri, ranks=99))
    wait_for_reason(service, waiting, "exceeds_cluster")
    during = scrape_metrics(service)
    for job in (waiting, running):
        service.client.delete(service.client.cancel(job.id).id)

    def increase(*key, after=during):
        return after[key] - before.get(key, 0)

    assert (during["boostyard_capacity", "cpus"], during["boostyard_reserved", "cpus"]) == (4, 2)
    assert (increase("boostyard_jobs", "running"), increase("boostyard_queue_depth")) == (1, 1)
    assert during["boostyard_queue_oldest_seconds",] > 0
    assert increase("boostyard_queue_wait_seconds_count") == 2
    assert increase("boostyard_request_seconds_count", "POST", "/v1/jobs", "202") == 2
    assert increase("boostyard_restarts_total", "rank_lost", after=scrape_metrics(service)) == 1


def test_the_log_is_json_that_ties_a_request_to_its_job(embedded):
    spec = spec_for(put_frame(embedded, numbers()))
    answer = embedded.http.post("/v1/jobs", json=spec, headers={"X-Request-Id": "trace-42"})
    job = embedded.client.wait(answer.json()["id"])
    embedded.wait_for_log("serve", rf"{job.id}.*job succeeded")

    lines = [line for line in embedded.log("serve").splitlines() if "is listening" not in line]
    own = [entry for entry in map(json.loads, lines) if entry.get("job_id") == job.id]
    assert answer.headers["x-request-id"] == "trace-42"
    assert [entry["event"] for entry in own if entry.get("request_id") == "trace-42"] == [
        "job preparing"
    ]
    assert embedded.http.get("/nowhere").headers["x-request-id"]


def test_a_broker_behind_tls_must_show_a_valid_certificate():
    for url in ("rediss://broker/0", "rediss://broker/0?ssl_ca_certs=ca.pem"):
        assert make_celery(url).connection_for_write().ssl["ssl_cert_reqs"] == ssl.CERT_REQUIRED


@pytest.mark.slow
def test_old_jobs_cached_files_and_orphans_are_removed(tmp_path):
    periods = {f"keep_{what}_days": 2 * A_SECOND for what in ("jobs", "cache", "orphans")}
    with Embedded(tmp_path, **periods) as cluster:
        dataset = cluster.client.upload(numbers())
        (root,) = tmp_path.glob("state/objects/*")
        strays = [root / kind / "of-no-row" / "file" for kind in ("datasets", "jobs", "plans")]
        strays.append(tmp_path / "state" / "cache" / "files" / "unused")
        for stray in strays:
            stray.parent.mkdir(parents=True, exist_ok=True)
            stray.write_text("x")
        waiting = cluster.client.submit(spec_for(dataset.uri, ranks=99))
        wait_for_reason(cluster, waiting, "exceeds_cluster")
        kept = set(cluster.stored_keys()) - set(map(str, strays))
        cluster.train(spec_for(dataset.uri))

        until(lambda: [job.id for job in cluster.client.jobs()] == [waiting.id], "it has expired")
        until(lambda: set(cluster.stored_keys()) == kept, "only what rows name is stored")
        until(lambda: not strays[-1].exists(), "the cache is empty")
        assert len(kept) > 1
