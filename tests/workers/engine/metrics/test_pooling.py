"""Only rank 0 holds the whole of a pooled set, and a gang may still include a rank of 0.1.0.

Each rank is a thread of the test's process, because XGBoost's communicator is thread-local.
"""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from xgboost import collective
from xgboost.tracker import RabitTracker

from boostyard import TrainSpec
from boostyard_app.common.messages import Inputs, TrackerAddress
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.rows import Rows
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.data.sources.store import Store
from boostyard_workers.engine import group as group_module
from boostyard_workers.engine import plugins as plugins_module
from boostyard_workers.engine.group import Group
from boostyard_workers.engine.metrics import pooling
from boostyard_workers.engine.plugins import Plugins
from boostyard_workers.engine.training.boosting import Boosting, reference_matrix_of
from boostyard_workers.kinds import prepare_training
from tests.support.tables import numbers, spec_for

ROWS, CLASSES, RANKS, CHUNK = 1001, 3, 3, 200


class Job:
    """A prepared job with three classes and two pooled metrics."""

    def __init__(self, folder, plugins=None, **params):
        self.folder = folder
        frame = numbers(ROWS)
        frame.assign(label=np.digitize(frame["y"], [-0.5, 0.5])).to_parquet(folder / "a.parquet")
        params = {"objective": "multi:softprob", "eval_metric": ["auc", "f1"], **params}
        self.spec = TrainSpec(**spec_for((folder / "a.parquet").as_uri(), params=params))
        self.spec.plugins = self.spec.plugins.model_copy(update=plugins)
        self.store = Store((folder / "objects").as_uri(), outage_seconds=0)
        inputs = Inputs(data_roots=[folder.as_uri()], uploads={})
        self.sources = InputFiles(self.store, inputs, folder / "sources")
        context = PrepareContext(self.sources, "plan", folder / "scratch", lambda *_: None)
        training_inputs = prepare_training.read_inputs(self.spec, None, None, context)
        self.plan, self.size = prepare_training.plan_training(self.spec, training_inputs, context)

    def scores(self, ranks, old_rank=None, empty_vote_of=None):
        """Train one round, and return rank 0's scores. `old_rank` takes no part in the vote."""
        tracker = RabitTracker(ranks, "127.0.0.1", sortby="task")
        tracker.start()
        port = tracker.worker_args()["dmlc_tracker_port"]
        address = TrackerAddress(worker="w", host="127.0.0.1", port=port)
        edges = Future()
        edges.set_result(
            reference_matrix_of(self.plan, Rows.load(self.store.get(self.plan.bin_edges)), 1)
        )

        def run(rank):
            group = Group(rank, ranks)
            vote = pooling.ChunkVote(self.spec, self.plan, group, self.store, f"attempt-{ranks}")
            if rank == old_rank:
                vote.cast, vote.count = lambda: None, lambda: (False, False)
            if rank == empty_vote_of:
                vote.cast = lambda: self.store.put(f"attempt-{ranks}/gathers-in-chunks/{rank}", b"")
                vote.count = lambda: (True, False)
            group.join(address)
            try:
                boosting = Boosting(self.plan, group, Plugins(self.spec.plugins), 1, on_gpu=False)
                boosting.load(
                    ["train"], edges, self.sources, self.folder / str(rank), False, vote, {}, None
                )
                booster = boosting.begin(None, None)
                boosting.update(booster, 0)
                return boosting.score(booster)
            finally:
                collective.finalize()

        with ThreadPoolExecutor(ranks) as pool:
            leaders, *_ = pool.map(run, range(ranks))
        tracker.wait_for()
        return leaders


@pytest.fixture
def allreduce_sizes(monkeypatch):
    """Make chunks small, and return how many values each allreduce has held, by thread."""
    sizes, allreduce = {}, collective.allreduce

    def recording(values, operation):
        sizes.setdefault(threading.current_thread(), []).append(values.size)
        return allreduce(values, operation)

    monkeypatch.setattr(collective, "allreduce", recording)
    for module in (group_module, pooling):
        monkeypatch.setattr(module, "CHUNK_VALUES", CHUNK)
    return sizes


def test_other_ranks_hold_one_chunk_at_a_time_and_the_scores_are_the_same(
    tmp_path, allreduce_sizes
):
    job = Job(tmp_path)
    assert job.scores(RANKS) == job.scores(1)
    assert [max(sizes) for sizes in allreduce_sizes.values()] == [CHUNK] * RANKS


@pytest.mark.parametrize("old_rank", [0, 2])
def test_beside_an_older_rank_each_array_is_gathered_in_one_call(
    tmp_path, allreduce_sizes, old_rank
):
    job = Job(tmp_path)
    assert job.scores(RANKS, old_rank) == job.scores(1)
    assert list(allreduce_sizes.values()) == [[ROWS, ROWS * CLASSES]] * RANKS


@pytest.mark.parametrize(("empty_vote_of", "gathers"), [(None, 1), (0, 2), (2, 2)])
def test_margins_are_gathered_again_for_a_plugin_only_beside_a_rank_that_does_so(
    tmp_path, allreduce_sizes, monkeypatch, empty_vote_of, gathers
):
    entry_point = SimpleNamespace(load=lambda: lambda margins, *_: margins[:, 0].mean())
    installed = mock.MagicMock(names=["mean"], __getitem__=lambda *_: entry_point)
    monkeypatch.setattr(plugins_module, "entry_points", lambda group: installed)
    monkeypatch.setattr(plugins_module.Plugin, "has_loaded_any", False)
    job = Job(tmp_path, plugins={"metric": "mean"})
    scores = job.scores(RANKS, empty_vote_of=empty_vote_of)
    assert scores == job.scores(1) and scores["train"]["mean"] is not None
    values = ROWS + gathers * ROWS * CLASSES
    assert [sum(sizes) for sizes in allreduce_sizes.values()] == [values] * RANKS


@pytest.mark.parametrize(("metric", "rows"), [("auc", ROWS), ("f1", ROWS), ("mlogloss", 0)])
def test_preparing_reports_what_the_memory_estimate_needs(tmp_path, metric, rows):
    size = Job(tmp_path, eval_metric=metric, max_bin=300).size
    assert (size.pooled_rows, size.bins, size.objective) == (rows, 8 * 300, "multi:softprob")
