"""Plugins for tests, some of which fail on purpose, and a function that installs them.

A job's spec refers to a plugin by its name in `ENTRY_POINTS`.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import xgboost

ROOT = Path(__file__).parents[2]
ENTRY_POINTS = f"""
[boostyard.objectives]
raises = {__name__}:raises
absent = no_such_module:anything
[boostyard.metrics]
raises = {__name__}:raises
hits = {__name__}:hits
[boostyard.callbacks]
stop_at = {__name__}:StopAt
wait_for_file = {__name__}:WaitForFile
[boostyard.train_loops]
raises_on_rank_1 = {__name__}:raises_on_rank_1
silent = {__name__}:silent
tells_all = {__name__}:tells_all
"""


def install(folder):
    """Install these plugins and `examples/plugins` in `folder`. Return a PYTHONPATH for workers."""
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", folder]
    command = [sys.executable, "-m", "pip", "install", *options, ROOT / "examples/plugins"]
    subprocess.run(command, check=True, capture_output=True)
    metadata = folder / "odd_plugins-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: odd-plugins\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    return ":".join(filter(None, [f"{folder}:{ROOT}", os.environ.get("PYTHONPATH")]))


def raises(*_):
    """An objective or metric that always raises."""
    raise ZeroDivisionError("as planned")


def hits(margins, labels, weights, config):
    """A metric to maximize: the total weight of the correctly classified rows."""
    return (weights * ((margins > 0) == labels)).sum()


hits.maximize = True


class StopAt(xgboost.callback.TrainingCallback):
    """A callback that asks to stop after round `config["round"]`, on rank 1 only."""

    def __init__(self, context):
        self._round = context.config["round"] if context.rank == 1 else None

    def after_iteration(self, model, epoch, evals_log):
        return epoch + 1 == self._round


class WaitForFile(xgboost.callback.TrainingCallback):
    """A callback that waits until `config["path"]` exists, and then raises if `config["fails"]`."""

    def __init__(self, context):
        self._config = context.config

    def after_iteration(self, model, epoch, evals_log):
        print("waiting for the file", flush=True)
        while not Path(self._config["path"]).exists():
            time.sleep(0.02)
        return self._config["fails"] and raises()


def raises_on_rank_1(context):
    """A training loop that raises on rank 1 while the other ranks train."""
    if context.rank == 1:
        raises()
    return silent(context)


def silent(context):
    """A faulty training loop, which never calls `context.report`."""
    return xgboost.train(context.params, context.train, 2)


def tells_all(context):
    """A training loop that prints its context, reports every round and checkpoints at round 7."""
    rows = {name: matrix.num_row() for name, matrix in context.evals.items()}
    start = context.checkpoint and context.checkpoint.num_boosted_rounds()
    facts = context.rank, context.ranks, xgboost.collective.get_world_size(), start
    print("told", *facts, context.train.num_row(), rows, context.config, context.metadata)

    class Report(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            context.report(model, checkpoint=model.num_boosted_rounds() == 7)
            return False

    return xgboost.train(
        context.params,
        context.train,
        context.num_boost_round - (start or 0),
        xgb_model=context.checkpoint,
        callbacks=[Report()],
    )
