"""What bare text cells look like, and so what kind of column they make.

A column that is nearly all numbers is a number column, and reading it then names the stray
cell. It never becomes a category unasked.
"""

from collections import Counter
from contextlib import suppress
from enum import Enum, auto
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from boostyard_workers.data.cells import date_cells
from boostyard_workers.data.plan import ColumnType

MISSING_WORDS = ["na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "none", "<na>", "#n/a", "#na"]
MISSING_MARKS = ["?", "-", "--", ".", "\u2013", "\u2014", "\\n"]
STRAY_SHARE = 0.1
STRAY_SPELLINGS = 2

SIGN = "[+\\-\u2212]?"
UNAMBIGUOUS_SEPARATORS = " '\u2019\u00a0\u202f"
"""Thousands separators that can mean nothing else."""


def number_pattern(decimal: str) -> str:
    thousands = "," if decimal == "." else "."
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{UNAMBIGUOUS_SEPARATORS}]\d{{3}})+)"
    digits = rf"({whole}([{decimal}]\d*)?|[{decimal}]\d+)"
    return rf"{SIGN}({digits}([eE][+-]?\d+)?|(?i:inf|infinity))"


class CellPattern(Enum):
    INTEGER = auto()
    ZERO_PADDED = auto()
    EITHER_POINT = auto()
    """Such as 1.234, where the mark is decimal or groups thousands."""
    EITHER_COMMA = auto()
    UNMARKED = auto()
    POINT = auto()
    COMMA = auto()
    BOOLEAN = auto()
    GIVEN_DATE = auto()
    DAY_FIRST = auto()
    MONTH_FIRST = auto()
    EITHER_FIRST = auto()
    DATE = auto()
    TIME_OF_DAY = auto()
    DRESSED = auto()
    """A number with a currency, a percent sign or an accountant's brackets."""
    OTHER = auto()


_YEAR_AND_TIME = rf"[-/]\d{{4}}{date_cells.TIME_AFTER_DATE}"
_DAY_ONLY = "(1[3-9]|2[0-9]|3[01])"
_BARE_NUMBER = rf"{SIGN}\d[\d.,{UNAMBIGUOUS_SEPARATORS}]*"
PATTERNS = {
    CellPattern.INTEGER: r"[+-]?(0|[1-9]\d{0,17})",
    CellPattern.ZERO_PADDED: r"0\d+",
    CellPattern.EITHER_POINT: rf"{SIGN}[1-9]\d{{0,2}}\.\d{{3}}",
    CellPattern.EITHER_COMMA: rf"{SIGN}[1-9]\d{{0,2}},\d{{3}}",
    CellPattern.UNMARKED: (
        rf"{SIGN}(\d+([eE][+-]?\d+)?|\d{{1,3}}([{UNAMBIGUOUS_SEPARATORS}]\d{{3}})+"
        r"|(?i:inf(inity)?))"
    ),
    CellPattern.POINT: number_pattern("."),
    CellPattern.COMMA: number_pattern(","),
    CellPattern.BOOLEAN: "(?i:true|false)",
    CellPattern.DAY_FIRST: rf"{_DAY_ONLY}[-/]\d\d?{_YEAR_AND_TIME}",
    CellPattern.MONTH_FIRST: rf"\d\d?[-/]{_DAY_ONLY}{_YEAR_AND_TIME}",
    CellPattern.EITHER_FIRST: rf"\d\d?[-/]\d\d?{_YEAR_AND_TIME}",
    CellPattern.DATE: date_cells.ANY_DATE + date_cells.TIME_AFTER_DATE,
    CellPattern.TIME_OF_DAY: date_cells.TIME,
    CellPattern.DRESSED: (
        rf"{SIGN}\(?\p{{Sc}}\s?{_BARE_NUMBER}\)?|{_BARE_NUMBER}\s?(%|\p{{Sc}})|\({_BARE_NUMBER}\)"
        rf"|{_BARE_NUMBER}-|=\"?{_BARE_NUMBER}\"?|'{_BARE_NUMBER}"
        rf"|{SIGN}\d{{1,2}}(,\d\d)+,\d{{3}}(\.\d+)?"
    ),
}
WHOLE = {CellPattern.INTEGER, CellPattern.ZERO_PADDED}
MARKED = {CellPattern.EITHER_POINT, CellPattern.EITHER_COMMA, CellPattern.POINT, CellPattern.COMMA}
NUMBERS = {*WHOLE, *MARKED, CellPattern.UNMARKED, CellPattern.DRESSED}
DATES = {
    CellPattern.GIVEN_DATE,
    CellPattern.DAY_FIRST,
    CellPattern.MONTH_FIRST,
    CellPattern.EITHER_FIRST,
    CellPattern.DATE,
}


