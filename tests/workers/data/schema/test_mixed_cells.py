"""Columns whose cells are written in more than one way, and null values that match nothing."""

import datetime as dt

import pytest

from tests.workers.data.formats.test_excel import saved, workbook
from tests.workers.data.schema.trained_models import train

JANUARY_1 = 19723.0


@pytest.mark.parametrize(
    "content",
    [
        "a,b,y\nx,,1\n gone ,2,2\nN/A x,3,3\n",
        '{"a": "x", "y": 1}\n{"a": "gone", "b": 2, "y": 2}\n',
        saved(workbook(a=["x", "gone"], b=[None, 2])),
    ],
    ids=["csv", "jsonl", "xlsx"],
)
def test_each_null_value_that_matches_nothing_is_named(lake, content):
    csv = {"null_values": ["gone", "N/A", "-99"]}
    warnings = lake.prepare(lake.write("file", content), csv=csv).warnings
    assert list(warnings) == ["missing_not_found"]
    assert "'N/A'" in warnings["missing_not_found"]
    assert "'-99'" in warnings["missing_not_found"]
    assert "gone" not in warnings["missing_not_found"]


def test_a_null_value_that_matches_by_value_gets_no_warning(lake):
    uri = lake.write("file", "a;y\n1,5;1\n-999,0;2\n")
    assert lake.prepare(uri, csv={"null_values": ["-999"]}).warnings == {}


def test_json_lines_warn_of_null_values_only_if_a_number_is_left(lake):
    model = train(lake, "a,y\n1,10\ngone,20\n-9,20\n", csv={"null_values": ["gone", "-9"]})
    scored = model.score('{"a": 1}\n{"a": "gone"}\n{"a": "-9"}\n')
    assert (scored.predictions, scored.warnings) == ([10, 20, 20], {})
    assert "'-9'" in model.score('{"a": 1}\n{"a": -9}\n').warnings["null_values_not_applied"]


def test_a_missing_number_leaves_dates_and_booleans_their_types(lake):
    content = "day,flag,y\n2024-01-01,true,10\n-999,false,20\n2024-01-03,-999,30\n"
    prepared = lake.prepare(lake.write("file", content), missing=[-999])
    assert prepared.columns()["day"] == [JANUARY_1, None, JANUARY_1 + 2]
    assert prepared.columns()["flag"] == [1, 0, None]
    assert prepared.warnings == {}
    assert train(lake, content, missing=[-999]).score(content).predictions == [10, 20, 30]


def test_a_category_is_the_same_with_and_without_a_decimal_point(lake):
    files = [lake.write("1", "a,y\n1,1\n2,3\n"), lake.write("2", "a,y\n1.0,1\n,3\n")]
    assert lake.prepare(files, categorical=["a"]).columns()["a"] == [1, 2, 1, None]
    files[1] = lake.write("2", "a,y\n1.0,1\n1.10,3\n")
    assert lake.prepare(files, categorical=["a"]).columns()["a"] == ["1", "2", "1.0", "1.10"]


def test_serial_numbers_among_the_dates_of_a_sheet_are_dates(lake):
    book = workbook(day=[dt.date(2024, 1, 1), 45293.5, None, dt.date(2024, 1, 3)])
    prepared = lake.prepare(lake.write("file", saved(book)))
    assert prepared.columns()["day"] == [JANUARY_1, JANUARY_1 + 1.5, None, JANUARY_1 + 2]
    assert "45293.5 is 2024-01-02 12:00:00" in prepared.warnings["serial_dates"]
    assert lake.read(saved(book), missing=[45293.5])["day"][:2] == [JANUARY_1, None]


def test_the_headings_of_a_sheet_are_read_as_displayed(lake):
    book = workbook(a=[1, 2], b=[3, 4])
    book.active["A1"] = 900.125
    assert list(lake.read(saved(book))) == ["900.125", "b", "y"]
    book.active["B1"] = "=A1+1"
    assert "heading in B1 is a formula" in lake.error_from(lake.write("file", saved(book)))


def test_a_sheet_whose_features_have_numbers_as_headings_can_be_scored(lake):
    book = workbook(a=[1, 2])
    book.active["A1"] = 900.125
    assert train(lake, "900.125,y\n1,10\n2,20\n").score(saved(book)).predictions == [10, 20]
