"""Loading a `Model`, and what it does with input that is odd or wrong."""

import asyncio
import json
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import httpx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost

from boostyard import AsyncClient, BoostyardError, Client, Model
from boostyard.scoring import encoding
from tests.promises.test_docs import blocks
from tests.sdk.scoring.comparing import job_output, model_of, rows_of
from tests.support.tables import booster_of, numbers, spec_for

RECORD = {
    "calls": 3,
    "paid": True,
    "plan": "basic",
    "shop": 7,
    "joined": datetime(2024, 1, 5, tzinfo=UTC),
    "at": time(9, 30),
    "wait": timedelta(hours=26),
    "taste": [0.5, 0.0],
}


def customers(rows):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "calls": rng.integers(0, 9, rows),
            "paid": rng.random(rows) < 0.5,
            "plan": rng.choice(["basic", "pro", "team"], rows),
            "shop": rng.choice([7, 8], rows),
            "joined": pd.to_datetime(rng.integers(19_700, 19_800, rows), unit="D"),
            "at": [time(hour) for hour in rng.integers(0, 24, rows)],
            "wait": pd.to_timedelta(rng.integers(0, 50, rows), unit="h"),
            "taste": list(rng.normal(size=(rows, 2))),
            "label": rng.choice(["No", "Yes"], rows),
        }
    )


@pytest.fixture(scope="module")
def job(embedded):
    data = {"exclude": [], "categorical": ["shop"]}
    checkpoint = {"every_rounds": 10}
    return embedded.train(spec_for(customers(400), "label", 1, 30, {}, data, checkpoint=checkpoint))


@pytest.fixture(scope="module")
def model(embedded, job):
    return embedded.client.load_model(job.id)


def error_of(function, *arguments, **options):
    with pytest.raises(BoostyardError) as raised:
        function(*arguments, **options)
    return f"{raised.value.code}: {raised.value}"


def test_every_way_of_loading_gives_the_same_model(embedded, job, model, tmp_path):
    async def load():
        async with AsyncClient(embedded.url) as client:
            return await client.load_model(job.id, threads=2)

    paths = [
        embedded.client.download_model(job.id, tmp_path / name) for name in ("m.ubj", "m.json")
    ]
    models = [*map(Model.load, [*paths, str(paths[0]), paths[1].read_bytes()]), asyncio.run(load())]
    embedded.client.register_model("scored-locally", job.id)
    models.append(embedded.client.load_model("model://scored-locally/1"))
    for other in (*models, pickle.loads(pickle.dumps(model))):
        assert other.predict_one(RECORD) == model.predict_one(RECORD)
    assert (model.classes, model.threshold) == (["No", "Yes"], None)
    assert [feature.name for feature in model.features] == list(RECORD)


def test_a_checkpoint_scores_as_in_a_job(embedded, job, model):
    reference, frame = f"{job.id}@10", customers(20)
    scores = rows_of(embedded.client.load_model(reference).predict(frame))
    assert scores == rows_of(job_output(embedded, reference, frame))
    assert scores != rows_of(model.predict(frame))


def test_a_damaged_download_is_not_loaded(embedded, job):
    def damage(request):
        response = embedded.http.get(request.url.raw_path.decode())
        content = response.content.replace(b"Yes", b"Yet")
        return httpx.Response(200, headers=response.headers, content=content)

    with Client(embedded.url, retries=0, transport=httpx.MockTransport(damage)) as client:
        assert error_of(client.load_model, job.id).startswith("damaged_download")


