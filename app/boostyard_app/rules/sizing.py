"""What `"auto"` comes to: few, fat ranks, and no more CPUs than the data can keep busy."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel

from boostyard import params as xgboost_params
from boostyard.specs import TrainSpec
from boostyard_app.messages import DataSize
from boostyard_app.rules.capacity import Node, Shape, pack

CELLS_PER_CPU = 200_000
ROWS_PER_RANK = 1_000_000
"""Below this many rows each, talking between ranks costs more than another rank saves."""

RANK_OVERHEAD_BYTES = 256 * 2**20
BINNED_CELL_BYTES = 5
PLAIN_CELL_BYTES = 24
EVAL_CELL_BYTES = 16
ROW_OUTPUT_BYTES = 40


class Demand(BaseModel):
    """What the scheduler needs to know of a prepared job. None stands for `"auto"`."""

    ranks: int | None
    min_ranks: int | None
    cpus: int | None
    gpus: int
    own_memory: int
    shared_memory: int
    rows: int
    row_cells: int


def demand_of(spec: TrainSpec, size: DataSize) -> Demand:
    resources, params = spec.resources, xgboost_params.canonical(spec.params)
    ranks = None if resources.ranks == "auto" else resources.ranks
    cell_bytes = BINNED_CELL_BYTES if xgboost_params.uses_shared_bins(params) else PLAIN_CELL_BYTES
    estimate = (
        size.train_rows * size.row_cells * cell_bytes
        + size.eval_rows * size.row_cells * EVAL_CELL_BYTES
        + (size.train_rows + size.eval_rows) * size.outputs * ROW_OUTPUT_BYTES
    )
    return Demand(
        ranks=1 if spec.single_rank_cause() else ranks,
        min_ranks=resources.min_ranks,
        cpus=None if resources.cpus_per_rank == "auto" else resources.cpus_per_rank,
        gpus=resources.gpus_per_rank,
        own_memory=resources.memory_per_rank or RANK_OVERHEAD_BYTES,
        shared_memory=0 if resources.memory_per_rank else estimate,
        rows=size.train_rows,
        row_cells=size.row_cells,
    )


def shape_for(demand: Demand, nodes: Sequence[Node], earlier_ranks: int | None = None) -> Shape:
    """Size the gang by the workers present, busy or not, so that load does not change it."""
    totals = {node.name: node.total for node in nodes}
    useful_cpus = math.ceil(demand.rows * demand.row_cells / CELLS_PER_CPU)
    largest_worker = max((node.total.cpus for node in nodes), default=1)

    def gang(ranks: int, cpus: int) -> Shape:
        return Shape(ranks, ranks, cpus, demand.gpus, demand.own_memory, demand.shared_memory)

    def fits(shape: Shape) -> bool:
        return pack(shape, nodes, totals) is not None

    ranks = demand.ranks
    if ranks is None:
        ideal = min(math.ceil(useful_cpus / largest_worker), demand.rows // ROWS_PER_RANK)
        choices = _rank_choices(demand, nodes, 1 if demand.gpus else ideal, earlier_ranks)
        ranks = next((each for each in choices if fits(gang(each, demand.cpus or 1))), choices[0])

    cpus = demand.cpus
    if cpus is None:
        most = min(math.ceil(useful_cpus / ranks), largest_worker)
        cpus = next((each for each in range(most, 1, -1) if fits(gang(ranks, each))), 1)
    return replace(gang(ranks, cpus), min_ranks=demand.min_ranks or ranks)


def _rank_choices(
    demand: Demand, nodes: Sequence[Node], ideal: int, earlier_ranks: int | None
) -> list[int]:
    """Rank counts, best first. More than the ideal are there for data that needs the memory."""
    fewest = demand.min_ranks or 1
    most = max(fewest, sum(node.total.gpus for node in nodes) if demand.gpus else len(nodes))
    ideal = max(fewest, min(ideal, most))
    choices = [*range(ideal, most + 1), *range(ideal - 1, fewest - 1, -1)]
    # A restart keeps its rank count where it can, since that keeps every kind of model the same.
    return [max(earlier_ranks, fewest), *choices] if earlier_ranks else choices
