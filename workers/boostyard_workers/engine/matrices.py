"""XGBoost's matrices, built from encoded rows."""

import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from boostyard.errors import BoostyardError
from boostyard_workers.data.plan import Schema
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.engine import bins

CELLS_KEPT_IN_MEMORY = 1 << 22
PAGE_CELLS = 1 << 23

GpuTransfer = Callable[[Any], Any]


def feature_types(schema: Schema) -> list[str]:
    columns = schema.column_of_each_feature()
    return ["float" if column.categories is None else "c" for column in columns]


def set_row_info(
    matrix: xgboost.DMatrix, roles: Mapping[str, Array], queries: Array | None
) -> None:
    """Give a matrix its labels, weights and the like. `queries` are the sizes of its queries."""
    info: dict[str, Any] = {
        role: values[:, 0] if values.shape[1] == 1 else values for role, values in roles.items()
    }
    if queries is not None and len(queries):
        info["group"] = queries
        if "weight" in info:
            info["weight"] = info["weight"][np.cumsum(queries) - 1]
    matrix.set_info(**info)


class CachedShard:
    """A shard, read once. XGBoost takes several passes, and those come from memory or scratch."""

    def __init__(self, batches: Iterable[Rows], schema: Schema, folder: Path) -> None:
        self._folder = folder
        self._kept: list[Rows] = []
        self._files: list[Path] = []
        nothing = Rows.empty(schema)
        roles = [nothing.roles]
        cells = 0
        for rows in batches:
            roles.append(rows.roles)
            cells += rows.cells
            if cells <= CELLS_KEPT_IN_MEMORY:
                self._kept.append(Rows(rows.features, {}))
            else:
                folder.mkdir(parents=True, exist_ok=True)
                self._files.append(folder / str(len(self._files)))
                self._files[-1].write_bytes(Rows(rows.features, {}).dump())
        self.is_empty = len(roles) == 1
        if self.is_empty:  # XGBoost needs one batch even from a rank with no rows.
            self._kept.append(nothing)
        self.roles = {role: np.concatenate([each[role] for each in roles]) for role in roles[0]}

    def pages(self, least_cells: float = 0) -> Iterator[Any]:
        pending: list[Rows] = []
        for rows in self._all():
            pending.append(rows)
            if sum(each.cells for each in pending) >= least_cells:
                yield Rows.concat(pending).features
                pending = []
        if pending:
            yield Rows.concat(pending).features

    def discard(self) -> None:
        self._kept = []
        shutil.rmtree(self._folder, ignore_errors=True)

    def _all(self) -> Iterator[Rows]:
        yield from self._kept
        for file in self._files:
            yield Rows.load(file.read_bytes())


class _Pages(xgboost.DataIter):
    def __init__(
        self, spool: CachedShard, types: list[str], cache: Path | None, upload: GpuTransfer | None
    ) -> None:
        # A GPU pages from host memory, and a CPU from disk.
        super().__init__(cache_prefix=str(cache) if cache else None, on_host=upload is not None)
        self._upload = upload
        self._spool = spool
        self._types = types
        self._least_cells = PAGE_CELLS if cache else 0
        self.reset()

    def reset(self) -> None:
        self._pages = self._spool.pages(self._least_cells)

    def next(self, input_data: Callable[..., None]) -> bool:
        page = next(self._pages, None)
        if page is not None:
            input_data(data=self._upload(page) if self._upload else page, feature_types=self._types)
        return page is not None


@dataclass(frozen=True)
class MatrixBuilder:
    schema: Schema
    params: Mapping[str, Any]
    threads: int
    cache_folder: Path | None = None
    """Set for external memory."""
    upload: GpuTransfer | None = None
    """Set to build on the GPU."""

    def bin_edges(self, sample: Rows) -> xgboost.QuantileDMatrix:
        weights = sample.roles.get("weight")
        return xgboost.QuantileDMatrix(
            sample.features,
            weight=None if weights is None else weights[:, 0],
            feature_types=feature_types(self.schema),
            **self._binning(),
        )

    def binned(self, spool: CachedShard, edges: xgboost.QuantileDMatrix) -> xgboost.DMatrix:
        upload = None if self.schema.is_sparse or spool.is_empty else self.upload
        if self.cache_folder is None or spool.is_empty:
            pages = _Pages(spool, feature_types(self.schema), None, upload)
            return xgboost.QuantileDMatrix(pages, ref=edges, **self._binning())
        if self.params.get("device") == "cuda" and upload is None:
            message = "External memory on a GPU needs CuPy on the worker, and data that is dense."
            raise BoostyardError("gpu_unavailable", message)
        pages = self._cached_pages(spool, self.cache_folder, upload)
        return xgboost.ExtMemQuantileDMatrix(pages, ref=edges, **self._binning())

    def plain(self, spool: CachedShard) -> xgboost.DMatrix:
        """With the values themselves, so that scores are those of the delivered model."""
        if self.cache_folder:
            pages = self._cached_pages(spool, self.cache_folder, upload=None)
            return xgboost.DMatrix(pages, nthread=self.threads, enable_categorical=True)
        return self.whole(next(spool.pages(least_cells=float("inf"))))

    def whole(self, features: Any) -> xgboost.DMatrix:
        types = feature_types(self.schema)
        return xgboost.DMatrix(
            features, feature_types=types, nthread=self.threads, enable_categorical=True
        )

    def _cached_pages(self, spool: CachedShard, folder: Path, upload: GpuTransfer | None) -> _Pages:
        folder.mkdir(parents=True, exist_ok=True)
        return _Pages(spool, feature_types(self.schema), folder / uuid.uuid4().hex, upload)

    def _binning(self) -> dict[str, Any]:
        max_bin = bins.max_bin(self.params)
        return {"max_bin": max_bin, "nthread": self.threads, "enable_categorical": True}
