"""Recognises the rows of a CSV file that hold totals, subtotals or averages of other rows.

A word such as "Total" is weak evidence, since it can be a real category. So a row's numbers are
compared with the sums of the rows around it.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from boostyard_workers.data.cells.cell_patterns import matches, number_pattern
from boostyard_workers.data.formats.csv.csv_notes import MAX_COLUMNS, Records

Flags = npt.NDArray[np.bool_]
Numbers = npt.NDArray[np.float64]

MAX_ROWS = 50_000
"""Sums are checked in this many rows at the start of a file, which keeps large files fast."""
MAX_NAME_COLUMNS = 4
MAX_NUMBER_COLUMNS = 8
RELATIVE_TOLERANCE = 1e-3
"""A total may differ this much from the sum of its parts, which may have been rounded."""

TOTAL = (
    r"(?:grand |sub[- ]?|sous-)?tota(?:ls?|l[ei]|ux|al|les)(?: g[eé]n[eé]ral| geral| generale)?"
    r"|sum|summe|summa|suma|soma|somme|gesamt(?:summe|ergebnis)?|insgesamt|zwischensumme|ergebnis"
    r"|(?:eind|sub)totaal|totalt|i alt|yhteensä|razem|ogółem|celkem|összesen|toplam|jumlah"
    r"|итого|всего|合计|合計|总计|總計|総計|小计|小計|합계|총계|소계|कुल|المجموع"
)
SURE_TOTAL = r"grand total|sub[- ]?total|sous-total|zwischensumme|gesamtergebnis|subtotaal"
"""The words for a total that are no name of anything else."""
AVERAGE = (
    r"average|avg|mean|mittelwert|durchschnitt|moyenne|promedio|m[eé]dia|gemiddelde|среднее|平均"
)
OTHER_STATISTICS = r"median|min(?:imum)?|max(?:imum)?|count|std(?:ev)?|standard deviation"


@dataclass(frozen=True)
class Totals:
    """Rows that seem to summarise other rows."""

    rows: list[int]
    """The rows' indexes among the file's rows, in order."""
    column: int
    """The index of the column that names the first of the rows, or leaves it without a name."""
    names: list[str]
    """The distinct cells that the rows have in that column."""
    example: list[str]
    """The cells of the first of the rows."""


def find_totals(start: Any, rows: int, end: Sequence[list[str]], records: Records) -> Totals | None:
    """Return the summary rows of a file that has `rows` rows, or None if it seems to have none.

    `start` is a record batch of the file's first rows, with no nulls. `end` holds the cells of its
    last few rows.
    """
    if rows < 3:
        return None
    columns = range(min(start.num_columns, MAX_COLUMNS))
    filled = [index for index in columns if records.column(index).counts]
    typed = [index for index in filled if records.column(index).is_typed]
    # The first column names the rows even if it holds numbers, such as years or ids.
    name_columns = [0, *(index for index in filled if index and index not in typed)]
    sheet = _Sheet(start, name_columns[:MAX_NAME_COLUMNS], typed[-MAX_NUMBER_COLUMNS:])
    is_whole = len(start) >= rows
    found = sheet.find(is_whole)
    cells = {row: sheet.cells(row) for row in found}
    last = dict(zip(range(rows - len(end), rows), end, strict=True))
    ending: dict[int, int] = {}
    for row in reversed(last):
        column = found.get(row, sheet.named_last_row(last[row], is_whole))
        if column is not None:
            ending[row] = column
        elif not any(_is_word(cell, f"{AVERAGE}|{OTHER_STATISTICS}") for cell in last[row][:2]):
            break
    if ending:
        # Rows such as "Median" count as summaries only next to a total.
        first = min(ending)
        while first - 1 in last and _is_word(last[first - 1][0], AVERAGE):
            first -= 1
        found |= {row: ending.get(row, ending[min(ending)]) for row in range(first, rows)}
        cells |= last
    if not found:
        return None
    order = sorted(found)
    column = found[order[0]]
    names = list(dict.fromkeys(cells[row][column] for row in order))
    return Totals(order, column, names, cells[order[0]])


class _Sheet:
    """The first rows of a file, with the columns that name the rows and those that hold numbers."""

    def __init__(self, batch: Any, name_columns: list[int], number_columns: list[int]) -> None:
        self._batch = batch
        self._name_columns = name_columns
        self._number_columns = number_columns
        self._numbers = np.empty((len(batch), len(number_columns)))
        for position, index in enumerate(number_columns):
            self._numbers[:, position] = _parse(batch.column(index))

    def cells(self, row: int) -> list[str]:
        return [column[row].as_py() for column in self._batch.columns[:MAX_COLUMNS]]

    def find(self, is_whole: bool) -> dict[int, int]:
        """Return the rows whose numbers show them to be summaries, each with its name's column.

        `is_whole` says whether these rows are the whole file.
        """
        found: dict[int, int] = {}
        for column in self._name_columns:
            names = self._batch.column(column)
            is_total, is_average = (_contains(names, words) for words in (TOTAL, AVERAGE))
            is_unnamed = pc.equal(names, "").to_numpy(zero_copy_only=False)
            for rows in (
                self._sums(is_total, is_total | is_average, min_parts=2, is_named=True),
                self._sums(is_unnamed, is_unnamed | is_total | is_average, min_parts=3),
                self._averages(is_average, is_total | is_average),
                np.flatnonzero(_contains(names, SURE_TOTAL)).tolist() if is_total.any() else [],
                [0] if is_total.sum() == 1 and _is_word(names[0].as_py(), TOTAL) else [],
            ):
                found = dict.fromkeys(rows, column) | found
        # At either end, a row can be a total under any name, such as that of a country.
        for row in (0, len(self._batch) - 1) if is_whole and not found else ():
            is_row = np.arange(len(self._batch)) == row
            found |= dict.fromkeys(self._sums(is_row, is_row, min_parts=5), 0)
        return found

    def named_last_row(self, cells: list[str], is_whole: bool) -> int | None:
        """Return the column that marks one of the file's last rows as a total, if any does.

        Here the word alone is enough if no other row has it, because a total of rates is no sum.
        """
        for column in self._name_columns:
            name = cells[column]
            others = pc.equal(self._batch.column(column), name).true_count - is_whole
            if others <= 0 and _is_word(name, TOTAL):
                return column
            may_be_total = not name or _contains(pa.array([name]), TOTAL)[0]
            if may_be_total and not is_whole and self._exceeds_sums(cells):
                return column
        return None

    def _exceeds_sums(self, cells: list[str]) -> bool:
        """Return whether a row's numbers are as large as the total of a longer file would be."""
        values = _parse(pa.array([cells[index] for index in self._number_columns], pa.string()))
        sums = np.nansum(np.abs(self._numbers), axis=0)
        has_parts = (np.nan_to_num(self._numbers) != 0).sum(axis=0) >= 100
        return bool(_most((values >= sums / 2) & has_parts, values))

    def _sums(
        self, is_candidate: Flags, is_summary: Flags, min_parts: int, *, is_named: bool = False
    ) -> list[int]:
        """Return the candidates, if most are the sum of a group beside them or of all records.

        `is_named` says that each candidate has a word for a total, so that less evidence will do.
        """
        if not is_candidate.any() or is_candidate.sum() >= (~is_summary).sum():
            return []
        values = self._numbers[is_candidate]
        # A small whole number often equals a sum by chance.
        is_telling = is_named | (np.abs(values) >= 10) | (values % 1 != 0)
        is_match = np.zeros(len(values), bool)
        for sums, sizes, parts in self._groups(is_candidate, is_summary):
            is_equal = np.isclose(values, sums, rtol=RELATIVE_TOLERANCE, atol=0)
            # A sum in which the parts cancel out can equal an ordinary value by chance.
            is_large = np.abs(sums) * parts > 1.5 * sizes
            is_match |= _most(is_equal & is_telling & is_large & (parts >= min_parts), values)
        is_certain = is_match.sum() * 2 > len(values)
        return list(map(int, np.flatnonzero(is_candidate))) if is_certain else []

    def _averages(self, is_candidate: Flags, is_summary: Flags) -> list[int]:
        """Return the candidates, if each is the mean of a group beside it or of all records."""
        values = self._numbers[is_candidate]
        # Equal values in several rows suggest a grade, as in Poor, Average and Good.
        if not len(values) or (len(values) > 1 and len(np.unique(values, axis=0)) == 1):
            return []
        rounding = np.where(
            values % 1 == 0, 0.5, np.where(np.round(values, 1) == values, 0.05, 0.005)
        )
        is_match = np.zeros(len(values), bool)
        for sums, _, parts in self._groups(is_candidate, is_summary, count_zeros=True):
            is_equal = np.abs(values - sums / np.maximum(parts, 1)) <= rounding
            is_match |= ((is_equal & (parts >= 3)) | np.isnan(values)).all(axis=1)
        # A small whole number is often within rounding of a mean by chance.
        is_match &= (np.abs(values) >= 20 * rounding).any(axis=1)
        return list(map(int, np.flatnonzero(is_candidate))) if is_match.all() else []

    def _groups(
        self, is_candidate: Flags, is_summary: Flags, *, count_zeros: bool = False
    ) -> list[Numbers]:
        """Describe three groups of records for each candidate: above it, below it, and all.

        A group ends at the next candidate. It is described by three numbers for each column: the
        sum, the sum of absolute values, and the count of values.
        """
        numbers = np.where(is_summary[:, None], np.nan, self._numbers)
        parts = np.nan_to_num(numbers)
        is_part = ~np.isnan(numbers) if count_zeros else parts != 0
        running = np.cumsum([parts, np.abs(parts), is_part], axis=1)
        at_candidates, everything = running[:, is_candidate], running[:, -1:]
        between = np.diff(at_candidates, axis=1, prepend=0, append=everything)
        return [between[:, :-1], between[:, 1:], everything]


