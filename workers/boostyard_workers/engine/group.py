"""This rank's place in the rabit group."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from xgboost import collective

from boostyard_app.common.messages import TrackerAddress
from boostyard_workers.data.rows import Array

NEVER_SECONDS = 20 * 24 * 3600
"""The service keeps the deadlines. XGBoost's own would end a rank that waits for a slow peer."""

Result = TypeVar("Result")


class Group:
    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank = rank
        self.size = size
        self._outsider = ThreadPoolExecutor(1, "outside-group")

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def join(self, tracker: TrackerAddress) -> None:
        task_id = f"{self.rank:04}"  # The tracker sorts them as text.
        # Only the context finds the NCCL that pip installed. It is never left, so never entered.
        context = collective.CommunicatorContext(
            dmlc_communicator="rabit",
            dmlc_tracker_uri=tracker.host,
            dmlc_tracker_port=tracker.port,
            dmlc_task_id=task_id,
            dmlc_timeout=NEVER_SECONDS,
            dmlc_retry=1,
        )
        collective.init(**context.args)
        assert (collective.get_rank(), collective.get_world_size()) == (self.rank, self.size)
        print(f"Joined the tracker at {tracker.host}:{tracker.port} as task {task_id}.")

    def allreduce_max(self, value: int) -> int:
        if self.size == 1:
            return value
        return int(collective.allreduce(np.array([value], np.int64), collective.Op.MAX)[0])

    def allgather(self, mine: Array, first: int, total: int) -> Array:
        """Every rank's rows in one array, where this rank's begin at `first`."""
        whole = np.zeros((total, *mine.shape[1:]), mine.dtype)
        whole[first : first + len(mine)] = mine
        if self.size == 1:
            return whole
        return collective.allreduce(whole.ravel(), collective.Op.SUM).reshape(whole.shape)

    def run_outside_group(self, call: Callable[[], Result]) -> Future[Result]:
        """Run XGBoost as a lone process would. The communicator belongs to one thread."""
        return self._outsider.submit(call)
