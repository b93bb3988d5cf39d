"""Measuring a child's memory, which both the child and its worker need to do."""

import psutil


def private_memory_bytes(pid: int) -> int:
    """Return a process's resident memory without the files that it has mapped, or 0 if it died."""
    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - memory.shared)
