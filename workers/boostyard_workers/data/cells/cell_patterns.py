"""Classifies untyped text cells by pattern, and infers a column's type from the counts.

A column that is nearly all numbers is a number column, and parsing it later reports the stray cell
that is not a number. So a few bad cells never turn numbers into categories unless the user asks for
that.
"""

from collections import Counter
from contextlib import suppress
from enum import Enum, auto
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from boostyard.scoring import dates
from boostyard.scoring.cells import MISSING_MARKS, MISSING_WORDS
from boostyard_workers.data.cells import date_cells
from boostyard_workers.data.plan import ColumnType

MAX_STRAY_SHARE = 0.1
"""The share of a number, date or time column's cells that may be anything else."""
MAX_STRAY_WORDS = 2
"""Beyond that share, how many distinct words, such as "unknown", such a column may still have."""

SIGN = "[+\\-\u2212]?"
UNAMBIGUOUS_SEPARATORS = " '\u2019\u00a0\u202f"
"""Thousands separators that cannot be mistaken for a decimal mark: spaces and apostrophes."""
LAKH_GROUPING = r"[1-9]\d{0,2}(,\d\d)+,\d{3}"
"""India's grouping, as in 1,23,45,678: the last three digits, and pairs before them."""


def number_pattern(decimal: str) -> str:
    """Return a regular expression for numbers with this decimal mark, thousands grouped or not."""
    thousands = "," if decimal == "." else "."
    lakhs = f"|{LAKH_GROUPING}" if decimal == "." else ""
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{UNAMBIGUOUS_SEPARATORS}]\d{{3}})+{lakhs})"
    digits = rf"({whole}([{decimal}]\d*)?|[{decimal}]\d+)"
    return rf"{SIGN}({digits}([eE][+-]?\d+)?|(?i:inf|infinity))"


class CellPattern(Enum):
    """What a text cell looks like. A cell counts as the first of `PATTERNS` that it matches."""

    INTEGER = auto()
    ZERO_PADDED = auto()
    """Digits with a leading zero, such as 007."""
    EITHER_POINT = auto()
    """A number such as 1.234, whose point may be a decimal mark or a thousands separator."""
    EITHER_COMMA = auto()
    """A number such as 1,234, whose comma may be a decimal mark or a thousands separator."""
    NO_DECIMAL_MARK = auto()
    """Any other number that does not show the decimal mark, such as 1e5, 1 234 or inf."""
    POINT = auto()
    """A number that can only be read with a decimal point, such as 1.5 or 4,25,000."""
    COMMA = auto()
    """A number that can only be read with a decimal comma, such as 1,5."""
    BOOLEAN = auto()
    GIVEN_DATE = auto()
    """A date in the format of `data.csv.date_format`, which is tried before `PATTERNS`."""
    DAY_FIRST = auto()
    """A date such as 25/01/2024, in which the day must come first."""
    MONTH_FIRST = auto()
    """A date such as 01/25/2024, in which the month must come first."""
    EITHER_FIRST = auto()
    """A date such as 01/02/2024, in which either the day or the month may come first."""
    DATE = auto()
    """Any other date, such as 2024-01-25 or 25 Jan 2024."""
    TIME_OF_DAY = auto()
    DECORATED = auto()
    """A number with a currency sign, a percent sign, accounting brackets or the like.

    It counts as a number when the column's type is inferred, but parsing rejects it.
    """
    OTHER = auto()


_YEAR_AND_TIME = rf"[-/]\d{{4}}{dates.TIME_AFTER_DATE}"
_DAY_ONLY = "(1[3-9]|2[0-9]|3[01])"
_BARE_NUMBER = rf"{SIGN}\d[\d.,{UNAMBIGUOUS_SEPARATORS}]*"
PATTERNS = {
    CellPattern.INTEGER: r"[+-]?(0|[1-9]\d{0,17})",
    CellPattern.ZERO_PADDED: r"0\d+",
    CellPattern.EITHER_POINT: rf"{SIGN}[1-9]\d{{0,2}}\.\d{{3}}",
    CellPattern.EITHER_COMMA: rf"{SIGN}[1-9]\d{{0,2}},\d{{3}}",
    CellPattern.NO_DECIMAL_MARK: (
        rf"{SIGN}(\d+([eE][+-]?\d+)?|\d{{1,3}}([{UNAMBIGUOUS_SEPARATORS}]\d{{3}})+"
        r"|(?i:inf(inity)?))"
    ),
    CellPattern.POINT: number_pattern("."),
    CellPattern.COMMA: number_pattern(","),
    CellPattern.BOOLEAN: "(?i:true|false)",
    CellPattern.DAY_FIRST: rf"{_DAY_ONLY}[-/]\d\d?{_YEAR_AND_TIME}",
    CellPattern.MONTH_FIRST: rf"\d\d?[-/]{_DAY_ONLY}{_YEAR_AND_TIME}",
    CellPattern.EITHER_FIRST: rf"\d\d?[-/]\d\d?{_YEAR_AND_TIME}",
    CellPattern.DATE: dates.ANY_DATE + dates.TIME_AFTER_DATE,
    CellPattern.TIME_OF_DAY: dates.TIME,
    CellPattern.DECORATED: (
        rf"{SIGN}\(?\p{{Sc}}\s?{_BARE_NUMBER}\)?|{_BARE_NUMBER}\s?(%|\p{{Sc}})|\({_BARE_NUMBER}\)"
        rf"|{_BARE_NUMBER}-|=\"?{_BARE_NUMBER}\"?|'{_BARE_NUMBER}"
    ),
}
WHOLE_NUMBERS = {CellPattern.INTEGER, CellPattern.ZERO_PADDED}
WITH_DECIMAL_MARK = {
    CellPattern.EITHER_POINT,
    CellPattern.EITHER_COMMA,
    CellPattern.POINT,
    CellPattern.COMMA,
}
NUMBERS = {*WHOLE_NUMBERS, *WITH_DECIMAL_MARK, CellPattern.NO_DECIMAL_MARK, CellPattern.DECORATED}
DATES = {
    CellPattern.GIVEN_DATE,
    CellPattern.DAY_FIRST,
    CellPattern.MONTH_FIRST,
    CellPattern.EITHER_FIRST,
    CellPattern.DATE,
}


