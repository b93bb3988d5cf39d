"""Polling for a condition, which tests use instead of sleeping for a fixed time."""

import time


def until(condition, what, timeout=90):
    """Call `condition` until it returns a true value, and return that value.

    `what` completes the failure message "Gave up waiting until ...". The timeout is generous
    because its only purpose is to keep a failing test from hanging.
    """
    deadline = time.monotonic() + timeout
    while True:
        if value := condition():
            return value
        if time.monotonic() > deadline:
            raise AssertionError(f"Gave up waiting until {what}")
        time.sleep(0.02)
