"""Sizing a gang: choosing values for the resources that a job's spec leaves at `"auto"`.

The aim is a few large ranks, with no more CPUs in total than the data can keep busy.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from boostyard_app.common.records import Demand
from boostyard_app.kinds.footprint import gpu_bytes_per_rank
from boostyard_app.scheduling.capacity import NO_QUOTA, GangRequest, Node, ResourceSet, pack

CELLS_PER_CPU = 200_000
"""A job gets at most one CPU for this many cells (rows times cells per row) of its data."""
ROWS_PER_RANK = 1_000_000
"""With fewer rows per rank than this, communication costs more time than another rank saves."""


def request_for(
    demand: Demand,
    nodes: Sequence[Node],
    quota: ResourceSet = NO_QUOTA,
    earlier_ranks: int | None = None,
) -> GangRequest:
    """Return the gang request for a job: its rank count, rank size and use of external memory.

    The result depends on the quota and on the workers present, but not on how busy they are.
    `earlier_ranks` is the rank count of the job's previous attempt, if it had one.
    """
    totals = {node.name: node.total for node in nodes}
    useful_cpus = math.ceil(demand.rows * demand.row_cells / CELLS_PER_CPU)
    largest_worker_cpus = max((node.total.cpus for node in nodes), default=1)
    smallest_gpu_bytes = min((node.gpu_memory for node in nodes if node.total.gpus), default=0)

    def fits(request: GangRequest) -> bool:
        return request.within(quota) is not None and pack(request, nodes, totals) is not None

    def has_enough_memory(request: GangRequest) -> bool:
        footprint = demand.on_disk if request.external_memory else demand.in_memory
        if demand.gpus and gpu_bytes_per_rank(footprint, request.ranks) > smallest_gpu_bytes:
            return False
        return demand.memory is None or footprint.per_rank(request.ranks) <= demand.memory

    ideal = min(math.ceil(useful_cpus / largest_worker_cpus), demand.rows // ROWS_PER_RANK)
    rank_counts = _rank_choices(demand, nodes, 1 if demand.gpus else ideal, earlier_ranks)
    # Every rank count is tried in memory before any is tried with external memory.
    external_options = [False, True] if demand.external_memory is None else [demand.external_memory]
    candidates = [
        _fixed_size_request(demand, ranks, external)
        for external in external_options
        for ranks in rank_counts
    ]
    fitting = [request for request in candidates if fits(request)]
    # If no candidate seems to have enough memory for the data, the first is used anyway, because
    # the estimate of the memory may be too high.
    request = next(filter(has_enough_memory, fitting), (fitting or candidates)[0])

    if demand.cpus is None:
        # Give each rank as many CPUs as it can keep busy, provided that the gang still fits.
        max_cpus = min(math.ceil(useful_cpus / request.ranks), largest_worker_cpus)
        with_more_cpus = (replace(request, cpus=cpus) for cpus in range(max_cpus, 1, -1))
        request = next(filter(fits, with_more_cpus), request)
    return replace(request, min_ranks=demand.min_ranks or request.ranks)


def _fixed_size_request(demand: Demand, ranks: int, external_memory: bool) -> GangRequest:
    footprint = demand.on_disk if external_memory else demand.in_memory
    own, shared = (demand.memory, 0) if demand.memory else (footprint.own, footprint.shared)
    return GangRequest(ranks, ranks, demand.cpus or 1, demand.gpus, own, shared, external_memory)


def _rank_choices(
    demand: Demand, nodes: Sequence[Node], ideal: int, earlier_ranks: int | None
) -> list[int]:
    """Return the rank counts to try, best first.

    Counts above `ideal` are included for data that needs the memory of more ranks.
    """
    if demand.ranks:
        return [demand.ranks]
    min_ranks = demand.min_ranks or 1
    max_ranks = max(
        min_ranks, sum(node.total.gpus for node in nodes) if demand.gpus else len(nodes)
    )
    ideal = max(min_ranks, min(ideal, max_ranks))
    candidates = [*range(ideal, max_ranks + 1), *range(ideal - 1, min_ranks - 1, -1)]
    # A restarted job keeps its rank count if it can, because some kinds of model depend on it.
    return [max(earlier_ranks, min_ranks), *candidates] if earlier_ranks else candidates
