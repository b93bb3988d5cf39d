"""What a spare process does while it waits for a task."""


def run() -> None:
    pass
