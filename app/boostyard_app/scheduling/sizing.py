"""Sizing a gang: choosing values for the resources that a job's spec leaves at `"auto"`.

The aim is a few large ranks, with no more CPUs in total than the data can keep busy.
"""

import bisect
import math
from collections.abc import Iterator, Sequence

from boostyard_app.common.gpu_shares import GPU_UNITS
from boostyard_app.common.records import Demand, Footprint
from boostyard_app.kinds.footprint import CUDA_BYTES, gpu_bytes_per_rank
from boostyard_app.scheduling.capacity import (
    NO_QUOTA,
    CapacityIndex,
    GangRequest,
    Node,
    ResourceSet,
)

CELLS_PER_CPU = 200_000
"""A job gets at most one CPU for this many cells (rows times cells per row) of its data."""
ROWS_PER_RANK = 1_000_000
"""With fewer rows per rank than this, communication costs more time than another rank saves."""
SHARE_STEPS = 100
"""A share that is too small for its job is raised to a whole number of hundredths of a GPU."""


class Sizer:
    """Sizes gangs for one set of workers. The sizes do not depend on how busy the workers are."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        gpu_nodes = [node for node in nodes if node.total.gpus]
        self.capacity = CapacityIndex((node.xgboost_version, node.total) for node in nodes)
        self._worker_count = len(nodes)
        self._gpu_count = sum(node.total.gpus for node in gpu_nodes)
        self._largest_worker_cpus = max((node.total.cpus for node in nodes), default=1)
        self.smallest_gpu_bytes = min((node.gpu_memory for node in gpu_nodes), default=0)
        self._cpus_per_gpu = min(
            (node.total.cpus // node.total.gpus for node in gpu_nodes), default=1
        )

    def request_for(
        self, demand: Demand, quota: ResourceSet = NO_QUOTA, earlier_ranks: int | None = None
    ) -> GangRequest:
        """Return the gang request for a job: its rank count, rank size and use of external memory.

        `earlier_ranks` is the rank count of the job's previous attempt, if it had one.
        """
        useful_cpus = math.ceil(demand.rows * demand.row_cells / CELLS_PER_CPU)
        ideal = min(
            math.ceil(useful_cpus / self._largest_worker_cpus), demand.rows // ROWS_PER_RANK
        )
        rank_counts = self._rank_choices(demand, 1 if demand.gpus else ideal, earlier_ranks)
        layout = self._choose_layout(demand, quota, rank_counts)
        # Real trees are often far smaller than the largest possible ones. If no worker could hold
        # those, the job runs with as much memory as there is, instead of waiting for ever.
        reduced = None
        if layout is None and demand.memory is None:
            reduced = self._choose_layout(_without_worst_case(demand), quota, rank_counts)
        ranks, external_memory = layout or reduced or next(_layouts(demand, rank_counts))
        footprint = demand.on_disk if external_memory else demand.in_memory
        fixed, divided = (demand.memory, 0) if demand.memory else (footprint.own, footprint.shared)
        if reduced:

            def is_too_much(own: int) -> bool:
                memory = own + divided // ranks
                return not self._fits(ranks, demand.cpus or 1, demand.gpus, memory, quota)

            fixed = bisect.bisect_left(range(fixed), True, key=is_too_much) - 1

        # The layout above is the one for a whole GPU, so sharing cannot change the model.
        share = GPU_UNITS
        if demand.gpu_share and ranks == 1 and not external_memory:
            share = self._share_for(demand.gpu_share, footprint)

        cpus = demand.cpus
        if cpus is None:
            # Give each rank as many CPUs as it can keep busy, provided that the gang still fits. A
            # GPU rank takes at most its GPU's share, or the worker's other GPUs would sit idle.
            of_share = self._cpus_per_gpu * share // GPU_UNITS
            limit = of_share if demand.gpus else self._largest_worker_cpus
            cpus = min(math.ceil(useful_cpus / ranks), limit)

            def is_too_many(count: int) -> bool:
                return not self._fits(ranks, count, demand.gpus, fixed + divided // ranks, quota)

            if is_too_many(cpus):
                cpus = bisect.bisect_left(range(1, cpus), True, key=is_too_many)
        min_ranks = demand.min_ranks or ranks
        request = GangRequest(
            ranks, min_ranks, max(1, cpus), demand.gpus, fixed, divided, external_memory
        )
        return request._replace(gpu_share=share) if share < GPU_UNITS else request

    def _share_for(self, requested: int, footprint: Footprint) -> int:
        """Return the `requested` share, or a larger one that holds the job on the smallest GPU."""
        needed, memory = gpu_bytes_per_rank(footprint, 1), self.smallest_gpu_bytes
        if not memory or needed * GPU_UNITS <= requested * memory:
            return requested
        return min(GPU_UNITS, math.ceil(SHARE_STEPS * needed / memory) * GPU_UNITS // SHARE_STEPS)

    def _exceeds_gpus(self, footprint: Footprint, ranks: int) -> bool:
        needed = gpu_bytes_per_rank(footprint, ranks)
        # If the largest possible trees fit in no layout, the data alone decides.
        if CUDA_BYTES + footprint.own_on_gpu > self.smallest_gpu_bytes:
            needed -= footprint.own_on_gpu
        return needed > self.smallest_gpu_bytes

    def _choose_layout(
        self, demand: Demand, quota: ResourceSet, rank_counts: Sequence[int]
    ) -> tuple[int, bool] | None:
        """Return the best rank count and whether to use external memory, or None if none fits.

        If no layout seems to have enough memory for the data, the first that fits the workers is
        used anyway, because the estimate of the memory may be too high.
        """
        first_fitting = None
        for ranks, external_memory in _layouts(demand, rank_counts):
            footprint = demand.on_disk if external_memory else demand.in_memory
            needed = footprint.per_rank(ranks)
            if not self._fits(ranks, demand.cpus or 1, demand.gpus, demand.memory or needed, quota):
                continue
            first_fitting = first_fitting or (ranks, external_memory)
            if demand.gpus and self._exceeds_gpus(footprint, ranks):
                continue
            if demand.memory is None or needed <= demand.memory:
                return ranks, external_memory
        return first_fitting

    def _fits(self, ranks: int, cpus: int, gpus: int, memory: int, quota: ResourceSet) -> bool:
        is_within_quota = ranks * cpus <= quota.cpus and ranks * gpus <= quota.gpus
        return is_within_quota and self.capacity.holds(ranks, cpus, gpus, memory)

    def _rank_choices(self, demand: Demand, ideal: int, earlier_ranks: int | None) -> list[int]:
        """Return the rank counts to try, best first.

        Counts above `ideal` are included for data that needs the memory of more ranks.
        """
        if demand.ranks:
            return [demand.ranks]
        min_ranks = demand.min_ranks or 1
        max_ranks = max(min_ranks, self._gpu_count if demand.gpus else self._worker_count)
        ideal = max(min_ranks, min(ideal, max_ranks))
        counts = [*range(ideal, max_ranks + 1), *range(ideal - 1, min_ranks - 1, -1)]
        # A restarted job keeps its rank count if it can, because some kinds of model depend on it.
        return [max(earlier_ranks, min_ranks), *counts] if earlier_ranks else counts


def _without_worst_case(demand: Demand) -> Demand:
    in_memory, on_disk = (
        footprint.model_copy(update={"own": footprint.own - footprint.worst_case})
        for footprint in (demand.in_memory, demand.on_disk)
    )
    return demand.model_copy(update={"in_memory": in_memory, "on_disk": on_disk})


def _layouts(demand: Demand, rank_counts: Sequence[int]) -> Iterator[tuple[int, bool]]:
    """Yield every rank count in memory, and then every rank count with external memory."""
    options = (False, True) if demand.external_memory is None else (demand.external_memory,)
    return ((ranks, external_memory) for external_memory in options for ranks in rank_counts)
