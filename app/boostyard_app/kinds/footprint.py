"""Estimates of the memory that a job's ranks will need.

A cell is one value in a row of the data. `make bench-memory` compares these estimates with measured
peaks.
"""

from boostyard_app.common.messages import DataSize
from boostyard_app.common.records import Footprint

MIB = 2**20
RANK_BYTES = 256 * MIB
"""The fixed cost of a rank's process, whatever the size of its data."""
PREPARE_BYTES = 512 * MIB
"""What preparing a job reserves. Preparing streams the data, so its size does not matter."""
PAGING_BYTES = 256 * MIB
"""The extra cost of a rank that streams its data: with external memory, or when predicting."""
CUDA_BYTES = 1024 * MIB
"""The cost of CUDA, NCCL and the histograms. It is counted on the host and again on the GPU."""

HISTOGRAM_COLUMN_BYTES, HISTOGRAM_CELL_BYTES = 3 * MIB // 8, 512
"""Each rank's histograms for one column: the upper bound, and the cost per row below that bound."""
READER_COLUMN_BYTES, READER_CELL_BYTES = 2 * MIB, 12
"""Each rank's Parquet pages for one column: the upper bound, and the cost per row below it."""

BINNED_CELL_BYTES = 5
"""The cost of a training cell that is binned with the edges fixed during preparing."""
PLAIN_CELL_BYTES = 24
"""The cost of a training cell that XGBoost holds as a raw value."""
EVAL_CELL_BYTES = 16
ROW_OUTPUT_BYTES = 40
"""The cost of one row for each output or class of the model."""


def predicting_footprint(size: DataSize, *, on_gpu: bool) -> Footprint:
    """Estimate the memory of a predict job.

    Ranks stream their rows, so nothing is divided between them. The cost grows with the row count
    only when metrics are computed, because one rank then gathers a few values from every row.
    """
    metrics_bytes = size.eval_rows * size.outputs * ROW_OUTPUT_BYTES
    own_bytes = RANK_BYTES + PAGING_BYTES + _reader_bytes(size) + CUDA_BYTES * on_gpu
    return Footprint(own=own_bytes + metrics_bytes, shared=0)


def training_footprint(
    size: DataSize, *, is_binned: bool, on_gpu: bool, external_memory: bool
) -> Footprint:
    """Estimate the memory of a train job: each rank's own cost, and the data that ranks divide."""
    cell_bytes = BINNED_CELL_BYTES if is_binned else PLAIN_CELL_BYTES
    all_cells_bytes = size.row_cells * (
        size.train_rows * cell_bytes + size.eval_rows * EVAL_CELL_BYTES
    )
    all_rows_bytes = (size.train_rows + size.eval_rows) * size.outputs * ROW_OUTPUT_BYTES
    histogram_bytes = min(HISTOGRAM_COLUMN_BYTES, size.train_rows * HISTOGRAM_CELL_BYTES)
    own_bytes = RANK_BYTES + _reader_bytes(size) + size.row_cells * histogram_bytes
    own_bytes += PAGING_BYTES if external_memory else 0
    resident_bytes = all_rows_bytes if external_memory else all_rows_bytes + all_cells_bytes
    # When training on a GPU, the data's pages stay in host memory even with external memory.
    if on_gpu:
        return Footprint(
            own=own_bytes + CUDA_BYTES,
            shared=all_rows_bytes + all_cells_bytes,
            shared_on_gpu=resident_bytes,
        )
    return Footprint(own=own_bytes, shared=resident_bytes)


def gpu_bytes_per_rank(footprint: Footprint, ranks: int) -> int:
    return CUDA_BYTES + footprint.shared_on_gpu // ranks


def _reader_bytes(size: DataSize) -> int:
    """Return the memory of the Parquet pages that one rank has open while it reads."""
    return size.file_columns * min(READER_COLUMN_BYTES, size.reader_rows * READER_CELL_BYTES)
