import time


def until(condition, what, timeout=90):
    """Return the condition's first true value. The timeout only keeps a failure from hanging."""
    deadline = time.monotonic() + timeout
    while True:
        if value := condition():
            return value
        if time.monotonic() > deadline:
            raise AssertionError(f"Gave up waiting until {what}")
        time.sleep(0.02)
