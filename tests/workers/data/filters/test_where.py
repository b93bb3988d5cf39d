"""`where` keeps exactly the rows that meet its conditions, and reads no more than it must."""

import operator
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from boostyard_workers.data.planning import wide_tables

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def numbered(columns):
    """Return a table with the feature `row`, which numbers the rows, and a label."""
    rows = len(next(iter(columns.values())))
    return pa.table({**columns, "row": range(rows), "y": [row + 0.5 for row in range(rows)]})


def write(lake, name, columns, row_group_size=2):
    path = lake.root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(numbered(columns), path, row_group_size=row_group_size)
    return path.as_uri()


def kept(lake, uri, *where, **options):
    prepared = lake.prepare({"uri": uri, "where": list(where)}, features=["row"], **options)
    return [int(row) for row in prepared.columns()["row"]]


def error(lake, uri, *where):
    return lake.error_from({"uri": uri, "where": list(where)}, features=["row"])


def meets(value, op, given):
    if op in ("is null", "is not null"):
        return (value is None) == (op == "is null")
    if value is None:
        return False
    if op in ORDERINGS:
        return ORDERINGS[op](value, given)
    return (value in (given if "in" in op else [given])) == (op in ("==", "in"))


@pytest.mark.parametrize("format", ["parquet", "csv", "folders"])
def test_random_conditions_keep_the_rows_that_python_keeps(lake, format):
    rng = random.Random(0)
    choices = {
        "count": [-3, 0, 7, 2**53 + 1],
        "share": [-0.25, 0.1, 1.5],
        "country": ["DE", "FR", "Österreich", "it's"],
        "day": [date(2023, 12, 31), date(2024, 1, 1), date(2024, 2, 29)],
        "active": [True, False],
    }
    columns = {name: rng.choices([*values, None], k=24) for name, values in choices.items()}
    if format == "parquet":
        uri = write(lake, "table.parquet", columns)
    elif format == "csv":
        frame = pd.DataFrame(numbered(columns).to_pydict(), dtype=object)
        uri = lake.write("table.csv", frame.to_csv(index=False))
    else:
        pq.write_to_dataset(numbered(columns), lake.root / "table", partition_cols=list(columns))
        uri = lake.uri("table")

    for name, values in choices.items():
        for op in rng.sample([*ORDERINGS, "==", "!=", "in", "not in", "is null", "is not null"], 5):
            given = None if "null" in op else rng.sample(values, 2) if "in" in op else values[1]
            expected = [row for row, value in enumerate(columns[name]) if meets(value, op, given)]
            if expected:
                assert sorted(kept(lake, uri, [name, op, given])) == expected, (name, op, given)
            else:
                assert error(lake, uri, [name, op, given]).startswith("empty_set: No row of")


NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)
MOMENTS = [NOON - timedelta(seconds=1), NOON, NOON + timedelta(seconds=1)]


