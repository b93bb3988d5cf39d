"""The inputs of predict jobs: a row gets the same score whatever its file's format or layout."""

import csv
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from pyarrow import feather

from boostyard import ApiError
from tests.support.faults import kill, submit_with_blocked_write
from tests.support.jobs import failure_of, outcomes, wait_for, wait_for_reason, warnings_of
from tests.support.tables import (
    booster_of,
    mixed,
    numbers,
    output_of,
    predict,
    predict_spec,
    predictions_from,
    put_frame,
    put_model,
    spec_for,
)


def rows(count, seed=0):
    frame = mixed(count, seed).round(3)
    shop = np.random.default_rng(seed).choice([7, 20, 300], count)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(count) % 300, "D")
    code = np.array(["01", "1", "é"])[np.arange(count) % 3]
    y = frame.y + (shop == 20) + day.month / 6 + 2 * (code == "1")
    return frame.assign(shop=shop, day=day, code=code, is_new=frame.x5 > 0, y=y)


NEW = rows(60, seed=3)


@pytest.fixture(scope="module")
def model(embedded):
    uri = put_frame(embedded, rows(2000))
    job = embedded.train(spec_for(uri, "y", rounds=30, data={"categorical": ["shop"]}))
    assert min(job.result.importance[name] for name in ("shop", "day", "code", "region")) > 0
    return job


@pytest.fixture(scope="module")
def expected(embedded, model):
    return predictions_from(embedded, model, put_frame(embedded, NEW)).prediction


def as_arrow(cluster, frame):
    feather.write_feather(frame, cluster.data_root / "new.arrow")
    return (cluster.data_root / "new.arrow").as_uri()


def as_partitions(cluster, frame):
    pq.write_to_dataset(pa.table(frame), cluster.data_root / "by-code", ["code", "shop"])
    return (cluster.data_root / "by-code").as_uri()


def recoded(frame):
    """Return the frame with its categories in reverse order, so that their codes differ."""
    columns = ("region", "shop", "code")
    orders = {name: sorted(frame[name].dropna().unique())[::-1] for name in columns}
    return frame.astype({name: pd.CategoricalDtype(order) for name, order in orders.items()})


