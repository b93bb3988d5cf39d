"""Messy CSV files give the same values as a clean file, or an error that names the cause."""

import gzip

import pyarrow as pa
import pytest

from boostyard_workers.data.formats import decompression

CLEAN = """\
size,town,day,y
1234.5,Köln,2024-01-25,Yes
-0.25,None,2024-02-03,No
,,,No
7,"a, 'b'",2023-12-31,Yes
"""
VALUES = {
    "size": [1234.5, -0.25, None, 7],
    "town": ["Köln", "None", None, "a, 'b'"],
    "day": [19747, 19756, None, 19722],
    "y": ["Yes", "No", "No", "Yes"],
}


def with_separator(separator):
    return CLEAN.replace(",", separator).replace(f"a{separator} ", "a, ")


def with_dates(*dates):
    text = CLEAN
    for iso, date in zip(["2024-01-25", "2024-02-03", "2023-12-31"], dates, strict=True):
        text = text.replace(iso, f'"{date}"')
    return text


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "semicolons": with_separator(";"),
    "tabs": with_separator("\t"),
    "bars": with_separator("|"),
    "sep line": "sep=;\n" + with_separator(";"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("Yes\n", "Yes\r\n"),
    "no last line end": CLEAN.strip(),
    "empty lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "empty rows": ",,,\n" + CLEAN.replace("\n", "\n,,,\n"),
    "blank lines": CLEAN.replace("\n", "\n  \n"),
    "padded cells": CLEAN.replace(",y", " , y ")
    .replace(",Köln,", "  , Köln , ")
    .replace("No\n", "No \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("Yes\n", "Yes,\n").replace(
        "No\n", "No,\n"
    ),
    "decimal commas": with_separator(";").replace(".", ","),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands with decimal commas": with_separator(";").replace(".", ",").replace("1234", "1.234"),
    "thousands with spaces": CLEAN.replace("1234", "1\u00a0234"),
    "typeset minus": CLEAN.replace("-0.25", "\u22120.25"),
    "exponents": CLEAN.replace("1234.5", "+1.2345E+03"),
    "missing words": CLEAN.replace("\n,,,No", "\nNA,,n/a,No"),
    "missing marks": CLEAN.replace("\n,,,No", "\n?, ,-,No"),
    "day first": with_dates("25/01/2024", "3/2/2024", "31/12/2023"),
    "month first": with_dates("1/25/2024", "02/03/2024", "12/31/2023"),
    "dotted dates": with_dates("25.01.2024", "03.02.2024", "31.12.2023"),
    "named months": with_dates("25 Jan 2024", "February 3, 2024", "31-Dec-2023"),
    "times and zones": with_dates(
        "2024-01-25T00:00:00Z", "2024/02/03 12:00 AM", "2023-12-31 02:00+02:00"
    ),
    "gzip": gzip.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_a_variant_gives_the_clean_values_and_no_warning(lake, content):
    prepared = lake.prepare(lake.write("file", content))
    assert (prepared.columns(), prepared.warnings) == (VALUES, {})


@pytest.mark.parametrize(
    "title", ["Sales by town\n\n", "Sales, by day,,\n,,,\n", "y\n", "# y, 2024\n"]
)
@pytest.mark.parametrize("separator", [",", ";"])
def test_titles_are_skipped_and_reported(lake, title, separator):
    prepared = lake.prepare(
        lake.write("file", title.replace(",,", separator * 2) + with_separator(separator))
    )
    assert prepared.columns() == VALUES
    assert "1 line above its header" in prepared.warnings["lines_skipped"]


@pytest.mark.parametrize(
    ("content", "advice", "options"),
    [
        (CLEAN.encode("cp1252"), "wrong_encoding: file is not utf-8 text", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "data.csv.encoding", {"encoding": "utf-16"}),
        (with_separator("~"), "data.csv.delimiter", {"delimiter": "~"}),
        (CLEAN.partition("\n")[2], "data.csv.column_names", {"column_names": list(VALUES)}),
        (
            CLEAN.replace("\n,,,No", "\nunknown,,,No"),
            "bad_cell: In file, data row 3, column 'size' has 'unknown', not a number.",
            {"null_values": ["unknown"]},
        ),
        (
            with_dates("25/01/24", "03/02/24", "31/12/23"),
            "data.csv.date_format",
            {"date_format": "%d/%m/%y"},
        ),
    ],
)
def test_the_error_names_the_csv_option_that_makes_the_file_readable(
    lake, content, advice, options
):
    assert advice in lake.error_from(lake.write("file", content))
    assert lake.read(content, csv=options) == VALUES


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (CLEAN + "1,2\n", "malformed_csv: Line 6 of file has fewer cells than the 4 columns"),
        (CLEAN.replace("Köln", "Köln, DE"), "malformed_csv: Line 2 of file has more cells"),
        ("\n" + CLEAN.replace("No\n", "No\n\n") + "1\n", "Line 9 of file"),
        (CLEAN.replace("None", '"None'), "Line 3 of file has a quote that is not closed"),
        (CLEAN.replace("town", "y"), "duplicate_column: file has 2 columns named 'y'"),
        (CLEAN.replace("y\n", "y\nkg,,,\n"), "data row 1, column 'size' has 'kg'"),
        (CLEAN + CLEAN, "file repeats its header, as data row 5"),
        ("a,y\nred,no\na,yes\n" * 2, "file repeats its header, as data row 3"),
        (CLEAN.replace("1234.5", "$1234.5"), "has '$1234.5', not a number"),
        ("a,y\n5%,0\n7%,1\n", "has '5%', not a number"),
        (CLEAN.replace("-0.25", '"-0,25"'), "ambiguous_number: file has both '1234.5'"),
        (CLEAN.replace("02-03", "02-30"), "data row 2, column 'day' has '2024-02-30', not a date"),
        (with_dates("25/01/2024", "02/13/2024", "31/12/2023"), "ambiguous_date"),
        ("size,y\n", "empty_set"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause_and_location(lake, content, advice):
    assert advice in lake.error_from(lake.write("file", content))


@pytest.mark.parametrize(("decimal", "values"), [(",", [1.234, 5]), (".", [1234, 5])])
def test_an_ambiguous_decimal_mark_must_be_set_in_the_spec(lake, decimal, values):
    content = "a;y\n1,234;0\n5;1\n"
    assert "Set data.csv.decimal" in lake.error_from(lake.write("file", content))
    assert lake.read(content, csv={"decimal": decimal})["a"] == values


def test_another_column_or_file_resolves_an_ambiguous_number_or_date(lake):
    assert lake.read("a;b;y\n1.234;0,5;0\n5;1;1\n")["a"] == [1234, 5]

    unsure = lake.write("unsure", "day,y\n01/02/2024,0\n03/04/2024,1\n")
    assert "ambiguous_date: In unsure, column 'day'" in lake.error_from(unsure)
    prepared = lake.prepare(
        lake.write("sure", "day,y\n13/01/2024,0\n14/01/2024,1\n"), evals={"e": unsure}
    )
    assert prepared.columns("e")["day"] == [19754, 19816]


def test_a_late_non_numeric_cell_is_an_error_and_does_not_make_a_category(lake):
    rows = [f"{at / 8},{at % 2}" for at in range(700_000)]
    rows[654_320] = "1O.5,0"
    message = lake.error_from(lake.write("file", "a,y\n" + "\n".join(rows)))
    assert "data row 654,321, column 'a' has '1O.5'" in message


def test_comment_marks_and_apostrophes_are_text(lake):
    columns = lake.read('tag,y\n#a,0\n\'b,1\nc\',0\n#d,1\n"say ""hi""\nthere",1\n')
    assert columns["tag"] == ["#a", "'b", "c'", "#d", 'say "hi"\nthere']


def test_a_heading_can_hold_a_line_break(lake):
    assert lake.read('"net\nsize",y\n1,0\n2,1\n') == {"net\nsize": [1, 2], "y": [0, 1]}


@pytest.mark.parametrize(
    "classes", [["No", "Yes"], ["FALSE", "TRUE"], ["01", "02"], ["NA", "None"]]
)
def test_labels_keep_their_spelling(lake, classes):
    assert lake.read(f"a,y\n1,{classes[0]}\n2,{classes[1]}\n")["y"] == classes


def test_booleans_times_and_declared_categories_are_parsed(lake):
    content = "on,at,zip,shop,kids,y\nTRUE,13:30,01234,7,0,0\nfalse,1:00:01 am,99999,12,3+,1\n"
    assert lake.read(content, categorical=["zip", "shop", "kids"]) == {
        "on": [1, 0],
        "at": [48_600, 3601],
        "zip": ["01234", "99999"],
        "shop": [7, 12],
        "kids": ["0", "3+"],
        "y": [0, 1],
    }


def test_a_header_is_never_read_as_a_row(lake):
    options = {"column_names": list(VALUES)}
    assert "has a header" in lake.error_from(lake.write("file", CLEAN), csv=options)
    assert lake.read(CLEAN, csv=options | {"skip_rows": 1}) == VALUES


def test_doubtful_columns_get_warnings(lake):
    rows = [f"{at},c{at},{at * 7 % 100},{at % 40} kg,,{at % 2}" for at in range(100)]
    warnings = lake.prepare(
        lake.write("file", ",name,userId,mass,notes,y\n" + "\n".join(rows))
    ).warnings

    assert all(repr(name) in warnings["looks_like_id"] for name in ("Unnamed: 0", "name", "userId"))
    assert "'mass'" in warnings["numbers_as_text"]
    assert "'notes'" in warnings["empty_column"]


def test_formats_are_not_guessed_from_weak_evidence_or_against_a_setting(lake):
    stray = lake.write("stray", 'a,b,y\n1.234,1,1\n2.345,"1,2",2\n')
    assert lake.error_from(stray).startswith("ambiguous_number")

    dates = lake.write("dates", "day,y\n01/02/2024,0\n01/25/2024,1\n")
    assert "data row 2" in lake.error_from(dates, csv={"date_format": "%d/%m/%Y"})

    assert "Did you mean 'Y'?" in lake.error_from(lake.write("case", "x,Y\n1,n\n2,y\n3,n\n4,y\n"))


def test_an_eval_file_takes_the_decimal_mark_of_the_training_file(lake):
    evals = {"e": lake.write("e", "a;y\n1.500;0\n")}
    prepared = lake.prepare(lake.write("t", "a;y\n1.500;0\n1,5;1\n"), evals=evals)
    assert (prepared.columns()["a"], prepared.columns("e")["a"]) == ([1500, 1.5], [1500])


def test_inconsistent_labels_never_add_a_class_without_a_warning(lake):
    content = "a,y\n1,True\n2,false\n3,TRUE\n4,NA\n"
    assert lake.read(content, drop_missing_labels=True)["y"] == [True, False, True]
    for third in ("N/A", "yes"):
        uri = lake.write("file", f"a,y\n1,Yes\n2,No\n3,{third}\n")
        assert repr(third) in lake.prepare(uri).warnings["doubtful_classes"]


def test_a_quoted_cell_can_be_padded(lake):
    assert lake.read('a,town,y\n1,   "x" ,0\n2,x,1\n')["town"] == ["x", "x"]


def test_a_file_that_decompresses_too_far_is_refused(lake, monkeypatch):
    monkeypatch.setattr(decompression, "ALWAYS_ALLOWED_BYTES", 0)
    uri = lake.write("bomb.csv.gz", gzip.compress(b"x,y\n" + b"1,1\n" * 500_000))
    assert lake.error_from(uri).startswith(
        "decompresses_too_far: bomb.csv.gz grows to more than 500"
    )


def test_repeated_headings_are_numbered_around_the_real_ones(lake):
    uri = lake.write("file", ",n,n,n.1,n,Unnamed: 0,y\n1,2,3,4,5,6,0\n1,2,3,4,5,6,1\n")
    prepared = lake.prepare(uri)
    first_row = {name: values[0] for name, values in prepared.columns().items()}
    expected = {"Unnamed: 0.1": 1, "n": 2, "n.2": 3, "n.1": 4, "n.3": 5, "Unnamed: 0": 6, "y": 0}
    assert first_row == expected
    assert "'n.2', 'n.3'" in prepared.warnings["repeated_headings"]


def test_a_repeated_heading_in_the_spec_needs_a_numbered_name_beside_it(lake):
    content = "a,y,y\n1,0,5\n2,1,6\n"
    assert "'y', 'y.1'" in lake.error_from(lake.write("file", content))
    assert lake.read(content, exclude=["y.1"]) == {"a": [1, 2], "y": [0, 1]}
    assert lake.read(content, label="y.1", exclude=["y"]) == {"a": [1, 2], "y.1": [5, 6]}


@pytest.mark.parametrize("options", [{}, {"escape": "\\"}])
def test_quotes_that_spark_escaped_are_read(lake, options):
    cells = {
        r'"a 3\" nail"': 'a 3" nail',
        r'"\"x\",\"y\""': '"x","y"',
        '"two\n\\"lines\\""': 'two\n"lines"',
        r'"C:\\a,b\\"': "C:\\a,b\\",
        "C:\\plain\\": "C:\\plain\\",
        '""': None,
    }
    content = '"size \\"net\\"",y\n' + "".join(f"{cell},{at}\n" for at, cell in enumerate(cells))
    assert lake.read(content, csv=options)['size "net"'] == list(cells.values())


def test_an_escaped_quote_is_found_below_the_first_lines(lake):
    content = "a,y\n" + "p,0\n" * 300 + '"3\\"",1\n'
    assert lake.read(content)["a"][-1] == '3"'


def test_a_path_may_end_in_a_backslash(lake):
    content = 'a,b,y\n"C:\\in\\","D:\\",0\n"\\\\host\\x\\","say ""hi""",1\n'
    columns = lake.read(content)
    assert (columns["a"], columns["b"]) == (["C:\\in\\", "\\\\host\\x\\"], ["D:\\", 'say "hi"'])


def test_an_uncertain_escape_must_be_set_in_the_spec(lake):
    content = 'a,y\n"3\\" nail",0\n4" nail,1\n'
    assert "data.csv.escape" in lake.error_from(lake.write("file", content))
    assert lake.read(content, csv={"escape": "\\"})["a"] == ['3" nail', '4" nail']


def test_lakh_grouping_is_read_and_shows_the_decimal_mark(lake):
    content = 'a,b,y\n"7,10,500","1,250",0\n"-1,23,45,678.50",3,1\n"60,000",4,1\n'
    columns = lake.read(content)
    assert columns["a"] == pytest.approx([710_500, -12_345_678.5, 60_000])
    assert columns["b"] == [1250, 3, 4]


def test_the_advised_date_format_settles_dates_with_times_and_dashes(lake):
    content = "a,b,y\n01/02/2024,01-02-2024 12:00,0\n03/02/2024 12:00,03-02-2024,1\n"
    assert "'%d/%m/%Y'" in lake.error_from(lake.write("file", content))
    columns = lake.read(content, csv={"date_format": "%d/%m/%Y"})
    assert (columns["a"], columns["b"]) == ([19754, 19756.5], [19754.5, 19756])


def test_september_may_have_four_letters(lake):
    assert lake.read("a,y\n1 Sept 2024,0\n1 Oct 2024,1\n")["a"] == [19967, 19997]