def test_a_file_that_cannot_be_read_is_refused(embedded, job):
    booster = booster_of(embedded, job)
    booster.set_attr(boostyard=json.dumps({"format": 99}))
    assert error_of(Model.load, booster.save_raw()).endswith("(format 99). Upgrade Boostyard.")
    assert "bad_model: The model is a pickle" in error_of(Model.load, pickle.dumps(booster))


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("calls", "1.5", "type_conflict"),
        ("calls", "\u0667", "type_conflict"),
        ("calls", [3], "type_conflict"),
        ("calls", date(2024, 1, 1), "type_conflict"),
        ("calls", np.timedelta64(3, "ns"), "type_conflict"),
        ("calls", 3j, "type_conflict"),
        ("calls", float("inf"), "infinite_value"),
        ("calls", 3.5e38, "value_too_large"),
        ("calls", 10**400, "value_too_large"),
        ("paid", "true", "type_conflict"),
        ("plan", 3, "type_conflict"),
        ("plan", b"\xff", "type_conflict"),
        ("shop", True, "type_conflict"),
        ("shop", 7.5, "bad_cell"),
        ("shop", 2**63, "bad_cell"),
        ("joined", 1_704_412_800, "type_conflict"),
        ("joined", time(9), "type_conflict"),
        ("joined", "2024-02-30", "bad_cell"),
        ("joined", "01/02/2024", "ambiguous_date"),
        ("joined", np.datetime64("20000-01-01"), "value_too_large"),
        ("at", "25:00", "bad_cell"),
        ("at", timedelta(hours=9), "type_conflict"),
        ("wait", 60, "type_conflict"),
        ("wait", "P1M", "bad_cell"),
        ("taste", [1.0], "bad_cell"),
        ("taste", ["1", "2"], "type_conflict"),
        ("taste", 0.5, "type_conflict"),
        ("taste", [1.0, float("-inf")], "infinite_value"),
        ("taste", {"type": 0, "size": 2, "indices": [2], "values": [1]}, "bad_cell"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_wrong_value_raises_with_its_column_and_row(model, name, value, code):
    records = [RECORD | {name: None}, RECORD | {name: None}, RECORD | {name: value}]
    assert error_of(model.predict_one, records[2]).startswith(f"{code}: Column {name!r}")
    for data in (records, pd.DataFrame(records, dtype=object)):
        where = f"In row 2 (counting from 0), column {name!r}"
        assert error_of(model.predict, data).startswith(f"{code}: {where}")


@pytest.mark.parametrize(
    ("name", "value"),
    [("calls", float("inf")), ("calls", "x"), ("plan", 3), ("shop", 7.5), ("wait", time(9))],
)
def test_an_error_in_a_typed_table_counts_rows_across_batches(model, monkeypatch, name, value):
    monkeypatch.setattr(encoding, "BATCH_CELLS", 1)
    column = pa.array([None] * 1500 + [value, None])
    table = pa.table(customers(1502).drop(columns=name)).append_column(name, column)
    for data in (table, table.to_pandas(), pl.from_arrow(table)):
        assert f"row 1,500 (counting from 0), column {name!r}" in error_of(model.predict, data)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("calls", each) for each in (np.int8(3), Decimal("3.0"), " 003", pa.scalar(3))],
        *[("plan", each) for each in (np.str_("basic"), b"basic", " basic ")],
        *[("shop", each) for each in (7.0, np.uint64(7), Decimal(7), "7")],
        *[("joined", each) for each in (date(2024, 1, 5), np.datetime64("2024-01-05"))],
        *[("joined", each) for each in (pd.Period("2024-01-05"), "5 Jan 2024")],
        ("joined", pd.Timestamp("2024-01-04 19:00", tz="America/New_York")),
        *[("wait", each) for each in ("P1DT2H0M0S", pd.Timedelta("26h"), np.timedelta64(26, "h"))],
        ("taste", {"type": 0, "size": 2, "indices": [0], "values": [0.5]}),
        ("taste", {"type": 1, "size": None, "indices": None, "values": (0.5, False)}),
    ],
    ids=repr,
)
def test_another_spelling_of_a_value_scores_the_same(model, name, value):
    score = model.predict_one(RECORD)
    assert model.predict_one(RECORD | {name: value}) == score
    assert model.predict_one(RECORD | {name: None}) != score


def test_every_kind_of_gap_is_missing(model):
    blank = model.predict_one(dict.fromkeys(RECORD))
    for gap in (
        np.nan,
        np.float32("nan"),
        pd.NA,
        pd.NaT,
        np.datetime64("NaT"),
        Decimal("NaN"),
        " ",
    ):
        assert model.predict_one(dict.fromkeys(RECORD, gap)) == blank
    for kind in (pa.null(), pa.float64(), pa.string(), pa.timestamp("s")):
        table = pa.table(dict.fromkeys(RECORD, pa.nulls(1, kind)))
        for data in (table, table.to_pandas(), pl.from_arrow(table)):
            assert rows_of(model.predict(data)) == rows_of([blank])