WAYS = {
    "columns reversed": lambda cluster, frame: put_frame(cluster, frame[frame.columns[::-1]]),
    "categories recoded": lambda cluster, frame: put_frame(cluster, recoded(frame)),
    "csv": lambda cluster, frame: put_frame(cluster, frame, "csv"),
    "german csv": lambda cluster, frame: put_frame(cluster, frame, "csv", sep=";", decimal=","),
    "arrow": as_arrow,
    "partitions": as_partitions,
    "a file for each code": lambda cluster, frame: [
        put_frame(cluster, part, "csv") for _, part in frame.groupby("code")
    ],
    "one row": lambda cluster, frame: put_frame(cluster, frame[1:2], "csv"),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_row_scores_the_same_in_any_format_or_layout(embedded, model, expected, way):
    uris = WAYS[way](embedded, NEW.assign(id=NEW.index))
    output = predictions_from(embedded, model, uris, data={"keep": ["id"]})
    assert len(output) == (1 if way == "one row" else 60)
    assert list(output.prediction) == list(expected[output.id])


def test_an_unseen_category_is_missing_and_counted(embedded, model):
    odd = NEW.assign(region=["moon", "mars"] * 30, shop=[7, 8, 7] * 20)
    job = embedded.train(
        predict_spec(model, [put_frame(embedded, odd), put_frame(embedded, odd, "csv")])
    )
    blank = odd.assign(region=None, shop=[7, None, 7] * 20)
    missing = predictions_from(embedded, model, put_frame(embedded, blank)).prediction
    assert list(output_of(embedded, job).prediction) == list(missing) * 2
    assert warnings_of(job)["unseen_category"].startswith("160 values")


def test_an_empty_csv_row_is_skipped_and_counted_in_a_warning(embedded, model):
    gapped = NEW.reset_index(drop=True).reindex([0, -1, 1]).astype({"shop": "Int64"})
    job = embedded.train(predict_spec(model, put_frame(embedded, gapped, "csv")))
    assert job.result.rows == 2
    assert "1 row with every cell empty" in warnings_of(job)["empty_rows"]


def test_a_csv_file_of_one_column_is_scored(embedded):
    frame = NEW[["x1"]]
    model = embedded.train(
        spec_for(put_frame(embedded, frame.assign(y=frame.x1)), "y", data={"exclude": []})
    )
    from_csv, from_parquet = (
        predictions_from(embedded, model, put_frame(embedded, frame, kind))
        for kind in ("csv", "parquet")
    )
    assert list(from_csv.prediction) == list(from_parquet.prediction)
    assert from_csv.prediction.nunique() > 1


def test_a_feature_that_is_missing_in_every_row_gets_a_warning(embedded, model):
    files = [
        put_frame(embedded, NEW.assign(x1=np.nan, x2=np.nan)),
        put_frame(embedded, NEW.assign(x1=None), "csv"),
    ]
    job = embedded.train(predict_spec(model, files))
    warnings = warnings_of(job)
    assert "'x2'" in warnings.pop("drift")
    assert warnings == {"empty_column": "Every value is missing in 'x1'."}


@pytest.mark.parametrize(
    ("frame", "data", "code", "advice"),
    [
        (NEW.drop(columns="x3"), {}, "column_not_found", "'x3'"),
        (NEW.rename(columns={"region": "Region"}), {}, "column_not_found", "'Region'"),
        (NEW.assign(x1="a"), {}, "type_conflict", "'x1'"),
        (NEW.assign(region=1), {}, "type_conflict", "'region'"),
        (NEW.assign(x1=np.inf), {}, "infinite_value", "data.infinite_as_missing"),
        (NEW, {"keep": ["idd"]}, "column_not_found", "'idd'"),
        (NEW.assign(prediction=1), {"keep": ["prediction"]}, "duplicate_column", "data.keep"),
        (NEW[:0], {}, "empty_set", "no rows"),
    ],
)
def test_input_that_does_not_fit_the_model_fails_with_a_specific_error(
    embedded, model, frame, data, code, advice
):
    job = failure_of(embedded, predict_spec(model, put_frame(embedded, frame), data=data))
    assert job.error.code == code
    assert advice in job.error.message
    assert "train without" not in job.error.message
    assert embedded.http.get(f"/v1/jobs/{job.id}/predictions").status_code == 409


def test_libsvm_scores_as_in_stock_xgboost(embedded, real_data):
    train, test = (
        embedded.client.upload(real_data / f"agaricus.txt.{part}").uri for part in ("train", "test")
    )
    job = embedded.train({"data": {"train": train}, "num_boost_round": 3})
    scoring = embedded.train(predict_spec(job, test, data={"label": "label"}))
    with pytest.warns(UserWarning):  # XGBoost has deprecated reading text files.
        matrix = xgboost.DMatrix(f"{real_data}/agaricus.txt.test?format=libsvm")
    stock = booster_of(embedded, job).predict(matrix)
    assert (output_of(embedded, scoring).probability_1 == stock).all()
    assert scoring.result.metrics["error"] == pytest.approx(
        ((stock > 0.5) != matrix.get_label()).mean()
    )


@pytest.mark.parametrize("ending", ["ubj", "json"])
def test_a_stock_model_scores_as_it_does_in_stock_xgboost(embedded, ending):
    frame = recoded(rows(500)).drop(columns=["day", "code", "label"])
    matrix = xgboost.DMatrix(frame.drop(columns="y"), frame.y > 0, enable_categorical=True)
    booster = xgboost.train({"objective": "binary:logistic", "nthread": 1}, matrix, 10)
    output = predictions_from(
        embedded, put_model(embedded, booster, ending), put_frame(embedded, NEW, "csv")
    )
    assert (output.probability_1 == predict(booster, recoded(NEW))).all()


def test_a_stock_model_that_went_past_its_best_round_gets_a_warning(embedded):
    frame, valid = numbers(300), numbers(300, seed=1)
    train, held = (xgboost.DMatrix(each.filter(like="x"), each.y) for each in (frame, valid))
    options = {"evals": [(held, "valid")], "early_stopping_rounds": 5, "verbose_eval": False}
    booster = xgboost.train({"eta": 0.9, "nthread": 1}, train, 100, **options)
    job = embedded.train(predict_spec(put_model(embedded, booster), put_frame(embedded, valid)))
    assert (output_of(embedded, job).prediction == booster.predict(held)).all()
    assert f"round {booster.best_iteration + 1}" in warnings_of(job)["past_best_round"]


def test_unnamed_features_are_matched_by_position_with_a_warning(embedded):
    frame = numbers(300).drop(columns="label")
    values = frame.drop(columns="y").to_numpy()
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(values, frame.y), 3)
    model, uri = put_model(embedded, booster), put_frame(embedded, frame)
    job = embedded.train(predict_spec(model, uri, data={"keep": ["y"]}))
    assert (output_of(embedded, job).prediction == booster.inplace_predict(values)).all()
    assert "'x0', 'x1'" in warnings_of(job)["matched_by_position"]
    assert failure_of(embedded, predict_spec(model, uri)).error.code == "model_mismatch"


