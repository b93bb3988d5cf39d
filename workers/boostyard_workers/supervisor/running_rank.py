"""A rank's processes on this worker: the rank itself and, for rank 0 of a group, the tracker."""

import shutil
from collections.abc import Callable
from typing import Any

from boostyard.views import Notice
from boostyard_app.common.messages import (
    REPORT,
    Exited,
    GroupBroke,
    Logged,
    Phase,
    RankControl,
    Report,
    Started,
)
from boostyard_workers.child.entry import Role
from boostyard_workers.ipc import failures
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.supervisor import exits
from boostyard_workers.supervisor.activity import ActivityMeter
from boostyard_workers.supervisor.processes import Child

MAX_LOG_LINES = 5_000
MAX_LOG_LINE_BYTES = 4_000


class RunningRank:
    """Starts one rank's processes, relays their reports and output, and reports their exit."""

    def __init__(
        self, config: ChildConfig, report: Callable[[Report], None], oom_watch: exits.OomWatch
    ) -> None:
        self.config = config
        self._report = report
        self._oom_watch = oom_watch
        self._control = RankControl()
        self._cause: Notice | None = None
        """Why the rank is ending, or None while it should keep running."""
        self._lines_logged = 0
        self._tracker: Child | None = None

        assignment = config.assignment
        role: Role = "rank" if assignment.phase is Phase.RUN else "prepare"
        if assignment.needs_tracker and assignment.rank == 0 and assignment.ranks > 1:
            self._tracker = Child("tracker", config, MAX_LOG_LINE_BYTES)
        try:
            self._main = Child(role, config, MAX_LOG_LINE_BYTES)
        except BaseException:
            if self._tracker:
                self._tracker.kill()
            raise
        self._children = [self._main, *([self._tracker] if self._tracker else [])]
        self.pid = self._main.pid
        self.meter = ActivityMeter(self.pid)
        report(Started(pid=self.pid))

    @property
    def is_ending(self) -> bool:
        return self._cause is not None

    @property
    def is_in_group(self) -> bool:
        assignment = self.config.assignment
        return assignment.phase is Phase.RUN and assignment.needs_tracker

    def waitables(self) -> list[Any]:
        return [waitable for child in self._children for waitable in child.waitables()]

    def set_control(self, control: RankControl) -> None:
        """Send `control` to the rank's process, unless it is unchanged."""
        if control != self._control:
            self._control = control
            self._main.send(control)

    def end(self, cause: Notice) -> None:
        """Kill the rank's processes. `poll` reports the first `cause` once they have all exited."""
        self._cause = self._cause or cause
        self.meter.cpu_seconds()  # The CPU time cannot be read once the process has exited.
        for child in self._children:
            child.kill()

    def poll(self) -> bool:
        """Relay the processes' reports and output, and return whether any is still running.

        Once all have exited, this removes the scratch folder and reports `Exited`.
        """
        for child in self._children:
            was_running = child.exit_code is None
            messages, output = child.poll()
            if messages or output:
                self.meter.record_activity()
            for line in filter(None, output):
                self._log(line.decode(errors="replace"))
            for message in messages:
                self._report(REPORT.validate_json(message))
            if was_running and child.exit_code is not None and self._cause is None:
                self._on_unexpected_exit(child, child.exit_code)

        if any(child.exit_code is None for child in self._children):
            return True
        assert self._cause is not None
        shutil.rmtree(self.config.scratch, ignore_errors=True)
        self._report(Exited(cause=self._cause))
        return False

    def _on_unexpected_exit(self, child: Child, exit_code: int) -> None:
        if child is self._main:
            name = self.config.display_name
            disk_failure = failures.disk_failure_behind(exit_code, name, self.config.scratch)
            self.end(disk_failure or self._oom_watch.cause_of(exit_code, name))
        else:
            # A rank that dies while the group is forming also aborts the tracker, so the tracker's
            # death is reported as a secondary error.
            message = f"The tracker on worker {self.config.worker!r} {exits.describe(exit_code)}."
            self._report(GroupBroke(error=Notice(code="tracker_lost", message=message)))

    def _log(self, line: str) -> None:
        self._lines_logged += 1
        if self._lines_logged <= MAX_LOG_LINES:
            self._report(Logged(line=line))
        elif self._lines_logged == MAX_LOG_LINES + 1:
            self._report(Logged(line=f"Output after {MAX_LOG_LINES:,} lines is not kept."))
