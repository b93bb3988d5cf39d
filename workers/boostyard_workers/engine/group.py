"""Joining the rabit group of an attempt, and the collective operations among its ranks."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from xgboost import collective

from boostyard_app.common.messages import TrackerAddress
from boostyard_workers.data.rows import Array

RABIT_TIMEOUT_SECONDS = 20 * 24 * 3600
"""A timeout so long that it is never reached, because the service enforces its own deadlines.

XGBoost's default timeout would end a rank that is only waiting for a slow peer.
"""

CHUNK_VALUES = 1 << 20
"""The most values that `Group.gather` passes through the other ranks at a time."""

Result = TypeVar("Result")


class Group:
    """One rank's view of its rabit group. With a single rank, no communicator is needed.

    Every rank must make the same collective calls in the same order, from the thread that joined.
    """

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank = rank
        self.size = size
        self.gathers_in_chunks = False
        """Whether `gather` works in chunks. Every rank of the group must have the same value."""
        self._outside_thread = ThreadPoolExecutor(1, "outside-group")

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def join(self, tracker: TrackerAddress) -> None:
        """Connect to the tracker, and block until every rank has joined."""
        # The tracker assigns ranks by sorting task ids as text, so the ids are zero-padded.
        task_id = f"{self.rank:04}"
        # The context is built only to find the NCCL library that pip installed. We call `init`
        # ourselves instead of entering the context, because ranks are killed and never finalize.
        context = collective.CommunicatorContext(
            dmlc_communicator="rabit",
            dmlc_tracker_uri=tracker.host,
            dmlc_tracker_port=tracker.port,
            dmlc_task_id=task_id,
            dmlc_timeout=RABIT_TIMEOUT_SECONDS,
            dmlc_retry=1,
        )
        collective.init(**context.args)
        assert (collective.get_rank(), collective.get_world_size()) == (self.rank, self.size)
        print(f"Joined the tracker at {tracker.host}:{tracker.port} as task {task_id}.")

    def allreduce_max(self, value: int) -> int:
        """Return the highest `value` that any rank passed."""
        if self.size == 1:
            return value
        return int(collective.allreduce(np.array([value], np.int64), collective.Op.MAX)[0])

    def allgather(self, local_rows: Array, first: int, total: int) -> Array:
        """Return all ranks' rows in one array of `total` rows. This rank's begin at `first`."""
        gathered = np.zeros((total, *local_rows.shape[1:]), local_rows.dtype)
        gathered[first : first + len(local_rows)] = local_rows
        if self.size == 1:
            return gathered
        return collective.allreduce(gathered.ravel(), collective.Op.SUM).reshape(gathered.shape)

    def gather(self, local_rows: Array, first: int, total: int) -> Array:
        """Return what `allgather` would on rank 0, and an array of no rows on the other ranks.

        Rabit cannot send to one rank, so the rows still pass through every rank, a chunk at a time.
        """
        if not self.gathers_in_chunks:
            gathered = self.allgather(local_rows, first, total)
            return gathered if self.is_leader else gathered[:0].copy()
        row_shape = local_rows.shape[1:]
        gathered = np.empty((total if self.is_leader else 0, *row_shape), local_rows.dtype)
        chunk_rows = max(1, CHUNK_VALUES // math.prod(row_shape))
        for start in range(0, total, chunk_rows):
            stop = min(total, start + chunk_rows)
            own_rows = local_rows[max(0, start - first) : max(0, stop - first)]
            chunk = self.allgather(own_rows, max(0, first - start), stop - start)
            if self.is_leader:
                gathered[start:stop] = chunk
        return gathered

    def run_outside_group(self, call: Callable[[], Result]) -> Future[Result]:
        """Run `call` on another thread, where XGBoost behaves as in a single process.

        XGBoost's communicator is thread-local, so the other thread is not part of the group.
        """
        return self._outside_thread.submit(call)
