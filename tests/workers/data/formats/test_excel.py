"""Reading Excel workbooks, and the ways in which a sheet differs from what it displays."""

import datetime as dt
import io
import json
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from boostyard_workers.data.errors import DataError
from boostyard_workers.data.formats.excel import sheets
from tests.workers.data.formats.opened import opened, stored


def workbook(**columns):
    """Return a workbook whose only sheet has these columns and then a label."""
    book = openpyxl.Workbook()
    book.active.append([*columns, "y"])
    for index, row in enumerate(zip(*columns.values(), strict=True)):
        book.active.append([*row, index + 0.5])
    return book


def saved(book, *replacements, extra_parts=None):
    """Return the workbook's bytes, with pairs of old and new bytes replaced in its XML."""
    book.save(content := io.BytesIO())
    with zipfile.ZipFile(content) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    for old, new in replacements:
        assert any(old in part for part in parts.values())
        parts = {name: part.replace(old, new) for name, part in parts.items()}
    return zipped(parts | (extra_parts or {}))


def zipped(parts):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return content.getvalue()


def test_one_table_gives_the_same_rows_in_every_format(lake):
    columns = {
        "count": [1, None, 30_000, -4],
        "size": [1.234, 0.1 + 0.2, None, 1e-7],
        "town": ['a "b", c', None, "Zürich", "two\nlines"],
        "flag": [True, False, None, True],
        "day": [dt.date(2024, 1, 2), None, dt.date(1999, 12, 31), dt.date(2024, 2, 1)],
        "moment": [None, *pd.date_range("2024-03-01", periods=3, freq="605min").to_pydatetime()],
        "clock": [dt.time(0, 0), dt.time(13, 5, 9), None, dt.time(23, 59)],
    }
    table = columns | {"y": [0.5, 1.5, 2.5, 3.5]}
    frame = pd.DataFrame(table, dtype=object)
    json_lines = "\n".join(json.dumps(row, default=str) for row in frame.to_dict("records"))
    parquet = lake.prepare(lake.write("parquet", table))
    assert parquet.columns()["day"] == [19724, None, 10956, 19754]
    for content in (frame.to_csv(index=False), json_lines, saved(workbook(**columns))):
        prepared = lake.prepare(lake.write("file", content))
        assert prepared.plan.columns.features == parquet.plan.columns.features
        np.testing.assert_array_equal(prepared.rows().features, parquet.rows().features)
        assert prepared.columns()["y"] == table["y"]
        assert prepared.warnings == {}


def test_a_label_of_booleans_gives_boolean_classes(lake):
    uri = lake.write("file", saved(workbook(sold=[True, False])))
    assert lake.prepare(uri, label="sold").plan.columns.classes == [False, True]


def test_titles_margins_and_row_settings_work_as_in_csv(lake):
    book = openpyxl.Workbook()
    for row in [[], ["Sales\nby town"], [], ["size", "town", "y"], [1, "a", 0.5], [], [2, "b", 1]]:
        book.active.append([None, *row])
    book.active.merge_cells("B2:D2")
    uri = lake.write("file", saved(book))
    prepared = lake.prepare(uri)
    assert prepared.columns() == {"size": [1, 2], "town": ["a", "b"], "y": [0.5, 1]}
    assert list(prepared.warnings) == ["lines_skipped"]
    renamed = lake.prepare(uri, csv={"skip_rows": 4, "column_names": ["a", "b", "y"]})
    assert renamed.columns()["a"] == [1, 2]


def test_totals_and_notes_are_treated_as_in_csv(lake):
    book = workbook(town=list("abcd"), size=[1.234, 2, 3, 4])
    book.active.append(["Total", 10.234, 8])
    book.active.append(["Source: the yearly report of the sales office"])
    book.active.merge_cells("A7:C7")
    uri = lake.write("file", saved(book))
    warnings = lake.prepare(uri).warnings
    assert sorted(warnings) == ["doubtful_rows", "lines_skipped"]
    assert "skip_footer to 2" in warnings["doubtful_rows"]
    assert lake.prepare(uri, csv={"skip_footer": 2}).columns()["size"] == [1.234, 2, 3, 4]


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%Y-%d-%m"])
def test_typed_cells_ignore_csv_conventions_and_teach_none(lake, date_format):
    book = workbook(size=[1.234, 2.5], day=[dt.date(1970, 1, 2), dt.date(1970, 2, 1)])
    book.epoch = CALENDAR_MAC_1904
    options = {"decimal": ",", "delimiter": ";", "date_format": date_format}
    prepared = lake.prepare(lake.write("file", saved(book)), csv=options)
    assert prepared.columns() == {"size": [1.234, 2.5], "day": [1, 31], "y": [0.5, 1.5]}
    assert prepared.plan.columns.csv.decimals == prepared.plan.columns.csv.day_first == {}


def test_only_text_decides_the_decimal_mark_of_numbers_stored_as_text(lake):
    assert lake.read(saved(workbook(a=[1.234, "1.234", "2,5"])))["a"] == [1.234, 1234, 2.5]
    assert lake.read(saved(workbook(a=[1.234, "1,234", "2,000.5"])))["a"] == [1.234, 1234, 2000.5]
    unclear = saved(workbook(a=[2.5, "1,234"]))
    assert "Set data.csv.decimal" in lake.error_from(lake.write("file", unclear))
    assert lake.read(unclear, csv={"decimal": ","})["a"] == [2.5, 1.234]
    assert lake.read(unclear, csv={"decimal": "."})["a"] == [2.5, 1234]


