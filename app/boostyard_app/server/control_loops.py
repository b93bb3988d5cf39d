"""The background loops that every API replica runs, each on its own thread.

The scheduler places and dispatches jobs, and the tuner advances sweeps. The reconciler enforces
timeouts. The cleaner deletes expired jobs and the objects that are scheduled for deletion. The
orphan search deletes objects that were written but never recorded in the database. The
webhook loop sends deliveries, and the pool loop keeps the table of pools. On Kubernetes, one more
loop marks the pods of busy workers.

Several replicas run these loops at once, so the watchdog may safely restart one that has stalled.
"""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, cast

import structlog

from boostyard_app.broker import celery_app
from boostyard_app.cluster import pool_records, reconciler
from boostyard_app.common.settings import Settings
from boostyard_app.db import abandoned, notifications, progress
from boostyard_app.db.database import Database
from boostyard_app.db.loop import Loop
from boostyard_app.jobs import deletion
from boostyard_app.kubernetes import deletion_costs, pods
from boostyard_app.scheduling import dispatch, scheduler
from boostyard_app.storage import garbage
from boostyard_app.storage.objects import Storage
from boostyard_app.tuning import tuner
from boostyard_app.webhooks import deliveries
from boostyard_app.webhooks.sender import Sender

# Notifications wake these four loops. Each also runs on a timer, in case a notification is lost.
SCHEDULER_FALLBACK_SECONDS = 1
TUNER_FALLBACK_SECONDS = 1
CLEANER_FALLBACK_SECONDS = 30
WEBHOOKS_FALLBACK_SECONDS = 1
"""This timer also starts the retries of deliveries, for which no notification is sent."""
ORPHAN_SEARCHES_PER_PERIOD = 4
"""How many times the orphan search runs within `keep_orphans_days`."""
WATCHDOG_SECONDS = 1
STORAGE_STALL_SECONDS = 3600
"""How long a loop may spend in one call to storage, which may list or delete a large folder."""

log = structlog.get_logger()


class ControlLoops:
    """Starts and stops the background loops, and wakes each loop on its notification."""

    def __init__(self, settings: Settings, db: Database, storage: Storage) -> None:
        self._settings = settings
        self._db = db
        self._storage = cast(Storage, _NotingProgress(storage))
        self._send = functools.partial(
            celery_app.send_rank, celery_app.make_celery(settings.broker_url)
        )
        self._has_backlog = False
        """Whether the last scheduling pass found jobs to prepare, and no free slot for them."""
        self._scheduler = Loop(
            "scheduler", self._schedule, SCHEDULER_FALLBACK_SECONDS, throttled=True
        )
        self._cleaner = Loop(
            "cleaner", self._clean, CLEANER_FALLBACK_SECONDS, stall_seconds=STORAGE_STALL_SECONDS
        )
        tune = functools.partial(tuner.advance_all, db)
        self._tuner = Loop("tuner", tune, TUNER_FALLBACK_SECONDS, throttled=True)
        self._orphan_age = timedelta(days=settings.keep_orphans_days)
        interval = self._orphan_age.total_seconds() / ORPHAN_SEARCHES_PER_PERIOD
        orphan_loop = Loop(
            "orphans", self._collect_orphans, interval, stall_seconds=STORAGE_STALL_SECONDS
        )
        reconcile = functools.partial(reconciler.reconcile, db, settings)
        reconciler_loop = Loop("reconciler", reconcile, settings.heartbeat_seconds / 2)
        # This has a loop of its own, because the other loops may be waiting for those locks.
        end_abandoned = functools.partial(abandoned.end_transactions, db)
        sessions_loop = Loop("sessions", end_abandoned, abandoned.CHECK_SECONDS)
        self._sender = Sender(settings, db, lambda: self.on_notification(notifications.WEBHOOKS))
        self._webhooks = Loop(
            "webhooks", self._sender.step, WEBHOOKS_FALLBACK_SECONDS, throttled=True
        )
        refresh_pools = functools.partial(pool_records.refresh, db, settings.pools)
        self._loops = (
            Loop("pools", refresh_pools, pool_records.REFRESH_SECONDS),
            self._scheduler,
            self._tuner,
            reconciler_loop,
            self._cleaner,
            orphan_loop,
            sessions_loop,
            self._webhooks,
            *_kubernetes_loops(settings, db),
        )
        self._watchdog = Loop("watchdog", self._restart_stalled, WATCHDOG_SECONDS)

    def start(self) -> None:
        self._sender.start()
        for loop in (*self._loops, self._watchdog):
            loop.start()

    def stop(self) -> None:
        for loop in (self._watchdog, *self._loops):
            loop.stop()
        self._sender.stop()

    def stalled(self) -> list[str]:
        """Return the names of the loops that have stalled and not yet recovered."""
        return [loop.name for loop in self._loops if loop.is_stalled]

    def on_notification(self, topic: str) -> None:
        if topic == notifications.SCHEDULE:
            self._scheduler.wake()
        elif topic == notifications.SUBMITTED:
            # A job that joins a backlog cannot start until a slot is freed, which sends SCHEDULE.
            # The scheduler's timer gives the job its reason.
            if not self._has_backlog:
                self._scheduler.wake()
        elif topic == notifications.TUNE:
            self._tuner.wake()
        elif topic == notifications.GARBAGE:
            self._cleaner.wake()
        elif topic == notifications.WEBHOOKS:
            self._webhooks.wake()

    def _restart_stalled(self) -> None:
        for loop in self._loops:
            loop.restart_if_stalled()

    def _schedule(self) -> float | None:
        """Schedule and dispatch. Return the seconds until the earliest backoff ends, if any."""
        seconds_to_backoff_end = scheduler.schedule(self._db, self._send, self._note_backlog)
        dispatch.dispatch(self._db, self._send)
        return seconds_to_backoff_end

    def _note_backlog(self, has_backlog: bool) -> None:
        had_backlog, self._has_backlog = self._has_backlog, has_backlog
        if had_backlog and not has_backlog:
            self._scheduler.wake()  # A job may have been submitted since this pass's snapshot.

    def _clean(self) -> float | None:
        """Delete old rows, expired jobs and objects that are scheduled for deletion.

        Return the jobs' retention period in seconds, if one is set, so that the loop runs at least
        that often.
        """
        garbage.delete_old_rows(self._db)
        deliveries.delete_expired(self._db, timedelta(days=self._settings.keep_deliveries_days))
        retention = self._settings.keep_jobs_days and timedelta(days=self._settings.keep_jobs_days)
        if retention:
            deletion.delete_expired(self._db, retention)
        with _log_storage_errors():
            garbage.collect(self._db, self._storage)
        return retention.total_seconds() if retention else None

    def _collect_orphans(self) -> None:
        with _log_storage_errors():
            garbage.collect_orphans(self._db, self._storage, self._orphan_age)


def _kubernetes_loops(settings: Settings, db: Database) -> Iterator[Loop]:
    if selector := settings.worker_pod_selector:
        costs = deletion_costs.DeletionCosts(db, selector, pods.api_server(os.environ))
        yield Loop("pods", costs.step, deletion_costs.INTERVAL_SECONDS)


class _NotingProgress:
    """Stands in for `Storage`, and counts each use of it as progress of the calling loop."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def __getattr__(self, name: str) -> Any:
        progress.note()
        return getattr(self._storage, name)


@contextmanager
def _log_storage_errors() -> Iterator[None]:
    """Log a storage error and suppress it. The loop's next run tries again."""
    try:
        yield
    except OSError as error:
        log.warning("storage unavailable", loop="cleaner", cause=str(error))
