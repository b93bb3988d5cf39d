"""On seeded random rows of every column type, the scorer and a predict job give the same bits.

The model has deep trees that were fitted to noise. Each column's values crowd into a range of few
float32 steps, so a value that is encoded one step off lands in another leaf.
"""

import json
import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from boostyard.scoring import dates, features, floats
from tests.sdk.scoring.comparing import assert_same_everywhere, job_output, model_of, rows_of
from tests.support.tables import spec_for

MISSING = [-999, -999.9]
START = datetime(2024, 3, 30, 23, 30, tzinfo=UTC)
"""An hour and a half before the clocks change in Paris."""
PLANS = ["basic", "Basic", "pro plus", "é", "日本", "NA", 'a"b\\u']
ZONES = [UTC, *(timezone(timedelta(minutes=minutes)) for minutes in (330, -480, 765))]


def near(rng, number):
    """Return a float64 that is within a few float32 steps of `number`."""
    return number * (1 + rng.uniform(-1e-6, 1e-6))


def moment(rng):
    return START + timedelta(microseconds=rng.randrange(7200 * 10**6))


def number(rng):
    return rng.choice([near(rng, 0.1), near(rng, -1e30), near(rng, -999.9), *MISSING, 0.0, 1e-46])


COLUMNS = {
    "number": (pa.float64(), number),
    "narrow": (pa.float32(), number),
    "count": (pa.int64(), lambda rng: rng.choice([2**24 + rng.randrange(40), -999, 2**62 + 1])),
    "price": (
        pa.decimal128(12, 2),
        lambda rng: Decimal(2**24 * 100 + 25 * rng.randrange(99)) / 100,
    ),
    "flag": (pa.bool_(), lambda rng: rng.random() < 0.5),
    "plan": (pa.string(), lambda rng: rng.choice(PLANS)),
    "zip": (pa.string(), lambda rng: rng.choice(["00501", "01002", "90210", "7.0"])),
    "shop": (pa.int64(), lambda rng: rng.choice([3, 40, 500, 2**40, -999])),
    "seen": (pa.timestamp("us", "Europe/Paris"), moment),
    "naive": (pa.timestamp("ns"), lambda rng: moment(rng).replace(tzinfo=None)),
    "day": (pa.date32(), lambda rng: date(1969, 12, 20) + timedelta(rng.randrange(30))),
    "clock": (pa.time64("us"), lambda rng: time(rng.choice([0, 12]), 30, 1, rng.randrange(60_000))),
    "wait": (pa.duration("us"), lambda rng: timedelta(days=-3, microseconds=rng.randrange(10**6))),
    "vector": (pa.list_(pa.float32()), lambda rng: [number(rng), rng.choice([None, 0, 1])]),
}


def typed_rows(rng, rows):
    return pa.table(
        {
            name: pa.array([None if rng.random() < 0.1 else draw(rng) for _ in range(rows)], kind)
            for name, (kind, draw) in COLUMNS.items()
        }
    )


def respelt(rng, text):
    """Return a category as someone might write it, or a new one."""
    if text is None:
        return rng.choice([None, "", " ", "-999", "-999.90"])
    numeric = [str(int(float(text))), f"{int(float(text))}.00"] if text[0].isdigit() else []
    return rng.choice([text, text, f" {text}\t", f"\u00a0{text}", f"{text}x", *numeric])


def date_text(rng, value):
    if value is None:
        return rng.choice([None, "", "NA", " null ", "-999", "gone"])
    if not isinstance(value, datetime):
        return value.strftime(rng.choice(["%Y-%m-%d", "%d %b %Y", "%B %d, %Y", "%d.%m.%Y"]))
    local = value.replace(tzinfo=value.tzinfo or UTC).astimezone(rng.choice(ZONES))
    utc = local.astimezone(UTC)
    spellings = ["%Y-%m-%dT%H:%M:%S.%fZ", " %Y/%m/%d %I:%M:%S %p", "%Y-%m-%d %H:%M UTC"]
    return rng.choice([local.isoformat(), utc.strftime(rng.choice(spellings))])


def as_json(rng, row, seed):
    """Return a row as JSON would give it. Each seed stores some columns as another type."""
    record = row | {name: date_text(rng, row[name]) for name in ("seen", "naive", "day")}
    record |= {name: respelt(rng, row[name]) for name in ("plan", "zip")}
    record["price"] = row["price"] and float(row["price"])
    record["clock"] = row["clock"] and row["clock"].strftime(
        rng.choice(["%H:%M:%S.%f", "%I:%M:%S,%f %p"])
    )
    record["wait"] = None  # A job takes no duration from JSON.
    if row["number"] is None:
        record["number"] = rng.choice([None, float("nan"), "", "gone"])
    if seed % 2:
        record["zip"] = rng.choice([501, 1002.0, 7, 8, -999, None])
        record["shop"] = rng.choice(["3", " 040", "500", "9", "", None])
        record["flag"] = rng.choice([0, 1, None])
    return dict(rng.sample(list(record.items()), len(record)), other=[{"a": 1}])


