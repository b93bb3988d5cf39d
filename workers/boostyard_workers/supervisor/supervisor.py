"""Starts, watches and reaps every child, on one thread.

`multiprocessing` misreports exit codes when several threads start and join processes, so other
threads only queue requests here. This thread never waits for the database or the broker.
"""

import functools
import queue
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import wait

from boostyard.views import Notice
from boostyard_app.common.messages import Activity, Assignment, Exited, RankControl, Report
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.supervisor.exits import OomWatch
from boostyard_workers.supervisor.running_rank import RunningRank

ATTEMPT_OVER = Notice(code="attempt_over", message="The attempt had ended.")


class Supervisor:
    def __init__(
        self, report: Callable[[Assignment, Report], None], on_rank_started: Callable[[], None]
    ) -> None:
        self._report = report
        self._on_rank_started = on_rank_started
        self._ranks: dict[int, RunningRank] = {}
        self._requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._oom_watch = OomWatch()
        self._bell, self._bell_pull = socket.socketpair()
        self._bell_pull.setblocking(False)

    # From any thread

    def rank_ids(self) -> list[int]:
        return list(self._ranks)

    def activity(self) -> dict[int, Activity]:
        return {rank_id: rank.meter.measure() for rank_id, rank in self._ranks.copy().items()}

    def start_rank(self, config: ChildConfig) -> None:
        self._requests.put(functools.partial(self._start, config))
        self.wake()

    def send_controls(self, orders: Mapping[int, RankControl | None]) -> None:
        self._requests.put(functools.partial(self._obey, orders))
        self.wake()

    def wake(self) -> None:
        with suppress(BlockingIOError):
            self._bell_pull.send(b".")

    # From the supervisor's thread

    def step(self, timeout: float) -> None:
        waitables = [each for rank in self._ranks.values() for each in rank.waitables()]
        ready = wait([self._bell, *waitables], timeout)
        if self._bell in ready:
            self._bell.recv(4096)
        while not self._requests.empty():
            self._requests.get()()
        for rank_id, rank in self._ranks.copy().items():
            if not rank.poll():
                del self._ranks[rank_id]

    def watch_memory(self) -> None:
        self._oom_watch.poll()

    def end_all(self, cause: Notice) -> None:
        for rank in self._ranks.values():
            rank.end(cause)

    def _start(self, config: ChildConfig) -> None:
        report = functools.partial(self._report, config.assignment)
        try:
            self._ranks[config.assignment.rank_id] = RunningRank(config, report, self._oom_watch)
        except (OSError, EOFError) as error:
            message = f"The process of {config.display_name} could not be started: {error!r}."
            report(Exited(cause=Notice(code="rank_lost", message=message)))
        self._on_rank_started()

    def _obey(self, orders: Mapping[int, RankControl | None]) -> None:
        for rank_id in orders.keys() & self._ranks.keys():
            if (order := orders[rank_id]) is None:
                self._ranks[rank_id].end(ATTEMPT_OVER)
            else:
                self._ranks[rank_id].set_control(order)
