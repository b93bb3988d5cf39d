"""The result that a finished train job shows to its user."""

from collections.abc import Mapping

from boostyard import views
from boostyard_workers.data.plan import Plan
from boostyard_workers.engine.training.decisions import FinalModel
from boostyard_workers.engine.training.history import History
from boostyard_workers.kinds import common


def train_result(
    plan: Plan,
    history: History,
    final: FinalModel,
    stop_reason: str,
    model: views.StoredModel,
    importance: dict[str, float],
    timings: Mapping[str, float],
) -> views.TrainResult:
    data = plan.data
    features = zip(data.columns.feature_names(), data.columns.column_of_each_feature(), strict=True)
    return views.TrainResult(
        rounds=final.rounds,
        # The job's own best round is no place at which to cut an average of several models.
        best_round=None if plan.averaged else history.best_round,
        watched_metric=plan.watched_metric,
        calibration=final.calibration,
        threshold=final.threshold,
        stop_reason=stop_reason,
        metrics=history.scores_at(history.kept_rounds),
        rows={name: data_set.rows for name, data_set in data.sets.items()},
        files={
            name: len(data.sources[data_set.source].files) for name, data_set in data.sets.items()
        },
        sources=data.provenance.sources,
        left_out=data.provenance.left_out,
        fingerprints=data.provenance.fingerprints,
        periods=data.provenance.periods,
        gap_rows=data.provenance.gap_rows,
        features=[views.Feature(name=name, type=column.feature_type) for name, column in features],
        classes=data.columns.classes and list(data.columns.classes),
        importance=importance,
        model=model,
        timings={step: round(seconds, 3) for step, seconds in timings.items()},
        versions=common.VERSIONS,
    )
