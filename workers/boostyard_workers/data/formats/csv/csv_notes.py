"""Recognises text around a CSV file's records: sub-headers above them, and notes below them.

Each test compares a row with a sample of the file's own records, so that a row which is odd in one
file does not raise a false alarm in a file where such rows are usual.
"""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence

from boostyard.scoring import dates
from boostyard.scoring.cells import MISSING_MARKS, MISSING_WORDS
from boostyard_workers.data.formats.csv.csv_body import Row

MAX_SUB_HEADERS = 5
MAX_COLUMNS = 100
"""Only this many of a row's cells are compared with the records."""
MIN_RECORDS_FOR_CATEGORIES = 8

NUMBER_OR_DATE = re.compile(
    r"[-+\u2212($\u20ac\u00a3\u00a5\u20b9 ]*[.,]?\d[\d.,'\u2019\s]*(?:[eE][+-]?\d+)?[%)$\u20ac]?"
    rf"|{dates.ANY_DATE}{dates.TIME_AFTER_DATE}|{dates.TIME}"
    r"|(?i:[+-]?inf(?:inity)?|true|false)"
)
DECIMALS = re.compile(r"(?:-?\d++(?:\.\d++)?+\0)++")
"""Matches cells such as -1.5, each followed by NUL, far sooner than each could be matched alone."""
MISSING = frozenset(["", *MISSING_WORDS, *MISSING_MARKS])
SURVEY_SUB_HEADING = re.compile(r"(?i)(open-ended )?response|.{8,}\?")
QUALTRICS_ID = re.compile(r"""\{["']ImportId["']:""")
NOTE_START = re.compile(
    r"(?i)[*#\u00a9\u2020\u2021]+\s*[^\W\d]|\u00a9|[-=_*]{3,}|[(\[]\w{1,2}[)\]] \w"
    r"|\(?[\d,]+ (rows?|records?)\b|[^\W\d][\w .()]{1,30}(?<!\d\d):(\s|$)"
    r"|(sources?|notes?|footnotes?|copyright|generated|exported|printed|downloaded|created"
    r"|last updated|data as of|end of|confidential|quelle|fuente|fonte)\b"
)
"""How notes usually begin: "* Estimated", "---", "(1) Revised", "(20 rows)", "Source: …"."""


def is_number_or_date(cell: str) -> bool:
    return NUMBER_OR_DATE.fullmatch(cell) is not None


class ColumnSample:
    """How often one column has each value, in a sample of records."""

    def __init__(self, counts: Counter[str]) -> None:
        self.counts = counts

    @functools.cached_property
    def is_typed(self) -> bool:
        """Whether nearly all values are numbers or dates."""
        if DECIMALS.fullmatch("\0".join([*self.counts, ""])):
            return True
        total = self.counts.total()
        others = (count for value, count in self.counts.items() if not is_number_or_date(value))
        return total > 0 and all(count <= total / 10 for count in itertools.accumulate(others))

    @property
    def has_categories(self) -> bool:
        """Whether the values repeat so much that a new one would be a surprise."""
        total = self.counts.total()
        singles = sum(count == 1 for count in self.counts.values())
        return total >= MIN_RECORDS_FOR_CATEGORIES and singles * 50 <= total

    @functools.cached_property
    def most_words(self) -> int:
        return max((len(value.split()) for value in self.counts), default=0)

    @functools.cached_property
    def has_note_like_values(self) -> bool:
        return self.most_words > 6 or any(map(NOTE_START.match, self.counts))


class Records:
    """A sample of a file's records, with which other rows are compared."""

    def __init__(self, rows: Sequence[Sequence[str]], null_values: Collection[str]) -> None:
        self._rows = rows
        self._null_values = null_values
        self._columns: dict[int, ColumnSample] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def is_missing(self, cell: str) -> bool:
        return cell.lower() in MISSING or cell in self._null_values

    def column(self, index: int) -> ColumnSample:
        if index not in self._columns:
            counts = Counter([row[index] for row in self._rows if index < len(row)])
            # Most columns have no missing value, which sets can show without a look at each cell.
            if not MISSING.isdisjoint(map(str.lower, counts)) or counts.keys() & self._null_values:
                counts = Counter(
                    {cell: n for cell, n in counts.items() if not self.is_missing(cell)}
                )
            self._columns[index] = ColumnSample(counts)
        return self._columns[index]


def count_qualtrics_rows(first_rows: Sequence[Row]) -> int:
    """Return how many rows lie between a Qualtrics header and its records, or 0 for other files.

    Qualtrics writes a row of questions, and then a row with an `ImportId` in every cell.
    """
    for count, row in enumerate(first_rows[:2], 1):
        if row.is_complete and all(QUALTRICS_ID.match(cell) for cell in row.cells if cell):
            return count
    return 0


