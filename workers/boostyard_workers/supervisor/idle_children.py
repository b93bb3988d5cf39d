"""The children that have no task, and that save the next task the cost of a new process.

A *spare* child has never run a task, so it can take any task that needs no GPU. A *used* child has
prepared a job or run one of a sweep's jobs, and may still hold that data. It takes only ranks that
share its plan's owner, which is that job or that sweep, so it never serves two projects.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from boostyard_app.common.gpu_shares import GPU_UNITS
from boostyard_app.common.messages import Gpu
from boostyard_workers.ipc.child_config import ChildConfig, Instruction, Role, Task
from boostyard_workers.ipc.process_memory import private_memory_bytes
from boostyard_workers.supervisor.processes import Child

KEEP_SECONDS = 3
"""How long a used child waits for its next task, which normally comes within milliseconds."""
SPARES = 3
"""Enough for a job of two ranks: its preparing, which becomes rank 0, its tracker and rank 1."""
EXIT_SECONDS = 5
"""How long a new task waits for a killed child to free the memory or the GPU that it needs."""


@dataclass(frozen=True)
class _Used:
    child: Child
    last: ChildConfig
    memory_bytes: int
    since: float

    def can_run(self, config: ChildConfig) -> bool:
        return (
            self.last.assignment.plan_owner == config.assignment.plan_owner
            and self.last.gpu == config.gpu
            and self.last.units_on(config.gpu) <= config.units_on(config.gpu)
            and self.memory_bytes <= config.assignment.memory_bytes
        )


class IdleChildren:
    """Keeps idle children, and gives each task a child. Only the supervisor's thread may use it."""

    def __init__(self) -> None:
        self._spares: list[Child] = []
        self._used: list[_Used] = []
        self._killed: list[Child] = []

    def start(self, role: Role, config: ChildConfig) -> Child:
        """Return a child that runs `role`: a used one if it may, or else a spare or a new one."""
        task = Task(role=role, config=config)
        instruction = Instruction(task=task)
        for used in self._used if role == "rank" else []:
            if used.can_run(config) and used.child.send(instruction):
                self._used.remove(used)
                return used.child
        needs_gpu = config.gpu is not None and role != "tracker"
        if self._spares and not needs_gpu and self._spares[0].send(instruction):
            return self._spares.pop(0)
        return Child(task)

    def keep(self, child: Child, last: ChildConfig) -> None:
        """Keep a child that has become idle after the task that `last` describes."""
        self._used.append(_Used(child, last, private_memory_bytes(child.pid), time.monotonic()))

    def make_room(
        self, gpu: Gpu | None, running: Collection[ChildConfig], memory_bytes: int
    ) -> None:
        """Kill the used children that hold what a rank has reserved, because they reserve nothing.

        `gpu` is the new rank's, `running` includes that rank, and `memory_bytes` is the worker's. A
        used child is taken to hold as much of its GPU's memory as its last rank reserved.
        """
        unreserved_bytes = memory_bytes - sum(each.assignment.memory_bytes for each in running)
        unreserved_units = GPU_UNITS - sum(each.units_on(gpu) for each in running)
        for used in self._used.copy():
            is_short = sum(each.memory_bytes for each in self._used) > unreserved_bytes
            is_gpu_short = sum(each.last.units_on(gpu) for each in self._used) > unreserved_units
            if is_short or (is_gpu_short and used.last.gpu == gpu):
                self._discard(used)
                used.child.kill_and_wait(EXIT_SECONDS)

    @property
    def lacks_spares(self) -> bool:
        return len(self._spares) < SPARES

    def add_spare(self) -> None:
        # If forking fails, the next task reports that, when it fails to fork in its turn.
        with suppress(OSError, EOFError):
            self._spares.append(Child(None))

    def waitables(self) -> list[Any]:
        return [waitable for child in self._children() for waitable in child.waitables()]

    def poll(self, ready: Collection[Any]) -> None:
        """Kill the used children that have waited too long, and forget those that have exited.

        `ready` holds those of `waitables` that have an event.
        """
        for child in self._children():
            if any(waitable in ready for waitable in child.waitables()):
                child.poll()
        for used in self._used.copy():
            if used.child.exit_code is not None or time.monotonic() - used.since > KEEP_SECONDS:
                self._discard(used)
        self._spares = [child for child in self._spares if child.exit_code is None]
        self._killed = [child for child in self._killed if child.exit_code is None]

    def _children(self) -> list[Child]:
        return [*self._spares, *(used.child for used in self._used), *self._killed]

    def _discard(self, used: _Used) -> None:
        self._used.remove(used)
        used.child.kill()
        self._killed.append(used.child)
