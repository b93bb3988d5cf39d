"""Memory estimates grow with what uses memory, and stay small for ordinary jobs.

`make bench-memory` compares the estimates with measured peaks.
"""

import pytest

from boostyard import PredictSpec, TrainSpec
from boostyard_app.common.messages import DataSize
from boostyard_app.kinds.predict import PredictKind
from boostyard_app.kinds.train import TrainKind

MIB, GIB = 2**20, 2**30
HISTOGRAM = 28 * 256 * 16
"""The bytes of one histogram of 28 features."""


def size_of(rows, **more):
    usual = {"eval_rows": 0, "features": 28, "row_cells": 28, "outputs": 1}
    return DataSize(train_rows=rows, **usual | more)


def own_bytes(params=None, rows=1_000_000, size=None, **more):
    """Return what each rank of a train job reserves apart from its share of the rows."""
    data = {"train": "file:///a", "label": "y", "validation_fraction": 0.1}
    spec = TrainSpec(data=data, params=params or {}, **{"num_boost_round": 1, **more})
    return TrainKind().demand(spec, size_of(rows, **size or {})).in_memory.own


@pytest.mark.parametrize(
    ("params", "size", "least_bytes"),
    [
        ({"max_depth": 16}, {}, 2**16 * HISTOGRAM),
        ({"max_depth": 0, "max_leaves": 8000}, {}, 16_000 * HISTOGRAM),
        ({"max_depth": 10, "max_bin": 4096}, {}, 1023 * 16 * HISTOGRAM),
        ({}, {"bins": 2_000_000}, 63 * 2_000_000 * 16),
        ({"multi_strategy": "multi_output_tree"}, {"outputs": 200}, 63 * 200 * HISTOGRAM),
        ({}, {"pooled_rows": 50_000_000}, 50_000_000 * 40),
        ({}, {"pooled_rows": 1_000_000, "outputs": 200}, 200_000_000 * 12),
        ({}, {"model_bytes": 200 * MIB}, 2 * GIB),
    ],
)
def test_each_rank_reserves_what_it_cannot_share_with_the_others(params, size, least_bytes):
    assert own_bytes(params, size=size) > least_bytes


def test_the_trees_of_every_class_are_reserved():
    assert own_bytes(size={"outputs": 1000}, num_boost_round=100) > own_bytes() + 512 * MIB


def test_a_predict_job_reserves_room_for_its_model():
    spec = PredictSpec(model="file:///model.ubj", data={"input": "file:///a"})
    demand = PredictKind().demand(spec, size_of(10, model_bytes=200 * MIB))
    assert demand.in_memory.own > 2 * GIB


@pytest.mark.parametrize(
    "job",
    [
        {"num_boost_round": 1000},
        {"params": {"max_depth": 0, "max_leaves": 255}, "num_boost_round": 500},
        {"num_boost_round": 100_000, "early_stopping": {"rounds": 20}},
        {"params": {"max_depth": 1024}, "rows": 2000, "num_boost_round": 100},
        {"params": {"max_depth": 30}, "rows": 10_000, "size": {"objective": "binary:logistic"}},
        {
            "params": {"max_depth": 30, "min_child_weight": 500},
            "size": {"objective": "reg:squarederror"},
        },
        {"params": {"max_depth": 16, "max_cached_hist_node": 1024}},
        {"params": {"max_depth": 16, "tree_method": "exact"}},
        {"params": {"max_depth": 12, "max_bin": 65_536}, "size": {"bins": 500}},
    ],
)
def test_an_ordinary_job_fits_on_a_small_worker(job):
    assert own_bytes(**job) < 1.25 * GIB


def test_heavier_rows_allow_more_leaves():
    def reserved(params, mean_weight):
        size = {"objective": "binary:logistic", "mean_weight": mean_weight}
        return own_bytes({"max_depth": 30, **params}, rows=10_000, size=size)

    assert reserved({}, 4) == reserved({"scale_pos_weight": 4}, 1) > reserved({}, 1) + GIB
