"""Averaging a trained model with others, calibrating it, choosing its threshold, and scoring it.

Each rank reads its shard of a set from storage and predicts it, and rank 0 gathers the margins of
one set at a time. The training matrices are not used, because a job that finishes from a checkpoint
has none. So every way of finishing, on any number of ranks, gives rank 0 the same numbers.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xgboost

from boostyard.errors import BoostyardError
from boostyard.params import CLASS_METRICS, ERROR_METRICS
from boostyard.specs import CalibrationSpec, TrainSpec
from boostyard.views import Calibration, Scores
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.plan import Plan
from boostyard_workers.data.planning.shards import Shard
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.engine.group import Group
from boostyard_workers.engine.matrices import MatrixBuilder
from boostyard_workers.engine.metrics import calibration, scoring
from boostyard_workers.engine.metrics.class_metrics import best_threshold
from boostyard_workers.engine.models import averaging, folding, model_files
from boostyard_workers.engine.plugins import Plugins

MARGINS = "margins"
"""The key of a set's margins, which are kept beside its labels and weights."""


@dataclass
class FinalModel:
    """A job's model with the decisions that were made for it. Only rank 0's is complete."""

    booster: xgboost.Booster
    rounds: int
    """How many of the booster's rounds the model keeps."""
    calibration: Calibration | None = None
    threshold: float | None = None
    scores: Scores | None = None
    """The model's scores, or None if they are still those of its last round."""