@pytest.mark.parametrize(
    ("column", "op", "value", "expected"),
    [
        (pa.array([1, 2, 3], "int8"), ">", 1.5, [1, 2]),
        (pa.array([1, 2, 3], "int8"), "<=", 2.5, [0, 1]),
        (pa.array([1, 2, 127], "int8"), "<", 300, [0, 1, 2]),
        (pa.array([0, 2, 3], "uint8"), ">", -1, [0, 1, 2]),
        (pa.array([1, 2, 3], "int8"), "in", [2.0, 2.5, 999], [1]),
        (pa.array([1, 2**63, 2**64 - 1], "uint64"), ">", 2**63, [2]),
        (pa.array([2**53, 2**53 + 1, 0]), "==", 2**53 + 1, [1]),
        (pa.array([0.1, 0.2, 0.3], "float32"), "==", 0.1, [0]),
        (pa.array([0.1, 0.2, 0.3], "float32"), "<=", 0.2, [0, 1]),
        (pa.array([0.1, 0.2, 0.3], "float16"), ">=", 0.2, [1, 2]),
        (pa.array([-0.0, 0.0, 1.0]), "==", 0, [0, 1]),
        (pa.array([1.0, float("nan"), 2.0]), "!=", 1, [2]),
        (pa.array([1.0, float("nan"), None]), "is null", None, [1, 2]),
        (pa.array([Decimal("0.10"), Decimal("0.11"), Decimal("9.99")]), "==", 0.1, [0]),
        (pa.array([Decimal("0.10"), Decimal("0.11"), Decimal("9.99")]), ">", 0.105, [1, 2]),
        (pa.array([Decimal("0.10"), Decimal("0.11"), Decimal("9.99")]), "<", 1e30, [0, 1, 2]),
        (pa.array(["a", "", None]), "is null", None, [1, 2]),
        (pa.array(["a", "b", ""]).dictionary_encode(), "!=", "a", [1]),
        (pa.array(["a", "b", "c"], pa.string_view()), ">", "a", [1, 2]),
        (pa.array([b"a", b"b", b"c"]), "==", "b", [1]),
        (pa.array(["x' OR '1'='1", "x", "%"]), "==", "x' OR '1'='1", [0]),
        (pa.array(MOMENTS, pa.timestamp("ns", "Asia/Tokyo")), ">=", "2024-01-01T12:00", [1, 2]),
        (pa.array(MOMENTS, pa.timestamp("s")), "==", "2024-01-01T13:00:00+01:00", [1]),
        (pa.array(MOMENTS, pa.timestamp("ns")), "<", "9999-12-31", [0, 1, 2]),
        (pa.array([date(2024, 1, day) for day in (1, 2, 3)]), ">=", "2024-01-01T12:00", [1, 2]),
        (pa.array([date(2024, 1, 1), None, None], pa.date64()), "==", "2024-01-01", [0]),
        (pa.array([time(8), time(9, 30), time(23)]), "<", "09:30", [0]),
        (pa.array([timedelta(seconds=s) for s in (1, 60, 61)]), ">", 60, [2]),
        (pa.array([[1], None, []]), "is not null", None, [0, 2]),
    ],
    ids=lambda each: str(each.type) if isinstance(each, pa.Array) else str(each),
)
def test_each_type_of_column_is_compared_exactly(lake, column, op, value, expected):
    assert kept(lake, write(lake, "t.parquet", {"x": column}), ["x", op, value]) == expected


@pytest.mark.parametrize(
    ("cells", "op", "value", "expected"),
    [
        (["9", "10", "NA"], ">", 9, [1]),
        (["9", "10", "NA"], "is null", None, [2]),
        (["DE", "NA", "FR"], "==", "NA", [1]),
        (["1,5", "2,25", "1.000,5"], ">", 2, [1, 2]),
        (["25/01/2024", "01/02/2024", "02/01/2024"], ">=", "2024-01-26", [1]),
        (["2024-01-01 09:30:01", "2024-01-01 09:30:00"], "==", "2024-01-01T09:30:01", [0]),
        (["9:30 pm", "08:00"], ">", "12:00", [0]),
        (["00501", "501", "10001"], "==", "00501", [0]),
        (["01", "02", "10"], "<", 10, [0, 1]),
        (["1.5", "unknown", "2.5"], "!=", "unknown", [0, 2]),
    ],
)
def test_csv_cells_are_compared_by_their_meaning(lake, cells, op, value, expected):
    lines = [f"{cell};{row};{row + 5}" for row, cell in enumerate(cells)]
    uri = lake.write("t.csv", "\n".join(["x;row;y", *lines]))

    assert kept(lake, uri, ["x", op, value]) == expected


@pytest.mark.parametrize("format", ["parquet", "csv", "folders"])
@pytest.mark.parametrize(
    ("values", "value", "advice"),
    [
        ([1, 2], "high", "a number, without quotes"),
        ([1, 2], True, "a number, without quotes"),
        (["a", "b"], 1, "text, in quotes"),
        ([True, False], 1, "true or false"),
        ([date(2024, 1, 1), date(2024, 1, 2)], 20240101, '"2024-01-31"'),
        ([date(2024, 1, 1), date(2024, 1, 2)], "01/02/2024", '"2024-01-31"'),
    ],
)
def test_a_value_of_the_wrong_type_is_an_error_that_names_the_column(
    lake, format, values, value, advice
):
    table = numbered({"x": values})
    if format == "folders":
        pq.write_to_dataset(table, lake.root / "t", partition_cols=["x"])
    else:
        lake.write("t", table if format == "parquet" else table.to_pandas().to_csv(index=False))

    # The first condition leaves no rows, and must not hide the mistake in the second.
    message = error(lake, lake.uri("t"), ["row", ">", 99], ["x", "==", value])

    assert message.startswith("bad_filter: where tests the column 'x'") and advice in message


