"""Building XGBoost's `DMatrix` objects from encoded rows."""

import math
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xgboost
from xgboost import collective

from boostyard.errors import BoostyardError
from boostyard.scoring import outputs
from boostyard_workers.data.plan import Schema
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.engine import bins, cached_types

CELLS_KEPT_IN_MEMORY = 1 << 22
"""How many feature values of a shard are cached in memory. The rest go to scratch files."""
PAGE_CELLS = 1 << 23
"""How many feature values are collected into each page of an external-memory matrix."""
GPU_PAGE_CELLS = 1 << 20
"""The fewest feature values to copy to the GPU at a time, because each page has a fixed cost."""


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
    kept in memory, and the rest in files under `folder`. Without a folder, all are kept in memory.
    Labels and the other roles are kept whole in `roles`.
    """

    def __init__(self, batches: Iterable[Rows], schema: Schema, folder: Path | None) -> None:
        self._folder = folder
        self._in_memory: list[Rows] = []
        self._files: list[Path] = []
        no_rows = Rows.empty(schema)
        roles = [no_rows.roles]
        self.cells = 0
        for rows in batches:
            roles.append(rows.roles)
            self.cells += rows.cells
            if folder is None or self.cells <= CELLS_KEPT_IN_MEMORY:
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
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _batches(self) -> Iterator[Rows]:
        yield from self._in_memory
        for file in self._files:
            yield Rows.load(file.read_bytes())


class _PageIterator(xgboost.DataIter):
    """Feeds pages to XGBoost, and calls `pages` again for each of its passes.

    `options` are those of `DataIter`.
    """

    def __init__(self, pages: Callable[[], Iterable[Any]], schema: Schema, **options: Any) -> None:
        super().__init__(**options)
        self._all_pages = pages
        self._types = feature_types(schema)
        self.reset()

    def reset(self) -> None:
        self._pages = iter(self._all_pages())

    def next(self, input_data: Callable[..., None]) -> bool:
        page = next(self._pages, None)
        if page is not None:
            input_data(data=page, feature_types=self._types)
        return page is not None


@dataclass(frozen=True)
class MatrixBuilder:
    """Builds the kinds of matrix that training and predicting need, for one schema."""

    schema: Schema
    params: Mapping[str, Any]
    threads: int
    cache_folder: Path | None = None
    """The folder for external-memory pages, or None to keep matrices in memory."""
    cupy: Any | None = None
    """The module `cupy`, to build matrices on the GPU. None builds them on the host."""
    gpu_cache_bytes: int = 0
    """How much of an external-memory matrix may stay on the GPU. The rest is in host memory."""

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
        cupy, options = self._cupy_for(shard), {"ref": edges, **self._binning_options()}
        if self.cache_folder is None or shard.is_empty:
            # The pages stay on the GPU for both of XGBoost's passes.
            uploaded = _uploaded(shard, cupy) if cupy else []
            pages = _PageIterator(lambda: uploaded or shard.pages(), self.schema)
            matrix = cached_types.QuantileDMatrix(pages, **options)
            # XGBoost's callbacks keep the iterator alive, but training needs the pages' memory.
            uploaded.clear()
            return matrix
        if cupy:
            # Left to itself, XGBoost takes a matrix that has a `ref` for an evaluation set, and
            # caches none of it on the GPU.
            bits = math.ceil(math.log2(bins.max_bin(self.params) + 1))
            binned_bytes = shard.cells * bits / 8
            options["cache_host_ratio"] = max(0, 1 - self.gpu_cache_bytes / binned_bytes)
        elif self.params.get("device") == "cuda":
            message = "External memory on a GPU needs CuPy on the worker, and data that is dense."
            raise BoostyardError("gpu_unavailable", message)
        pages = self._external_pages(shard, self.cache_folder, cupy)
        return cached_types.ExtMemQuantileDMatrix(pages, **options)

    def raw_values(self, shard: CachedShard) -> xgboost.DMatrix:
        """Build a matrix that holds the raw feature values.

        Evaluation sets need raw values, so that their scores are those of the final model: a binned
        value beyond the training set's range can take the other branch of a split. A training set
        that has no shared bin edges needs raw values too.
        """
        if self.cache_folder:
            pages = self._external_pages(shard, self.cache_folder, cupy=None)
            return cached_types.DMatrix(pages, nthread=self.threads, enable_categorical=True)
        # XGBoost makes one more collective call for a matrix from the host than from a GPU, and a
        # peer may have to use the host: it may have no rows, or no CuPy.
        if (cupy := self._cupy_for(shard)) and not collective.is_distributed():
            return self.from_array(cupy.concatenate(_uploaded(shard, cupy)))
        return self.from_array(next(shard.pages(min_cells=float("inf"))))

    def from_array(self, features: Any) -> xgboost.DMatrix:
        """Build an in-memory matrix of raw values from a single array of features."""
        types = feature_types(self.schema)
        return cached_types.DMatrix(
            features, feature_types=types, nthread=self.threads, enable_categorical=True
        )

    def _cupy_for(self, shard: CachedShard) -> Any | None:
        """Return `cupy` if XGBoost can take the shard on the GPU. It takes no sparse rows there."""
        return None if self.schema.is_sparse or shard.is_empty else self.cupy

    def _external_pages(self, shard: CachedShard, folder: Path, cupy: Any | None) -> _PageIterator:
        def pages() -> Iterator[Any]:
            return map(cupy.asarray, shard.pages(PAGE_CELLS)) if cupy else shard.pages(PAGE_CELLS)

        folder.mkdir(parents=True, exist_ok=True)
        # XGBoost keeps external-memory pages in host memory for a GPU, and on disk for a CPU.
        prefix = str(folder / uuid.uuid4().hex)
        return _PageIterator(pages, self.schema, cache_prefix=prefix, on_host=cupy is not None)

    def _binning_options(self) -> dict[str, Any]:
        max_bin = bins.max_bin(self.params)
        return {"max_bin": max_bin, "nthread": self.threads, "enable_categorical": True}


def _uploaded(shard: CachedShard, cupy: Any) -> list[Any]:
    return [cupy.asarray(page) for page in shard.pages(GPU_PAGE_CELLS)]
