"""The frames that pandas, Polars and Arrow users have, as they are uploaded and scored."""

from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost

from boostyard import BoostyardError
from boostyard.transfers import Upload
from tests.promises.test_docs import blocks

MONTHS = pd.PeriodIndex(["2024-02", None], freq="M")
FIRST_DAYS = [pd.Timestamp("2024-02-01"), None]


def sent(table):
    with closing(Upload(table)) as upload:
        return pq.read_table(upload.path).to_pydict()


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.cut([7, 1], [0, 5, 10]), ["(5, 10]", "(0, 5]"]),
        (pd.cut([7, np.nan], [0, 5, 10]), ["(5, 10]", None]),
        (pd.arrays.IntervalArray.from_tuples([(0.5, 1.5), None]), ["(0.5, 1.5]", None]),
        (pd.Series([pd.Interval(0, 5), None], dtype=object), ["(0, 5]", None]),
        (MONTHS, FIRST_DAYS),
        (MONTHS.astype(object), FIRST_DAYS),
        (pd.Categorical(MONTHS), FIRST_DAYS),
        (pd.arrays.SparseArray([0, 3]), [0, 3]),
        (pd.arrays.SparseArray([np.nan, 3]), [None, 3]),
        (pd.array([2**60 + 1, None], "Int64"), [2**60 + 1, None]),
        (pd.Series([2**60 + 1, None], dtype=object), [2**60 + 1, None]),
        ([True, 2, None], [1, 2, None]),
        ([Decimal("1.5"), 2.5, pd.NA], [1.5, 2.5, None]),
        ([2**70, 1], [2.0**70, 1]),
        (
            [date(2024, 1, 1), pd.Timestamp("2024-01-01 12:00")],
            [datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, 12, tzinfo=UTC)],
        ),
    ],
)
def test_a_column_is_converted_in_a_copy(column, expected):
    frame = pd.DataFrame({"x": column}).rename(index=lambda row: 9 - row)
    frame.attrs["rows"] = np.int64(2)
    before = frame.copy()
    assert sent(frame) == {"x": expected}
    pd.testing.assert_frame_equal(frame, before)
    assert frame.attrs == {"rows": 2}


def test_an_arrow_table_from_pandas_is_sent_like_its_frame():
    frame = pd.DataFrame({"band": pd.cut([7, np.nan], [0, 5, 10]), "month": MONTHS})
    assert sent(pa.table(frame)) == {"band": ["(5, 10]", None], "month": FIRST_DAYS}


def test_only_the_named_levels_of_an_index_are_data():
    frame = pd.DataFrame({"id": ["a", "b"], 0: [1, 2]})
    levels = [pd.Index([8, 9]), "id", pd.Index(MONTHS, name="month")]
    indexed = frame.set_index(levels, drop=False)
    assert sent(indexed) == {"id": ["a", "b"], "0": [1, 2], "month": FIRST_DAYS}
    assert (list(indexed), indexed.index.nlevels) == (["id", 0], 3)

    totals = frame.groupby("id").agg(["sum"])
    assert sent(totals) == {"('0', 'sum')": [1, 2], "id": ["a", "b"]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"ok": 1, "x": [1, "n/a"]}), "'x' mixes text, such as 'n/a', .* such as 1"),
        (pd.DataFrame({"x": pd.Categorical(["a", 1])}), "'x' mixes text"),
        (pd.DataFrame({"ok": 1, "x": [1j]}), "'x' cannot be written"),
        (pd.DataFrame({"ok": 1, "x": [object()]}), "'x' cannot be written"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "2 columns named 'x'"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), "2 columns named '1'"),
        (pd.DataFrame({"x": [5]}).rename_axis("x"), "'x' has the index's name"),
        (polars.DataFrame({"x": polars.Series([1], dtype=polars.Int128)}), "'x' is of type Int128"),
        (pa.table([[1], [2]], names=["x", "x"]), "2 columns named 'x'"),
        (pa.table({"x": pa.array([pa.MonthDayNano([1, 0, 0])])}), "'x' cannot be written"),
        (polars.LazyFrame({"x": [1]}), "collect"),
        (pd.Series([1]), "to_frame"),
        (np.ones((2, 2)), "pandas.DataFrame"),
    ],
)
def test_a_table_that_cannot_be_sent_says_what_to_change(table, message):
    with pytest.raises(BoostyardError, match=message):
        Upload(table)


def test_the_advice_for_a_mixed_column_works():
    column = pd.Series([1, "n/a", None])
    frame = pd.DataFrame(
        {"a": column.astype("string"), "b": pd.to_numeric(column, errors="coerce")}
    )
    assert sent(frame) == {"a": ["1", "n/a", None], "b": [1, None, None]}


@pytest.mark.parametrize("has_whole_categories", [False, True])
def test_the_manuals_local_scoring_matches_a_predict_job(embedded, tmp_path, has_whole_categories):
    random = np.random.default_rng(0)
    towns = pd.Series(random.choice(["Köln", "東京", "Oslo", None], 300), dtype="category")
    ages, shops = random.integers(1, 90, 300), random.choice([30, 10, 20], 300)
    frame = pd.DataFrame({"town": towns, "is_old": ages > 60, "age": ages})
    frame["shop"] = pd.Categorical(shops) if has_whole_categories else shops
    frame["y"] = towns.cat.codes**2 + ages / 30 + shops / 10
    client = embedded.client
    job = client.wait(client.submit({"data": {"train": frame, "label": "y"}}).id)
    client.predict(job.id, frame, tmp_path / "scores.parquet")
    booster = xgboost.Booster(model_file=client.download_model(job.id, tmp_path / "model.ubj"))

    names = {"booster": booster, "frame": frame}
    exec(blocks("docs/reference/jobs.md", "python")[1 + has_whole_categories], names)

    expected = pd.read_parquet(tmp_path / "scores.parquet").prediction
    assert list(names["chances"]) == pytest.approx(list(expected), abs=1e-6)


def test_intervals_and_periods_score_as_they_trained(embedded, tmp_path):
    def frame_of(ages, months):
        bands = pd.cut(ages, [0, 18, 65, 120])
        return pd.DataFrame({"band": bands, "month": pd.PeriodIndex(months, freq="M")})

    frame = frame_of([5, 30, 70, np.nan] * 20, ["2024-01"] * 40 + ["2024-02"] * 40)
    frame["y"] = np.tile([1, 2, 3, 4], 20) + np.repeat([0, 10], 40)
    client = embedded.client
    job = client.wait(client.submit({"data": {"train": frame, "label": "y"}}).id)

    rows = frame_of([70, 5], ["2024-02", "2024-01"])
    assert client.predict(job.id, rows, tmp_path / "scores.csv").warnings == []
    scores = pd.read_csv(tmp_path / "scores.csv").prediction
    assert list(scores) == pytest.approx([13, 1], abs=0.01)