def test_an_unknown_column_is_an_error_with_a_suggestion(lake):
    message = error(lake, write(lake, "t.parquet", {"country": ["a"]}), ["contry", "==", "a"])

    assert message.startswith("column_not_found: where names 'contry'") and "'country'" in message


def test_a_file_with_no_values_in_the_column_has_no_wrong_type(lake):
    write(lake, "t/a.parquet", {"x": [float("nan")]})
    write(lake, "t/b.parquet", {"x": ["a", "b"]})

    assert kept(lake, lake.uri("t"), ["x", "==", "b"]) == [1]


def test_missing_numbers_are_null_unless_the_condition_names_them(lake):
    uri = write(lake, "t.parquet", {"x": [-999, -999, 5, None]})

    assert kept(lake, uri, ["x", "is null"], missing=[-999]) == [0, 1, 3]
    assert kept(lake, uri, ["x", "<", 10], missing=[-999]) == [2]
    assert kept(lake, uri, ["x", "==", -999], missing=[-999]) == [0, 1]


def test_one_day_of_a_thousand_opens_only_that_days_files(lake):
    for number in range(1000):
        lake.write(f"t/day={date(2022, 1, 1) + timedelta(number)}/part.parquet", b"damaged")
    write(lake, "t/day=2024-01-01/part.parquet", {"x": [1, 2, 3], "day": [date(2024, 1, 1)] * 3})
    where = [["day", "==", "2024-01-01"], ["x", ">", 1]]

    prepared = lake.prepare({"uri": lake.uri("t"), "where": where})

    assert prepared.columns()["x"] == [2, 3]
    left_out = prepared.plan.provenance.left_out["train"]
    assert (left_out.rows, left_out.uncounted_files) == (1, 999)


def test_row_groups_that_statistics_rule_out_are_not_read(lake):
    uri = write(lake, "t.parquet", {"x": list(range(300))}, row_group_size=100)
    path = lake.root / "t.parquet"
    content, metadata = bytearray(path.read_bytes()), pq.read_metadata(path)
    for group in (0, 2):
        for chunk in map(metadata.row_group(group).column, range(3)):
            start, size = chunk.dictionary_page_offset, chunk.total_compressed_size
            content[start : start + size] = b"\xff" * size
    path.write_bytes(content)

    assert kept(lake, uri, ["x", ">=", 150], ["x", "<", 153]) == [150, 151, 152]
    assert error(lake, uri, ["x", ">=", 99]).startswith("unreadable_file")


def test_ranks_read_the_filtered_file_in_place_across_batches_and_bands(lake, monkeypatch):
    rng = random.Random(0)
    flags = [rng.random() < 0.3 and not 3000 <= row < 6500 for row in range(9000)]
    uri = write(lake, "t.parquet", {"x": flags, "z": range(9000)}, row_group_size=3001)
    monkeypatch.setattr("boostyard_workers.data.formats.tables.MAX_BATCH_ROWS", 1024)
    monkeypatch.setattr(wide_tables, "reader_column_bytes", lambda _: 1)
    monkeypatch.setattr(wide_tables, "PREPARE_READER_BYTES", 2)

    prepared = lake.prepare({"uri": uri, "where": [["x", "==", True]]})

    expected = [row for row, flag in enumerate(flags) if flag]
    assert prepared.columns()["row"] == prepared.columns()["z"] == expected
    (part,) = prepared.plan.sources["train"].parts
    assert part.file.selection and part.rows == len(expected)
    assert prepared.plan.oldest_format() == 2
    assert prepared.plan.provenance.left_out["train"].rows == 9000 - len(expected)


def test_rows_left_out_give_no_categories_or_errors_and_errors_name_the_files_row(lake):
    uri = lake.write("t.csv", "set,kind,x,y\nold,a,inf,\nnew,b,1,1.5\nnew,c,2,2.5\nbad,d,inf,1\n")

    prepared = lake.prepare({"uri": uri, "where": [["set", "==", "new"]]}, exclude=["set"])
    message = lake.error_from({"uri": uri, "where": [["set", "!=", "old"]]})

    assert prepared.plan.columns.features[0].categories == ["b", "c"]
    assert message.startswith("infinite_value: In t.csv, data row 4, column 'x'")


