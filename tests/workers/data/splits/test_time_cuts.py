"""Holding out the latest rows, and whole groups."""

import datetime
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

DAYS, PER_DAY = 20, 5


def sales():
    """Return 5 rows for each of 1 to 20 January, shuffled. `n` is the day of the month."""
    n = np.random.default_rng(0).permutation(np.repeat(np.arange(1, DAYS + 1), PER_DAY))
    day = pd.Timestamp("2023-12-31") + pd.to_timedelta(n, "D")
    return pd.DataFrame({"day": day, "n": n, "y": np.arange(len(n)) / 3})


def days(prepared, name):
    return sorted({int(n) for n in prepared.columns(name)["n"]})


def span(first, last):
    return list(range(first, last + 1))


def periods(prepared):
    return {name: (each.from_, each.to) for name, each in prepared.plan.provenance.periods.items()}


def workbook(frame):
    pytest.importorskip("python_calamine")
    content = io.BytesIO()
    frame.to_excel(content, index=False)
    return content.getvalue()


WRITERS = {
    "timestamps": lambda frame: frame,
    "nanoseconds": lambda frame: frame.astype({"day": "datetime64[ns]"}),
    "zoned": lambda frame: frame.assign(
        day=frame.day.dt.tz_localize("UTC").dt.tz_convert("-05:00")
    ),
    "dates": lambda frame: frame.assign(day=frame.day.dt.date),
    "text in Parquet": lambda frame: frame.astype({"day": str}),
    "categories": lambda frame: frame.astype({"day": str}).astype({"day": "category"}),
    "CSV": lambda frame: frame.to_csv(index=False),
    "day first": lambda frame: frame.to_csv(index=False, date_format="%d/%m/%Y"),
    "JSON Lines": lambda frame: frame.astype({"day": str}).to_json(orient="records", lines=True),
    "Excel": workbook,
}


@pytest.mark.parametrize("writer", [*WRITERS, "folders"])
def test_the_latest_days_are_held_out_whole_after_a_gap(lake, writer):
    if writer == "folders":
        for day, rows in sales().groupby("day"):
            lake.write(f"sales/day={day.date()}/part.parquet", rows[["n", "y"]].to_dict("list"))
    else:
        lake.write("sales", WRITERS[writer](sales()))
    prepared = lake.prepare(lake.uri("sales"), time="day", validation_fraction=0.22, gap="2d")

    assert (days(prepared, "train"), days(prepared, "valid")) == (span(1, 14), span(17, 20))
    assert {name: each.rows for name, each in prepared.plan.sets.items()} == {
        "train": 70,
        "valid": 20,
    }
    assert prepared.plan.provenance.gap_rows == 10
    assert periods(prepared) == {
        "train": ("2024-01-01T00:00:00Z", "2024-01-14T00:00:00Z"),
        "valid": ("2024-01-17T00:00:00Z", "2024-01-20T00:00:00Z"),
    }
    assert prepared.plan.columns.feature_names() == ["n"]
    assert prepared.warnings == {}
    assert prepared.plan.oldest_format() == 3


@pytest.mark.parametrize(
    ("options", "train", "valid"),
    [
        ({"validation_from": "2024-01-11"}, (1, 10), (11, 20)),
        ({"validation_from": datetime.date(2024, 1, 11), "window": "1w"}, (4, 10), (11, 20)),
        ({"validation_from": "2024-01-10T19:00:01-05:00"}, (1, 11), (12, 20)),
        ({"validation_from": "2024-01-11", "gap": "36h", "window": "3d"}, (7, 9), (11, 20)),
        ({"time": "n", "validation_from": 10.5, "gap": 2, "window": 3}, (6, 8), (11, 20)),
        ({"fold": {"number": 1, "of": 3}}, (1, 5), (6, 10)),
        ({"fold": {"number": 3, "of": 3}, "window": "4d"}, (12, 15), (16, 20)),
        ({"validation_fraction": 0.001}, (1, 19), (20, 20)),
        ({"validation_fraction": 0.999}, (1, 1), (2, 20)),
        ({"window": "7d"}, (14, 20), None),
        ({}, (1, 20), None),
    ],
    ids=str,
)
def test_each_setting_chooses_its_days(lake, options, train, valid):
    prepared = lake.prepare(
        lake.write("a", sales()), **{"time": "day", "features": ["n"], **options}
    )
    found = {name: days(prepared, name) for name in prepared.plan.sets}
    assert found == {"train": span(*train)} | ({"valid": span(*valid)} if valid else {})