def test_codes_are_read_as_they_are_displayed(lake):
    book = workbook(zip=[501, 90210], tax=[12345678, 7], id=[111, 2.0], grade=[1.234, "A"])
    for row in (2, 3):
        book.active.cell(row, 1).number_format = "00000"
        book.active.cell(row, 2).number_format = r"000\-00\-0000"
    content = saved(book, (b">111<", b">12345678901234567891<"))
    (table,), _ = opened(lake, lake.write("file", content), keep=["zip", "id"])
    assert stored(table, "zip") == ["00501", "90210"]
    assert stored(table, "tax") == ["012-34-5678", "000-00-0007"]
    assert stored(table, "id") == ["12345678901234567891", "2"]
    assert stored(table, "grade") == ["1.234", "A"]


def test_error_values_are_missing_with_a_warning_if_they_are_used(lake):
    uri = lake.write("file", saved(workbook(a=[1, "#DIV/0!", 3], b=[1, 2, 3])))
    prepared = lake.prepare(uri)
    assert prepared.columns()["a"] == [1, None, 3]
    assert "#DIV/0! in A3 (column 'a')" in prepared.warnings["error_cells"]
    assert lake.prepare(uri, exclude=["a"]).warnings == {}


def test_a_formula_needs_a_stored_result(lake):
    book = workbook(a=[1, 2])
    for row, value in enumerate(["twice", "=A2*2", "=A3*2"], 1):
        book.active.cell(row, 3, value)
    # openpyxl stores no result, and XlsxWriter stores 0.
    for content in (saved(book), saved(book, (b"<v />", b"<v>0</v>"))):
        error = lake.error_from(lake.write("file", content))
        assert "uncalculated_formula: In file, the formula in C2 (column 'twice')" in error
        assert lake.read(content, exclude=["twice"])["a"] == [1, 2]
    results = (b"A2*2</f><v />", b"A2*2</f><v>0</v>"), (b"<v />", b"<v>4</v>")
    assert lake.read(saved(book, *results))["twice"] == [0, 4]


def test_merged_and_hidden_cells_are_read_with_a_warning(lake):
    book = workbook(region=["north", None, "south", None], size=[1, 2, 3, 4])
    book.active.merge_cells("A2:A3")
    book.active.row_dimensions[4].hidden = True
    book.active.column_dimensions["B"].hidden = True
    prepared = lake.prepare(lake.write("file", saved(book)))
    assert prepared.columns()["region"] == ["north", "north", "south", None]
    assert "1 range of merged cells, the first at A2" in prepared.warnings["merged_cells"]
    assert "1 hidden row and 1 hidden column" in prepared.warnings["hidden_cells"]


def test_the_sheet_is_the_named_one_or_the_only_visible_one_with_cells(lake):
    book = workbook(a=[1, 2])
    book.create_sheet("Empty", 0)
    other = book.create_sheet("Old", 0)
    other.append(["a", "y"])
    other.append([9, 1])
    uri = lake.write("file", saved(book))
    assert "sheet_needed: file has several sheets: 'Old', 'Sheet'." in lake.error_from(uri)

    other.sheet_state, book.active = "hidden", 2
    assert lake.read(saved(book))["a"] == [1, 2]
    (table,), _ = opened(lake, uri, sheet="Old")
    assert stored(table, "a") == ["9"]
    with pytest.raises(DataError, match=r"has no sheet 'old'[.] Did you mean 'Old'"):
        opened(lake, uri, sheet="old")
    with pytest.raises(DataError, match="has no rows"):
        opened(lake, uri, sheet="Empty")
    with pytest.raises(DataError, match="drop its source's 'sheet'"):
        opened(lake, lake.write("text", "a,y\n1,2\n"), sheet="Old")


def test_a_sheet_that_would_not_fit_in_memory_is_refused(lake):
    book = workbook(a=["long text", "long text"])
    book.active["XFD1048576"].number_format = "0.0"
    assert lake.read(saved(book))["y"] == [0.5, 1.5]
    book.active["XFD1048576"] = 1
    error = lake.error_from(lake.write("file", saved(book)))
    assert "sheet_too_large: Sheet 'Sheet' of file reaches as far as XFD1048576" in error


def test_a_shared_string_counts_once_for_each_cell(lake, monkeypatch):
    strings = "<sst><si><t>x</t></si><si><r><t>lo</t></r><r><t>ng text</t></r></si></sst>"
    content = saved(
        workbook(a=[77, 77]),
        (b't="n"><v>77<', b't="s"><v>1<'),
        extra_parts={"xl/sharedStrings.xml": strings},
    )
    assert lake.read(content)["a"] == ["long text"] * 2
    monkeypatch.setattr(sheets, "MAX_SHARED_CHARACTERS", 17)
    assert "sheet_too_large" in lake.error_from(lake.write("file", content))


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (b"\xd0\xcf\x11\xe0rest", "unsupported_format: file is an old Excel workbook (.xls), or"),
        (zipped({"a.csv": "a,y"}), "unsupported_format: file is a zip archive. Unzip it"),
        (zipped({"mimetype": "", "content.xml": ""}), "file is an OpenDocument file (.ods)"),
        (zipped({"xl/workbook.bin": ""}), "file is an Excel binary workbook (.xlsb)"),
        (saved(workbook(a=[1]))[:-40], "unreadable_file: file starts like an Excel workbook"),
        (saved(workbook(a=[1]), (b"</row>", b"")), "unreadable_file: file is a damaged workbook"),
    ],
    ids=range(6),
)
@pytest.mark.parametrize("format", [None, "xlsx"])
def test_other_spreadsheets_and_archives_are_refused_by_name(lake, content, error, format):
    assert error in lake.error_from(lake.write("file", content), format=format)


def test_a_worker_without_the_extra_says_what_to_install(lake, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    error = lake.error_from(lake.write("file", saved(workbook(a=[1]))))
    assert error.startswith("missing_extra") and "install boostyard[excel] on the workers" in error
