"""The outputs and metrics of predict jobs, compared with stock XGBoost on the same model."""

import numpy as np
import pandas as pd
import pytest

from tests.support.jobs import failure_of, warnings_of
from tests.support.tables import (
    auc,
    booster_of,
    mixed,
    numbers,
    output_of,
    predict,
    predict_spec,
    predictions_from,
    put_frame,
    rmse,
    spec_for,
)

FEATURES = [*(f"x{at}" for at in range(8)), "region"]
GRADES = ["high", "low", "mid"]
TASKS = {
    "regression": ({"label": "y"}, {}, ["prediction"]),
    "binary": ({"label": "label"}, {}, ["probability_Yes"]),
    "multi-class": ({"label": "grade"}, {}, [f"probability_{each}" for each in GRADES]),
    "ranking": ({"label": "stars", "qid": "query"}, {}, ["prediction"]),
    "multi-output": ({"label": ["y", "stars"]}, {}, ["prediction_y", "prediction_stars"]),
    "counts": ({"label": "stars"}, {"objective": "count:poisson"}, ["prediction"]),
}


def rows(count=1500, seed=0):
    frame = mixed(count, seed)
    stars = np.digitize(frame.y, [-1, 1])
    grade = np.array(["low", "mid", "high"])[stars]
    return frame.assign(stars=stars, grade=grade, query=frame.index % 40, id=frame.index)


NEW = rows(700, seed=5)


def trained(cluster, data, params=None, **more):
    data = {"features": FEATURES, "exclude": [], **data}
    spec = spec_for(put_frame(cluster, rows()), None, data=data, params=params, **more)
    job = cluster.train(spec)
    return job, booster_of(cluster, job)


@pytest.mark.parametrize("task", TASKS)
def test_every_output_equals_that_of_stock_xgboost(embedded, task):
    data, params, columns = TASKS[task]
    job, booster = trained(
        embedded,
        data | {"validation_fraction": 0.3},
        params | {"eta": 0.9},
        rounds=200,
        early_stopping={"rounds": 4},
    )
    assert job.result.rounds == job.result.best_round < job.progress.done
    uri = put_frame(embedded, NEW)

    def ours(output):
        return predictions_from(embedded, job, uri, output=output)

    def stock(**options):
        return predict(booster, NEW, **options).reshape(len(NEW), -1)

    assert (ours("prediction")[columns].to_numpy() == stock()).all()
    margins = ours("margin")
    assert (margins.to_numpy() == stock(output_margin=True)).all()
    assert (np.stack(ours("leaf").leaves) == stock(pred_leaf=True)).all()

    shares = ours("contributions")
    expected = predict(booster, NEW, pred_contribs=True, strict_shape=True)
    for at, margin in enumerate(margins):
        ending = margin.removeprefix("margin")
        names = [*(f"contribution_{name}{ending}" for name in FEATURES), f"bias{ending}"]
        assert (shares[names].to_numpy() == expected[:, at]).all()
        assert shares[names].sum(axis=1).to_numpy() == pytest.approx(margins[margin], abs=1e-4)


@pytest.mark.parametrize(
    ("data", "params", "classes"),
    [
        ({"label": "label"}, {}, ["No", "Yes"]),
        ({"label": "label", "positive_class": "No"}, {}, ["Yes", "No"]),
        ({"label": "label"}, {"objective": "binary:logitraw"}, ["No", "Yes"]),
        ({"label": "label"}, {"booster": "dart", "rate_drop": 0.2}, ["No", "Yes"]),
        ({"label": "grade"}, {"objective": "multi:softmax"}, GRADES),
        ({"label": "stars"}, {"objective": "multi:softprob"}, [0, 1, 2]),
    ],
)
def test_classes_come_back_as_they_were_spelt(embedded, data, params, classes):
    job, _ = trained(embedded, data, params, rounds=30)
    output = predictions_from(
        embedded, job, put_frame(embedded, NEW), data={"keep": ["id", "region"]}
    )

    chances = [f"probability_{each}" for each in classes]
    assert list(output) == ["id", "region", "prediction", *chances]
    pd.testing.assert_frame_equal(output[["id", "region"]], NEW[["id", "region"]])
    assert output[chances].sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-5)
    assert list(output.prediction) == [classes[at] for at in output[chances].to_numpy().argmax(1)]
    assert (output.prediction == NEW[data["label"]]).mean() > 0.6


def test_quantiles_are_named_by_their_alpha(embedded):
    params = {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}
    job, booster = trained(embedded, {"label": "y"}, params, ranks=1)
    output = predictions_from(embedded, job, put_frame(embedded, NEW))
    assert list(output) == ["prediction_0.1", "prediction_0.9"]
    assert (output.to_numpy() == predict(booster, NEW)).all()


