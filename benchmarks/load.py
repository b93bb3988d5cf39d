"""Measures the API's read latency and submission rate under load.

The API runs on Postgres, with 100,000 jobs stored, 200 clients long-polling and a job training.
`submissions`, which `compare.py` runs, measures the submission rate with no workers instead.
"""

import http.client
import json
import random
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import numpy as np
import psutil
from sqlalchemy import text

from benchmarks.common import production, spec_for, write_data
from boostyard_app.db.tables import Base
from tests.support.jobs import ENDLESS, wait_for_round
from tests.support.reservations import database_of
from tests.support.teams import FIRST_KEY
from tests.support.waiting import until

STORED_JOBS = 100_000
POLLERS = 200
READS = 300
SUBMISSIONS = 3000
SUBMITTERS = 8


class Connection:
    """A minimal HTTP client, because httpx would use as much CPU as the service being measured."""

    def __init__(self, url):
        self._http = http.client.HTTPConnection(urlsplit(url).netloc)

    def request(self, method, path, body=None, **headers):
        headers |= {"Authorization": f"Bearer {FIRST_KEY}", "Content-Type": "application/json"}
        self._http.request(method, path, body, headers)
        response = self._http.getresponse()
        content = response.read()
        assert response.status < 300, content
        return content


def copy_job(cluster, job, count):
    """Store `count` copies of a real job, with its attempts, ranks, labels and events."""
    job_id = "'job_' || lpad(to_hex(n), 20, '0')"
    attempt_id = "{} + 1000 * n"
    of_job = f"job_id = '{job.id}'"
    # For each table: which rows to copy, and SQL for the columns that differ in copy number `n`.
    # A column mapped to None is left out, so that the database generates its value.
    changes = {
        "jobs": (f"id = '{job.id}'", {"seq": None, "id": job_id, "idempotency_key": "NULL"}),
        "attempts": (
            of_job,
            {"id": attempt_id.format("id::bigint * 1000000000"), "job_id": job_id},
        ),
        "ranks": (
            f"attempt_id IN (SELECT id FROM attempts WHERE {of_job})",
            {"id": None, "attempt_id": attempt_id.format("attempt_id * 1000000000")},
        ),
        "job_labels": (of_job, {"job_id": job_id, "value": "(n % 1000)::text"}),
        "events": (of_job, {"id": None, "job_id": job_id}),
    }
    with database_of(cluster).write() as session:
        for table, (condition, changed) in changes.items():
            values = {
                column.name: f'"{column.name}"' for column in Base.metadata.tables[table].columns
            }
            values = {name: value for name, value in (values | changed).items() if value}
            names = ", ".join(f'"{name}"' for name in values)
            source = f"{table}, generate_series(1, {count}) AS n WHERE {condition}"
            rows = f"SELECT {', '.join(values.values())} FROM {source} ORDER BY n"
            session.execute(text(f"INSERT INTO {table} ({names}) {rows}"))
        session.execute(text("ANALYZE"))


def long_poll(url, job_id):
    """Long-poll a job until the API goes away. A random first wait staggers the clients."""
    connection = Connection(url)
    with suppress(OSError, http.client.HTTPException):
        connection.request("GET", f"/v1/jobs/{job_id}?wait={random.uniform(0, 30):.1f}")
        while True:
            connection.request("GET", f"/v1/jobs/{job_id}?wait=30")


def time_reads(url, running):
    paths = {
        "Status of a stored job": lambda: f"/job_{random.randint(1, STORED_JOBS):020x}",
        "Status of the running job": lambda: f"/{running.id}",
        "List of 100": lambda: f"?cursor={random.randint(200, STORED_JOBS)}",
        "List of 100, by label": lambda: f"?label=model:{random.randrange(1000)}",
        "List of running jobs": lambda: "?state=running",
    }
    connection, times = Connection(url), {title: [] for title in paths}
    for _ in range(READS):
        for title, path in paths.items():
            began = time.perf_counter()
            connection.request("GET", f"/v1/jobs{path()}")
            times[title].append(1000 * (time.perf_counter() - began))
    for title, latencies in times.items():
        print(
            f"{title}: median {np.median(latencies):.0f} ms, "
            f"p99 {np.percentile(latencies, 99):.0f} ms"
        )


def time_submissions(cluster, spec):
    """Submit jobs from several threads. Print the rate, the jobs lost and the API's CPU time."""
    body = json.dumps(spec | {"labels": {"flood": "yes"}}).encode()

    def submit_some(_):
        connection = Connection(cluster.url)
        return [
            connection.request("POST", "/v1/jobs", body, **{"Idempotency-Key": uuid.uuid4().hex})
            for _ in range(SUBMISSIONS // SUBMITTERS)
        ]

    api = psutil.Process(cluster.processes["api"].pid)
    began, cpu_seconds = time.perf_counter(), sum(api.cpu_times()[:2])
    with ThreadPoolExecutor(SUBMITTERS) as pool:
        responses = [
            response for batch in pool.map(submit_some, range(SUBMITTERS)) for response in batch
        ]
    seconds, cpu_seconds = time.perf_counter() - began, sum(api.cpu_times()[:2]) - cpu_seconds
    stored = {job.id for job in cluster.client.jobs(labels={"flood": "yes"})}
    lost = {json.loads(content)["id"] for content in responses} - stored
    print(
        f"Submissions: {len(responses) / seconds:.0f} a second, {len(lost)} lost; "
        f"{1000 * cpu_seconds / len(responses):.1f} ms of the API's CPU time each"
    )


def submissions():
    """Submit jobs to one replica whose workers are stopped, so that every job stays waiting."""
    with production(workers=0, first_key=FIRST_KEY) as cluster:
        uri = cluster.client.upload(next(write_data(cluster.data_root, 1000).glob("*.parquet"))).uri
        print(f"\n{SUBMISSIONS:,} jobs from {SUBMITTERS} clients, with the workers stopped")
        time_submissions(cluster, spec_for(uri, 10))


def main():
    random.seed(0)
    with production(workers=1, cpus=2, first_key=FIRST_KEY) as cluster:
        client = cluster.client
        uri = client.upload(next(write_data(cluster.data_root, 100_000).glob("*.parquet"))).uri
        template_job = cluster.train(spec_for(uri, 10, labels={"model": "first"}))
        cluster.wait_until_idle()
        copy_job(cluster, template_job, STORED_JOBS)

        endless = spec_for(uri, ENDLESS) | {"resources": {"ranks": 1, "cpus_per_rank": 1}}
        running = wait_for_round(cluster, client.submit(endless))
        too_big = spec_for(uri, 10) | {"resources": {"ranks": 3}}
        awaited = [client.submit(too_big) for _ in range(10)]
        for number in range(POLLERS):
            arguments = cluster.url, awaited[number % len(awaited)].id
            threading.Thread(target=long_poll, args=arguments, daemon=True).start()
        until(lambda: not list(client.jobs(state="preparing")), "they are all queued")

        time_reads(cluster.url, running)
        time_submissions(cluster, too_big)
        assert client.job(running.id).state == "running"


if __name__ == "__main__":
    main()
