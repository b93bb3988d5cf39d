"""`boostyard worker`: registers with the cluster, runs ranks, and shuts down gracefully.

The main thread supervises the child processes. Everything that can block on the network has its own
thread: the Celery consumer, the reporter, the heartbeat, and the loop that reads each rank's
`RankControl` from the database.
"""

import multiprocessing
import shutil
import signal
import threading
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import structlog

from boostyard.errors import BoostyardError
from boostyard.views import Notice
from boostyard_app.cluster import workers
from boostyard_app.common import gc_tuning
from boostyard_app.common.messages import Assignment, Phase
from boostyard_app.common.settings import Settings, load_settings
from boostyard_app.db import notifications, schema
from boostyard_app.db.database import TRANSIENT_ERRORS, Database
from boostyard_app.db.loop import Loop
from boostyard_app.execution import ranks
from boostyard_workers.agent import consumer, discovery, serve_link, state_folder
from boostyard_workers.agent.preparing_threads import preparing_threads
from boostyard_workers.agent.reporter import Reporter
from boostyard_workers.data.sources.cache import Cache
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.supervisor.supervisor import Supervisor

CONTROL_POLL_SECONDS = 1
"""How often the ranks' controls are read anyway, in case a notification is lost."""
WATCH_SECONDS = 1
"""How often the main thread checks the machine, and looks for an outage and a dead consumer."""
LEAVING_POLL_SECONDS = 0.02
SCRATCH_SWEEP_SECONDS = 60
DEREGISTER_TIMEOUT_SECONDS = 3
STUCK_SECONDS = 30
"""Heartbeats stop if the main thread has not finished a supervisor step for this long."""

log = structlog.get_logger()


def run(pool: str | None, **arguments: Any) -> None:
    """Run a worker until it shuts down. `arguments` are the fields of `discovery.Options`."""
    options, settings = discovery.Options(**arguments), load_settings(pool=pool)
    db = Database(settings.database_url)
    schema.check(db)
    with (
        state_folder.worker_name(settings.state_dir, options.name) as name,
        state_folder.scratch_folder(settings.scratch_dir, name) as scratch,
    ):
        info = discovery.describe_worker(name, options, db, settings)
        worker = Worker(settings, db, info, scratch)
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda *_: worker.on_signal())
        if options.share:
            serve_link.start(worker.is_responsive, worker.ask_to_leave)
        gc_tuning.freeze_gc()
        worker.run()