def test_a_column_that_contradicts_its_folder_decides(lake):
    for day in (1, 2):
        hours = [datetime(2024, 1, day, hour, tzinfo=UTC) for hour in (6, 18)]
        write(lake, f"t/day=2024-01-0{day}/part.parquet", {"day": hours, "x": [day, day]})

    source = {"uri": lake.uri("t"), "where": [["day", ">=", "2024-01-01T12:00"]]}

    assert lake.prepare(source, features=["x"]).columns()["x"] == [1, 2, 2]


@pytest.mark.parametrize("format", ["csv", "jsonl"])
@pytest.mark.parametrize("year", [1960, 2024, 9998])
def test_times_in_text_are_compared_to_the_microsecond(lake, format, year):
    times = ["09:30:00", "09:30:00.000001", "09:30:00.25", "23:59:59.9999999", None]
    cells = [each and f"{year}-01-31T{each}" for each in times]
    frame = numbered({"x": cells}).to_pandas()
    text = frame.to_json(orient="records", lines=True)
    uri = lake.write(f"t.{format}", frame.to_csv(index=False) if format == "csv" else text)

    assert kept(lake, uri, ["x", "<", f"{year}-02-01"]) == [0, 1, 2, 3]
    assert kept(lake, uri, ["x", ">", cells[0]]) == [1, 2, 3]
    assert kept(lake, uri, ["x", "in", cells[1:3]]) == [1, 2]


def test_a_contradicted_folder_leaves_the_conditions_on_other_folders_in_force(lake):
    for day in (1, 2):
        hours = [datetime(2024, 1, day, hour, tzinfo=UTC) for hour in (6, 18)]
        write(lake, f"t/country=DE/day=2024-01-0{day}/a.parquet", {"day": hours, "x": [day, day]})
        write(lake, f"t/country=FR/day=2024-01-0{day}/a.parquet", {"day": hours, "x": [9, 9]})
    write(lake, "t/country=DE/day=2023-12-31/no-day.parquet", {"x": [8]})
    where = [["country", "==", "DE"], ["day", ">=", "2024-01-01T12:00"]]

    prepared = lake.prepare({"uri": lake.uri("t"), "where": where}, features=["x"])

    assert prepared.columns()["x"] == [1, 2, 2]
    left_out = prepared.plan.provenance.left_out["train"]
    assert (left_out.rows, left_out.uncounted_files) == (2, 2)


def test_a_files_own_column_decides_even_if_no_folder_matches(lake):
    days = [date(2024, 1, 1), date(2024, 2, 1), date(2024, 5, 1)]
    uri = write(lake, "exports/day=2024-06-01/t.parquet", {"day": days})

    assert kept(lake, uri, ["day", "<", "2024-03-01"]) == [0, 1]


def test_long_ids_in_text_are_compared_exactly(lake):
    first = 1234567890123456788
    uri = lake.write("t.csv", f"x,row,y\n{first},0,1.5\n{first + 1},1,2.5\nNA,2,3.5\n+7,3,4.5\n")

    assert kept(lake, uri, ["x", "==", first]) == [0]
    assert kept(lake, uri, ["x", "<=", first]) == [0, 3]
    assert kept(lake, uri, ["x", "==", str(first + 1)]) == [1]


def test_where_takes_the_same_values_for_missing_as_a_feature_does(lake):
    numbers = lake.write("t.csv", "x,row,y\n-999.0,0,1.5\n1,1,2.5\n2,2,3.5\n")
    texts = write(lake, "t.parquet", {"x": ["-999", "a", "-999.0", "b"]})

    for uri, options, expected in [
        (numbers, {"csv": {"null_values": ["-999"]}}, [1, 2]),
        (texts, {"missing": [-999]}, [1, 3]),
    ]:
        feature = lake.prepare(uri, **options).columns()["x"]
        assert [row for row, value in enumerate(feature) if value is not None] == expected
        assert kept(lake, uri, ["x", "is not null"], **options) == expected
    assert kept(lake, texts, ["x", "==", "-999"], missing=[-999]) == [0]
