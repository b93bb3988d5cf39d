"""Estimates of the memory that a job's ranks will need.

A cell is one value in a row of the data. `make bench-memory` compares these estimates with measured
peaks.
"""

from collections.abc import Mapping
from typing import Any, Literal

from boostyard import params as xgboost_params
from boostyard.specs import TrainSpec
from boostyard_app.common.messages import DataSize
from boostyard_app.common.records import Footprint
from boostyard_app.kinds.tree_sizes import tree_sizes

MIB = 2**20
RANK_BYTES = 256 * MIB
"""The fixed cost of a rank's process, whatever the size of its data."""
PREPARE_BYTES = 512 * MIB
"""What preparing a job reserves. Preparing streams the data, so its size does not matter."""
PREPARE_READER_BYTES = 192 * MIB
"""The part of `PREPARE_BYTES` that open Parquet columns may take."""
PAGING_BYTES = 256 * MIB
"""The extra cost of a rank that streams its data: with external memory, or when predicting."""
CUDA_BYTES = 1024 * MIB
"""The cost of CUDA and NCCL. It is counted on the host and again on the GPU."""

DEFAULT_MAX_BIN = 256
BIN_BYTES = 16
"""The cost of one bin in one histogram."""
DEFAULT_CACHED_HISTOGRAMS, HISTOGRAMS_PER_STEP = 1 << 16, 512
"""XGBoost's default `max_cached_hist_node`, and the most that it builds whatever that is set to.

Boostyard does not lower the limit, because the limit can change the model.
"""
GPU_CACHED_HISTOGRAMS, GPU_HISTOGRAMS_PER_STEP = 1 << 12, 1024
"""The same default on a GPU, and how many more histograms one step may build there."""
SPARE_HISTOGRAMS = 32
"""An allowance for each thread's own histogram, and for finding the bin edges."""
SKETCH_HISTOGRAMS = 128
"""The cost of XGBoost's quantile sketch of all the rows, expressed as a number of histograms."""
READER_COLUMN_BYTES, READER_CELL_BYTES = 2 * MIB, 12
"""Each rank's Parquet pages for one column: the upper bound, and the cost per row below it."""

BINNED_CELL_BYTES = 5
"""The cost of a training cell that is binned with the edges fixed during preparing."""
PLAIN_CELL_BYTES = 24
"""The cost of a training cell that XGBoost holds as a raw value."""
WIDE_BIN_CELL_BYTES = 2
"""The extra cost of a training cell if its bin number does not fit in one byte."""
EVAL_CELL_BYTES = 16
ROW_OUTPUT_BYTES = 40
"""The cost of one row for each output or class of the model."""
POOLED_ROW_BYTES, POOLED_OUTPUT_BYTES = 40, 16
"""Rank 0's cost of a row that it gathers for a metric, and of each of that row's outputs."""

TREE_BYTES, NODE_BYTES, NODE_OUTPUT_BYTES = 8192, 512, 64
"""The cost of a tree, of a node, and of each output of a node, while rank 0 writes a checkpoint."""
MAX_ROUNDS_COUNTED, MAX_NODES_BYTES = 1000, 2048 * MIB
"""Limits on the estimate of a model's size.

Trees shrink as a model converges, and a job that asks for very many rounds is usually stopped long
before them. Without these limits, such a job would fit on no worker.
"""
MODEL_FILE_BYTES = 32
"""The cost of reading an input model, for each byte of its file."""
GPU_MODEL_FILE_BYTES = 4
"""The cost of that model on a GPU, which holds only its nodes."""
AVERAGED_FILE_BYTES = 24
"""The cost of averaging with a model and writing the result, for each byte of its UBJSON file."""
SAMPLE_ROWS, SAMPLE_CELLS = 1 << 18, 1 << 24
"""The most rows, and about the most cells, of the sample that gives the bin edges."""
SAMPLE_CELL_BYTES = 12
"""The cost of a sampled cell while a rank reads the sample and picks its training rows."""
KEPT_CELLS = 1 << 23
"""How many cells of a sweep's other folds a process keeps, besides those of the fold in use."""
STATISTICS_BYTES = 384 * MIB
"""The cost of computing a report's statistics, which stream the rows through the scratch folder."""


def predicting_footprint(size: DataSize, *, on_gpu: bool) -> Footprint:
    """Estimate the memory of a predict job.

    Ranks stream their rows, so nothing is divided between them. The cost grows with the row count
    only when metrics are computed, because one rank then gathers a few values from every row.
    """
    metrics_bytes = size.eval_rows * size.outputs * ROW_OUTPUT_BYTES
    own_bytes = RANK_BYTES + PAGING_BYTES + _reader_bytes(size) + CUDA_BYTES * on_gpu
    own_bytes += size.model_bytes * MODEL_FILE_BYTES
    gpu_bytes = (PAGING_BYTES + size.model_bytes * GPU_MODEL_FILE_BYTES) * on_gpu
    return Footprint(own=own_bytes + metrics_bytes, shared=0, own_on_gpu=gpu_bytes)


def evaluating_footprint(size: DataSize, *, on_gpu: bool) -> Footprint:
    """Estimate the memory of an evaluate job, which does not grow with the row count."""
    scoring = predicting_footprint(size.model_copy(update={"eval_rows": 0}), on_gpu=on_gpu)
    return scoring.model_copy(update={"own": scoring.own + STATISTICS_BYTES})


