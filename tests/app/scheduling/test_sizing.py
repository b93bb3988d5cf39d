"""Automatic sizing: the ranks, CPUs and memory that a job asks for, given its data."""

import pytest

from boostyard import TrainSpec
from boostyard_app.common.messages import DataSize
from boostyard_app.kinds.train import TrainKind
from boostyard_app.scheduling.capacity import Node, ResourceSet
from boostyard_app.scheduling.sizing import Sizer

GIB = 2**30


def workers(count, cpus=16, memory_gib=64, gpus=0):
    resources = ResourceSet(cpus, gpus, memory_gib * GIB)
    return [
        Node(f"w{at}", resources, "3.4", gpu_memory=16 * GIB * bool(gpus)) for at in range(count)
    ]


@pytest.mark.parametrize(
    ("rows", "nodes", "spec", "ranks_cpus_external"),
    [
        (1000, workers(4), {}, (1, 1, False)),
        (50_000, workers(4), {}, (1, 7, False)),
        (900_000, workers(4), {}, (1, 16, False)),
        (2_000_000, workers(4), {}, (2, 16, False)),
        (50_000_000, workers(4), {}, (4, 16, False)),
        (50_000_000, workers(4), {"resources": {"ranks": 8}}, (8, 8, False)),
        (50_000_000, workers(4), {"params": {"objective": "survival:cox"}}, (1, 16, False)),
        (50_000_000, workers(1, memory_gib=4), {}, (1, 16, True)),
        (50_000_000, workers(1), {"resources": {"memory_per_rank": "4GiB"}}, (1, 16, True)),
        (
            50_000_000,
            workers(1, memory_gib=4),
            {"resources": {"external_memory": False}},
            (1, 1, False),
        ),
        (50_000_000, workers(1, gpus=4), {"params": {"device": "cuda"}}, (1, 4, False)),
        (200_000_000, workers(1, gpus=4), {"params": {"device": "cuda"}}, (3, 4, False)),
        (460_000, workers(1, cpus=64, gpus=8), {"params": {"device": "cuda"}}, (1, 8, False)),
        (200_000_000, workers(1, gpus=1), {"params": {"device": "cuda"}}, (1, 16, True)),
    ],
)
def test_automatic_sizing_picks_few_large_ranks_that_fit_the_data(
    rows, nodes, spec, ranks_cpus_external
):
    size = DataSize(train_rows=rows, eval_rows=0, features=28, row_cells=28, outputs=1)
    demand = TrainKind().demand(TrainSpec(data={"train": "file:///a", "label": "y"}, **spec), size)
    request = Sizer(nodes).request_for(demand)
    assert (request.ranks, request.cpus, request.external_memory) == ranks_cpus_external


def test_a_wide_table_reserves_more_memory_per_rank_than_a_long_one_of_equal_size():
    def reserved(rows, width):
        widths = dict.fromkeys(["features", "row_cells", "file_columns"], width)
        size = DataSize(train_rows=rows, reader_rows=rows, eval_rows=0, outputs=1, **widths)
        demand = TrainKind().demand(TrainSpec(data={"train": "file:///a", "label": "y"}), size)
        return demand.in_memory.per_rank(ranks=32)

    assert reserved(200_000, 1000) > reserved(2_000_000, 100) + 2 * GIB


def test_a_job_whose_largest_possible_trees_fit_no_worker_gets_a_whole_workers_memory():
    size = DataSize(train_rows=1_000_000, eval_rows=0, features=100, row_cells=100, outputs=1)
    params = {"objective": "reg:tweedie", "max_depth": 16}
    spec = TrainSpec(data={"train": "file:///a", "label": "y"}, params=params)
    demand = TrainKind().demand(spec, size)
    request = Sizer(workers(2, memory_gib=16)).request_for(demand)

    assert demand.in_memory.own > 16 * GIB
    assert (request.ranks, request.rank_memory(1), request.external_memory) == (1, 16 * GIB, False)