def matches(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def is_missing(cells: Any) -> Any:
    return pc.is_in(pc.ascii_lower(cells), pa.array([*MISSING_WORDS, *MISSING_MARKS]))


class Profile:
    """How many of a column's cells have each shape."""

    def __init__(self) -> None:
        self.counts: Counter[CellPattern] = Counter()
        self.examples: dict[CellPattern, str] = {}
        self._missing_words = 0
        self._others: set[str] = set()
        self._booleans: set[str] = set()

    def add(self, cells: Any, date_format: str | None) -> None:
        cells = cells.drop_null()
        if self.counts[CellPattern.POINT]:
            with suppress(pa.ArrowInvalid):  # A cast is several times faster than the patterns.
                self.counts[CellPattern.POINT] += len(pc.cast(cells, pa.float64()))
                return
        missing = is_missing(cells)
        self._missing_words += missing.true_count
        cells = cells.filter(pc.invert(missing))
        if date_format and len(cells):
            cells = self._take(
                cells, CellPattern.GIVEN_DATE, date_cells.matches_format(cells, date_format)
            )
        for shape, pattern in PATTERNS.items():
            if len(cells):
                cells = self._take(cells, shape, matches(cells, pattern))
        self._take(cells, CellPattern.OTHER, cells.is_valid())
        if len(self._others) <= STRAY_SPELLINGS:
            self._others.update(pc.unique(cells)[: STRAY_SPELLINGS + 1].to_pylist())

    def merge(self, other: "Profile") -> None:
        self.counts += other.counts
        self.examples = other.examples | self.examples
        self._missing_words += other._missing_words
        self._others |= other._others
        self._booleans |= other._booleans

    def spells_two_classes(self) -> bool:
        """Whether its booleans can serve as they are written: each one way, and none missing."""
        distinct = {each.lower() for each in self._booleans}
        return len(distinct) == len(self._booleans) and not self._missing_words

    def kind(self) -> ColumnType:
        present = set(+self.counts)
        if not present:
            return ColumnType.TEXT if self._missing_words else ColumnType.EMPTY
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

    def _is_nearly_all(self, shapes: set[CellPattern]) -> bool:
        total = self.counts.total()
        fitting = sum(self.counts[shape] for shape in shapes)
        if fitting >= total * (1 - STRAY_SHARE):
            return True
        # However often it comes, a word such as "unknown" does not make measurements text.
        only_words_stray = fitting + self.counts[CellPattern.OTHER] == total
        has_fractions = any(self.counts[shape] for shape in MARKED & shapes)
        few_words = only_words_stray and len(self._others) <= STRAY_SPELLINGS
        return few_words and (fitting * 2 > total or has_fractions)

    def _take(self, cells: Any, shape: CellPattern, is_shape: Any) -> Any:
        if not is_shape.true_count:
            return cells
        self.counts[shape] += is_shape.true_count
        if shape is CellPattern.BOOLEAN:
            self._booleans.update(pc.unique(cells.filter(is_shape)).to_pylist())
        self.examples.setdefault(shape, cells[pc.index(is_shape, True).as_py()].as_py())
        return cells.filter(pc.invert(is_shape))
