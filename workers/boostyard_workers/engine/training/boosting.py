"""Loading one rank's matrices, and training and scoring a booster one round at a time."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import xgboost

from boostyard.specs import TRAIN_SET
from boostyard.views import Scores
from boostyard_app.kinds.footprint import CUDA_BYTES, ROW_OUTPUT_BYTES
from boostyard_workers.data.plan import Plan
from boostyard_workers.data.planning.shards import Shard
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.engine import cached_types, devices
from boostyard_workers.engine.group import Group
from boostyard_workers.engine.matrices import CachedShard, MatrixBuilder, set_row_info
from boostyard_workers.engine.metrics.pooling import ChunkVote
from boostyard_workers.engine.metrics.scoring import LoadedSet, Scorer
from boostyard_workers.engine.plugins import Plugins
from boostyard_workers.engine.training import reproducibility

GPU_CACHE_SHARE = 0.4
"""The share of a GPU's spare memory in which external memory caches its pages.

XGBoost's own default is about the same. It needs the rest for histograms and for pages in transit.
"""

ReferenceMatrix = xgboost.QuantileDMatrix | None
"""The reference matrix that fixes the bin edges, or None if the job has no shared edges."""


@dataclass(frozen=True)
class LoadedShard:
    """This rank's shard of a set, with the values that a pooled metric needs."""

    loaded: LoadedSet
    roles: dict[str, Array]
    query_sizes: Array | None


def reference_matrix_of(plan: Plan, edge_rows: Rows, threads: int) -> ReferenceMatrix:
    """Build the reference matrix from the rows that `bins.edge_rows` gave.

    Call this outside the rabit group, so that the edges do not depend on the number of ranks.
    """
    return MatrixBuilder(plan.data.columns, plan.params, threads).reference(edge_rows)