SECONDS = pd.Timestamp("2031-05-06 07:08:09") + pd.to_timedelta(range(10), "s")
MICROSECONDS = pd.Timestamp("2031-05-06 07:08:09") + pd.to_timedelta(range(10), "us")


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("times", "first_held_out"),
    [
        (SECONDS, "2031-05-06T07:08:16Z"),
        (MICROSECONDS, "2031-05-06T07:08:09.000007Z"),
        (10**17 + np.arange(10), 10**17 + 7),
        (np.arange(10) / 10, 0.7),
    ],
)
def test_times_that_float32_would_merge_are_cut_exactly(lake, times, first_held_out, as_text):
    frame = pd.DataFrame({"t": times, "n": range(10), "y": np.arange(10) / 4})
    uri = lake.write("a", frame.to_csv(index=False) if as_text else frame)
    prepared = lake.prepare(uri, time="t", validation_from=first_held_out)
    assert days(prepared, "valid") == [7, 8, 9]
    assert periods(prepared)["valid"][0] == first_held_out


def test_every_fold_has_rows_although_most_share_one_time(lake):
    n = [1, *[2] * 100, 3, 4]
    uri = lake.write("a", {"t": n, "n": n, "y": np.arange(103) + 0.5})
    folds = [lake.prepare(uri, time="t", fold={"number": k, "of": 3}) for k in (1, 2, 3)]
    assert [days(fold, "valid") for fold in folds] == [[2], [3], [4]]


@pytest.mark.parametrize("writer", ["timestamps", "CSV", "JSON Lines", "Excel"])
def test_the_schema_and_the_training_rows_owe_nothing_to_later_rows(lake, writer):
    def learnt(later_shop, later_price):
        frame = sales()
        is_past = frame.n < 11
        frame["shop"] = np.where(is_past, np.where(frame.n % 2, "north", "south"), later_shop)
        frame["price"] = np.where(is_past, frame.n / 2, later_price)
        uri = lake.write("a", WRITERS[writer](frame))
        prepared = lake.prepare(uri, time="day", validation_from="2024-01-11")
        return prepared.plan.columns, prepared.columns()

    assert learnt("north", 1.5) == learnt("east", -1e9) == learnt(" south ", np.nan)


def test_a_delta_table_is_cut_by_its_partition_column(lake):
    deltalake = pytest.importorskip("deltalake")
    frame = sales().assign(day=sales().day.dt.date)
    deltalake.write_deltalake(lake.root / "t", pa.Table.from_pandas(frame), partition_by=["day"])
    source = {"uri": lake.uri("t"), "where": [["n", "!=", 19]]}
    prepared = lake.prepare(source, time="day", validation_from="2024-01-18")
    assert (days(prepared, "train"), days(prepared, "valid")) == (span(1, 17), [18, 20])


def test_a_query_goes_whole_to_the_side_of_its_latest_row(lake):
    columns = {"t": [1, 2, 4, 3, 6, 7], "q": list("abcabc"), "n": range(6), "y": [0, 1, 0, 1, 0, 1]}
    prepared = lake.prepare(lake.write("a", columns), time="t", qid="q", validation_from=7)
    assert (days(prepared, "train"), days(prepared, "valid")) == ([0, 1, 3, 4], [2, 5])


def test_periods_cover_labelled_rows_and_eval_sets_that_have_the_column(lake):
    frame = sales()
    evals = {
        "early": lake.write("early", frame[frame.n.between(10, 12)]),
        "late": lake.write("late", frame[frame.n == 15].to_csv(index=False)),
        "undated": lake.write("undated", frame.drop(columns="day")),
    }
    uri = lake.write("a", frame.assign(y=frame.y.where(frame.n < 19)))
    options = {"validation_from": "2024-01-11", "drop_missing_labels": True}
    prepared = lake.prepare(uri, time="day", evals=evals, **options)
    found = {name: [end[8:10] for end in ends] for name, ends in periods(prepared).items()}
    assert found == {
        "train": ["01", "10"],
        "valid": ["11", "18"],
        "early": ["10", "12"],
        "late": ["15", "15"],
    }
    assert "'early'" in prepared.warnings["eval_not_later"]
    assert "'late'" not in prepared.warnings["eval_not_later"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"time": "dai"}, "column_not_found: a has no column 'dai'. Did you mean 'day'?"),
        ({"time": "word"}, "unusable_column: data.time is 'word', which holds text"),
        ({"time": "gappy"}, "missing_time: In a, data row 4, column 'gappy' has no time"),
        ({"time": "n", "missing": [3]}, "missing_time: "),
        ({"validation_from": 5}, "bad_split: data.validation_from is 5, but data.time, 'day'"),
        ({"time": "n", "window": "7d"}, "bad_split: data.window is '7d'"),
        ({"gap": "1d"}, "bad_split: data.gap would have no effect"),
        ({"time": None, "validation_by": "n"}, "bad_split: data.validation_by would have no"),
        ({"validation_from": "2025-01-01"}, "empty_set: No row is at or after"),
        ({"validation_from": "2024-01-01"}, "empty_set: No row is before"),
        (
            {"validation_fraction": 0.5, "gap": "30d"},
            "empty_set: No row is left to train on: data.gap",
        ),
        (
            {"validation_fraction": 0.5, "window": "1h"},
            "empty_set: No row is left to train on: data.window",
        ),
        ({"fold": {"number": 1, "of": 20}}, "empty_set: data.time, 'day', has 20 different times"),
        ({"validation_fraction": 0.5, "validation_by": "word"}, "empty_set: Every row of 'valid'"),
    ],
    ids=str,
)
def test_a_split_that_cannot_be_made_is_explained(lake, options, error):
    frame = sales().assign(word="same", gappy=lambda frame: frame.day.where(frame.index != 3))
    assert lake.error_from(lake.write("a", frame), **{"time": "day", **options}).startswith(error)