def test_the_csv_is_safe_in_a_spreadsheet_and_the_parquet_is_untouched(embedded, model):
    texts = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1", "-5", "a=b", 'x,"y"\nz', None]
    frame = NEW[:10].assign(**{"=note": texts, "amount": -1.5})
    job = embedded.train(
        predict_spec(model, put_frame(embedded, frame), data={"keep": ["=note", "amount"]})
    )
    text = embedded.http.get(f"/v1/jobs/{job.id}/predictions?format=csv").text
    header, *lines = csv.reader(io.StringIO(text))

    assert header == ["'=note", "amount", "prediction"]
    assert [line[0] for line in lines] == [*(f"'{each}" for each in texts[:6]), *texts[6:9], ""]
    assert ",-1.5," in text
    parquet = output_of(embedded, job)
    assert list(parquet["=note"][:9]) == texts[:9]
    assert [np.float32(line[2]) for line in lines] == list(parquet.prediction)


def test_kept_csv_cells_stay_as_they_were_written(embedded, model):
    frame = NEW[:2].assign(zip=["007", "100"], n=["1", "2"], big=["1" * 20, "2"], p=["1.50", "2"])
    keep = ["zip", "n", "big", "p"]
    output = predictions_from(
        embedded, model, put_frame(embedded, frame, "csv"), data={"keep": keep}
    )
    assert output[keep].iloc[0].tolist() == ["007", 1, "1" * 20, "1.50"]


def test_a_killed_job_delivers_every_row_once_and_in_order(embedded):
    model = embedded.train(spec_for(put_frame(embedded, numbers()), "y"))
    frame = numbers(8000, seed=1).assign(id=range(8000))
    uris = [put_frame(embedded, frame[start : start + 1000]) for start in range(0, 8000, 1000)]
    spec = predict_spec(model, uris, data={"keep": ["id"], "label": "y"})
    job = submit_with_blocked_write(embedded, spec, "predictions", "part-000003.parquet")
    job = wait_for(
        embedded, job, lambda latest: latest.progress.done == 5000, "five parts are done"
    )
    assert embedded.http.get(f"/v1/jobs/{job.id}/predictions").status_code == 409
    kill(job.attempts[0].ranks[1].pid)

    job = embedded.client.wait(job.id)
    assert outcomes(job) == ["rank_lost", "succeeded"]
    assert sum(rank.rows for rank in job.attempts[1].ranks) == 3000
    assert job.attempts[1].tracker is None
    output, stock = output_of(embedded, job), predict(booster_of(embedded, model), frame)
    assert list(output.id) == list(range(8000))
    assert (output.prediction == stock).all()
    assert job.result.metrics["mae"] == pytest.approx(np.abs(stock - frame.y).mean())
    pd.testing.assert_frame_equal(pd.read_parquet(job.result.uri), output)
    embedded.wait_until_idle()


def test_deleting_a_job_does_not_break_one_that_uses_its_model(service):
    uri = service.client.upload(numbers()).uri
    model = service.train(spec_for(uri, "y", checkpoint={"every_rounds": 4}))
    stock = predict(booster_of(service, model), numbers(), iteration_range=(0, 8))
    workers = list(service.alive_workers())
    for name in workers:
        service.client.drain(name)
    scoring = service.client.submit(predict_spec(f"{model.id}@8", uri))
    training = service.client.submit(spec_for(uri, "y", rounds=11, init_model=model.id))
    wait_for_reason(service, scoring, "no_workers")
    service.client.delete(model.id)
    wait_for(
        service,
        scoring,
        lambda _: not any(model.id in key for key in service.stored_keys()),
        "its objects are gone",
    )
    for name in workers:
        service.client.undrain(name)

    assert (output_of(service, service.client.wait(scoring.id)).prediction == stock).all()
    assert service.client.wait(training.id).result.rounds == 11
    with pytest.raises(ApiError, match="no job") as refused:
        service.client.submit(predict_spec(model, uri))
    assert (refused.value.status, refused.value.errors[0].field) == (422, "model")
