"""Prometheus metrics of the whole cluster.

The metrics are read from the database, so every replica reports the same values.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from boostyard.views import JobState
from boostyard_app.cluster import pool_views
from boostyard_app.cluster.workers import reserved_by_worker
from boostyard_app.common.gpu_shares import fraction_of
from boostyard_app.common.records import WAITING
from boostyard_app.db.database import Database, now
from boostyard_app.db.tables import Attempt, Cluster, Job, Worker, WorkerState
from boostyard_app.db.webhook_tables import IS_ENABLED, WILL_BE_SENT, Delivery, Webhook
from boostyard_app.execution import retry
from boostyard_app.scheduling.capacity import ResourceSet
from boostyard_app.scheduling.snapshot import capacity_of


class ClusterMetrics(Collector):
    def __init__(self, db: Database) -> None:
        self._db = db

    def collect(self) -> list[Metric]:
        of_pools = list(_pool_metrics(self._db))
        with self._db.read() as session:
            return [
                *of_pools,
                *_job_metrics(session),
                _restart_metric(session),
                *_worker_metrics(session),
                *_webhook_metrics(session),
            ]


def _job_metrics(session: Session) -> Iterator[Metric]:
    state_counts = session.execute(select(Job.state, func.count()).group_by(Job.state))
    jobs = dict.fromkeys(JobState, 0) | dict(state_counts.all())
    yield _gauge("boostyard_jobs", "Jobs that are kept.", "state", jobs)
    depth = sum(jobs[state] for state in WAITING)
    yield GaugeMetricFamily("boostyard_queue_depth", "Jobs that are preparing or queued.", depth)
    oldest_waiting_since = session.scalar(
        select(func.min(Job.waiting_since)).where(Job.state.in_(WAITING))
    )
    longest_wait = (
        (now(session) - oldest_waiting_since).total_seconds() if oldest_waiting_since else 0
    )
    yield GaugeMetricFamily("boostyard_queue_oldest_seconds", "The longest wait now.", longest_wait)


def _restart_metric(session: Session) -> Metric:
    """Return the count of restarts by cause, including the restarts of deleted jobs."""
    totals = Counter(dict.fromkeys(retry.EVICTIONS | retry.RETRYABLE, 0))
    totals.update(session.scalar(select(Cluster.retired_restarts)))
    restarted = select(Attempt.outcome, func.count()).where(Attempt.restarted_at.is_not(None))
    for outcome, count in session.execute(restarted.group_by(Attempt.outcome)):
        totals[str(outcome)] += count
    family = CounterMetricFamily("boostyard_restarts", "Restarts of jobs.", labels=["cause"])
    for cause, count in sorted(totals.items()):
        family.add_metric([cause], count)
    return family


def _worker_metrics(session: Session) -> Iterator[Metric]:
    workers = session.scalars(select(Worker)).all()
    states = dict.fromkeys(WorkerState, 0) | Counter(worker.state for worker in workers)
    yield _gauge("boostyard_workers", "Workers that are listed.", "state", states)
    alive = [worker for worker in workers if worker.state is WorkerState.ALIVE]
    offered = sum(map(capacity_of, alive), ResourceSet())
    yield _gauge("boostyard_capacity", "What live workers offer.", "resource", _amounts(offered))
    reserved = sum(reserved_by_worker(session).values(), ResourceSet())
    yield _gauge("boostyard_reserved", "What ranks hold.", "resource", _amounts(reserved))


def _pool_metrics(db: Database) -> Iterator[Metric]:
    pools = pool_views.all_pools(db)
    for field, help_text in (
        ("desired_workers", "Workers that the pool should have."),
        ("workers", "Workers that are alive or draining."),
        ("busy_workers", "Workers that are preparing or running a job."),
    ):
        counts = {pool.name: getattr(pool, field) for pool in pools}
        yield _gauge(f"boostyard_pool_{field}", help_text, "pool", counts)


def _amounts(resources: ResourceSet) -> dict[str, float]:
    gpus = fraction_of(resources.gpu_units)
    return {"cpus": resources.cpus, "gpus": gpus, "memory": resources.memory}


def _webhook_metrics(session: Session) -> Iterator[Metric]:
    enabled, total = session.execute(
        select(func.count().filter(IS_ENABLED), func.count(Webhook.seq))
    ).one()
    states = {"enabled": enabled, "disabled": total - enabled}
    yield _gauge("boostyard_webhooks", "Webhooks of all projects.", "state", states)
    pending, oldest_queued_at = session.execute(
        select(func.count(), func.min(Delivery.queued_at)).where(WILL_BE_SENT)
    ).one()
    yield GaugeMetricFamily(
        "boostyard_webhook_pending_deliveries", "Pending deliveries of enabled webhooks.", pending
    )
    age = (now(session) - oldest_queued_at).total_seconds() if pending else 0
    yield GaugeMetricFamily(
        "boostyard_webhook_oldest_seconds", "The oldest pending delivery's age.", age
    )


def _gauge(name: str, help_text: str, label: str, values: Mapping[Any, float]) -> Metric:
    """Return a gauge with one sample for each item of `values`, whose key is the `label` value."""
    family = GaugeMetricFamily(name, help_text, labels=[label])
    for key, value in values.items():
        family.add_metric([str(key)], value)
    return family
