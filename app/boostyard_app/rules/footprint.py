"""How much memory a job's ranks will need. `make bench-memory` holds this to measured peaks."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from boostyard import params as xgboost_params
from boostyard_app.messages import DataSize

RANK_BYTES = 256 * 2**20
PAGING_BYTES = 256 * 2**20
BINNED_CELL_BYTES = 5
PLAIN_CELL_BYTES = 24
EVAL_CELL_BYTES = 16
ROW_OUTPUT_BYTES = 40


class Footprint(BaseModel):
    own: int
    """What each rank needs, however many there are."""
    shared: int
    """What is divided between the ranks."""

    def per_rank(self, ranks: int) -> int:
        return self.own + self.shared // ranks


def footprint_of(size: DataSize, params: Mapping[str, Any], *, external_memory: bool) -> Footprint:
    for_rows = (size.train_rows + size.eval_rows) * size.outputs * ROW_OUTPUT_BYTES
    if external_memory:
        return Footprint(own=RANK_BYTES + PAGING_BYTES, shared=for_rows)
    cell_bytes = BINNED_CELL_BYTES if xgboost_params.uses_shared_bins(params) else PLAIN_CELL_BYTES
    for_cells = size.row_cells * (size.train_rows * cell_bytes + size.eval_rows * EVAL_CELL_BYTES)
    return Footprint(own=RANK_BYTES, shared=for_rows + for_cells)
