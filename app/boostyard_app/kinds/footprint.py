"""How much memory a job's ranks will need. `make bench-memory` holds this to measured peaks."""

from boostyard_app.common.messages import DataSize
from boostyard_app.common.records import Footprint

MIB = 2**20
RANK_BYTES = 256 * MIB
PAGING_BYTES = 256 * MIB
CUDA_BYTES = 1024 * MIB
"""What CUDA, NCCL and the histograms take: on the host, and as much again on the GPU."""

HISTOGRAM_COLUMN_BYTES, HISTOGRAM_CELL_BYTES = 3 * MIB // 8, 512
READER_COLUMN_BYTES, READER_CELL_BYTES = 2 * MIB, 12
"""Every rank holds histograms and Parquet pages for every column. Few rows make them smaller."""

BINNED_CELL_BYTES = 5
PLAIN_CELL_BYTES = 24
EVAL_CELL_BYTES = 16
ROW_OUTPUT_BYTES = 40


def predicting_footprint(size: DataSize, *, on_gpu: bool) -> Footprint:
    """It streams. Only for metrics does one rank gather a few values of every row."""
    for_metrics = size.eval_rows * size.outputs * ROW_OUTPUT_BYTES
    own = RANK_BYTES + PAGING_BYTES + _reader_bytes(size) + CUDA_BYTES * on_gpu
    return Footprint(own=own + for_metrics, shared=0)


def training_footprint(
    size: DataSize, *, is_binned: bool, on_gpu: bool, external_memory: bool
) -> Footprint:
    cell_bytes = BINNED_CELL_BYTES if is_binned else PLAIN_CELL_BYTES
    for_cells = size.row_cells * (size.train_rows * cell_bytes + size.eval_rows * EVAL_CELL_BYTES)
    for_rows = (size.train_rows + size.eval_rows) * size.outputs * ROW_OUTPUT_BYTES
    histograms = min(HISTOGRAM_COLUMN_BYTES, size.train_rows * HISTOGRAM_CELL_BYTES)
    own = RANK_BYTES + _reader_bytes(size) + size.row_cells * histograms
    own += PAGING_BYTES if external_memory else 0
    resident = for_rows if external_memory else for_rows + for_cells
    if on_gpu:  # Its pages stay in host memory, external or not.
        return Footprint(own=own + CUDA_BYTES, shared=for_rows + for_cells, shared_on_gpu=resident)
    return Footprint(own=own, shared=resident)


def gpu_bytes_per_rank(footprint: Footprint, ranks: int) -> int:
    return CUDA_BYTES + footprint.shared_on_gpu // ranks


def _reader_bytes(size: DataSize) -> int:
    return size.file_columns * min(READER_COLUMN_BYTES, size.part_rows * READER_CELL_BYTES)
