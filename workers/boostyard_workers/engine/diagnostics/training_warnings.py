"""Warnings that a train job's scores may not mean what they seem to."""

from collections.abc import Iterable, Mapping, Sequence

from boostyard import params as xgboost_params
from boostyard.specs import TrainSpec
from boostyard.spelling import listing
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.plan import ColumnType, Plan
from boostyard_workers.engine.diagnostics import learning_curves
from boostyard_workers.engine.diagnostics.learning_curves import Curve
from boostyard_workers.engine.training.history import History

MOST_LEAKS_NAMED = 5
NEARLY_ALL_GAIN = 0.95


def warn_of_data(
    spec: TrainSpec, plan: Plan, leaking_features: Sequence[int], is_in_sweep: bool, warn: Warn
) -> None:
    """Give the warnings that the spec shows, and those of the features that `leaks.find` found."""
    schema = plan.data.columns
    # A sweep's refit holds nothing out, but the sweep's own score came from held-out rows.
    if spec.eval_train and not spec.data.eval_names() and not is_in_sweep:
        warn(
            "no_validation",
            "The only scores are on the training rows, so they say little about new data. To "
            "score on rows that the model has not seen, set data.validation_fraction to 0.2, or "
            "give data.evals.",
        )
    dates = [column.name for column in schema.features if column.kind is ColumnType.DATETIME]
    if dates and spec.data.holds_out and not spec.data.time:
        warn(
            "random_split_on_time",
            f"Rows were held out at random, although they have dates in {listing(dates)}. The "
            "model then trains on rows later than those that score it, which flatters a forecast. "
            f"To hold out the latest rows, set {_prefix(is_in_sweep)}data.time to {dates[0]!r}.",
        )
    for feature in leaking_features[:MOST_LEAKS_NAMED]:
        warn("possible_leak", _leak_message(spec, plan, feature, is_in_sweep))


def warn_of_result(
    spec: TrainSpec,
    plan: Plan,
    history: History,
    importance: Mapping[str, float],
    is_in_sweep: bool,
    warn: Warn,
) -> None:
    """Give the warnings that the final model and its scores show."""
    curves = list(learning_curves.held_out_curves(spec, plan, history))
    shares = list(importance.values())
    if max(shares) >= NEARLY_ALL_GAIN and any(map(learning_curves.is_nearly_perfect, curves)):
        warn("possible_leak", _leak_message(spec, plan, shares.index(max(shares)), is_in_sweep))
    if message := _overfitting_message(spec, curves, _prefix(is_in_sweep)):
        warn("overfitting", message)


def _prefix(is_in_sweep: bool) -> str:
    """Return what comes before a train job's fields in the spec that the user wrote."""
    return "train." if is_in_sweep else ""


def _leak_message(spec: TrainSpec, plan: Plan, feature: int, is_in_sweep: bool) -> str:
    """Return the warning about one feature.

    It holds no figures, because a job drops a repeated warning only if the text is the same. Both
    checks may find one feature.
    """
    schema, data = plan.data.columns, f"{_prefix(is_in_sweep)}data"
    name, column = schema.feature_names()[feature], schema.column_of_each_feature()[feature]
    subject, remedy = f"Column {name!r}", f"leave it out with {data}.exclude"
    if column.kind is ColumnType.SPARSE:
        subject, remedy = f"Feature {name!r}", f"remove index {feature} from the files"
    elif column.kind is ColumnType.VECTOR:
        subject, remedy = f"Feature {name!r} of column {column.name!r}", "remove that element"
    elif spec.data.features:
        remedy = f"remove it from {data}.features"
    if spec.init_model:
        remedy += ", and train a new model"
    return (
        f"{subject} predicts the label almost perfectly. If it is derived from the label, or is "
        f"not yet known when a prediction is needed, every score is too good: {remedy}."
    )


def _overfitting_message(spec: TrainSpec, curves: Iterable[Curve], prefix: str) -> str | None:
    """Return advice for the first curve that shows overfitting, if one does."""
    for curve in curves:
        # The rounds were scored before calibration, which mends a loss that overconfidence raised.
        if spec.calibrate and curve.family != "auc":
            continue
        subject, last = f"{curve.metric} on {curve.set_name!r}", curve.scores[-1]
        best = None if spec.early_stopping else learning_curves.passed_best_round(curve)
        if best is not None:
            best_round = curve.inherited + best + 1
            remedy = f"set {prefix}num_boost_round to {best_round}"
            if _can_stop_early(spec):
                remedy = f"set {prefix}early_stopping.rounds to 20"
            return (
                f"The model overfits: {subject} was {curve.scores[best]:.4g} in round "
                f"{best_round}, and has worsened to {last:.4g}. To keep the better model, {remedy}."
            )
        if learning_curves.has_memorized(curve):
            assert curve.training_scores is not None
            return (
                f"The model overfits: {subject} is {last:.4g}, against "
                f"{curve.training_scores[-1]:.4g} on the training rows, so little of what it "
                f"learned holds for other rows. Lower {prefix}params.max_depth, leave out any ids "
                f"with {prefix}data.exclude, and check that {curve.set_name!r} is like the "
                "training data."
            )
    return None


def _can_stop_early(spec: TrainSpec) -> bool:
    """Return whether `early_stopping.rounds` alone would be accepted in this spec."""
    params = xgboost_params.canonical(spec.params)
    can_cut = not xgboost_params.drops_trees(params) and params.get("booster") != "gblinear"
    return can_cut and len(spec.data.eval_names()) == 1
