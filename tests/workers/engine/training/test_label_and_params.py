"""The objective, metrics and parameters suit the label, or preparing says what to change."""

import numpy as np
import pandas as pd
import pytest
import xgboost

from boostyard import TrainSpec
from boostyard.errors import BoostyardError
from boostyard_app.common.messages import Inputs
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.data.sources.store import Store
from boostyard_workers.engine.models import input_models
from boostyard_workers.kinds import prepare_training
from tests.support.jobs import warnings_of
from tests.support.tables import put_frame

BINARY, MULTI, SQUARED = "binary:logistic", "multi:softprob", "reg:squarederror"


def frame_of(values):
    labels = list(values) * 12
    return pd.DataFrame({"x": np.arange(len(labels)) % len(values) / 2, "y": labels})


@pytest.fixture
def prepare(tmp_path):
    """Prepare a job whose label cycles through `values`, and return its plan and warnings."""

    def write(name, values):
        frame_of(values).to_parquet(tmp_path / name)
        return (tmp_path / name).as_uri()

    def prepare(values, params, data=None, valid=None, model=None, **options):
        data = {"train": write("train", values), "label": "y", **(data or {})}
        data |= {"evals": {"valid": write("valid", valid)}} if valid else {}
        spec = TrainSpec(data=data, params=params, **options)
        store = Store((tmp_path / "objects").as_uri(), outage_seconds=0)
        sources = InputFiles(
            store, Inputs(data_roots=[tmp_path.as_uri()], uploads={}), tmp_path / "sources"
        )
        warnings = {}
        context = PrepareContext(sources, "plan", tmp_path / "scratch", warnings.__setitem__)
        inputs = prepare_training.read_inputs(spec, model, None, context)
        return prepare_training.plan_training(spec, inputs, context)[0], warnings

    return prepare


@pytest.mark.parametrize(
    ("values", "params", "data", "objective", "classes"),
    [
        ([1, 2], {"eval_metric": "error@0.7"}, {}, BINARY, [1, 2]),
        ([-1.0, 1.0], {"eval_metric": ["logloss", "auc"]}, {}, BINARY, [-1, 1]),
        ([2, 4], {"eval_metric": "f1_binary"}, {}, BINARY, [2, 4]),
        ([2, 4], {"scale_pos_weight": 3}, {}, BINARY, [2, 4]),
        ([2, 4], {}, {"positive_class": 2}, BINARY, [4, 2]),
        ([2, 4], {"eval_metric": "merror"}, {}, MULTI, [2, 4]),
        ([3, 5, 9], {"eval_metric": ["mlogloss", "auc"]}, {}, MULTI, [3, 5, 9]),
        ([3, 5, 9], {"eval_metric": "accuracy"}, {}, MULTI, [3, 5, 9]),
        ([2, 4], {"eval_metric": "mae", "scale_pos_weight": 1}, {}, SQUARED, None),
        ([0, 1], {"objective": SQUARED, "eval_metric": "auc"}, {}, SQUARED, None),
        ([0, 1], {"eval_metric": "rmse"}, {}, BINARY, [0, 1]),
    ],
)
def test_the_other_settings_decide_whether_whole_numbers_are_classes(
    prepare, values, params, data, objective, classes
):
    plan, warnings = prepare(values, params, data)
    assert (plan.params["objective"], plan.data.columns.classes) == (objective, classes)
    assert warnings == {}


def test_the_metric_of_early_stopping_asks_for_a_classifier(prepare):
    plan, _ = prepare([1, 2], {}, valid=[1, 2], early_stopping={"rounds": 2, "metric": "logloss"})
    assert (plan.params["objective"], plan.watched_metric) == (BINARY, "logloss")


@pytest.mark.parametrize(
    ("values", "objective", "metric", "code", "advice"),
    [
        ([1, 2], SQUARED, "error", "bad_label", "params.objective"),
        ([-1, 1], SQUARED, "aucpr", "bad_label", "params.objective"),
        ([0, 1, 2], None, "auc", "bad_label", "params.objective"),
        ([1.5, 2.5], None, "logloss", "bad_label", "params.objective"),
        ([-3, 1, 2], None, "poisson-nloglik", "bad_label", "of 0 or more"),
        ([0, 1, 2], "reg:tweedie", "gamma-deviance", "bad_label", "above 0"),
        ([0.2, 0.7], "reg:logistic", "merror", "invalid_params", MULTI),
        ([0, 1], None, "mlogloss", "invalid_params", "'logloss'"),
        ([0, 1], MULTI, "logloss", "invalid_params", BINARY),
        (["a", "b", "c"], None, "mphe", "invalid_params", "'mlogloss'"),
        ([1, 2, 3], None, "cox-nloglik", "invalid_params", "survival:cox"),
        ([1, 2, 3], None, "aft-nloglik", "invalid_params", "survival:aft"),
        ([1, 2], SQUARED, "f1", "invalid_params", "params.objective"),
    ],
)
def test_a_metric_that_cannot_suit_the_label_is_refused(
    prepare, values, objective, metric, code, advice
):
    with pytest.raises(BoostyardError) as refused:
        prepare(values, {"objective": objective, "eval_metric": metric})
    assert (refused.value.code, advice in refused.value.message) == (code, True), refused.value