def training_footprint(spec: TrainSpec, size: DataSize, *, external_memory: bool) -> Footprint:
    """Estimate the memory of a train job: each rank's own cost, and the data that ranks divide.

    All the ranks of a gang reserve the same amount, so `own` includes what only rank 0 needs.
    """
    params, on_gpu = xgboost_params.canonical(spec.params), spec.resources.gpus_per_rank > 0
    cell_bytes = BINNED_CELL_BYTES if spec.shares_bins() else PLAIN_CELL_BYTES
    cell_bytes += WIDE_BIN_CELL_BYTES * (params.get("max_bin", 0) > DEFAULT_MAX_BIN)
    all_cells_bytes = size.row_cells * (
        size.train_rows * cell_bytes + size.eval_rows * EVAL_CELL_BYTES
    )
    all_rows_bytes = (size.train_rows + size.eval_rows) * size.outputs * ROW_OUTPUT_BYTES
    tree_bytes = _histogram_bytes(spec, params, size, "cpu")
    tree_bytes += _model_bytes(params, size, spec.num_boost_round)
    own_bytes = RANK_BYTES + _reader_bytes(size) + tree_bytes
    own_bytes += size.pooled_rows * (POOLED_ROW_BYTES + size.outputs * POOLED_OUTPUT_BYTES)
    own_bytes += PAGING_BYTES if external_memory else 0
    resident_bytes = all_rows_bytes if external_memory else all_rows_bytes + all_cells_bytes
    # When training on a GPU, the data's pages stay in host memory even with external memory.
    if on_gpu:
        return Footprint(
            own=own_bytes + CUDA_BYTES,
            shared=all_rows_bytes + all_cells_bytes,
            shared_on_gpu=resident_bytes,
            own_on_gpu=_histogram_bytes(spec, params, size, "cuda"),
            worst_case=tree_bytes,
        )
    return Footprint(own=own_bytes, shared=resident_bytes, worst_case=tree_bytes)


def deferred_plan_bytes(size: DataSize, folds: int) -> int:
    """Return what a trial's rank needs to plan its own job, and to keep other folds' matrices."""
    rows = size.train_rows + size.eval_rows
    sampled_cells = min(SAMPLE_CELLS, min(rows, SAMPLE_ROWS) * size.row_cells)
    return sampled_cells * SAMPLE_CELL_BYTES + kept_folds_bytes(size, folds)


def kept_folds_bytes(size: DataSize, folds: int) -> int:
    """Return the memory of other folds' matrices, which a trial's process keeps on its device."""
    cells = (folds - 1) * (size.train_rows + size.eval_rows) * size.row_cells
    return min(KEPT_CELLS, cells) * EVAL_CELL_BYTES


def gpu_bytes_per_rank(footprint: Footprint, ranks: int) -> int:
    return CUDA_BYTES + footprint.own_on_gpu + footprint.shared_on_gpu // ranks


def reader_column_bytes(group_rows: int) -> int:
    """Return the memory of one open column of a Parquet row group with this many rows."""
    return min(READER_COLUMN_BYTES, group_rows * READER_CELL_BYTES)


def _reader_bytes(size: DataSize) -> int:
    """Return the memory of the Parquet pages that one rank has open while it reads."""
    return size.file_columns * reader_column_bytes(size.reader_rows)


def _histogram_bytes(
    spec: TrainSpec, params: Mapping[str, Any], size: DataSize, device: Literal["cpu", "cuda"]
) -> int:
    """Return the memory on `device` of one rank's histograms, which cover the group's trees."""
    if params.get("booster") == "gblinear" or params.get("tree_method") == "exact":
        return 0
    bins = size.bins or size.row_cells * min(
        params.get("max_bin", DEFAULT_MAX_BIN), size.train_rows
    )
    histograms = SPARE_HISTOGRAMS + SKETCH_HISTOGRAMS * (not spec.shares_bins())
    if device == "cuda":
        trees = tree_sizes(params, size)
        limit = params.get("max_cached_hist_node", GPU_CACHED_HISTOGRAMS) + GPU_HISTOGRAMS_PER_STEP
        # The cache grows by doubling, so it can be twice as large as its contents.
        histograms += 2 * min(trees.histograms_per_tree, limit) * trees.outputs_per_tree
    elif not spec.resources.gpus_per_rank:
        trees = tree_sizes(params, size)
        limit = params.get("max_cached_hist_node", DEFAULT_CACHED_HISTOGRAMS)
        cached = min(trees.histograms_per_tree, max(limit, HISTOGRAMS_PER_STEP))
        # The allreduce of one step's histograms needs a buffer for a part of them.
        buffered = min(cached, HISTOGRAMS_PER_STEP) // 2
        histograms += (cached + buffered) * trees.outputs_per_tree
    return int(bins * BIN_BYTES * histograms)


def _model_bytes(params: Mapping[str, Any], size: DataSize, rounds: int) -> int:
    """Return the memory of the model, and of the copies that are made to read and to write it."""
    input_bytes = size.model_bytes * MODEL_FILE_BYTES + size.averaged_bytes * AVERAGED_FILE_BYTES
    if params.get("booster") == "gblinear":
        return input_bytes + size.features * size.outputs * NODE_OUTPUT_BYTES
    trees, rounds = tree_sizes(params, size), min(rounds, MAX_ROUNDS_COUNTED)
    node_bytes = NODE_BYTES + trees.outputs_per_tree * NODE_OUTPUT_BYTES
    nodes_bytes = min(rounds * trees.nodes_per_round * node_bytes, MAX_NODES_BYTES)
    return input_bytes + rounds * trees.trees_per_round * TREE_BYTES + nodes_bytes
