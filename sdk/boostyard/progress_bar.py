"""Shows a job's progress as a bar on standard error."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.text import Text

from boostyard.spelling import printable

if TYPE_CHECKING:
    from boostyard.views import Job

_TERMINAL_IN_USE = threading.Lock()


def console() -> Console:
    """Return a console on standard error that prints text literally, without Rich's markup."""
    return Console(stderr=True, markup=False, highlight=False, emoji=False)


class Bar(Progress):
    """A progress bar for one job."""

    def __init__(self) -> None:
        self._reason = ""  # Set first, because `Progress` renders itself while it is built.
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            console=console(),
            redirect_stdout=False,
        )
        self._task = self.add_task("", total=None, detail="")

    def show(self, job: Job, detail: str = "") -> None:
        """Update the bar. If the job is waiting, the reason is shown below it."""
        self._reason = printable(job.reason.message) if job.reason else ""
        self.update(
            self._task,
            description=job.state,
            completed=job.progress.done,
            total=job.progress.total or None,
            detail=printable(detail),
        )

    def get_renderables(self) -> Iterable[RenderableType]:
        yield from super().get_renderables()
        # A reason is often wider than the terminal. It wraps here, whereas the bar's row is cut.
        if self._reason:
            yield Text(self._reason)


@contextmanager
def shown() -> Iterator[Callable[[Job], None]]:
    """Display a progress bar, and yield the function that updates it from a job.

    When several waits run at once, only the first gets a bar, because their bars would overwrite
    each other.
    """
    if not _TERMINAL_IN_USE.acquire(blocking=False):
        yield lambda job: None
        return
    try:
        with Bar() as bar:
            yield bar.show
    finally:
        _TERMINAL_IN_USE.release()
