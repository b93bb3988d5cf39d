"""Rows of a CSV file that are not records are skipped or reported, and records never are."""

import io
import itertools
import re

import numpy as np
import pytest

from boostyard.specs import CsvSpec
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.formats.csv import csv_body, csv_files, csv_totals

HEADER = "shop,crates,y\n"
RECORDS = [
    [["Leeds", "Cork", "Graz"][at // 4], str(3 + at * 5 % 11), str(40 + at * 17 % 23)]
    for at in range(12)
]


def as_text(rows):
    return "".join(",".join(row) + "\n" for row in rows)


def total(name, rows=RECORDS, divisor=1):
    sums = (sum(int(row[column]) for row in rows) / divisor for column in (1, 2))
    return f"{name},{','.join(f'{round(each, 2):g}' for each in sums)}\n"


def in_groups(name):
    groups = [RECORDS[at : at + 4] for at in (0, 4, 8)]
    return "".join(as_text(rows) + total(name.format(rows[0][0]), rows) for rows in groups)


BODY = as_text(RECORDS)


@pytest.fixture
def read(tmp_path):
    """Return a function that reads CSV text, and returns its rows and its warnings."""

    def read(content, wanted=("y",), predicting=False, delimiter=",", **options):
        warnings = []
        reader = csv_files.CsvReader(
            CsvSpec(delimiter=delimiter, **options),
            wanted,
            set(),
            tmp_path,
            lambda code, message: warnings.append(f"{code}: {message}"),
            named_columns=set(wanted),
            reports_empty_rows=predicting,
        )
        text = io.StringIO(content)
        skipped = options.get("skip_rows", 0)
        head = list(itertools.islice(text, skipped, skipped + csv_files.HEAD_LINES))
        _, batches = reader.read(text, head, "file")
        rows = [list(row.values()) for batch in batches for row in batch.to_pylist()]
        return rows, " ".join(warnings)

    return read


def advised(message):
    return {name: int(count) for name, count in re.findall(r"csv\.(skip_\w+) to (\d+)", message)}


def error_of(read, content, **options):
    with pytest.raises(DataError) as refused:
        read(content, **options)
    return refused.value.message


def test_the_counts_are_of_rows_with_text_however_many_lines_they_take(read):
    content = f'{HEADER}\n"in\n\nfull",n\n,,\nx,y,z,w\n{BODY}\nEnd,1,2\n,,\n"a\nb ""c""\n"\n\n'
    assert read(content, skip_after_header=2, skip_footer=2) == (RECORDS, "")
    assert read(HEADER + BODY, skip_footer=50) == ([], "")


def test_a_predict_job_reports_the_rows_that_it_was_told_to_skip(read):
    content = f"{HEADER},n,kg\n{BODY}{total('Total')}"
    rows, warnings = read(content, predicting=True, skip_after_header=1, skip_footer=1)
    assert rows == RECORDS
    assert "1 row below its header that got no prediction. The first is ',n,kg'" in warnings
    assert "1 row at its end that got no prediction" in warnings


def test_an_error_gives_the_line_of_the_original_file(read):
    content = f'{HEADER}"a\nb",n,kg\n\n"Le\neds",1,2\n{BODY}Cork,1\n{BODY}'
    assert error_of(read, content, skip_after_header=1).startswith("Line 19 of file has fewer")


@pytest.mark.parametrize(
    "footer",
    [
        "Source: the tills\n",
        "Source: the tills",
        '"---"\n"Counted by hand"\nDraft\n',
        "\nProvisional\n",
        "(12 rows)\n",
        "* Estimated,,\n,,\nNote: closed in May,,\n",
        "All figures are rounded to whole crates,,\n",
        "Note: Cork, Graz, Leeds, and no others\n",
        "Note: Cork, Graz, Leeds\n",
        '"Notes:\n1. Rounded"\n',
        "\nExported:,2024-05-01\n",
    ],
)
def test_notes_at_the_end_are_skipped_and_quoted(read, footer):
    rows, warnings = read(HEADER + BODY + footer)
    assert rows == RECORDS
    assert warnings.startswith("lines_skipped: file has")
    assert footer.strip()[:5] in warnings


def test_a_footer_is_found_below_more_rows_than_are_sampled(read, monkeypatch):
    monkeypatch.setattr(csv_body, "SAMPLE_BYTES", 100)
    monkeypatch.setattr(csv_body, "TAIL_BYTES", 100)
    rows, _ = read(HEADER + '"Le\neds",1,2\n' * 50 + BODY + "Source: the tills\n")
    assert rows == [["Le\neds", "1", "2"]] * 50 + RECORDS


@pytest.mark.parametrize(
    "last",
    [
        "Stoke on Trent,14,52",
        "Graz,14,52",
        '"Bath, Spa",14,52',
    ],
)
@pytest.mark.parametrize("line_end", ["", "\n"])
def test_a_last_record_that_is_cut_short_is_an_error(read, last, line_end):
    for length in range(2, last.rindex(","), 4):
        assert "Line 14 of file" in error_of(read, HEADER + BODY + last[:length] + line_end)


@pytest.mark.parametrize(
    ("whole", "cut"),
    [
        ("2023-01-01 09:00", "2024-02-11 1"),
        ("1 Jan 2023", "11 Feb 20"),
        ("May 1 2023", "Septem"),
        ("May 1 2023 09:00", "June 3 2024 10:"),
        ("12", "-"),
    ],
)
def test_a_date_or_number_that_is_cut_short_is_not_a_note(read, whole, cut):
    assert "may have been cut short" in error_of(read, f"a,y\n{whole},1\n{whole},2\n{cut}")


def test_an_empty_line_sets_no_note_apart_in_a_double_spaced_file(read):
    assert "cut short" in error_of(read, (HEADER + BODY).replace("\n", "\n\n") + "Bath")


def test_an_open_quote_cannot_hide_records_in_the_footer(read):
    content = f'{HEADER}{BODY}"Note: {BODY}'
    for options in ({}, {"skip_footer": 1}):
        assert "quote that is not closed" in error_of(read, content, **options)


@pytest.mark.parametrize("content", [f"{BODY}END,12\nx\n", f"name,n\n{BODY}"])
def test_the_error_for_a_ragged_row_at_either_end_gives_a_count_that_works(read, content):
    assert read(HEADER + content, **advised(error_of(read, HEADER + content))) == (RECORDS, "")


DOUBTFUL = {
    "total": BODY + total("Total"),
    "total in German": BODY + total("Gesamtergebnis"),
    "total in Japanese": BODY + total("合計"),
    "total with no name": BODY + total(""),
    "total under any name": BODY + total("Europe"),
    "total of rates": BODY + "TOTAL:,7,51\n",
    "total first": total("All shops") + BODY,
    "total of rates first": "Total,7,51\n" + BODY,
    "average": BODY + total("Average", divisor=12),
    "several statistics": BODY + total("Sum") + total("Mean", divisor=12) + "Max,13,62\n",
    "total above notes": BODY + total("Total") + "\nSource: the tills\nDraft\n",
    "total above a padded word": BODY + total("Total") + "Draft,,\n",
    "padded word": BODY + "Draft,,\n",
    "units": ",count,kg\n" + BODY,
    "two sub-headers": "Shop name,Crates sold,Mass\n,(n),[kg]\n" + BODY,
    "units and total": ",count,kg\n" + BODY + total("Total"),
}


@pytest.mark.parametrize("content", DOUBTFUL.values(), ids=DOUBTFUL)
def test_the_warning_for_doubtful_rows_gives_counts_that_work(read, content):
    rows, warnings = read(HEADER + content)
    assert len(rows) > len(RECORDS)
    assert "doubtful_rows" in warnings
    assert read(HEADER + content, **advised(warnings)) == (RECORDS, "")


def test_a_count_of_zero_says_that_every_row_is_a_record(read):
    content = f"{HEADER},n,kg\n{BODY}{total('Total')}"
    rows, warnings = read(content, skip_after_header=0, skip_footer=0)
    assert (len(rows), warnings) == (14, "")


@pytest.mark.parametrize(
    ("name", "condition"),
    [("{} Total", "'not in' 'Leeds Total', 'Cork Total'"), ("", "'is not null'")],
)
def test_subtotals_between_groups_are_reported(read, name, condition):
    _, warnings = read(HEADER + in_groups(name))
    assert "3 rows of what may be totals or averages" in warnings
    assert "data row 5" in warnings
    assert f"'shop' {condition}" in warnings


def test_a_subtotal_of_rates_is_reported_by_its_word(read):
    assert "data row 13" in read(f"{HEADER}{BODY}Subtotal,7,51\n{BODY}")[1]


def test_a_total_is_found_whatever_the_spelling_of_numbers(read):
    rows = "".join(f"{2000 + at};1.00{at},5\n" for at in range(4))
    assert advised(read(f"year;y\n{rows};4.008,0\n", delimiter=None)[1]) == {"skip_footer": 1}


@pytest.mark.parametrize("name", ["Total", ""])
def test_a_total_is_found_below_more_rows_than_are_summed(read, monkeypatch, name):
    monkeypatch.setattr(csv_totals, "MAX_ROWS", 120)
    assert advised(read(HEADER + BODY * 20 + total(name, RECORDS * 20))[1]) == {"skip_footer": 1}


def test_a_survey_row_above_text_answers_is_reported(read):
    answers = "".join(f"{at},{'Yes' if at % 3 else 'No'}\n" for at in range(20))
    assert advised(read(f"id,y\n,Response\n{answers}")[1]) == {"skip_after_header": 1}


def test_the_sub_headers_of_qualtrics_are_skipped(read):
    ids = ",".join(f'"{{""ImportId"":""QID{at}""}}"' for at in range(3))
    rows, warnings = read(f'{HEADER}Which shop?,"How many\ncrates?",Mass?\n{ids}\n{BODY}')
    assert rows == RECORDS
    assert "2 rows below its header" in warnings


@pytest.mark.parametrize(
    "names",
    [
        ["Shell", "Esso", "Total"],
        ["Poor", "Good", "Average"],
        ["Total Recall", "Up", "Mean Girls"],
        ["Leeds", "Cork", ""],
        ["Note: late", "* none", "#1 seller"],
    ],
)
def test_real_categories_raise_no_alarm(read, names):
    random = np.random.default_rng(0)
    for size in (12, 30, 300):
        rows = [
            [names[at % 3], str(random.integers(1, 60)), str(random.integers(2))]
            for at in range(size)
        ]
        found, warnings = read(HEADER + as_text(rows))
        assert (len(found), warnings) == (size, "")


def test_a_small_number_that_equals_a_sum_raises_no_alarm(read):
    assert read("cabin,y\nA,1\nB,1\nC,1\n,3\nD,2\n")[1] == ""


def test_records_with_missing_values_at_either_end_raise_no_alarm(read):
    rows, warnings = read(f"{HEADER}Cork,NA,\n{BODY}Graz,,\n")
    assert (len(rows), warnings) == (14, "")


def test_a_job_that_knows_no_column_takes_the_first_full_row_as_the_header(read):
    assert read("a,b\n1,2\n", wanted=()) == ([["1", "2"]], "")
    assert read("a\n1\n", wanted=()) == ([["1"]], "")
    rows, warnings = read("Readings\n\na;b\n1;2\n3;4\n", wanted=(), delimiter=None)
    assert rows == [["1", "2"], ["3", "4"]]
    assert "'Readings'" in warnings


@pytest.mark.parametrize("first", ["0.5,1,2", "r1,0.5,2", "NA,NA,NA", "7,,", "0,1,2"])
def test_a_job_that_knows_no_column_never_takes_a_record_for_the_header(read, first):
    content = f"{first}\n3,4,5\n"
    assert "data.csv.column_names" in error_of(read, content, wanted=())
    assert len(read(content, wanted=(), column_names=["a", "b", "c"])[0]) == 2


def test_a_model_can_score_the_repeated_headings_that_it_was_trained_on(read):
    for features in (["Other", "Other.1"], ["Other"], ["Other.1"]):
        rows, warnings = read("Other,Other\n1,2\n", wanted=features, predicting=True)
        assert rows == [["1", "2"]]
        assert warnings.startswith("repeated_headings")


@pytest.mark.parametrize(
    ("name", "condition"),
    [("Total", ["shop", "not in", ["Total"]]), ("", ["shop", "is not null"])],
)
def test_the_advised_filter_leaves_out_subtotals(lake, name, condition):
    uri = lake.write("file", HEADER + in_groups(name))
    assert f"'shop' {condition[1]!r}" in lake.prepare(uri).warnings["doubtful_rows"]
    columns = lake.prepare({"uri": uri, "where": [condition]}).columns()
    assert columns["y"] == [int(row[2]) for row in RECORDS]