def _most(is_match: Flags, values: Numbers) -> Any:
    """Return whether a third or more of each row's numbers match: the rest may be rates or ids."""
    matching = is_match.sum(axis=-1)
    return (matching > 0) & (matching * 3 >= (~np.isnan(values)).sum(axis=-1))


def _is_word(cell: str, words: str) -> bool:
    return re.fullmatch(rf"(?i)\W*(?:{words})\W*", cell) is not None


def _contains(cells: Any, words: str) -> Flags:
    """Return which cells have one of `words` as a whole word."""
    # Arrow takes milliseconds to compile a pattern with Unicode classes, which would add up over
    # many small files. So it only narrows the search, and Python checks the word's boundaries.
    distinct = pc.unique(cells)
    likely = distinct.filter(pc.match_substring_regex(pc.utf8_lower(distinct), words))
    found = [cell for cell in likely.to_pylist() if re.search(rf"(?i)\b(?:{words})\b", cell)]
    is_found = pc.is_in(cells, pa.array(found, pa.string()))
    return np.asarray(is_found.to_numpy(zero_copy_only=False))


def _parse(cells: Any) -> Numbers:
    """Return the cells as numbers, with the decimal mark that suits more of them, or else NaN."""
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    numbers = None
    with suppress(pa.ArrowInvalid):
        numbers = pc.cast(cells, pa.float64())
    if numbers is None:
        cells = pc.replace_substring_regex(cells, r"[$€£¥₹\s]", "")
        fits = {mark: matches(cells, number_pattern(mark)) for mark in ".,"}
        mark = max(fits, key=lambda each: fits[each].true_count)
        digits = pc.replace_substring_regex(cells, rf"[^\w{mark}\-]", "")
        plain = pc.if_else(fits[mark], pc.replace_substring(digits, ",", "."), None)
        numbers = pc.cast(plain, pa.float64())
    values = numbers.to_numpy(zero_copy_only=False)
    # Values beyond float32 are refused later, and their sums could overflow here.
    return np.where(np.abs(values) < 1e39, values, np.nan)