def count_sub_headers(first_rows: Sequence[Row], null_values: Collection[str]) -> int:
    """Return how many of the first rows look like more headings, such as units or questions."""
    most = min(MAX_SUB_HEADERS, len(first_rows) // 2)
    records = Records([row.cells for row in first_rows[most:]], null_values)
    return sum(
        1 for _ in itertools.takewhile(lambda row: _is_sub_header(row, records), first_rows[:most])
    )


def _is_sub_header(row: Row, records: Records) -> bool:
    cells = dict(enumerate(row.cells[:MAX_COLUMNS]))
    filled = {index: cell for index, cell in cells.items() if not records.is_missing(cell)}
    words = {index: cell for index, cell in filled.items() if not is_number_or_date(cell)}
    numbers = len(filled) - len(words)
    if len(words) <= 2 * numbers:
        return False
    if any(cell in records.column(index).counts for index, cell in words.items()):
        return False
    # A unit can be a number, such as 1000, so a few numbers are allowed among the words.
    if sum(records.column(index).is_typed for index in words) > 2 * numbers:
        return True
    new_categories = [cell for index, cell in words.items() if records.column(index).has_categories]
    return not numbers and (
        len(new_categories) > 1 or any(map(SURVEY_SUB_HEADING.fullmatch, new_categories))
    )


class Footer:
    """Finds the notes among `last_rows`, in a file of `width` columns.

    The last `certain` rows cannot be records. The `doubtful` rows above them may be notes too. A
    record that was cut short is neither: it stays in the file, where it causes an error.
    """

    def __init__(
        self,
        first_rows: Sequence[Row],
        last_rows: Sequence[Row],
        width: int,
        null_values: Collection[str],
    ) -> None:
        self._width = width
        self.certain = self.doubtful = 0
        if width < 2 or not all(row.is_complete for row in last_rows):
            return
        odd_rows = list(itertools.takewhile(self._is_odd, reversed(last_rows)))
        if not odd_rows:
            return
        others = [row for row in (*first_rows, *last_rows) if row.start < odd_rows[-1].start]
        self._records = Records([row.cells for row in others], null_values)
        if not others:
            return
        # In some files every row follows an empty one, which then sets nothing apart.
        self._is_double_spaced = sum(row.follows_empty_row for row in others) * 3 >= len(others)
        for count, row in enumerate(odd_rows, 1):
            if self._is_note(row):
                self.certain = count
            elif self._may_start_record(row):
                break
        for count, row in enumerate(odd_rows[self.certain :], 1):
            if len(row.cells) < width or self._may_start_record(row):
                break
            if self._may_be_note(row):
                self.doubtful = count

    def _is_odd(self, row: Row) -> bool:
        """Return whether a row has the wrong number of cells, or is one piece of text."""
        first, *rest = row.cells
        if len(row.cells) < self._width or any(row.cells[self._width :]):
            return True
        # An unquoted note is split at its commas, each of which has a space after it.
        is_sentence = NOTE_START.match(first) and not any(map(is_number_or_date, rest))
        return not any(rest) or bool(is_sentence and ", " in row.text)

    def _is_set_apart(self, row: Row) -> bool:
        return row.follows_empty_row and not self._is_double_spaced

    def _may_start_record(self, row: Row) -> bool:
        """Return whether a row has a cell that suits its column, as a record cut short would."""
        first, column = row.cells[0], self._records.column(0)
        if first and any(value.startswith(first) for value in column.counts):
            return True
        starts_alike = any(value[0].isalpha() == first[:1].isalpha() for value in column.counts)
        if column.is_typed and first and starts_alike and len(first.split()) <= column.most_words:
            return NOTE_START.match(first) is None
        return any(
            is_number_or_date(cell) and self._records.column(index).is_typed
            for index, cell in enumerate(row.cells[:MAX_COLUMNS])
        )

    def _is_note(self, row: Row) -> bool:
        first, column = row.cells[0], self._records.column(0)
        if self._records.is_missing(first) or any(v.startswith(first) for v in column.counts):
            return False
        is_short = len(row.cells) < self._width
        is_alone = not any(row.cells[1:])
        if NOTE_START.match(first) and not column.has_note_like_values:
            return is_alone or self._is_set_apart(row) or not self._may_start_record(row)
        # A stray pair of quotes makes one cell of many records, so a line break is suspect.
        if self._may_start_record(row) or "\n" in first:
            return False
        words = len(first.split())
        if column.is_typed:
            return words > 1 or (is_short and is_alone and first.isalpha() and len(first) > 3)
        return (is_short and self._is_set_apart(row)) or words > 2 * column.most_words + 1

    def _may_be_note(self, row: Row) -> bool:
        first, column = row.cells[0], self._records.column(0)
        return not self._records.is_missing(first) and (
            self._is_set_apart(row)
            or column.is_typed
            or column.has_categories
            or len(first.split()) > column.most_words + 1
        )