def test_columns_are_matched_by_name(model):
    others = {name: value for name, value in RECORD.items() if name != "taste"}
    elements = {"taste_1": 0, "taste_0": 0.5, "id": object()} | others
    assert model.predict_one(elements) == model.predict_one(RECORD)
    assert rows_of(model.predict(pd.DataFrame([elements]))) == rows_of([model.predict_one(RECORD)])
    absent = error_of(model.predict_one, others | {"Taste": [1, 2]})
    assert "column_not_found: The record has no column 'taste'. Did you mean 'Taste'?" in absent
    assert "no column 'taste_1'" in error_of(model.predict_one, others | {"taste_0": 1})
    assert "The table has no column 'taste'" in error_of(model.predict, pl.DataFrame([others]))
    twice = pd.concat([customers(2), customers(2)[["plan"]]], axis=1)
    assert "several columns named 'plan'" in error_of(model.predict, twice)


def test_an_unseen_category_is_missing_and_can_be_found(model):
    new = RECORD | {"plan": "gold", "shop": 9}
    assert model.predict_one(new) == model.predict_one(RECORD | {"plan": None, "shop": None})
    assert model.unseen_categories(RECORD | {"plan": None}) == {}
    frame = pd.DataFrame([RECORD, new, new]).astype({"plan": "category"})
    for data in (new, [RECORD, new, new], frame, pa.table(frame), pl.from_pandas(frame)):
        assert model.unseen_categories(data) == {"plan": ["gold"], "shop": [9]}
    assert "row 1 (counting from 0), column 'plan' has 'gold'" in error_of(
        model.predict, frame, unseen="error"
    )
    assert error_of(model.predict_one, new, unseen="error").startswith("unseen_category")
    assert len(model.predict(frame[:1], unseen="error")) == 1


def test_a_table_keeps_its_kind_its_index_and_its_columns_when_empty(model):
    frame = customers(4).set_axis([9, 3, 3, 1])
    assert model.predict(frame).index.tolist() == [9, 3, 3, 1]
    lazy = model.predict(pl.from_pandas(frame).lazy())
    assert rows_of(lazy.collect()) == rows_of(model.predict(frame))
    for output in ("prediction", "leaf", "contributions"):
        for data in (pa.table(frame), pl.from_pandas(frame)):
            empty = model.predict(data[:0], output=output)
            assert (len(empty), empty.schema) == (0, model.predict(data, output=output).schema)
        assert list(model.predict(frame[:0], output=output)) == empty.columns
    assert model.predict([]) == []


def test_a_wrong_argument_is_named(model):
    assert "call predict_one" in error_of(model.predict, RECORD)
    assert "not a ndarray" in error_of(model.predict, np.zeros((1, 9)))
    assert "Row 1 must be a dict" in error_of(model.predict, [RECORD, [1, 2]])
    assert "Choose from 'prediction'" in error_of(model.predict_one, RECORD, output="shap")
    assert "Choose from 'missing'" in error_of(model.predict_one, RECORD, unseen="raise")
    assert "several quantiles" in error_of(model.predict_one, RECORD, sort_quantiles=True)
    assert "pandas.to_numeric" in error_of(model.predict_one, RECORD | {"calls": "2.5"})
    assert "call client.load_model" in error_of(Model.load, "model://churn@production")


def test_an_option_is_never_misread(embedded, job, model):
    for missing in ("33", ["NA"], None, [np.inf], np.nan):
        assert "takes finite numbers" in error_of(model_of, embedded, job, missing=missing)
    for threads in (0, 2.5, None):
        assert "whole number" in error_of(model_of, embedded, job, threads=threads)
    for missing in (3, np.array([3]), iter([3.0])):
        scores = model_of(embedded, job, missing=missing).predict_one(RECORD)
        assert scores == model.predict_one(RECORD | {"calls": None}) != model.predict_one(RECORD)


def test_a_category_that_pandas_reads_as_missing_warns_and_the_docs_recipe_keeps_it(
    embedded, tmp_path, monkeypatch
):
    rows = ["None,007,1.5,9", "Garage,7,2.5,5", ",007, ,1", "Street,x,NA,3"] * 20
    (path := tmp_path / "new.csv").write_text("\n".join(["parking,code,fee,y", *rows]))
    job = embedded.train(spec_for(path, "y", 1, data={"exclude": []}))
    model, expected = model_of(embedded, job), rows_of(job_output(embedded, job, path))

    with pytest.warns(UserWarning, match="'parking'.*'None'.*keep_default_na"):
        assert rows_of(model.predict(pd.read_csv(path, na_values=" "))) != expected

    monkeypatch.chdir(tmp_path)
    names = {"model": model, "pandas": pd}
    exec(blocks("docs/reference/scoring.md", "python")[1], names)
    for frame in (names["frame"], names["frame"].replace({"parking": {"": None}})):
        with warnings.catch_warnings(action="error"):
            assert rows_of(model.predict(frame)) == expected


