"""Signs of progress, by which a loop that has a lot of work is told from one that has stalled."""

import threading
import time


class WatchedThread(threading.Thread):
    """A thread that runs a `Loop`, and remembers when its current step last made progress."""

    progress_at: float | None = None
    """A monotonic time, or None between steps."""


def note() -> None:
    """Record that the calling thread has made progress. Outside a loop's step this does nothing.

    Every database call does this, so only long work without one has to.
    """
    thread = threading.current_thread()
    if isinstance(thread, WatchedThread) and thread.progress_at is not None:
        thread.progress_at = time.monotonic()
