"""`boostyard worker`: joins the cluster, runs the ranks that it is sent, and leaves in good order.

The main thread supervises the children. Everything that can block on the network has a thread
of its own: the Celery consumer, the reporter, the heartbeat and the reader of orders.
"""

import os
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

import structlog

from boostyard.errors import BoostyardError
from boostyard.views import Notice
from boostyard_app.cluster import workers
from boostyard_app.common import gc_tuning
from boostyard_app.common.messages import Assignment, Report
from boostyard_app.common.settings import Settings, load_settings
from boostyard_app.db import notifications, schema
from boostyard_app.db.database import OUTAGES, Database
from boostyard_app.db.loop import Loop
from boostyard_app.execution import ranks
from boostyard_workers.agent import consumer, discovery
from boostyard_workers.agent.reporter import Reporter
from boostyard_workers.data.sources.cache import Cache
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.supervisor.supervisor import Supervisor

ORDERS_FALLBACK_SECONDS = 1
WATCH_SECONDS = 1
LEAVING_POLL_SECONDS = 0.02
FAREWELL_SECONDS = 3
STUCK_SECONDS = 30

log = structlog.get_logger()


def run(**given: Any) -> None:
    options, settings = discovery.Options(**given), load_settings()
    db = Database(settings.database_url)
    schema.check(db)
    offer = discovery.describe_worker(options, db.url, settings.prepare_slots)
    worker = Worker(settings, db, offer)
    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, lambda *_: worker.ask_to_leave())
    if options.share:
        threading.Thread(target=_leave_with_parent, args=[worker], daemon=True).start()
    gc_tuning.freeze_gc()
    worker.run()


def _leave_with_parent(worker: "Worker") -> None:
    os.read(sys.stdin.fileno(), 1)
    worker.ask_to_leave()


