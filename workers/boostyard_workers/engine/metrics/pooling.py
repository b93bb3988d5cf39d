"""Which metrics are pooled, and how the ranks of a group agree on the way to gather their rows.

A metric is pooled if rank 0 must compute it by itself, from the margins of the whole set.
"""

from typing import Any

from pyarrow.fs import FileType

from boostyard.params import CLASS_METRICS, RANKING_METRICS, family_of
from boostyard.specs import TrainSpec
from boostyard_app.storage.objects import filesystem_of
from boostyard_workers.data.plan import Plan
from boostyard_workers.data.sources.store import Store
from boostyard_workers.engine.group import CHUNK_VALUES, Group

NON_ADDITIVE = ("auc", "aucpr", *RANKING_METRICS)
"""Metrics that XGBoost cannot combine across ranks unless the data has queries.

XGBoost reports the mean of the ranks' values, which differs from the value for the whole set.
"""


def is_pooled(metric: str, has_queries: bool) -> bool:
    """Return whether a group of several ranks pools `metric`."""
    return metric in CLASS_METRICS or (family_of(metric) in NON_ADDITIVE and not has_queries)


def pooled_rows(spec: TrainSpec, plan: Plan) -> int:
    """Return the most rows that rank 0 of a group holds at once, over all the scored sets.

    A pooled metric gathers every set in each round. A calibration or a threshold gathers the sets
    once more after training, one at a time.
    """
    has_queries = "qid" in plan.data.columns.roles
    pools = any(is_pooled(metric, has_queries) for metric in plan.params["eval_metric"])
    rows = [plan.data.sets[name].rows for name in spec.scored_sets()]
    each_round = sum(rows) if pools or spec.plugins.metric else 0
    # Fitting needs about twice the memory that a metric does.
    fitted = plan.data.sets[str(spec.held_out_set())].rows if spec.fitted_settings() else 0
    return each_round + (max([2 * fitted, *rows]) if spec.makes_decisions() else 0)


class ChunkVote:
    """Decides whether a group gathers in chunks, which it may do only if all its ranks can.

    During an upgrade, a gang may include a rank of Boostyard 0.1.0, which gathers a set in a single
    collective call and would misread any other call. The ranks therefore vote through objects under
    the attempt's `prefix`. A job whose pooled margins fit in one chunk needs no vote.

    A rank whose object is empty gathers the margins a second time for a plugin's metric, so every
    other rank must do so too.
    """

    def __init__(
        self, spec: TrainSpec, plan: Plan, group: Group, store: Store, prefix: str
    ) -> None:
        self._group = group
        self._store = store
        self._is_needed = group.size > 1 and pooled_rows(spec, plan) * plan.outputs > CHUNK_VALUES
        self._keys = [f"{prefix}/gathers-in-chunks/{rank}" for rank in range(group.size)]

    def cast(self) -> None:
        """Store this rank's vote. A collective call must come between this and `count`."""
        if self._is_needed:
            self._store.put(self._keys[self._group.rank], b"once")

    def count(self) -> tuple[bool, bool]:
        """Return whether all ranks gather in chunks, and whether all gather once a round."""
        if not self._is_needed:
            return False, self._group.size == 1
        # Each key is looked up by name, because a network file system may list a folder from its
        # cache, and the ranks would then disagree.
        votes = [self._info(key) for key in self._keys]
        has_passed = all(vote.type == FileType.File for vote in votes)
        return has_passed, has_passed and all(vote.size for vote in votes)

    def _info(self, key: str) -> Any:
        location = self._store.locate(key)
        return self._store.with_retries(
            lambda: filesystem_of(location).get_file_info(location.path)
        )
