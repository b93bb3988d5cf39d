"""A rank's processes on this worker: the rank itself and, for rank 0 of a group, the tracker."""

import shutil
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
    TrackerAddress,
    TrackerReady,
)
from boostyard_workers.ipc import failures
from boostyard_workers.ipc.child_config import ChildConfig, Idle, Instruction, Role
from boostyard_workers.supervisor import exits
from boostyard_workers.supervisor.activity import ActivityMeter
from boostyard_workers.supervisor.idle_children import IdleChildren
from boostyard_workers.supervisor.processes import Child

MAX_LOG_LINES = 5_000
IDLE_MESSAGE = Idle().model_dump_json().encode()
ATTEMPT_OVER = Notice(code="attempt_over", message="The attempt had ended.")


class RunningRank:
    """Starts one rank's processes, and collects their reports and output until they are done."""

    def __init__(
        self, config: ChildConfig, idle_children: IdleChildren, oom_watch: exits.OomWatch
    ) -> None:
        self.config = config
        self._idle_children = idle_children
        self._oom_watch = oom_watch
        self._control = RankControl()
        self._cause: Notice | None = None
        """Why the rank is ending, or None while it should keep running."""
        self._lines_logged = 0
        self._tracker: Child | None = None

        assignment = config.assignment
        role: Role = "rank" if assignment.phase is Phase.RUN else "prepare"
        if assignment.needs_tracker and assignment.rank == 0 and assignment.ranks > 1:
            self._tracker = idle_children.start("tracker", config)
        try:
            self._main = idle_children.start(role, config)
        except BaseException:
            if self._tracker:
                self._tracker.kill()
            raise
        self._children = [self._main, *([self._tracker] if self._tracker else [])]
        self.pid = self._main.pid
        self.meter = ActivityMeter(self.pid)
        self._reports: list[Report] = [Started(pid=self.pid)]

    @property
    def tracker_address(self) -> TrackerAddress | None:
        return self._control.tracker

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
        # The rank may have learnt of a tracker on this worker before the database did.
        control.tracker = control.tracker or self._control.tracker
        if control != self._control:
            self._control = control
            self._main.send(Instruction(control=control))

    def set_tracker(self, address: TrackerAddress) -> None:
        self.set_control(self._control.model_copy(update={"tracker": address}))

    def end(self, cause: Notice) -> None:
        """Kill the rank's processes. `poll` reports the first `cause` once they have all exited."""
        self._cause = self._cause or cause
        self.meter.cpu_seconds()  # The CPU time cannot be read once the process has exited.
        for child in self._children:
            child.kill()

    def poll(self) -> list[Report]:
        """Return the processes' new reports and output.

        Once they have all exited, or the rank's process has become idle, this removes the scratch
        folder, and the last report is `Exited`.
        """
        is_idle = False
        for child in self._children:
            was_running = child.exit_code is None
            messages, output = child.poll()
            if messages or output:
                self.meter.record_activity()
            if messages[-1:] == [IDLE_MESSAGE]:
                messages.pop()
                if is_idle := child.exit_code is None and not self.is_ending:
                    output += child.remaining_output()
            for line in filter(None, output):
                self._log(line.decode(errors="replace"))
            for report in map(REPORT.validate_json, messages):
                self._reports.append(report)
                if isinstance(report, TrackerReady):
                    self.set_tracker(report.address)
            if was_running and child.exit_code is not None and self._cause is None:
                self._on_unexpected_exit(child, child.exit_code)

        if is_idle:
            self._idle_children.keep(self._main, self.config)
        if is_idle or all(child.exit_code is not None for child in self._children):
            shutil.rmtree(self.config.scratch, ignore_errors=True)
            self._reports.append(Exited(cause=self._cause or ATTEMPT_OVER))
        reports, self._reports = self._reports, []
        return reports

    def _on_unexpected_exit(self, child: Child, exit_code: int) -> None:
        if child is self._main:
            name = self.config.display_name
            disk_failure = failures.disk_failure_behind(exit_code, name, self.config.scratch)
            self.end(disk_failure or self._oom_watch.cause_of(exit_code, name))
        else:
            # A rank that dies while the group is forming also aborts the tracker, so the tracker's
            # death is reported as a secondary error.
            message = f"The tracker on worker {self.config.worker!r} {exits.describe(exit_code)}."
            self._reports.append(GroupBroke(error=Notice(code="tracker_lost", message=message)))

    def _log(self, line: str) -> None:
        self._lines_logged += 1
        if self._lines_logged <= MAX_LOG_LINES:
            self._reports.append(Logged(line=line))
        elif self._lines_logged == MAX_LOG_LINES + 1:
            self._reports.append(Logged(line=f"Output after {MAX_LOG_LINES:,} lines is not kept."))
