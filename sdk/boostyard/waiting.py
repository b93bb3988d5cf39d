"""Waiting for a job: how long each poll is, what is waited out, and the bar in a terminal."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from boostyard import progress_bar, routes
from boostyard.calls import Call, is_outage
from boostyard.errors import BoostyardError, JobFailed, WaitTimeout
from boostyard.views import Job, JobState

LONG_POLL_SECONDS = 30.0
PROGRESS_POLL_SECONDS = 0.25
OUTAGE_POLL_SECONDS = 1.0
OUTAGE_PATIENCE_SECONDS = 300.0

OnProgress = Callable[[Job], None]


class Wait:
    def __init__(self, job: Job, timeout: float | None, watchers: list[OnProgress]) -> None:
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._watchers = watchers
        self.saw(job)

    @property
    def is_over(self) -> bool:
        return self._job.state.is_final

    def next_poll(self) -> Call[Job]:
        remaining = self._deadline - time.monotonic()
        if remaining <= 0:
            raise WaitTimeout(self._job)
        poll = PROGRESS_POLL_SECONDS if self._watchers else LONG_POLL_SECONDS
        return routes.job(self._job.id, wait=min(poll, remaining))

    def saw(self, job: Job) -> None:
        self._job, self._answered_at = job, time.monotonic()
        for watcher in self._watchers:
            watcher(job)

    def pause_after(self, error: BoostyardError) -> float:
        """Raise the error instead, unless it is an outage that may still pass."""
        if not is_outage(error) or time.monotonic() - self._answered_at > OUTAGE_PATIENCE_SECONDS:
            raise error
        return max(0, min(OUTAGE_POLL_SECONDS, self._deadline - time.monotonic()))

    def outcome(self) -> Job:
        if self._job.state is not JobState.SUCCEEDED:
            raise JobFailed(self._job)
        return self._job


@contextmanager
def watchers(on_progress: OnProgress | None, progress: bool | None) -> Iterator[list[OnProgress]]:
    if progress is None:
        progress = on_progress is None and sys.stderr is not None and sys.stderr.isatty()
    with ExitStack() as stack:
        bars = [stack.enter_context(progress_bar.shown())] if progress else []
        yield [*bars, on_progress] if on_progress else bars
