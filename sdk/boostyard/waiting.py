"""The polling logic behind `wait()` in both clients: poll lengths, outages and progress."""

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
    """The state of one wait for a job. The client sends the requests and does the sleeping."""

    def __init__(self, job: Job, timeout: float | None, watchers: list[OnProgress]) -> None:
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._watchers = watchers
        self.record(job)

    @property
    def is_over(self) -> bool:
        return self._job.state.is_final

    def next_poll(self) -> Call[Job]:
        """Return the next long-poll request, or raise `WaitTimeout` if the deadline has passed."""
        remaining = self._deadline - time.monotonic()
        if remaining <= 0:
            raise WaitTimeout(self._job)
        poll_seconds = PROGRESS_POLL_SECONDS if self._watchers else LONG_POLL_SECONDS
        return routes.job(self._job.id, wait=min(poll_seconds, remaining))

    def record(self, job: Job) -> None:
        """Record the job that a poll returned, and pass it to the progress callbacks."""
        self._job, self._answered_at = job, time.monotonic()
        for watcher in self._watchers:
            watcher(job)

    def pause_after(self, error: BoostyardError) -> float:
        """Return how many seconds to sleep after a failed poll.

        Raises `error` instead if it is not an outage, or if the outage has lasted too long.
        """
        if not is_outage(error) or time.monotonic() - self._answered_at > OUTAGE_PATIENCE_SECONDS:
            raise error
        return max(0, min(OUTAGE_POLL_SECONDS, self._deadline - time.monotonic()))

    def outcome(self) -> Job:
        """Return the ended job, or raise `JobFailed` unless it succeeded."""
        if self._job.state is not JobState.SUCCEEDED:
            raise JobFailed(self._job)
        return self._job


@contextmanager
def watchers(on_progress: OnProgress | None, progress: bool | None) -> Iterator[list[OnProgress]]:
    """Yield the callbacks to call after each poll: the progress bar's, `on_progress`, or both."""
    if progress is None:
        progress = on_progress is None and sys.stderr is not None and sys.stderr.isatty()
    with ExitStack() as stack:
        bars = [stack.enter_context(progress_bar.shown())] if progress else []
        yield [*bars, on_progress] if on_progress else bars