def matches(cells: Any, pattern: str) -> Any:
    """Return a boolean array of which cells match the regular expression in full."""
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def is_missing(cells: Any) -> Any:
    """Return a boolean array of which cells are a common way to write "missing", such as NA."""
    return pc.is_in(pc.ascii_lower(cells), pa.array([*MISSING_WORDS, *MISSING_MARKS]))


class Profile:
    """Counts how many of a column's cells have each `CellPattern`, with an example of each."""

    def __init__(self) -> None:
        self.counts: Counter[CellPattern] = Counter()
        self.examples: dict[CellPattern, str] = {}
        self.given_day_first: bool | None = None
        """Whether `data.csv.date_format` puts the day before the month, if it shows that."""
        self._missing_count = 0
        self._stray_words: set[str] = set()
        self._boolean_spellings: set[str] = set()

    def add(self, cells: Any, date_format: str | None) -> None:
        """Count a batch of the column's cells. Nulls are ignored."""
        cells = cells.drop_null()
        self.given_day_first = dates.is_day_first(date_format)
        # Once the column has shown a decimal point, try casting the whole batch, which is several
        # times faster than matching the patterns.
        if self.counts[CellPattern.POINT]:
            with suppress(pa.ArrowInvalid):
                self.counts[CellPattern.POINT] += len(pc.cast(cells, pa.float64()))
                return
        # Each distinct text is matched only once. They come in the order of their first cells.
        tally = pc.value_counts(cells)
        missing = is_missing(tally.field("values"))
        self._missing_count += _cell_count(tally.filter(missing))
        tally = tally.filter(pc.invert(missing))
        if date_format and len(tally):
            is_given = date_cells.matches_format(tally.field("values"), date_format)
            tally = self._count_and_remove(tally, CellPattern.GIVEN_DATE, is_given)
        for pattern, regex in PATTERNS.items():
            if len(tally):
                is_match = matches(tally.field("values"), regex)
                tally = self._count_and_remove(tally, pattern, is_match)
        self._count_and_remove(tally, CellPattern.OTHER, tally.is_valid())
        if len(self._stray_words) <= MAX_STRAY_WORDS:
            self._stray_words.update(tally.field("values")[: MAX_STRAY_WORDS + 1].to_pylist())

    def merge(self, other: "Profile") -> None:
        self.counts += other.counts
        self.examples = other.examples | self.examples
        if self.given_day_first is None:
            self.given_day_first = other.given_day_first
        self._missing_count += other._missing_count
        self._stray_words |= other._stray_words
        self._boolean_spellings |= other._boolean_spellings

    def spells_two_classes(self) -> bool:
        """Return whether a boolean column's cells can be class names just as they are written.

        They can if true and false are each written in only one way, and no cell is a word for a
        missing value.
        """
        distinct = {spelling.lower() for spelling in self._boolean_spellings}
        return len(distinct) == len(self._boolean_spellings) and not self._missing_count

    def kind(self) -> ColumnType:
        """Return the column type that the cells counted so far suggest."""
        present = set(+self.counts)
        if not present:
            return ColumnType.TEXT if self._missing_count else ColumnType.EMPTY
        if present == {CellPattern.BOOLEAN}:
            return ColumnType.BOOLEAN
        if self._is_nearly_all(DATES):
            return ColumnType.DATETIME
        if self._is_nearly_all(NUMBERS):
            return ColumnType.INTEGER if present == {CellPattern.INTEGER} else ColumnType.NUMBER
        return (
            ColumnType.TIME_OF_DAY
            if self._is_nearly_all({CellPattern.TIME_OF_DAY})
            else ColumnType.TEXT
        )

    def _is_nearly_all(self, patterns: set[CellPattern]) -> bool:
        """Return whether enough cells match `patterns` to treat the other cells as mistakes."""
        total = self.counts.total()
        matching = sum(self.counts[pattern] for pattern in patterns)
        if matching >= total * (1 - MAX_STRAY_SHARE):
            return True
        # A placeholder such as "unknown" should not make a column of measurements text, however
        # often it occurs.
        rest_are_words = matching + self.counts[CellPattern.OTHER] == total
        has_fractions = any(self.counts[pattern] for pattern in WITH_DECIMAL_MARK & patterns)
        few_words = rest_are_words and len(self._stray_words) <= MAX_STRAY_WORDS
        return few_words and (matching * 2 > total or has_fractions)

    def _count_and_remove(self, tally: Any, pattern: CellPattern, is_match: Any) -> Any:
        """Count the part of `tally` that `is_match` selects under `pattern`, and return the rest.

        `tally` holds distinct texts with their counts, as `value_counts` returns them.
        """
        if not is_match.true_count:
            return tally
        matching = tally.filter(is_match)
        self.counts[pattern] += _cell_count(matching)
        if pattern is CellPattern.BOOLEAN:
            self._boolean_spellings.update(matching.field("values").to_pylist())
        self.examples.setdefault(pattern, matching.field("values")[0].as_py())
        return tally.filter(pc.invert(is_match))


def _cell_count(tally: Any) -> int:
    return int(tally.field("counts").to_numpy().sum())
