"""One rank's matrices and booster, a round at a time."""

from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import xgboost

from boostyard.specs import TRAIN_SET
from boostyard.views import Scores
from boostyard_workers.data.plan import Plan
from boostyard_workers.data.planning.shards import Shard
from boostyard_workers.data.rows import Rows
from boostyard_workers.data.sources.source_files import Sources
from boostyard_workers.data.sources.store import Store
from boostyard_workers.engine import devices
from boostyard_workers.engine.group import Group
from boostyard_workers.engine.matrices import CachedShard, MatrixBuilder, set_row_info
from boostyard_workers.engine.metrics.scoring import LoadedSet, Scorer
from boostyard_workers.engine.plugins import Plugins
from boostyard_workers.engine.training import reproducibility

BinEdges = xgboost.QuantileDMatrix | None


def bin_edges_of(plan: Plan, store: Store, threads: int) -> BinEdges:
    """Call it outside the group, so that every rank gets the same."""
    if plan.bin_edges is None:
        return None
    maker = MatrixBuilder(plan.data.columns, plan.params, threads)
    return maker.bin_edges(Rows.load(store.get(plan.bin_edges)))


class Boosting:
    def __init__(
        self, plan: Plan, group: Group, plugins: Plugins, threads: int, on_gpu: bool
    ) -> None:
        self._plan = plan
        self._group = group
        self._plugins = plugins
        self._params: dict[str, Any] = plan.params | {
            "nthread": threads,
            "device": "cuda" if on_gpu else "cpu",
            "validate_parameters": False,  # Preparing has, and has warned.
        }
        self._reseeds = reproducibility.draws_random_numbers(self._params)
        self._sets: dict[str, LoadedSet] = {}
        has_queries = "qid" in plan.data.columns.roles
        self._scorer = Scorer(group, self._params, has_queries, plugins)

    @property
    def params(self) -> dict[str, Any]:
        return self._scorer.booster_params()

    @property
    def matrices(self) -> dict[str, xgboost.DMatrix]:
        return {name: each.matrix for name, each in self._sets.items()}

    @property
    def training_rows(self) -> int:
        return self._sets[TRAIN_SET].rows

    def load(
        self,
        scored_sets: Sequence[str],
        bin_edges: Future[BinEdges],
        sources: Sources,
        scratch: Path,
        external_memory: bool,
    ) -> None:
        data, group = self._plan.data, self._group
        cache = scratch / "pages" if external_memory else None
        upload = devices.gpu_transfer() if self._params["device"] == "cuda" else None
        maker = MatrixBuilder(data.columns, self._params, self._params["nthread"], cache, upload)
        for name in dict.fromkeys([TRAIN_SET, *scored_sets]):
            shard = Shard(data, name, group.rank, group.size, sources)
            spool = CachedShard(shard, data.columns, scratch / "spool")
            if name == TRAIN_SET and (edges := bin_edges.result()) is not None:
                matrix = maker.binned(spool, edges)
            else:
                matrix = maker.plain(spool)
            set_row_info(matrix, spool.roles, shard.query_sizes)
            self._sets[name] = LoadedSet(matrix, shard.first, shard.rows, shard.set_rows)
            if name in scored_sets:
                self._scorer.add_set(name, self._sets[name], spool.roles, shard.query_sizes)
            spool.discard()
            print(f"Loaded {shard.rows:,} of the {shard.set_rows:,} rows of {name!r}.")

    def begin(
        self, first: xgboost.Booster | None, restored: xgboost.Booster | None
    ) -> xgboost.Booster:
        """`first` is the job's `init_model`, and `restored` its checkpoint."""
        is_approx = self._params.get("tree_method") == "approx"
        if restored is not None and is_approx and not self._plugins.train_loop:
            # For some objectives approx keeps the bins that the first round's gradients gave.
            trial = self._new_booster(first)
            self.update(trial, trial.num_boosted_rounds())
        return self._new_booster(first if restored is None else restored)

    def update(self, booster: xgboost.Booster, done: int) -> None:
        if self._reseeds:
            reproducibility.seed_round(booster, self._params.get("seed", 0), done)
        matrix = self._sets[TRAIN_SET].matrix
        if not (plugin := self._plugins.objective):
            booster.update(matrix, done)
            return
        with plugin.wrapping_errors():
            booster.update(
                matrix, done, lambda margins, _: plugin(margins, matrix, self._plugins.config)
            )

    def score(self, booster: xgboost.Booster) -> Scores:
        return self._scorer.score(booster, self._plan.outputs)

    def _new_booster(self, earlier: xgboost.Booster | None) -> xgboost.Booster:
        # A loaded model has default parameters, so all are given again.
        model = earlier.save_raw() if earlier is not None else None
        return xgboost.Booster(self.params, list(self.matrices.values()), model)