def test_a_base_margin_is_used_and_omitting_it_gets_a_warning(embedded):
    job, booster = trained(embedded, {"label": "y", "base_margin": "stars"})
    uri = put_frame(embedded, NEW)
    frame = NEW[FEATURES].astype({"region": "category"})
    expected = booster.inplace_predict(frame, base_margin=NEW.stars.to_numpy(np.float32))
    assert (
        predictions_from(embedded, job, uri, data={"base_margin": "stars"}).prediction == expected
    ).all()
    assert embedded.train(predict_spec(job, uri)).warnings[0].code == "no_base_margin"


def test_a_predict_job_with_a_label_reports_metrics(embedded):
    job, booster = trained(embedded, {"label": "label"})
    halves = [put_frame(embedded, half) for _, half in NEW.groupby("label")]
    metrics = embedded.train(predict_spec(job, halves, data={"label": "label"})).result.metrics
    chances = predict(booster, NEW)
    assert metrics["auc"] == pytest.approx(auc(NEW.label == "Yes", chances))
    assert metrics["error"] == pytest.approx(((chances > 0.5) != (NEW.label == "Yes")).mean())


def test_rows_with_no_label_are_scored_but_left_out_of_the_metrics(embedded):
    job, booster = trained(embedded, {"label": "y"})
    uri = put_frame(embedded, NEW.assign(y=NEW.y.where(NEW.index >= 100)))
    judged = embedded.train(predict_spec(job, uri, data={"label": "y"}, eval_metric=["rmse"]))
    expected = rmse(NEW.y[100:], predict(booster, NEW)[100:])
    assert judged.result.metrics == {"rmse": pytest.approx(expected)}
    assert len(output_of(embedded, judged)) == 700
    assert "100 values had no label" in judged.warnings[0].message


def test_ranking_metrics_equal_those_of_training(embedded):
    uri = put_frame(embedded, NEW)
    data = {"label": "stars", "qid": "query"}
    job, _ = trained(embedded, data | {"evals": {"new": uri}}, {"eval_metric": "ndcg@5"})
    judged = embedded.train(predict_spec(job, uri, data=data, eval_metric=["ndcg@5"]))
    assert judged.result.metrics == pytest.approx(job.result.metrics["new"])
    lacking = failure_of(embedded, predict_spec(job, uri, data={"label": "stars"}))
    assert lacking.error.code == "qid_needed"


def test_the_device_for_predicting_is_independent_of_the_one_for_training(embedded, device, ranks):
    job, booster = trained(embedded, {"label": "y"}, {"device": device}, ranks=ranks)
    assert {rank.device.partition(":")[0] for rank in job.attempts[0].ranks} == {device}
    on_cpu, _ = trained(embedded, {"label": "y"})
    uri, on_device = put_frame(embedded, NEW), {"gpus_per_rank": int(device == "cuda")}

    for model in (job, on_cpu):
        scoring = embedded.train(predict_spec(model, uri, ranks=1, resources=on_device))
        assert scoring.attempts[0].ranks[0].device.partition(":")[0] == device
        cpu_scoring = embedded.train(predict_spec(model, uri, ranks=1))
        assert cpu_scoring.attempts[0].ranks[0].device == "cpu"
        expected = output_of(embedded, cpu_scoring).prediction.to_numpy()
        assert output_of(embedded, scoring).prediction.to_numpy() == pytest.approx(
            expected, abs=1e-3
        )
    assert predictions_from(embedded, job, uri).prediction.to_numpy() == pytest.approx(
        predict(booster, NEW)
    )


def test_metrics_use_the_weight_column_and_omitting_it_gets_a_warning(embedded):
    frame = numbers(500).assign(w=np.arange(500) % 7)
    uri = put_frame(embedded, frame)
    model = embedded.train(spec_for(uri, "y", data={"weight": "w"}))

    weighted = embedded.train(predict_spec(model, uri, data={"label": "y", "weight": "w"}))
    plain = embedded.train(predict_spec(model, uri, data={"label": "y"}))
    negative = predict_spec(
        model, put_frame(embedded, frame.assign(w=-1)), data={"label": "y", "weight": "w"}
    )

    errors = output_of(embedded, weighted).prediction - frame.y
    assert weighted.result.metrics["mae"] == pytest.approx(np.average(abs(errors), weights=frame.w))
    assert plain.result.metrics["mae"] == pytest.approx(abs(errors).mean())
    assert (weighted.warnings, list(warnings_of(plain))) == ([], ["no_weight"])
    assert failure_of(embedded, negative).error.code == "bad_weight"