@dataclass(frozen=True)
class Decider:
    """Averages, and applies `calibrate` and `threshold`, on one rank together with the others."""

    spec: TrainSpec
    plan: Plan
    group: Group
    sources: InputFiles
    plugins: Plugins
    threads: int
    warn: Warn
    on_progress: Callable[[], None]
    """Called, from another thread, after each batch of rows has been predicted."""

    def decide(self, trained: xgboost.Booster, rounds: int) -> FinalModel:
        """Return the model of `trained`'s first `rounds` rounds. Every rank must call this."""
        spec, group = self.spec, self.group
        # No rank of a release that gathers in one call can read a spec with these settings.
        group.gathers_in_chunks = True
        raw = trained.save_raw()
        booster = group.run_outside_group(lambda: _first_rounds(raw, rounds)).result()
        if self.plan.averaged:
            booster = group.run_outside_group(functools.partial(self._average, booster)).result()
        final = FinalModel(booster, booster.num_boosted_rounds())
        if line := self._calibration(booster):
            final.calibration = line
            final.booster = group.run_outside_group(
                lambda: folding.calibrated(booster, line)
            ).result()

        if isinstance(spec.threshold, str):
            gathered = self._gather_held_out(final.booster)
            if group.is_leader:
                final.threshold = best_threshold(spec.threshold, *gathered)
            del gathered
        else:
            final.threshold = spec.threshold
        metrics = self.plan.params["eval_metric"]
        counts_classes = any(metric in (*CLASS_METRICS, *ERROR_METRICS) for metric in metrics)
        if line or self.plan.averaged or counts_classes:
            final.scores = {name: self._score(final, name) for name in spec.scored_sets()}
        return final

    def _average(self, own: xgboost.Booster) -> xgboost.Booster:
        others = (bytearray(self.sources.store.get(model)) for model in self.plan.averaged)
        has_base_margin = "base_margin" in self.plan.data.columns.roles
        return averaging.averaged([own.save_raw("ubj"), *others], has_base_margin=has_base_margin)

    def _calibration(self, booster: xgboost.Booster) -> Calibration | None:
        """Return, on every rank, the calibration that the spec gives or asks for."""
        given = self.spec.calibrate
        if isinstance(given, CalibrationSpec):
            return Calibration(scale=given.scale, shift=given.shift)
        if not given:
            return None
        gathered, line = self._gather_held_out(booster), np.empty((0, 2))
        if self.group.is_leader:
            fit = calibration.fit(*gathered)
            line = np.array([[fit.calibration.scale, fit.calibration.shift]])
            if fit.is_flat:
                self.warn(
                    "flat_calibration",
                    f"On {self.spec.held_out_set()!r} the model does no better than chance, so its "
                    "calibrated probabilities are nearly the same for every row. Check that the "
                    "set's labels mean what the training set's do, and that it has enough rows.",
                )
        scale, shift = map(float, self.group.allgather(line, 0, 1)[0])
        return Calibration(scale=scale, shift=shift)

    def _score(self, final: FinalModel, name: str) -> dict[str, float | None]:
        """Return the metrics of the set `name` on rank 0, and nothing on the other ranks."""
        roles = self._gather(final.booster, name)
        if not self.group.is_leader:
            return {}
        margins, params = roles.pop(MARGINS), self.plan.params | {"nthread": 1}
        query_sizes = Shard(self.plan.data, name, 0, 1, self.sources).query_sizes
        values = self.group.run_outside_group(
            lambda: scoring.evaluate_margins(
                scoring.labels_only_matrix(roles, query_sizes), margins, params, final.threshold
            )
        ).result()
        scores = {metric: values.get(metric) for metric in self.plan.params["eval_metric"]}
        if plugin := self.plugins.metric:
            scores[plugin.name] = scoring.plugin_metric(plugin, margins, roles, self.plugins.config)
        return scores

    def _gather_held_out(self, booster: xgboost.Booster) -> tuple[Array, Array, Array | None]:
        """Give rank 0 the margins, labels and weights of the held-out rows."""
        name = self.spec.held_out_set()
        assert name is not None
        gathered = self._gather(booster, name)
        if not np.isfinite(gathered[MARGINS]).all():
            raise BoostyardError(
                "training_failed",
                f"Training diverged: the model's margins on {name!r} are not finite, so no "
                "calibration or threshold can be fitted to them. Try a lower eta.",
            )
        weights = gathered["weight"][:, 0] if "weight" in gathered else None
        return gathered[MARGINS], gathered["label"][:, 0], weights

    def _gather(self, booster: xgboost.Booster, name: str) -> dict[str, Array]:
        """Give rank 0 the margins of the set `name`, with its labels or bounds and any weights."""
        group = self.group
        shard = Shard(self.plan.data, name, group.rank, group.size, self.sources)
        local = group.run_outside_group(lambda: self._predict(booster, shard)).result()
        return {
            key: group.gather(local.pop(key), shard.first, shard.set_rows) for key in list(local)
        }

    def _predict(self, booster: xgboost.Booster, shard: Shard) -> dict[str, Array]:
        booster.set_param({"nthread": self.threads})
        columns = self.plan.data.columns.roles
        roles = sorted(columns.keys() - {"qid", "base_margin"})
        values: dict[str, Array] = {
            role: np.empty((shard.rows, len(columns[role])), np.float32) for role in roles
        }
        values[MARGINS] = np.empty((shard.rows, self.plan.outputs), np.float32)
        start = 0
        for rows in shard:
            batch = slice(start, start + len(rows))
            for role in roles:
                values[role][batch] = rows.roles[role]
            values[MARGINS][batch] = self._margins(booster, rows).reshape(len(rows), -1)
            start = batch.stop
            self.on_progress()
        return values

    def _margins(self, booster: xgboost.Booster, rows: Rows) -> Array:
        base_margin = rows.roles.get("base_margin")
        if self.plan.params.get("booster") != "gblinear":
            margins = booster.inplace_predict(
                rows.features, predict_type="margin", base_margin=base_margin
            )
            return np.asarray(margins)
        matrix = MatrixBuilder(self.plan.data.columns, {}, self.threads).from_array(rows.features)
        matrix.set_info(base_margin=base_margin)
        return booster.predict(matrix, output_margin=True)


def _first_rounds(raw: bytearray, rounds: int) -> xgboost.Booster:
    """Load a model for the CPU, whichever device trained it, and cut it after `rounds` rounds."""
    booster = model_files.load(raw)
    return booster[:rounds] if rounds < booster.num_boosted_rounds() else booster
