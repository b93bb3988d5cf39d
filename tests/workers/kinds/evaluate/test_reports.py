"""The figures of an evaluate job's report, against scikit-learn and stock XGBoost."""

from datetime import date, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import special
from sklearn import metrics

from tests.support import faults
from tests.support.jobs import failure_of, outcomes, wait_for, warnings_of
from tests.support.tables import booster_of, mixed, numbers, predict, put_frame, put_model, spec_for
from tests.workers.kinds.evaluate.conftest import (
    evaluate_spec,
    put_files,
    report_of,
    weighted,
    without_ids,
)


def margins_of(booster, frame):
    return predict(booster, frame, output_margin=True).astype(float)


def assert_agrees(found, expected):
    assert {name: found[name].value for name in expected} == pytest.approx(expected, abs=1e-6)


def binary_metrics(booster, frame, threshold=0.5):
    truth, probability = frame["label"] == "Yes", special.expit(margins_of(booster, frame))
    called, weights = probability > threshold, {"sample_weight": frame["w"].astype(float)}
    return {
        "auc": metrics.roc_auc_score(truth, probability, **weights),
        "logloss": metrics.log_loss(truth, probability, **weights),
        "precision": metrics.precision_score(truth, called, **weights),
        "recall": metrics.recall_score(truth, called, **weights),
    }


def test_two_classes_agree_with_scikit_learn_on_one_rank_and_on_three(embedded, churn):
    job = embedded.train(evaluate_spec(churn.job, churn.files, ranks=3, slices=["region", "y"]))
    report = embedded.client.report(job.id)
    assert [rank.rows for rank in job.attempts[0].ranks] == [750, 375, 375]
    assert_agrees(report.metrics, binary_metrics(churn.booster, churn.new))
    assert (report.task, report.label, report.weight) == ("binary", ["label"], "w")
    assert job.result.rows == 1500
    assert job.result.metrics["auc"] == report.metrics["auc"].value
    assert report.warnings == job.warnings == []

    regions = {found.value: found for found in report.slices["region"]}
    east = churn.new[churn.new["region"] == "east"]
    assert_agrees(regions["east"].metrics, binary_metrics(churn.booster, east))
    assert regions[None].rows == churn.new["region"].isna().sum()

    shap = np.abs(predict(churn.booster, churn.new, pred_contribs=True)[:, :-1])
    means = np.average(shap, axis=0, weights=churn.new["w"])
    expected = dict(zip(churn.booster.feature_names, means, strict=True))
    assert report.importance == pytest.approx(expected, abs=1e-5)

    alone = report_of(embedded, churn.job, churn.files, slices=["region", "y"])
    assert without_ids(alone) == without_ids(report)


@pytest.mark.parametrize("ranks", [pytest.param(1, marks=pytest.mark.slow), 3])
def test_several_classes_and_regression_agree_with_scikit_learn(embedded, ranks):
    frame = weighted(numbers(3000))
    frame["label"] = pd.cut(frame["y"], [-99, -0.7, 0.7, 99], labels=["a", "b", "c"]).astype(str)
    uri, new = put_frame(embedded, frame[:2000]), frame[2000:]
    files, weights = put_files(embedded, new), {"sample_weight": new["w"].astype(float)}

    model = embedded.train(spec_for(uri, ranks=1, data={"weight": "w"}))
    report = report_of(embedded, model, files, ranks=ranks)
    probabilities = special.softmax(margins_of(booster_of(embedded, model), new), axis=1)
    called = np.array(["a", "b", "c"])[probabilities.argmax(axis=1)]
    expected = {
        "mlogloss": metrics.log_loss(new["label"], probabilities, **weights),
        "f1_macro": metrics.f1_score(new["label"], called, average="macro", **weights),
    }
    assert_agrees(report.metrics, expected)
    confusion = metrics.confusion_matrix(new["label"], called, **weights)
    np.testing.assert_allclose(report.confusion.counts, confusion, atol=1e-6)

    model = embedded.train(spec_for(uri, "y", ranks=1, data={"weight": "w"}))
    pair = new["y"].astype(float), margins_of(booster_of(embedded, model), new)
    expected = {
        "rmse": metrics.root_mean_squared_error(*pair, **weights),
        "mae": metrics.mean_absolute_error(*pair, **weights),
        "r2": metrics.r2_score(*pair, **weights),
    }
    assert_agrees(report_of(embedded, model, files, ranks=ranks).metrics, expected)