class Boosting:
    """One rank's loaded data sets, and the boosting steps that use them."""

    def __init__(
        self, plan: Plan, group: Group, plugins: Plugins, threads: int, on_gpu: bool
    ) -> None:
        self._plan = plan
        self._group = group
        self._plugins = plugins
        self._params: dict[str, Any] = plan.params | {
            "nthread": threads,
            "device": "cuda" if on_gpu else "cpu",
            # Preparing has already validated the parameters and warned about unused ones.
            "validate_parameters": False,
        }
        self._seeder = reproducibility.RoundSeeder(self._params, plugins.may_keep_state)
        self._sets: dict[str, LoadedSet] = {}
        has_queries = "qid" in plan.data.columns.roles
        self._scorer = Scorer(group, self._params, has_queries, plugins)

    @property
    def params(self) -> dict[str, Any]:
        """The parameters to give a booster, with only the metrics that XGBoost computes itself."""
        return self._scorer.booster_params()

    @property
    def matrices(self) -> dict[str, xgboost.DMatrix]:
        return {name: loaded.matrix for name, loaded in self._sets.items()}

    @property
    def training_rows(self) -> int:
        """The number of training rows that this rank holds."""
        return self._sets[TRAIN_SET].rows

    def load(
        self,
        scored_sets: Sequence[str],
        reference: Future[ReferenceMatrix],
        sources: InputFiles,
        scratch: Path,
        external_memory: bool,
        vote: ChunkVote,
        shards: dict[str, LoadedShard],
        wait_for_gpu: Callable[[], int],
    ) -> None:
        """Read this rank's shard of the training set and of each scored set into matrices.

        A set that is in `shards` is not read again, and one that is read is added to it. A rank on
        a GPU calls `wait_for_gpu` only after it has read a set, so that CUDA starts meanwhile. That
        function returns how many bytes of the GPU's memory the rank has reserved.
        """
        data, group = self._plan.data, self._group
        on_gpu = self._params["device"] == "cuda"
        # A rank on a GPU reserves host memory for a matrix that it keeps on the GPU instead, so its
        # dense rows fit there while it loads.
        fits_in_memory = on_gpu and not external_memory and not data.columns.is_sparse
        spool = None if fits_in_memory else scratch / "spool"

        @functools.cache
        def builder() -> MatrixBuilder:
            cache = scratch / "pages" if external_memory else None
            on_host = MatrixBuilder(data.columns, self._params, self._params["nthread"], cache)
            if not on_gpu:
                return on_host
            gpu_bytes = wait_for_gpu()
            cache_bytes = self._start_paging_on_gpu(gpu_bytes) if external_memory else 0
            return replace(on_host, cupy=devices.load_cupy(), gpu_cache_bytes=cache_bytes)

        def read(name: str) -> LoadedShard:
            shard = Shard(data, name, group.rank, group.size, sources)
            cached = CachedShard(shard, data.columns, spool)
            if name == TRAIN_SET and (edges := reference.result()) is not None:
                matrix = builder().binned(cached, edges)
            else:
                matrix = builder().raw_values(cached)
            if name == TRAIN_SET:
                # Building a matrix is a collective call, so every rank that votes has done so.
                group.gathers_in_chunks, self._scorer.gathers_once = vote.count()
            set_row_info(matrix, cached.roles, shard.query_sizes)
            cached.discard()
            print(f"Loaded {shard.rows:,} of the {shard.set_rows:,} rows of {name!r}.")
            loaded = LoadedSet(matrix, shard.first, shard.rows, shard.set_rows)
            return LoadedShard(loaded, cached.roles, shard.query_sizes)

        vote.cast()
        for name in dict.fromkeys([TRAIN_SET, *scored_sets]):
            if name in shards:
                print(f"Reused the {shards[name].loaded.rows:,} rows of {name!r}.")
            shard = shards[name] = shards.get(name) or read(name)
            self._sets[name] = shard.loaded
            if name in scored_sets:
                self._scorer.add_set(name, shard.loaded, shard.roles, shard.query_sizes)

    def begin(
        self, init_model: xgboost.Booster | None, restored: xgboost.Booster | None
    ) -> xgboost.Booster:
        """Return the booster to train, continuing from the checkpoint `restored` or `init_model`.

        The checkpoint takes precedence. If both are None, the booster is new.
        """
        is_approx = self._params.get("tree_method") == "approx"
        if restored is not None and is_approx and not self._plugins.train_loop:
            # For some objectives, `approx` bins the matrix once, using the first round's gradients.
            # Replay that round on a throwaway booster, so that a restarted job gets the same bins.
            warm_up = self._new_booster(init_model)
            self.update(warm_up, warm_up.num_boosted_rounds())
        return self._new_booster(init_model if restored is None else restored)

    def update(self, booster: xgboost.Booster, rounds_done: int) -> None:
        """Train one more round, with the objective plugin's gradients if the job has one."""
        self._seeder.seed(booster, rounds_done)
        matrix = self._sets[TRAIN_SET].matrix
        if not (plugin := self._plugins.objective):
            booster.update(matrix, rounds_done)
            return
        with plugin.wrapping_errors():
            booster.update(
                matrix,
                rounds_done,
                lambda margins, _: plugin(margins, matrix, self._plugins.config),
            )

    def score(self, booster: xgboost.Booster) -> Scores:
        return self._scorer.score(booster, self._plan.outputs)

    def _start_paging_on_gpu(self, gpu_bytes: int) -> int:
        """Prepare the GPU for external memory, and return how many bytes it can cache."""
        free_bytes = max(0, gpu_bytes - CUDA_BYTES)
        devices.use_memory_pool(keep_bytes=free_bytes)
        # Gradients, labels and predictions stay on the GPU, whatever is paged.
        rows = sum(row_set.rows for row_set in self._plan.data.sets.values()) / self._group.size
        spare_bytes = free_bytes - rows * self._plan.outputs * ROW_OUTPUT_BYTES
        return int(max(0, spare_bytes) * GPU_CACHE_SHARE)

    def _new_booster(self, start_from: xgboost.Booster | None) -> xgboost.Booster:
        # A saved model does not keep its training parameters, so all of them are passed again.
        model = start_from.save_raw() if start_from is not None else None
        return cached_types.Booster(self.params, list(self.matrices.values()), model)
