"""Reading JSON Lines: types that settle late, dates in strings, and values that fit no column."""

import gzip
import json

import pyarrow as pa
import pytest

from boostyard_workers.data.formats import jsonl_files
from tests.workers.data.formats.opened import opened, stored

CLEAN = '{"size": 1.5, "town": "Ulm", "y": 0.5}\n{"y": 2, "size": 3}\n'
VALUES = {"size": [1.5, 3], "town": ["Ulm", None], "y": [0.5, 2]}


def lines(**columns):
    """Return JSON Lines with these columns and a label. `...` leaves the key out of its line."""
    rows = zip(*columns.values(), strict=True)
    records = (
        dict(zip(columns, row, strict=True)) | {"y": at + 0.5} for at, row in enumerate(rows)
    )
    return "".join(
        json.dumps({key: value for key, value in record.items() if value is not ...}) + "\n"
        for record in records
    )


@pytest.fixture(params=[1, 1 << 20], ids=["chunk-per-line", "one-chunk"])
def any_chunks(request, monkeypatch):
    monkeypatch.setattr(jsonl_files, "CHUNK_CHARACTERS", request.param)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.strip(),
        "\ufeff\r\n" + CLEAN.replace("\n", "\r\n \r\n"),
        gzip.compress(CLEAN.encode()),
        pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    ],
    ids=["plain", "windows", "gzip", "zstd"],
)
def test_json_lines_are_detected_however_they_are_saved(lake, content):
    assert lake.read(content) == lake.read(content, format="jsonl") == VALUES


def test_a_columns_type_may_settle_in_the_last_line(lake, any_chunks):
    content = lines(
        a=[1, "", 2.5],
        late=[..., ..., "x"],
        flag=[None, None, True],
        town=[float("nan"), "Ulm", None],
        v=[None, [1, 2], [0.5, None]],
        far=[float("inf"), float("nan"), 1],
    )
    assert lake.read(content, infinite_as_missing=True) == {
        "a": [1, None, 2.5],
        "late": [None, None, "x"],
        "flag": [None, None, 1],
        "town": [None, "Ulm", None],
        "v_0": [None, 1, 0.5],
        "v_1": [None, 2, None],
        "far": [None, None, 1],
        "y": [0.5, 1.5, 2.5],
    }


def test_large_integers_stay_exact(lake, any_chunks):
    content = lines(long=[2**60 + 1, float("nan")], huge=[1, 2**64 + 1], mixed=[2**60 + 1, 0.5])
    (table,), _ = opened(lake, lake.write("file", content), keep=["long", "huge", "mixed"])
    assert stored(table, "long") == [2**60 + 1, None]
    assert stored(table, "huge") == ["1", str(2**64 + 1)]
    assert stored(table, "mixed") == [str(2**60 + 1), "0.5"]
    assert lake.read(content)["huge"] == pytest.approx([1, 2.0**64])


def test_strings_become_dates_and_times_but_never_numbers(lake):
    content = lines(
        day=["1970-01-03", " 1970-01-02T12:00:00Z", ""],
        local=["01/02/1970", "25/01/1970", "n/a"],
        clock=["00:01", "01:00:30", None],
        code=["007", "12", "true"],
        digits=["1", "2", "3"],
    )
    assert lake.read(content) == {
        "day": [2, 1.5, None],
        "local": [31, 24, None],
        "clock": [60, 3630, None],
        "code": ["007", "12", "true"],
        "digits": ["1", "2", "3"],
        "y": [0.5, 1.5, 2.5],
    }


def test_the_settings_that_errors_name_work(lake):
    content = lines(day=["01/02/1970", "02/02/1970"], size=[1, "unknown"])
    uri = lake.write("file", content)
    assert "add it to data.csv.null_values" in lake.error_from(uri)
    options = {"null_values": ["unknown"]}
    assert "Set data.csv.date_format" in lake.error_from(uri, csv=options)
    values = lake.read(content, csv=options | {"date_format": "%d/%m/%Y"})
    assert (values["day"], values["size"]) == ([31, 32], [1, None])


def test_the_files_of_a_job_agree_on_keys_and_dates(lake):
    lake.write("t/1", lines(day=["1970-01-02", "1970-01-03"], rare=[..., 7]))
    lake.write("t/2", lines(day=["NA"]))
    evals = {"e": lake.write("e", lines(day=[""], rare=[None], extra=[{"a": 1}]))}
    prepared = lake.prepare(lake.uri("t"), evals=evals)
    assert prepared.columns()["day"] == [1, 2, None]
    assert prepared.columns()["rare"] == [None, 7, None]
    assert prepared.columns("e")["day"] == [None]
    assert "t/2 has 'rare'" in prepared.warnings["absent_keys"]

    evals = {"e": lake.write("e", lines(day=["1970-01-02"]))}
    assert "e has no column 'rare'" in lake.error_from(lake.uri("t"), evals=evals)


@pytest.mark.parametrize(
    ("second", "error"),
    [
        ('"a": "2"', "bad_cell: In line 3 of file, key 'a' has text ('2'), but in line 1 it has a"),
        ('"a": true', "bad_cell: In line 3 of file, key 'a' has true or false"),
        ('"a": [2]', "bad_cell: In line 3 of file, key 'a' has a list, but"),
        ('"a": 2, "a": 3', "duplicate_column: In line 3 of file, key 'a' occurs twice"),
        ('"a": {"b": 1}', "unusable_column: In line 3 of file, key 'a' has an object"),
        ('"a": ["b"]', "unusable_column: In line 3 of file, key 'a' has a list that holds"),
        ('"a": "\\ud800"', "unusable_column: In line 3 of file, key 'a' has text with half"),
    ],
)
def test_a_value_that_fits_no_column_matters_only_if_it_is_used(lake, any_chunks, second, error):
    content = f'{{"a": 1, "b": 1, "y": 0.5}}\n\n{{{second}, "b": 2, "y": 1}}\n'
    assert error in lake.error_from(lake.write("file", content))
    expected = {"b": [1, 2], "y": [0.5, 1]}
    assert lake.read(content, exclude=["a"]) == lake.read(content, features=["b"]) == expected


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (CLEAN + '{"size": 1, "y', "malformed_jsonl: Line 3 of file is not valid JSON"),
        (CLEAN + '{"y": 1}{"y": 2}', "malformed_jsonl: Line 3 of file is not valid JSON"),
        (CLEAN + "[1, 2]", "malformed_jsonl: Line 3 of file is not a JSON object"),
        (CLEAN + '{"y":' + "[" * 10**5, "Line 3 of file is nested too deeply"),
        ('[{"a": 1, "y": 2}]', "unsupported_format: file is a JSON array. Save it as JSON Lines"),
        ('[\n {\n  "y": 2\n }\n]', "unsupported_format: file is a JSON array"),
        ('{\n "y": 2\n}', "with one object on each line"),
        ('{"y": {"0": 1, "1": 2}}', "If the line is a whole table: Save it as JSON Lines"),
        (json.dumps(dict.fromkeys(range(10_001))), "too_many_features: By line 1, file has over"),
    ],
    ids=range(9),
)
def test_other_json_is_refused_with_the_cause(lake, content, error):
    assert error in lake.error_from(lake.write("file", content))


def test_a_file_named_as_json_lines_is_reported_as_such(lake):
    uri = lake.write("rows.jsonl", "// exported\n" + CLEAN)
    assert "malformed_jsonl: Line 1 of rows.jsonl is not valid JSON" in lake.error_from(uri)
