"""Building XGBoost's `DMatrix` objects from encoded rows."""

import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from boostyard.errors import BoostyardError
from boostyard.scoring import outputs
from boostyard_workers.data.plan import Schema
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.engine import bins

CELLS_KEPT_IN_MEMORY = 1 << 22
"""How many feature values of a shard are cached in memory. The rest go to scratch files."""
PAGE_CELLS = 1 << 23
"""How many feature values are collected into each page of an external-memory matrix."""

GpuTransfer = Callable[[Any], Any]
"""A function that copies a dense array to the GPU."""


def feature_types(schema: Schema) -> list[str]:
    return outputs.feature_types(schema.features)


def set_row_info(
    matrix: xgboost.DMatrix, roles: Mapping[str, Array], queries: Array | None
) -> None:
    """Set the labels, weights and other per-row values of `matrix` from `roles`.

    For ranking data, `queries` holds the number of rows in each query.
    """
    info: dict[str, Any] = {
        role: values[:, 0] if values.shape[1] == 1 else values for role, values in roles.items()
    }
    if queries is not None and len(queries):
        info["group"] = queries
        if "weight" in info:
            # In ranking, XGBoost takes one weight per query, so use that of each query's last row.
            info["weight"] = info["weight"][np.cumsum(queries) - 1]
    matrix.set_info(**info)


class CachedShard:
    """A local copy of one rank's rows, so that they are read from storage only once.

    XGBoost takes several passes over its input to build a matrix. The first batches of features are
    kept in memory, and the rest in files under `folder`. Labels and the other roles are kept whole
    in `roles`.
    """

    def __init__(self, batches: Iterable[Rows], schema: Schema, folder: Path) -> None:
        self._folder = folder
        self._in_memory: list[Rows] = []
        self._files: list[Path] = []
        no_rows = Rows.empty(schema)
        roles = [no_rows.roles]
        cells = 0
        for rows in batches:
            roles.append(rows.roles)
            cells += rows.cells
            if cells <= CELLS_KEPT_IN_MEMORY:
                self._in_memory.append(Rows(rows.features, {}))
            else:
                folder.mkdir(parents=True, exist_ok=True)
                self._files.append(folder / str(len(self._files)))
                self._files[-1].write_bytes(Rows(rows.features, {}).dump())
        self.is_empty = len(roles) == 1
        if self.is_empty:  # XGBoost needs one batch even from a rank with no rows.
            self._in_memory.append(no_rows)
        self.roles = {role: np.concatenate([batch[role] for batch in roles]) for role in roles[0]}

    def pages(self, min_cells: float = 0) -> Iterator[Any]:
        """Yield the features in pages. Every page but the last has at least `min_cells` values."""
        pending: list[Rows] = []
        for rows in self._batches():
            pending.append(rows)
            if sum(batch.cells for batch in pending) >= min_cells:
                yield Rows.concat(pending).features
                pending = []
        if pending:
            yield Rows.concat(pending).features

    def discard(self) -> None:
        """Free the cached features, both in memory and on disk."""
        self._in_memory = []
        shutil.rmtree(self._folder, ignore_errors=True)

    def _batches(self) -> Iterator[Rows]:
        yield from self._in_memory
        for file in self._files:
            yield Rows.load(file.read_bytes())


class _PageIterator(xgboost.DataIter):
    """Feeds a cached shard to XGBoost. `cache` is the path prefix for external memory, if any."""

    def __init__(
        self, shard: CachedShard, types: list[str], cache: Path | None, to_gpu: GpuTransfer | None
    ) -> None:
        # XGBoost keeps external-memory pages in host memory for a GPU, and on disk for a CPU.
        super().__init__(cache_prefix=str(cache) if cache else None, on_host=to_gpu is not None)
        self._to_gpu = to_gpu
        self._shard = shard
        self._types = types
        self._min_cells = PAGE_CELLS if cache else 0
        self.reset()

    def reset(self) -> None:
        self._pages = self._shard.pages(self._min_cells)

    def next(self, input_data: Callable[..., None]) -> bool:
        page = next(self._pages, None)
        if page is not None:
            input_data(data=self._to_gpu(page) if self._to_gpu else page, feature_types=self._types)
        return page is not None


@dataclass(frozen=True)
class MatrixBuilder:
    """Builds the kinds of matrix that training and predicting need, for one schema."""

    schema: Schema
    params: Mapping[str, Any]
    threads: int
    cache_folder: Path | None = None
    """The folder for external-memory pages, or None to keep matrices in memory."""
    to_gpu: GpuTransfer | None = None
    """Copies pages to the GPU, so that they are binned there. None bins them on the host."""

    def reference(self, sample: Rows) -> xgboost.QuantileDMatrix:
        """Build the reference matrix that fixes the bin edges, from `bins.edge_rows`."""
        weights = sample.roles.get("weight")
        return xgboost.QuantileDMatrix(
            sample.features,
            weight=None if weights is None else weights[:, 0],
            feature_types=feature_types(self.schema),
            **self._binning_options(),
        )

    def binned(self, shard: CachedShard, edges: xgboost.QuantileDMatrix) -> xgboost.DMatrix:
        """Build a training matrix that holds only bin numbers, using the bin edges of `edges`."""
        to_gpu = None if self.schema.is_sparse or shard.is_empty else self.to_gpu
        if self.cache_folder is None or shard.is_empty:
            pages = _PageIterator(shard, feature_types(self.schema), None, to_gpu)
            return xgboost.QuantileDMatrix(pages, ref=edges, **self._binning_options())
        if self.params.get("device") == "cuda" and to_gpu is None:
            message = "External memory on a GPU needs CuPy on the worker, and data that is dense."
            raise BoostyardError("gpu_unavailable", message)
        pages = self._external_pages(shard, self.cache_folder, to_gpu)
        return xgboost.ExtMemQuantileDMatrix(pages, ref=edges, **self._binning_options())

    def raw_values(self, shard: CachedShard) -> xgboost.DMatrix:
        """Build a matrix that holds the raw feature values.

        Evaluation sets need raw values, so that their scores are those of the final model. So does
        a training set that has no shared bin edges.
        """
        if self.cache_folder:
            pages = self._external_pages(shard, self.cache_folder, to_gpu=None)
            return xgboost.DMatrix(pages, nthread=self.threads, enable_categorical=True)
        return self.from_array(next(shard.pages(min_cells=float("inf"))))

    def from_array(self, features: Any) -> xgboost.DMatrix:
        """Build an in-memory matrix of raw values from a single array of features."""
        types = feature_types(self.schema)
        return xgboost.DMatrix(
            features, feature_types=types, nthread=self.threads, enable_categorical=True
        )

    def _external_pages(
        self, shard: CachedShard, folder: Path, to_gpu: GpuTransfer | None
    ) -> _PageIterator:
        folder.mkdir(parents=True, exist_ok=True)
        return _PageIterator(shard, feature_types(self.schema), folder / uuid.uuid4().hex, to_gpu)

    def _binning_options(self) -> dict[str, Any]:
        max_bin = bins.max_bin(self.params)
        return {"max_bin": max_bin, "nthread": self.threads, "enable_categorical": True}
