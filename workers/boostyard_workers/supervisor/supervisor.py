"""The supervisor, which starts, watches and reaps all of a worker's ranks on a single thread.

`multiprocessing` misreports exit codes when several threads start and join processes, so other
threads only queue requests for the supervisor's thread. That thread never waits for the database or
the broker.
"""

import functools
import queue
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import wait

from boostyard.views import Notice
from boostyard_app.common.messages import Activity, Assignment, Exited, RankControl, Report
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.supervisor import memory_guard
from boostyard_workers.supervisor.batch_scheduling import BatchScheduling, Mode
from boostyard_workers.supervisor.exits import OomWatch
from boostyard_workers.supervisor.idle_children import IdleChildren
from boostyard_workers.supervisor.running_rank import ATTEMPT_OVER, RunningRank

SPARE_DELAY_SECONDS = 0.2
"""How long after a rank has started or ended a spare child may be forked.

Forking sooner would take CPU time from a short job, or from the client that fetches its model.
"""
SPARE_INTERVAL_SECONDS = 0.05


class Supervisor:
    """Owns the ranks that are running on this worker. The worker calls `step` in a loop."""

    def __init__(
        self,
        report: Callable[[Assignment, Sequence[Report]], None],
        on_rank_started: Callable[[], None],
        batch_scheduling: Mode,
        cores: int,
        memory_bytes: int,
    ) -> None:
        self._cores = cores
        self._memory_bytes = memory_bytes
        self._idle_children = IdleChildren()
        self._spare_due_at = 0.0
        self._report = report
        self._on_rank_started = on_rank_started
        self._ranks: dict[int, RunningRank] = {}
        self._requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._oom_watch = OomWatch()
        self._memory_guard = memory_guard.MemoryGuard()
        self._batch_scheduling = BatchScheduling(batch_scheduling)
        self._ended_ranks_cpu_seconds = 0.0
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_writer.setblocking(False)

    # Methods that any thread may call

    def rank_ids(self) -> list[int]:
        return list(self._ranks)

    def assignments(self) -> list[Assignment]:
        return [rank.config.assignment for rank in self._ranks.copy().values()]

    def activity(self) -> dict[int, Activity]:
        return {rank_id: rank.meter.measure() for rank_id, rank in self._ranks.copy().items()}

    def start_rank(self, config: ChildConfig) -> None:
        self._requests.put(functools.partial(self._start, config))
        self.wake()

    def send_controls(self, controls: Mapping[int, RankControl | None]) -> None:
        """Queue new controls for ranks, by rank id. None kills a rank whose attempt has ended."""
        self._requests.put(functools.partial(self._apply_controls, controls))
        self.wake()

    def wake(self) -> None:
        """Make `step` stop waiting."""
        with suppress(BlockingIOError):
            self._wake_writer.send(b".")

    # Methods that only the supervisor's thread may call

    def step(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for an event, run queued requests, and poll every rank."""
        if self._ranks and self._memory_guard.is_needed:
            timeout = min(timeout, memory_guard.CHECK_SECONDS)
        if self._wants_spare():
            timeout = min(timeout, max(0, self._spare_due_at - time.monotonic()))
        waitables = [waitable for rank in self._ranks.values() for waitable in rank.waitables()]
        ready = wait([self._wake_reader, *waitables, *self._idle_children.waitables()], timeout)
        self._idle_children.poll(ready)
        if self._wake_reader in ready:
            self._wake_reader.recv(4096)
        while not self._requests.empty():
            self._requests.get()()
        for rank_id, rank in self._ranks.copy().items():
            if reports := rank.poll():
                self._report(rank.config.assignment, reports)
                if isinstance(reports[-1], Exited):
                    self._ended_ranks_cpu_seconds += self._ranks.pop(rank_id).meter.cpu_seconds()
                    self._spare_due_at = time.monotonic() + SPARE_DELAY_SECONDS
        self._share_trackers()
        self._memory_guard.check(self._ranks.values())
        if self._wants_spare() and time.monotonic() >= self._spare_due_at:
            self._idle_children.add_spare()
            self._spare_due_at = time.monotonic() + SPARE_INTERVAL_SECONDS

    def watch_machine(self) -> None:
        """Follow the machine's load and its out-of-memory kills. Call this about once a second."""
        # Without a recent reading, an old kill could be blamed for a later death.
        self._oom_watch.poll()
        running_cpu_seconds = sum(rank.meter.cpu_seconds() for rank in self._ranks.values())
        self._batch_scheduling.measure(self._ended_ranks_cpu_seconds + running_cpu_seconds)
        self._set_scheduling_policy()

    def end_all(self, cause: Notice) -> None:
        for rank in self._ranks.values():
            rank.end(cause)

    def _start(self, config: ChildConfig) -> None:
        assignment = config.assignment
        self._spare_due_at = time.monotonic() + SPARE_DELAY_SECONDS
        try:
            rank = RunningRank(config, self._idle_children, self._oom_watch)
        except (OSError, EOFError) as error:
            message = f"The process of {config.display_name} could not be started: {error!r}."
            self._report(assignment, [Exited(cause=Notice(code="rank_lost", message=message))])
            return
        self._ranks[assignment.rank_id] = rank
        running = [each.config for each in self._ranks.values()]
        self._idle_children.make_room(config.gpu, running, self._memory_bytes)
        self._set_scheduling_policy()
        self._on_rank_started()

    def _wants_spare(self) -> bool:
        threads = sum(rank.config.threads for rank in self._ranks.values())
        return self._idle_children.lacks_spares and threads < self._cores

    def _share_trackers(self) -> None:
        """Give each rank the address of its tracker, if that is on this worker too.

        Ranks on other workers learn the address from the database, which takes longer.
        """
        by_attempt = {
            rank.config.assignment.prefix: rank.tracker_address
            for rank in self._ranks.values()
            if rank.tracker_address
        }
        for rank in self._ranks.values():
            address = by_attempt.get(rank.config.assignment.prefix)
            if address and not rank.tracker_address:
                rank.set_tracker(address)

    def _set_scheduling_policy(self) -> None:
        # Children outside a group have no peer to wake, so `SCHED_BATCH` would only delay them.
        ranks = [rank for rank in self._ranks.values() if not rank.is_ending]
        self._batch_scheduling.apply(
            [rank.pid for rank in ranks if rank.is_in_group],
            threads=sum(rank.config.threads for rank in ranks),
        )

    def _apply_controls(self, controls: Mapping[int, RankControl | None]) -> None:
        for rank_id in controls.keys() & self._ranks.keys():
            if (control := controls[rank_id]) is None:
                self._ranks[rank_id].end(ATTEMPT_OVER)
            else:
                self._ranks[rank_id].set_control(control)
