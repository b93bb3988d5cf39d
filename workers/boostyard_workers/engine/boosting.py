"""One rank's matrices and booster, a round at a time."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import xgboost

from boostyard.specs import TRAIN_SET
from boostyard.views import Scores
from boostyard_workers.data.plan import Plan
from boostyard_workers.data.rows import Rows
from boostyard_workers.data.shards import Shard
from boostyard_workers.data.sources import Sources
from boostyard_workers.engine import devices, repeatability
from boostyard_workers.engine.group import Group
from boostyard_workers.engine.matrices import MatrixMaker, Spool, describe_rows
from boostyard_workers.engine.scoring import LoadedSet, Scorer


class Boosting:
    def __init__(self, plan: Plan, group: Group, threads: int, on_gpu: bool) -> None:
        self._plan = plan
        self._group = group
        self._params: dict[str, Any] = plan.params | {
            "nthread": threads,
            "device": "cuda" if on_gpu else "cpu",
            "validate_parameters": False,  # Preparing has, and has warned.
        }
        self._reseeds = repeatability.draws_random_numbers(self._params)
        self._sets: dict[str, LoadedSet] = {}
        has_queries = "qid" in plan.data.columns.roles
        self._scorer = Scorer(group, self._params, has_queries)

    @property
    def training_rows(self) -> int:
        return self._sets[TRAIN_SET].rows

    def load(
        self, scored_sets: Sequence[str], sources: Sources, scratch: Path, external_memory: bool
    ) -> None:
        data, group = self._plan.data, self._group
        cache = scratch / "pages" if external_memory else None
        upload = devices.uploader() if self._params["device"] == "cuda" else None
        maker = MatrixMaker(data.columns, self._params, self._params["nthread"], cache, upload)
        for name in dict.fromkeys([TRAIN_SET, *scored_sets]):
            shard = Shard(data, name, group.rank, group.size, sources)
            spool = Spool(shard, data.columns, scratch / "spool")
            if name == TRAIN_SET and self._plan.bin_edges:
                edge_rows = Rows.load(sources.store.get(self._plan.bin_edges))
                edges = group.outside(functools.partial(maker.bin_edges, edge_rows)).result()
                matrix = maker.binned(spool, edges)
            else:
                matrix = maker.plain(spool)
            describe_rows(matrix, spool.roles, shard.query_sizes)
            self._sets[name] = LoadedSet(matrix, shard.first, shard.rows, shard.set_rows)
            if name in scored_sets:
                self._scorer.add_set(name, self._sets[name], spool.roles, shard.query_sizes)
            spool.discard()
            print(f"Loaded {shard.rows:,} of the {shard.set_rows:,} rows of {name!r}.")

    def begin(self, earlier: xgboost.Booster | None) -> xgboost.Booster:
        if earlier is not None and self._params.get("tree_method") == "approx":
            # For some objectives approx keeps the bins that the first round's gradients gave.
            self._update(self._new_booster(None), 0)
        return self._new_booster(earlier)

    def boost(self, booster: xgboost.Booster, done: int) -> Scores:
        self._update(booster, done)
        return self._scorer.score(booster, self._plan.outputs)

    def _new_booster(self, earlier: xgboost.Booster | None) -> xgboost.Booster:
        matrices = [each.matrix for each in self._sets.values()]
        # A loaded model has default parameters, so all are given again.
        model = earlier.save_raw() if earlier is not None else None
        return xgboost.Booster(self._scorer.booster_params(), matrices, model)

    def _update(self, booster: xgboost.Booster, done: int) -> None:
        if self._reseeds:
            repeatability.seed_round(booster, self._params.get("seed", 0), done)
        booster.update(self._sets[TRAIN_SET].matrix, done)