def test_csv_gives_typed_slices_and_counts_the_rows_with_no_label(embedded, churn):
    frame = churn.new.assign(
        zip=np.resize(["00501", "10001"], 1500),
        day=np.resize(["13/01/2024", "02/03/2024"], 1500),
        price=np.resize(["1.50", "-999", "NA"], 1500),
    )
    frame.loc[:9, "label"] = None
    options = {"slices": ["zip", "day", "price"], "threshold": 0.3, "data": {"missing": [-999]}}
    job = embedded.train(evaluate_spec(churn.job, put_frame(embedded, frame, "csv"), **options))
    report = embedded.client.report(job.id)
    assert (report.rows, report.threshold) == (1490, 0.3)
    assert_agrees(report.metrics, binary_metrics(churn.booster, frame[10:], 0.3))
    assert warnings_of(job)["labels_dropped"].startswith("10 values")
    assert report.warnings == job.warnings
    values = {name: {each.value for each in found} for name, found in report.slices.items()}
    assert (values["zip"], values["price"]) == ({"00501", "10001"}, {1.5, None})
    assert {day[:10] for day in values["day"]} == {"2024-01-13", "2024-03-02"}


@pytest.mark.slow
def test_any_plain_type_of_column_can_be_sliced_by(embedded, churn):
    pairs = {
        "flag": [True, False],
        "day": [date(2024, 1, 1), date(2024, 1, 2)],
        "hour": [time(9), time(17)],
        "moment": pd.to_datetime(["2024-01-01 10:00", "2024-06-01 10:00"]).tz_localize("CET"),
        "wait": pd.to_timedelta([1, 2], "h"),
        "price": [Decimal("1.50"), Decimal("-999.00")],
        "grade": pd.Categorical(["a", "b"]),
        "code": [7, -999],
        "nothing": [None, None],
        "vector": [[1.0], [2.0]],
    }
    extra = pd.concat([pd.DataFrame(pairs)] * 750, ignore_index=True)
    uri, names = put_frame(embedded, churn.new.join(extra)), [*pairs][:-1]
    report = report_of(embedded, churn.job, uri, slices=[*names, "label"], data={"missing": [-999]})
    sizes = {name: [each.rows for each in report.slices[name]] for name in names}
    assert sizes == dict.fromkeys(names, [750, 750]) | {"nothing": [1500]}  # noqa: RUF024
    assert {each.value for each in report.slices["code"]} == {7, None}
    failed = failure_of(embedded, evaluate_spec(churn.job, uri, slices=["vector"]))
    assert failed.error.code == "unusable_column"


@pytest.mark.slow
def test_each_model_calls_rows_positive_by_its_own_threshold(embedded, churn):
    def trained(threshold):
        data = {"weight": "w"}
        return embedded.train(spec_for(churn.uri, ranks=1, data=data, threshold=threshold))

    low, high = trained(0.3), trained(0.8)
    report = report_of(embedded, low, churn.files, compare_to=high.id)
    recalls = [
        binary_metrics(booster_of(embedded, job), churn.new, threshold)["recall"]
        for job, threshold in [(low, 0.3), (high, 0.8)]
    ]
    assert report.threshold == pytest.approx(0.3)
    assert report.comparison["recall"].difference == pytest.approx(recalls[0] - recalls[1])


def test_a_second_model_may_differ_in_features_categories_and_class_order(embedded, churn):
    rows = mixed(seed=2).query("region != 'Centre'")
    data = {"features": ["region", "x3", "x2"], "exclude": [], "positive_class": "No"}
    other = embedded.train(spec_for(put_frame(embedded, rows), ranks=1, data=data))
    sources = [put_frame(embedded, churn.new[:700], "csv"), put_frame(embedded, churn.new[700:])]
    report = report_of(embedded, churn.job, sources, ranks=2, compare_to=other.id)

    known = churn.new.assign(region=churn.new["region"].where(churn.new["region"] != "Centre"))
    probability = special.expit(-margins_of(booster_of(embedded, other), known))
    theirs = metrics.log_loss(known["label"] == "Yes", probability, sample_weight=known["w"])
    difference = binary_metrics(churn.booster, churn.new)["logloss"] - theirs
    assert report.comparison["logloss"].difference == pytest.approx(difference, abs=1e-6)
    unseen = (churn.new["region"] == "Centre").sum()
    assert warnings_of(report)["unseen_category"].startswith(f"For compare_to: {unseen} values")


@pytest.mark.slow
def test_a_second_model_is_paired_when_its_pieces_are_cut_elsewhere(embedded):
    """A long CSV file is cut into smaller blocks for a model that reads more of its columns."""
    frame = (numbers(110_000, features=20).drop(columns="y") * 3).astype(int)
    frame["label"] = np.resize(["c", "a", "b"], len(frame))
    frame["x0"] += frame["label"] == "a"
    uri, train = put_frame(embedded, frame, "csv"), put_frame(embedded, frame[:2000])
    wide, narrow = (
        embedded.train(spec_for(train, ranks=1, rounds=2, data={"exclude": [], "features": names}))
        for names in (None, ["x1"])
    )
    one, other = (
        report_of(embedded, model, uri, ranks=2, compare_to=second.id)
        for model, second in [(wide, narrow), (narrow, wide)]
    )
    difference = one.metrics["mlogloss"].value - other.metrics["mlogloss"].value
    assert one.comparison["mlogloss"].difference == pytest.approx(difference, abs=1e-9)
    assert other.comparison["mlogloss"].difference == pytest.approx(-difference, abs=1e-9)
    assert one.comparison["mlogloss"].high == pytest.approx(-other.comparison["mlogloss"].low)