def test_an_eval_sets_labels_must_suit_the_metric(prepare):
    with pytest.raises(BoostyardError, match=r"valid.*'auc' needs labels from 0 to 1"):
        prepare([0, 1], {"objective": SQUARED, "eval_metric": "auc"}, valid=[1, 2])


@pytest.mark.parametrize(("metric", "label"), [("mape", 0), ("rmsle", -4)])
def test_an_undefined_metric_is_refused_only_if_it_stops_training(prepare, metric, label):
    options = {"valid": [label, 2, 3], "early_stopping": {"rounds": 2}}
    _, warnings = prepare([1, 2, 3], {"eval_metric": [metric, "rmse"]}, **options)
    assert f"'valid' has the label {label}" in warnings["metric_undefined"]
    with pytest.raises(BoostyardError, match=f"'{metric}' needs labels"):
        prepare([1, 2, 3], {"eval_metric": ["rmse", metric]}, **options)


@pytest.mark.parametrize(
    ("values", "params", "reason"),
    [
        ([2, 4], {"objective": BINARY, "eval_metric": "rmse"}, "stand for 2, 4"),
        (["a", "b"], {"eval_metric": "mape"}, "compares a probability"),
        ([0, 1], {"objective": "binary:logitraw"}, "log-odds"),
        ([0, 1], {"objective": "binary:hinge", "eval_metric": "auc"}, "only 0 or 1"),
        ([1, 2, 3], {"objective": "survival:cox", "eval_metric": "rmse"}, "hazard ratios"),
        ([1, 2, 3], {"eval_metric": "ndcg@5"}, "data.qid"),
    ],
)
def test_a_metric_that_may_mislead_gets_a_warning(prepare, values, params, reason):
    assert reason in prepare(values, params)[1]["doubtful_metric"]


def constant_prediction(params, labels, model=None):
    """Return what stock XGBoost learns from `labels` with no feature to split on."""
    matrix = xgboost.DMatrix(pd.DataFrame({"x": np.ones(len(labels))}), labels, nthread=1)
    booster = xgboost.train(params | {"nthread": 1, "eta": 1}, matrix, 12, xgb_model=model)
    return booster, booster.predict(matrix)[0]


@pytest.mark.parametrize("objective", [SQUARED, "reg:gamma", "count:poisson"])
def test_scale_pos_weight_does_not_move_a_regressor(prepare, objective):
    plan, warnings = prepare([1, 3, 8], {"objective": objective, "scale_pos_weight": 20})
    assert "scale_pos_weight was not used" in warnings["unused_params"]
    assert constant_prediction(plan.params, [1, 3, 8] * 12)[1] == pytest.approx(4, abs=0.01)


def test_a_regressor_does_not_inherit_scale_pos_weight(prepare):
    labels = [1, 3, 8] * 12
    stock, skewed = constant_prediction({"scale_pos_weight": 20}, labels)
    assert skewed == pytest.approx(31 / 22, abs=0.01)
    model = input_models.read(bytes(stock.save_raw()), "init_model")
    plan, warnings = prepare([1, 3, 8], {}, model=model)
    assert "of init_model was not used" in warnings["unused_params"]
    assert constant_prediction(plan.params, labels, stock)[1] == pytest.approx(4, abs=0.01)


@pytest.mark.parametrize("objective", [BINARY, "reg:logistic", SQUARED])
def test_scale_pos_weight_is_kept_for_labels_of_0_and_1(prepare, objective):
    plan, warnings = prepare([0, 1], {"objective": objective, "scale_pos_weight": 3})
    assert warnings == {}
    assert constant_prediction(plan.params, [0, 1] * 12)[1] == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize(
    ("ignored", "others", "cure"),
    [
        ({"num_class": 3}, {"objective": SQUARED}, {"objective": MULTI}),
        ({"max_bin": 16}, {"tree_method": "exact"}, {"tree_method": "hist"}),
        ({"skip_drop": 0.5}, {"booster": "dart"}, {"rate_drop": 0.1}),
        ({"sampling_method": "gradient_based"}, {}, {"subsample": 0.5}),
        ({"multi_strategy": "multi_output_tree"}, {}, {"objective": MULTI}),
        (
            {"top_k": 1},
            {"booster": "gblinear", "updater": "coord_descent"},
            {"feature_selector": "greedy"},
        ),
    ],
)
def test_a_parameter_that_needs_another_setting_gets_a_warning(prepare, ignored, others, cure):
    (name,) = ignored
    assert f"{name} has no effect" in prepare([1, 2, 3], ignored | others)[1]["unused_params"]
    assert prepare([1, 2, 3], ignored | others | cure)[1] == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"space": {"max_depth": {"choice": [2]}}, "metric": "auc"},
        {"space": {"scale_pos_weight": {"choice": [1, 3]}}},
    ],
)
def test_a_sweeps_metric_or_space_asks_for_a_classifier(embedded, options):
    data = {"train": put_frame(embedded, frame_of([1, 2])), "label": "y"}
    train = {"data": data, "num_boost_round": 2}
    job = embedded.train({"kind": "tune", "train": train, "search": "grid", "folds": 2, **options})
    assert embedded.client.job(job.result.best.job_id).result.classes == [1, 2]
    assert warnings_of(job).keys() <= {"possible_leak", "optimistic_score"}
