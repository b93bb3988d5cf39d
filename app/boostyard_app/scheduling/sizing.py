"""What `"auto"` comes to: few, fat ranks, and no more CPUs than the data can keep busy."""

import math
from collections.abc import Sequence
from dataclasses import replace

from boostyard_app.common.records import Demand
from boostyard_app.kinds.footprint import gpu_bytes_per_rank
from boostyard_app.scheduling.capacity import NO_QUOTA, GangRequest, Node, ResourceSet, pack

CELLS_PER_CPU = 200_000
ROWS_PER_RANK = 1_000_000
"""Below this many rows each, talking between ranks costs more than another rank saves."""


def request_for(
    demand: Demand,
    nodes: Sequence[Node],
    quota: ResourceSet = NO_QUOTA,
    earlier_ranks: int | None = None,
) -> GangRequest:
    """Size the gang by the quota and the workers present, busy or not: load does not change it."""
    totals = {node.name: node.total for node in nodes}
    useful_cpus = math.ceil(demand.rows * demand.row_cells / CELLS_PER_CPU)
    largest_worker = max((node.total.cpus for node in nodes), default=1)
    smallest_gpu = min((node.gpu_memory for node in nodes if node.total.gpus), default=0)

    def fits(request: GangRequest) -> bool:
        return request.within(quota) is not None and pack(request, nodes, totals) is not None

    def holds_its_data(request: GangRequest) -> bool:
        need = demand.on_disk if request.external_memory else demand.in_memory
        if demand.gpus and gpu_bytes_per_rank(need, request.ranks) > smallest_gpu:
            return False
        return demand.memory is None or need.per_rank(request.ranks) <= demand.memory

    ideal = min(math.ceil(useful_cpus / largest_worker), demand.rows // ROWS_PER_RANK)
    counts = _rank_choices(demand, nodes, 1 if demand.gpus else ideal, earlier_ranks)
    storages = [False, True] if demand.external_memory is None else [demand.external_memory]
    choices = [_gang(demand, ranks, external) for external in storages for ranks in counts]
    fitting = [request for request in choices if fits(request)]
    # Where nothing seems to hold the data, it is tried anyway: the estimate may be too high.
    request = next(filter(holds_its_data, fitting), (fitting or choices)[0])

    if demand.cpus is None:
        most = min(math.ceil(useful_cpus / request.ranks), largest_worker)
        fatter = (replace(request, cpus=cpus) for cpus in range(most, 1, -1))
        request = next(filter(fits, fatter), request)
    return replace(request, min_ranks=demand.min_ranks or request.ranks)


def _gang(demand: Demand, ranks: int, external_memory: bool) -> GangRequest:
    need = demand.on_disk if external_memory else demand.in_memory
    own, shared = (demand.memory, 0) if demand.memory else (need.own, need.shared)
    return GangRequest(ranks, ranks, demand.cpus or 1, demand.gpus, own, shared, external_memory)


def _rank_choices(
    demand: Demand, nodes: Sequence[Node], ideal: int, earlier_ranks: int | None
) -> list[int]:
    """Rank counts, best first. More than the ideal are there for data that needs the memory."""
    if demand.ranks:
        return [demand.ranks]
    fewest = demand.min_ranks or 1
    most = max(fewest, sum(node.total.gpus for node in nodes) if demand.gpus else len(nodes))
    ideal = max(fewest, min(ideal, most))
    choices = [*range(ideal, most + 1), *range(ideal - 1, fewest - 1, -1)]
    # A restart keeps its rank count where it can, since that keeps every kind of model the same.
    return [max(earlier_ranks, fewest), *choices] if earlier_ranks else choices