class Worker:
    """Connects the consumer, the reporter, the supervisor and the heartbeat of one worker."""

    def __init__(
        self, settings: Settings, db: Database, info: workers.WorkerInfo, scratch: Path
    ) -> None:
        self._settings = settings
        self._db = db
        self._info = info
        self._scratch = scratch
        self._cores = discovery.cores()
        self._db_contact_at = self._supervised_at = time.monotonic()
        self._leave_by: float | None = None
        """The monotonic deadline for shutting down, or None until the worker is asked to leave."""
        self._leaving_recorded = False
        self._was_signalled = False
        self._replaced = False
        """Whether another worker process has registered under this worker's name."""
        self._heartbeat = Loop("heartbeat", self._send_heartbeat, settings.heartbeat_seconds)
        self._control_loop = Loop("controls", self._read_controls, CONTROL_POLL_SECONDS)
        self._reporter = Reporter(db, info.incarnation, self._start_rank)
        self._supervisor = Supervisor(
            self._reporter.report,
            self._control_loop.wake,
            settings.batch_scheduling,
            self._cores,
            info.memory_bytes,
        )

    def run(self) -> None:
        info = self._info
        celery = consumer.consume(
            self._settings.broker_url, info.incarnation, self._reporter.request_claim
        )
        notifications.listen(self._db, self._on_notification)
        self._registered_at = workers.register(self._db, info)
        # A worker of release 0.1.0 with this name has just been replaced, if it was still alive.
        # Removing its folder can take too long for the first heartbeat to wait.
        lockless_scratch = self._settings.scratch_dir / info.name
        threading.Thread(target=shutil.rmtree, args=[lockless_scratch, True], daemon=True).start()
        for loop in (
            self._reporter.loop,
            self._heartbeat,
            self._control_loop,
            self._cache_expiry(),
            Loop("scratch", self._remove_dead_workers_scratch, SCRATCH_SWEEP_SECONDS),
        ):
            loop.start()
        log.info(
            "worker ready",
            name=info.name,
            pool=info.pool,
            cpus=info.cpus,
            gpus=len(info.gpus),
            host=info.host,
        )
        try:
            self._supervise(celery)
        finally:
            self._shut_down()
        if self._replaced:
            message = f"Another worker has started as {info.name!r}. Give each its own --name."
            raise BoostyardError("worker_replaced", message)

    def _cache_expiry(self) -> Loop:
        """Return the loop that deletes cached files once they have gone unused for too long."""
        cache = Cache(self._settings.cache_dir, self._settings.cache_size)
        seconds = timedelta(days=self._settings.keep_cache_days).total_seconds()
        return Loop("cache", lambda: cache.evict_unused(seconds), min(seconds, 3600))

    def _remove_dead_workers_scratch(self) -> None:
        folder, outage_seconds = self._settings.scratch_dir, self._settings.outage_timeout_seconds
        state_folder.remove_abandoned_scratch(folder)
        state_folder.remove_lockless_scratch(folder, self._db, outage_seconds)

    def ask_to_leave(self) -> None:
        """Begin a graceful shutdown, in which ranks get time to checkpoint and be evicted."""
        if self._leave_by is None:
            self._leave_by = time.monotonic() + self._settings.yield_timeout_seconds
        self._supervisor.wake()

    def on_signal(self) -> None:
        """Leave gracefully after the first signal, and at once after a second.

        A request from `boostyard serve` does not count as a signal, because a service manager may
        signal both `serve` and its workers.
        """
        if self._was_signalled:
            self._leave_by = time.monotonic()
        self._was_signalled = True
        self.ask_to_leave()

    def is_responsive(self) -> bool:
        """Return whether the threads that start, report on and kill ranks are still at work."""
        if self._reporter.loop.is_stalled or self._control_loop.is_stalled:
            return False
        return time.monotonic() - self._supervised_at <= STUCK_SECONDS

    def _supervise(self, celery: threading.Thread) -> None:
        """Run the supervisor until this worker has been replaced or may leave."""
        watched_at = time.monotonic()
        while not self._replaced and not self._may_leave():
            self._supervisor.step(WATCH_SECONDS if self._leave_by is None else LEAVING_POLL_SECONDS)
            self._supervised_at = time.monotonic()
            if time.monotonic() - watched_at < WATCH_SECONDS:
                continue
            watched_at = time.monotonic()
            self._supervisor.watch_machine()
            self._end_ranks_if_disconnected()
            if not celery.is_alive():
                message = "The Celery consumer stopped. The log above says why."
                raise BoostyardError("consumer_stopped", message)

    def _may_leave(self) -> bool:
        """Return whether a shutdown was requested, and the ranks have exited or time is up."""
        if self._leave_by is None:
            return False
        if not self._leaving_recorded and self._reporter.claims():
            # The heartbeat thread records that this worker is leaving, which evicts its ranks.
            self._heartbeat.wake()
        return not self._reporter.claims() or time.monotonic() > self._leave_by

    def _end_ranks_if_disconnected(self) -> None:
        """Kill all ranks if the database has been unreachable for the whole outage timeout."""
        limit = self._settings.outage_timeout_seconds
        if time.monotonic() - self._db_contact_at > limit:
            message = f"Worker {self._info.name!r} could not reach the database for {limit:g} s."
            self._supervisor.end_all(Notice(code="worker_disconnected", message=message))

    def _shut_down(self) -> None:
        """Kill the remaining ranks, and tell the database that this worker has stopped."""
        self._leave_by = time.monotonic()
        self._reporter.loop.stop()
        self._heartbeat.stop()
        self._supervisor.step(0)
        while self._supervisor.rank_ids():
            self._supervisor.end_all(Notice(code="drained", message="The worker shut down."))
            self._supervisor.step(WATCH_SECONDS)
        # Python waits for its children when it exits, and an idle child waits for its worker.
        for idle_child in multiprocessing.active_children():
            idle_child.kill()

        def deregister() -> None:
            # If the database is down, missed heartbeats will mark this worker as lost.
            with suppress(*TRANSIENT_ERRORS):
                workers.deregister(self._db, self._info)

        thread = threading.Thread(target=deregister, daemon=True)
        thread.start()
        thread.join(DEREGISTER_TIMEOUT_SECONDS)

    def _send_heartbeat(self) -> None:
        """Send one heartbeat, and react if this worker has been replaced or marked as lost."""
        # A worker with a stuck thread cannot be relied on to run ranks. Skip the heartbeat,
        # so that the service marks the worker as lost.
        if not self.is_responsive():
            return
        if self._leave_by is not None and not self._leaving_recorded:
            workers.begin_shutdown(self._db, self._info)
            self._leaving_recorded = True
        result = workers.heartbeat(
            self._db, self._info, self._registered_at, self._supervisor.activity()
        )
        self._db_contact_at = time.monotonic()
        with suppress(OSError):  # A container's health check looks at this file.
            (self._settings.state_dir / "heartbeat").touch()
        if result is workers.HeartbeatResult.REPLACED:
            self._replaced = True
            self._supervisor.wake()
        elif result is workers.HeartbeatResult.MARKED_LOST:
            self._control_loop.wake()
            # The database already counts this worker's resources as free, so the old ranks must
            # have exited before the worker registers again.
            if not self._reporter.claims() and self._leave_by is None:
                log.warning("rejoining after being marked lost", name=self._info.name)
                self._registered_at = workers.register(self._db, self._info)
        else:
            self._reporter.request_repair()

    def _on_notification(self, topic: str) -> None:
        if topic == notifications.control_changed(self._info.incarnation):
            self._control_loop.wake()

    def _read_controls(self) -> None:
        if claims := self._reporter.claims():
            self._supervisor.send_controls(ranks.controls(self._db, claims))

    def _start_rank(self, assignment: Assignment) -> None:
        """Build the child's configuration for a claimed rank, and have the supervisor start it."""
        # A claim proves that the database is reachable. After an outage the claim can come before
        # the first heartbeat, and the new rank must not be killed as disconnected.
        self._db_contact_at = time.monotonic()
        # Add this worker's own state folders, which the API cannot know, to what the job may not
        # read.
        inputs = assignment.inputs
        worker_off_limits = self._settings.off_limits(self._db.cluster_id, inputs.data_roots)
        inputs.off_limits = sorted({*inputs.off_limits, *worker_off_limits})
        config = ChildConfig(
            assignment=assignment,
            worker=self._info.name,
            host=self._info.host,
            threads=min(self._threads_for(assignment), self._cores),
            gpu=next((gpu for gpu in self._info.gpus if gpu.uuid == assignment.gpu), None),
            scratch=self._scratch / f"rank-{assignment.rank_id}",
            storage_url=self._settings.storage_url,
            outage_seconds=self._settings.outage_timeout_seconds,
            cache_folder=self._settings.cache_dir,
            cache_bytes=self._settings.cache_size,
        )
        self._supervisor.start_rank(config)

    def _threads_for(self, assignment: Assignment) -> int:
        if assignment.phase is Phase.RUN:
            return max(1, assignment.cpus)
        return preparing_threads(assignment, self._supervisor.assignments(), self._info.cpus)
