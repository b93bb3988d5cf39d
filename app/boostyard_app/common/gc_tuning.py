"""Python's garbage collector, set for a service process."""

import gc

ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def freeze_gc() -> None:
    """Call it once all is imported. A full collection would otherwise stop it for 200 ms."""
    gc.freeze()
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