def test_a_class_that_first_appears_after_the_cut_is_an_error(lake):
    uri = lake.write("a", {"t": range(6), "x": range(6), "y": list("ababac")})
    error = lake.error_from(uri, time="t", validation_from=4)
    assert error.startswith("unknown_class: In a, data row 6, column 'y' has 'c'")
    assert "The training rows run from 0 to 3" in error


def test_later_rows_of_a_known_group_are_dropped_and_counted(lake):
    columns = {"t": range(8), "who": list("aabbacbd"), "n": range(8), "y": np.arange(8) / 4}
    prepared = lake.prepare(
        lake.write("a", columns), time="t", validation_from=4, validation_by="who"
    )
    assert (days(prepared, "train"), days(prepared, "valid")) == ([0, 1, 2, 3], [5, 7])
    assert prepared.warnings["known_groups_dropped"].startswith("Left 2 rows of 4 out of 'valid'")
    assert prepared.plan.columns.feature_names() == ["n"]


@pytest.mark.parametrize("split", [{"validation_fraction": 0.25}, {"fold": {"number": 2, "of": 4}}])
def test_a_group_stays_on_one_side(lake, split):
    n = np.random.default_rng(0).zipf(1.2, 2000) % 300
    uri = lake.write("a", {"who": n, "n": n, "y": np.arange(2000) / 4})
    first, second = (lake.prepare(uri, validation_by="who", seed=seed, **split) for seed in (0, 1))
    assert not set(days(first, "train")) & set(days(first, "valid"))
    assert first.plan.sets["valid"].rows == pytest.approx(500, abs=10)
    assert days(first, "valid") != days(second, "valid")
    assert first.plan.columns.feature_names() == ["n"]


@pytest.mark.parametrize("fraction", [0.01, 0.99])
def test_each_side_gets_one_of_two_groups(lake, fraction):
    uri = lake.write("a", {"who": list("aaabb"), "x": range(5), "y": np.arange(5) / 4})
    prepared = lake.prepare(uri, validation_by="who", validation_fraction=fraction)
    assert prepared.plan.sets["valid"].rows == (2 if fraction < 0.5 else 3)


def test_a_gap_in_dates_that_are_written_as_numbers_draws_a_warning(lake):
    dates = pd.date_range("2024-01-25", periods=12).strftime("%Y%m%d").astype(int)
    uri = lake.write("a", pd.DataFrame({"t": dates, "n": range(12), "y": 0.5}).to_csv(index=False))
    as_numbers = lake.prepare(uri, time="t", validation_from=20240201, gap=2)
    assert as_numbers.plan.provenance.gap_rows == 0
    assert "'%Y%m%d'" in as_numbers.warnings["dates_as_numbers"]

    csv = {"date_format": "%Y%m%d"}
    as_dates = lake.prepare(uri, time="t", validation_from="2024-02-01", gap="2d", csv=csv)
    assert as_dates.plan.provenance.gap_rows == 2
    assert "dates_as_numbers" not in as_dates.warnings


def test_large_step_numbers_are_not_taken_for_dates(lake):
    uri = lake.write("a", {"t": range(20240101, 20240301), "n": range(200), "y": np.ones(200) / 2})
    assert "dates_as_numbers" not in lake.prepare(uri, time="t", window=50).warnings


def test_the_label_cannot_be_the_group(lake):
    uri = lake.write("a", {"n": range(4), "y": list("aabb")})
    with pytest.raises(ValueError, match=r"'y' is data\.label already"):
        lake.prepare(uri, validation_by="y", validation_fraction=0.5)