@pytest.fixture(scope="module")
def job(embedded):
    rng = random.Random(0)
    table = typed_rows(rng, 1500)
    table = table.append_column("noise", pa.array([rng.gauss() for _ in range(len(table))]))
    data = {"categorical": ["shop"], "missing": MISSING, "csv": {"null_values": ["gone"]}}
    params = {"max_depth": 12, "min_child_weight": 0, "colsample_bytree": 0.2}
    return embedded.train(spec_for(table, "noise", 1, 80, params, data))


@pytest.fixture(scope="module")
def model(embedded, job):
    return model_of(embedded, job)


@pytest.fixture(scope="module")
def json_cases(embedded, job, tmp_path_factory):
    """For each seed, some records and a predict job's output for them as JSON Lines."""
    cases = []
    for seed in (1, 2):
        rng = random.Random(seed)
        records = [as_json(rng, row, seed) for row in typed_rows(rng, 300).to_pylist()]
        path = tmp_path_factory.mktemp("records") / "rows.jsonl"
        path.write_text("\n".join(map(json.dumps, records)))
        cases.append((records, rows_of(job_output(embedded, job, path))))
    return cases


@pytest.fixture(scope="module")
def table_case(embedded, job):
    rng = random.Random(3)
    table = typed_rows(rng, 300)
    for name in ("plan", "zip"):
        texts = pa.array([respelt(rng, text) for text in table[name].to_pylist()])
        table = table.set_column(table.column_names.index(name), name, texts)
    return table, job_output(embedded, job, table)


def test_records_score_as_their_lines_do_in_a_job(model, json_cases):
    for records, expected in json_cases:
        assert rows_of([model.predict_one(record) for record in records]) == expected
        assert rows_of(model.predict(records)) == expected
        assert len(set(expected)) == len(records)


def test_tables_score_as_their_upload_does_in_a_job(model, table_case):
    table, expected = table_case
    frame, polars = table.to_pandas(), pl.from_arrow(table)
    categorical = ["plan", "zip", "shop"]
    chunks = [table[:100], table[100:100], table[100:]]
    encoded = [
        each.set_column(5, "plan", each["plan"].dictionary_encode()).combine_chunks()
        for each in chunks
    ]
    tables = [
        table,
        table.to_batches()[0],
        pa.concat_tables(encoded),
        table.set_column(5, "plan", table["plan"].cast(pa.string_view())),
        frame,
        frame.astype(dict.fromkeys([*categorical, "seen", "narrow"], "category")),
        frame.astype({"plan": object, "zip": "string[python]", "flag": "boolean", "shop": "Int64"}),
        frame.astype({"narrow": "Float32", "number": "Sparse[float]", "seen": object}),
        frame.set_index(["plan", "seen"]),
        table.to_pandas(types_mapper=pd.ArrowDtype),
        polars,
        polars.cast({"plan": pl.Categorical, "vector": pl.Array(pl.Float32, 2)}),
        polars.cast({"zip": pl.Enum(polars["zip"].drop_nulls().unique())}),
    ]
    for number, data in enumerate(tables):
        assert rows_of(model.predict(data)) == rows_of(expected), number
    # These records hold the scalars of NumPy and pandas, with NaN and NaT for their gaps.
    records = [{name: frame[name].iloc[row] for name in frame} for row in range(len(frame))]
    assert rows_of([model.predict_one(record) for record in records]) == rows_of(expected)


def test_python_values_score_as_a_table_of_them_does(embedded, job, model):
    table = typed_rows(random.Random(4), 60)
    # Python has no float32, so only these wider types keep their values in a record.
    for name, kind in {"narrow": pa.float64(), "vector": pa.list_(pa.float64())}.items():
        table = table.set_column(table.column_names.index(name), name, table[name].cast(kind))
    assert_same_everywhere(model, table, job_output(embedded, job, table))


def nudged(function, change):
    return lambda *arguments: change(function(*arguments))


def one_step_up(numbers):
    return np.nextafter(np.float32(numbers), np.float32("inf"))


@pytest.mark.parametrize(
    ("owner", "name", "change", "shows_in"),
    [
        (dates, "parse_date", lambda days: days + 2 / 86_400, "records"),
        (dates, "_utc_offset_seconds", lambda seconds: seconds // 3600 * 3600, "records"),
        (dates, "parse_time_of_day", lambda seconds: round(seconds, 2), "records"),
        (features.Number, "one", lambda number: float(one_step_up(number)), "records"),
        (features.Category, "_code_of_text", lambda code: features.UNSEEN, "records"),
        (features.Vector, "one", lambda numbers: np.nan_to_num(numbers).tolist(), "records"),
        (floats, "from_ticks", one_step_up, "table"),
        (features, "float_bits", lambda bits: 64, "table"),
    ],
)
def test_a_small_fault_in_the_encoding_would_show(
    model, json_cases, table_case, monkeypatch, owner, name, change, shows_in
):
    data, expected = json_cases[1] if shows_in == "records" else table_case
    expected = expected if shows_in == "records" else rows_of(expected)
    assert rows_of(model.predict(data)) == expected
    monkeypatch.setattr(owner, name, nudged(getattr(owner, name), change))
    assert rows_of(model.predict(data)) != expected
