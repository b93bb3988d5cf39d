"""Tuning Python's garbage collector for a long-running service process."""

import gc

ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def freeze_gc() -> None:
    """Exempt all existing objects from garbage collection, and make collections less frequent.

    Call this after all imports. Otherwise every full collection would scan the objects of the
    imported libraries, and pause the process for 200 ms.
    """
    gc.freeze()
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
