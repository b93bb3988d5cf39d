"""A local worker's end of the socket to `boostyard serve`, which is the worker's standard input.

The worker writes an empty line every second to show that it is not frozen. `serve` closes its end
to ask the worker to leave, and so does the kernel if `serve` is killed.
"""

import os
import select
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

PULSE_SECONDS = 1


def start(is_responsive: Callable[[], bool], leave: Callable[[], None]) -> None:
    """Send pulses while `is_responsive()`, and call `leave` once `serve` has closed its end.

    The pulses have their own thread, and do not depend on the database, so that waiting for a
    frozen worker's lock does not make the other workers look frozen too.
    """
    link = sys.stdin.fileno()
    os.set_blocking(link, False)

    def pulse() -> None:
        # Writing fails if `serve` has ended, or has been suspended for so long that the socket is
        # full.
        with suppress(OSError):
            os.write(link, b"\n")

    def run() -> None:
        watched = [link]
        while True:
            if select.select(watched, [], [], PULSE_SECONDS)[0]:
                watched = []
                leave()
            if is_responsive():
                pulse()

    # The first pulse is sent before the worker can take any lock in the database.
    pulse()
    threading.Thread(target=run, name="serve-link", daemon=True).start()