def test_the_conventions_of_csv_training_files_apply(embedded, tmp_path):
    rng = np.random.default_rng(0)
    days = pd.Series(pd.to_datetime(rng.integers(19_723, 19_900, 300), unit="D"))
    frame = pd.DataFrame(
        {
            "day": days.dt.strftime("%d/%m/%Y"),
            "stamp": days.sample(frac=1, random_state=0).dt.strftime("%Y%m%d").to_numpy(),
            "size": rng.choice(["1", "2", "-1", "inf"], 300),
            "offset": rng.normal(size=300),
            "noise": rng.normal(size=300),
        }
    )
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    csv = {"date_format": "%Y%m%d", "null_values": ["-1"]}
    data = {"csv": csv, "infinite_as_missing": True, "base_margin": "offset"}
    job = embedded.train(spec_for(path, "noise", 1, 20, data=data))
    model, records = model_of(embedded, job), frame.to_dict("records")
    records = [each | {"size": np.inf} if each["size"] == "inf" else each for each in records]
    del data["csv"]
    assert rows_of(model.predict(records)) == rows_of(job_output(embedded, job, path, data=data))

    record = records[0] | {"day": "01/02/2024", "size": None}
    assert model.predict_one(record) == model.predict_one(record | {"day": "2024-02-01"})
    assert "the day came first" in error_of(model.predict_one, record | {"day": "01/25/2024"})
    with pytest.warns(UserWarning, match=r"'size'.*missing=\[-1.0\]"):
        model.predict_one(record | {"size": -1})
    strict = model_of(embedded, job, missing=[-1], infinite_as_missing=False)
    assert strict.predict_one(record | {"size": -1}) == model.predict_one(record)
    assert "with infinite_as_missing" in error_of(strict.predict_one, record | {"size": np.inf})

    gap = pd.DataFrame([record, record | {"offset": None}])
    assert "row 1 (counting from 0), column 'offset'" in error_of(model.predict, gap)
    assert "no column 'offset'" in error_of(model.predict, gap.drop(columns="offset"))
    assert len(model_of(embedded, job, base_margin=[]).predict(gap.drop(columns="offset"))) == 2


@pytest.mark.parametrize("booster", ["gbtree", "dart", "gblinear"])
def test_threads_that_share_a_model_get_their_own_scores(booster):
    frame = numbers(150).drop(columns="y")
    matrix = xgboost.DMatrix(frame.drop(columns="label"), frame["label"])
    params = {"booster": booster, "objective": "binary:logistic", "nthread": 1}
    content = xgboost.train(params, matrix, 10).save_raw()
    calls = [
        (record, output)
        for record in frame.to_dict("records")
        for output in ("prediction", "contributions")
    ]
    alone, shared = Model.load(content), Model.load(content)
    with ThreadPoolExecutor(8) as pool:
        scores = list(pool.map(lambda call: shared.predict_one(call[0], output=call[1]), calls))
    assert scores == [alone.predict_one(record, output=output) for record, output in calls]


def run_without(libraries, program, *arguments):
    """Run a program in a Python to which `libraries` seem not to be installed."""
    hiding = f"import sys; sys.modules.update(dict.fromkeys({libraries!r}))\n"
    command = [sys.executable, "-c", hiding + program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_client_and_the_description_need_neither_numpy_nor_xgboost():
    program = """
from boostyard import *
import boostyard.scoring.description
try:
    Model.load(b"{}")
except BoostyardError as error:
    print(error)
"""
    assert "pip install 'boostyard[score]'" in run_without(["numpy", "xgboost"], program)


def test_pandas_and_polars_need_no_pyarrow(embedded, job, model, tmp_path):
    program = """
import pickle, sys, pandas, polars
model, record = pickle.load(open(sys.argv[1], "rb"))
for frame in (pandas.DataFrame([record]), polars.DataFrame([record])):
    print(float(model.predict(frame)["probability_Yes"][0]))
"""
    (path := tmp_path / "model.pickle").write_bytes(pickle.dumps((model, RECORD)))
    printed = run_without(["pyarrow", "duckdb", "sklearn"], program, path)
    assert printed.split() == [str(model.predict_one(RECORD)["probability_Yes"])] * 2