@pytest.mark.parametrize("booster", ["gbtree", pytest.param("gblinear", marks=pytest.mark.slow)])
def test_a_stock_model_with_no_feature_names_gets_a_sampled_importance(embedded, booster):
    frame = weighted(numbers(9000)).drop(columns="label")
    frame["x3"] += 10
    frame["w"] *= np.where(frame["x3"] > 11, 30, 1)
    features = frame.filter(like="x").to_numpy()
    model = xgboost.train({"booster": booster, "nthread": 1}, xgboost.DMatrix(features, frame["y"]))
    uri, files = put_model(embedded, model), put_files(embedded, frame.assign(shop="a"))
    options = {"data": {"label": "y", "weight": "w"}, "slices": ["shop"]}
    report = report_of(embedded, uri, files, ranks=3, compare_to=uri, **options)

    shap = model.predict(xgboost.DMatrix(features), pred_contribs=True)[:, 3]
    shap -= np.average(shap, weights=frame["w"]) if booster == "gblinear" else 0
    expected = np.average(np.abs(shap), weights=frame["w"])
    assert report.importance["x3"] == pytest.approx(expected, rel=0.08)
    assert "a sample of 2,000 rows" in report.notes[-1]
    assert (report.drift, report.comparison["rmse"].difference) == (None, 0)


@pytest.mark.slow
def test_ranking_survival_and_libsvm_score_their_held_out_rows_as_training_did(embedded):
    frame = numbers().assign(query=np.arange(2000) % 100)
    frame = frame.assign(low=np.exp(frame["y"]))
    frame["high"] = frame["low"].where(frame["x7"] < 1, np.inf)
    uri, features = put_frame(embedded, frame), ["x2", "x3", "x4"]
    lines = (f"{row.label} 1:{row.x2} 2:{row.x3}\n" for row in frame.itertuples())
    (libsvm := embedded.data_root / "evaluate.svm").write_text("".join(lines))
    bounds = {"label_lower_bound": "low", "label_upper_bound": "high"}
    for source, label, objective, metric, data in [
        (uri, "label", "rank:ndcg", "ndcg", {"qid": "query", "features": features}),
        (uri, None, "survival:aft", "aft-nloglik", bounds | {"features": features}),
        (libsvm.as_uri(), None, "binary:logistic", "logloss", {}),
    ]:
        params = {"objective": objective, "eval_metric": metric}
        data |= {"validation_fraction": 0.3}
        model = embedded.train(spec_for(source, label, ranks=1, params=params, data=data))
        report = report_of(embedded, model, compare_to=model.id)
        expected = model.result.metrics["valid"][metric]
        assert report.metrics[metric].value == pytest.approx(expected, abs=1e-5)
        assert (report.comparison[metric].difference, report.warnings) == (0, [])
        assert report_of(embedded, model, source).rows == 2000


def test_a_restart_repeats_no_part_and_gives_the_same_report(embedded, churn):
    spec = evaluate_spec(churn.job, churn.files, slices=["region"])
    job = faults.submit_with_blocked_write(embedded, spec, "scored", "part-000002.parquet")
    job = wait_for(embedded, job, lambda latest: latest.progress.done == 750, "two parts")
    faults.kill(job.attempts[0].ranks[0].pid)
    job = embedded.client.wait(job.id)
    assert outcomes(job) == ["rank_lost", "succeeded"]
    assert job.attempts[1].ranks[0].rows == 750
    undisturbed = embedded.client.report(embedded.train(spec).id)
    assert without_ids(embedded.client.report(job.id)) == without_ids(undisturbed)


@pytest.mark.slow
def test_booleans_and_the_classes_0_and_1_stand_for_each_other(embedded):
    frame = numbers(400).drop(columns="y").astype({"label": bool})
    features = frame.drop(columns="label")
    stock = xgboost.XGBClassifier(n_estimators=3, n_jobs=1).fit(features, frame["label"])
    expected = metrics.log_loss(frame["label"], stock.predict_proba(features))
    stock_uri, uri = put_model(embedded, stock.get_booster()), put_frame(embedded, frame)
    own = embedded.train(spec_for(uri, ranks=1, data={"exclude": []}))
    frame.to_csv(path := embedded.data_root / "boolean_labels.csv", index=False)

    for rows in (uri, path.as_uri(), put_frame(embedded, frame.astype({"label": int}))):
        report = report_of(embedded, stock_uri, rows, data={"label": "label"}, compare_to=own.id)
        assert report.metrics["logloss"].value == pytest.approx(expected, abs=1e-6)
        difference = expected - own.result.metrics["train"]["logloss"]
        assert report.comparison["logloss"].difference == pytest.approx(difference, abs=1e-6)
