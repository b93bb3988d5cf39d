"""The scheduler, the tuner, the reconciler and the cleaner."""

import functools

import structlog

from boostyard_app import queue, signals
from boostyard_app.db import Database
from boostyard_app.loop import Loop
from boostyard_app.services import dispatch, garbage, reconciling, scheduling, tuning
from boostyard_app.settings import Settings
from boostyard_app.storage import Storage

SCHEDULER_FALLBACK_SECONDS = 1
TUNER_FALLBACK_SECONDS = 1
CLEANER_FALLBACK_SECONDS = 30

log = structlog.get_logger()


class ControlLoops:
    def __init__(self, settings: Settings, db: Database, storage: Storage) -> None:
        self._db = db
        self._storage = storage
        self._send = functools.partial(queue.send_rank, queue.make_celery(settings.broker_url))
        self._scheduler = Loop("scheduler", self._schedule, SCHEDULER_FALLBACK_SECONDS)
        self._cleaner = Loop("cleaner", self._clean, CLEANER_FALLBACK_SECONDS)
        self._tuner = Loop("tuner", lambda: tuning.advance_all(db), TUNER_FALLBACK_SECONDS)
        reconcile = functools.partial(reconciling.reconcile, db, settings)
        reconciler = Loop("reconciler", reconcile, settings.heartbeat_seconds / 2)
        self._loops = (self._scheduler, self._tuner, reconciler, self._cleaner)

    def start(self) -> None:
        for loop in self._loops:
            loop.start()

    def stop(self) -> None:
        for loop in self._loops:
            loop.stop()

    def on_signal(self, topic: str) -> None:
        if topic == signals.SCHEDULE:
            self._scheduler.wake()
        elif topic == signals.TUNE:
            self._tuner.wake()
        elif topic == signals.GARBAGE:
            self._cleaner.wake()

    def _schedule(self) -> float | None:
        next_backoff_ends = scheduling.schedule(self._db)
        dispatch.dispatch(self._db, self._send)
        return next_backoff_ends

    def _clean(self) -> None:
        garbage.forget_old_rows(self._db)
        try:
            garbage.collect(self._db, self._storage)
        except OSError as error:
            log.warning("storage unavailable", loop="cleaner", cause=str(error))