class Worker:
    def __init__(self, settings: Settings, db: Database, offer: workers.WorkerInfo) -> None:
        self._settings = settings
        self._db = db
        self._offer = offer
        self._scratch = settings.scratch_dir / offer.name
        self._cores = discovery.cores()
        self._contact_at = self._supervised_at = time.monotonic()
        self._leave_by: float | None = None
        self._told_of_leaving = False
        self._replaced = False
        self._heartbeat = Loop("heartbeat", self._beat, settings.heartbeat_seconds)
        self._orders = Loop("orders", self._read_orders, ORDERS_FALLBACK_SECONDS)
        self._supervisor = Supervisor(self._report, on_rank_started=self._orders.wake)
        self._reporter = Reporter(db, offer.incarnation, self._start_rank)

    def run(self) -> None:
        offer = self._offer
        shutil.rmtree(self._scratch, ignore_errors=True)  # Left by a namesake that was killed.
        self._scratch.mkdir(parents=True, exist_ok=True)
        celery = consumer.consume(
            self._settings.broker_url, offer.incarnation, self._reporter.request_claim
        )
        notifications.listen(self._db, self._on_signal)
        workers.register(self._db, offer)
        for loop in (self._reporter.loop, self._heartbeat, self._orders, self._cache_expiry()):
            loop.start()
        log.info(
            "worker ready", name=offer.name, cpus=offer.cpus, gpus=len(offer.gpus), host=offer.host
        )
        try:
            self._supervise(celery)
        finally:
            self._shut_down()
        if self._replaced:
            message = f"Another worker has started as {offer.name!r}. Give each its own --name."
            raise BoostyardError("worker_replaced", message)

    def _cache_expiry(self) -> Loop:
        cache = Cache(self._settings.cache_dir, self._settings.cache_size)
        seconds = timedelta(days=self._settings.keep_cache_days).total_seconds()
        return Loop("cache", lambda: cache.evict_unused(seconds), min(seconds, 3600))

    def ask_to_leave(self) -> None:
        """Let the ranks checkpoint and move away, then exit. Asked again, exit at once."""
        patience = self._settings.yield_timeout_seconds if self._leave_by is None else 0
        self._leave_by = time.monotonic() + patience
        self._supervisor.wake()

    def _supervise(self, celery: threading.Thread) -> None:
        watched_at = time.monotonic()
        while not self._replaced and not self._may_leave():
            self._supervisor.step(WATCH_SECONDS if self._leave_by is None else LEAVING_POLL_SECONDS)
            self._supervised_at = time.monotonic()
            if time.monotonic() - watched_at < WATCH_SECONDS:
                continue
            watched_at = time.monotonic()
            self._supervisor.watch_memory()
            self._end_ranks_if_cut_off()
            if not celery.is_alive():
                message = "The Celery consumer stopped. The log above says why."
                raise BoostyardError("consumer_stopped", message)

    def _may_leave(self) -> bool:
        if self._leave_by is None:
            return False
        if not self._told_of_leaving and self._reporter.holds_ranks:
            self._heartbeat.wake()
        return not self._reporter.holds_ranks or time.monotonic() > self._leave_by

    def _end_ranks_if_cut_off(self) -> None:
        limit = self._settings.outage_timeout_seconds
        if time.monotonic() - self._contact_at > limit:
            message = f"Worker {self._offer.name!r} could not reach the database for {limit:g} s."
            self._supervisor.end_all(Notice(code="worker_disconnected", message=message))

    def _shut_down(self) -> None:
        self._leave_by = time.monotonic()
        self._reporter.loop.stop()
        self._heartbeat.stop()
        self._supervisor.step(0)
        while self._supervisor.rank_ids():
            self._supervisor.end_all(Notice(code="drained", message="The worker shut down."))
            self._supervisor.step(WATCH_SECONDS)
        with suppress(OSError):
            self._scratch.rmdir()

        def say_farewell() -> None:
            with suppress(*OUTAGES):  # Its silence will say the same, only later.
                workers.leave(self._db, self._offer)

        farewell = threading.Thread(target=say_farewell, daemon=True)
        farewell.start()
        farewell.join(FAREWELL_SECONDS)

    def _beat(self) -> None:
        if time.monotonic() - self._supervised_at > STUCK_SECONDS:
            return  # It can neither start nor end a rank, so it is better given up.
        if self._leave_by is not None and not self._told_of_leaving:
            workers.begin_leaving(self._db, self._offer)
            self._told_of_leaving = True
        standing = workers.heartbeat(self._db, self._offer, self._supervisor.activity())
        self._contact_at = time.monotonic()
        with suppress(OSError):  # For a container's health check.
            (self._settings.state_dir / "heartbeat").touch()
        if standing is workers.HeartbeatResult.REPLACED:
            self._replaced = True
            self._supervisor.wake()
        elif standing is workers.HeartbeatResult.MARKED_LOST:
            self._orders.wake()
            # Its room is free in the database, so it must really be free before it is offered.
            if not self._reporter.holds_ranks and self._leave_by is None:
                log.warning("rejoining after being given up", name=self._offer.name)
                workers.register(self._db, self._offer)

    def _on_signal(self, topic: str) -> None:
        if topic == notifications.control_changed(self._offer.incarnation):
            self._orders.wake()

    def _read_orders(self) -> None:
        if rank_ids := self._supervisor.rank_ids():
            self._supervisor.send_controls(ranks.controls(self._db, rank_ids))

    def _report(self, assignment: Assignment, report: Report) -> None:
        self._reporter.report(assignment, report)

    def _start_rank(self, assignment: Assignment) -> None:
        self._contact_at = time.monotonic()  # After an outage, the claim can precede a heartbeat.
        inputs = assignment.inputs  # The API could not know where this worker keeps its own.
        own = self._settings.off_limits(self._db.cluster_id, inputs.data_roots)
        inputs.off_limits = sorted({*inputs.off_limits, *own})
        config = ChildConfig(
            assignment=assignment,
            worker=self._offer.name,
            host=self._offer.host,
            threads=min(max(1, assignment.cpus), self._cores),
            gpu=next((gpu for gpu in self._offer.gpus if gpu.uuid == assignment.gpu), None),
            scratch=self._scratch / f"{self._offer.incarnation}-{assignment.rank_id}",
            storage_url=self._settings.storage_url,
            outage_seconds=self._settings.outage_timeout_seconds,
            cache_folder=self._settings.cache_dir,
            cache_bytes=self._settings.cache_size,
        )
        self._supervisor.start_rank(config)
