"""The scheduler, the tuner, the reconciler and the cleaner."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import structlog

from boostyard_app.broker import celery_app
from boostyard_app.cluster import reconciler
from boostyard_app.common.settings import Settings
from boostyard_app.db import notifications
from boostyard_app.db.database import Database
from boostyard_app.db.loop import Loop
from boostyard_app.jobs import deletion
from boostyard_app.scheduling import dispatch, scheduler
from boostyard_app.storage import garbage
from boostyard_app.storage.objects import Storage
from boostyard_app.tuning import tuner

SCHEDULER_FALLBACK_SECONDS = 1
TUNER_FALLBACK_SECONDS = 1
CLEANER_FALLBACK_SECONDS = 30
ORPHAN_SEARCHES_PER_PERIOD = 4

log = structlog.get_logger()


class ControlLoops:
    def __init__(self, settings: Settings, db: Database, storage: Storage) -> None:
        self._settings = settings
        self._db = db
        self._storage = storage
        self._send = functools.partial(
            celery_app.send_rank, celery_app.make_celery(settings.broker_url)
        )
        self._scheduler = Loop("scheduler", self._schedule, SCHEDULER_FALLBACK_SECONDS, yields=True)
        self._cleaner = Loop("cleaner", self._clean, CLEANER_FALLBACK_SECONDS)
        tune = functools.partial(tuner.advance_all, db)
        self._tuner = Loop("tuner", tune, TUNER_FALLBACK_SECONDS, yields=True)
        self._orphan_age = timedelta(days=settings.keep_orphans_days)
        interval = self._orphan_age.total_seconds() / ORPHAN_SEARCHES_PER_PERIOD
        orphans = Loop("orphans", self._collect_orphans, interval)
        reconcile = functools.partial(reconciler.reconcile, db, settings)
        reconciling = Loop("reconciler", reconcile, settings.heartbeat_seconds / 2)
        self._loops = (self._scheduler, self._tuner, reconciling, self._cleaner, orphans)

    def start(self) -> None:
        for loop in self._loops:
            loop.start()

    def stop(self) -> None:
        for loop in self._loops:
            loop.stop()

    def on_notification(self, topic: str) -> None:
        if topic == notifications.SCHEDULE:
            self._scheduler.wake()
        elif topic == notifications.TUNE:
            self._tuner.wake()
        elif topic == notifications.GARBAGE:
            self._cleaner.wake()

    def _schedule(self) -> float | None:
        next_backoff_ends = scheduler.schedule(self._db)
        dispatch.dispatch(self._db, self._send)
        return next_backoff_ends

    def _clean(self) -> float | None:
        garbage.delete_old_rows(self._db)
        kept_for = self._settings.keep_jobs_days and timedelta(days=self._settings.keep_jobs_days)
        if kept_for:
            deletion.delete_expired(self._db, kept_for)
        with _storage_may_fail():
            garbage.collect(self._db, self._storage)
        return kept_for.total_seconds() if kept_for else None

    def _collect_orphans(self) -> None:
        with _storage_may_fail():
            garbage.collect_orphans(self._db, self._storage, self._orphan_age)


@contextmanager
def _storage_may_fail() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        log.warning("storage unavailable", loop="cleaner", cause=str(error))
