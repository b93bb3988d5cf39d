"""Finds a CSV file's header, and gives each column a name of its own.

DuckDB would guess at the header. Here it is the first row that names one of the columns that the
job asks for.
"""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from boostyard.specs import CsvSpec
from boostyard.spelling import suggest
from boostyard_workers.data.errors import DataError, for_message
from boostyard_workers.data.formats.csv.csv_body import MAX_LINE_BYTES
from boostyard_workers.data.formats.csv.csv_notes import MISSING, is_number_or_date


@dataclass(frozen=True)
class Header:
    """A file's delimiter and column names. The header occupies the lines `head[start:end]`."""

    delimiter: str
    names: list[str]
    """The column names, with an empty string for a column that has no heading."""
    start: int
    end: int


class HeaderFinder:
    """Finds the header among a file's first lines, by the `wanted_columns` if there are any."""

    def __init__(
        self,
        options: CsvSpec,
        wanted_columns: Sequence[str],
        detect_delimiter: Callable[[list[str]], str],
    ) -> None:
        self._options = options
        self._wanted_columns = wanted_columns
        self._detect_delimiter = detect_delimiter

    def find(self, head: list[str], name: str) -> Header:
        """Return the header of the file `name`, whose first lines are `head`."""
        if header := self._header_from_spec(head, name):
            return header
        if self._wanted_columns:
            return self._find_header(head, name)
        return self._first_full_row(head, name)

    def _header_from_spec(self, head: list[str], name: str) -> Header | None:
        """Return the header that `data.csv.column_names` gives, or None if it is not set."""
        names = self._options.column_names
        if names is None:
            return None
        delimiter = self._detect_delimiter(head)
        if next(_split_rows(head, delimiter))[1] == names and not self._options.skip_after_header:
            message = f"{name} has a header. Drop data.csv.column_names, or set data.csv.skip_rows."
            raise DataError("malformed_csv", message)
        return Header(delimiter, names, 0, 0)

    def _find_header(self, head: list[str], name: str) -> Header:
        """Return the first row of `head` that has a wanted column as a cell and is not a title.

        A row counts as a title if it has one cell, or fills fewer than half as many cells as the
        fullest of the next few rows.
        """
        # A wanted column such as `Other.1` may be a repeat of the heading `Other`.
        headings = {re.sub(r"\.\d+$", "", name).replace('"', "") for name in self._wanted_columns}
        for line_index, line in enumerate(head):
            unquoted = line.replace('"', "")
            if not any(heading in unquoted for heading in headings):
                continue
            start = _start_of_row(head, line_index)
            # A malformed row below the header can make DuckDB detect the wrong delimiter, so the
            # second try shows it the header alone.
            for sample in (head[start:], head[start : line_index + 1]):
                delimiter = self._detect_delimiter(sample)
                (header_lines, cells), *rows_below = itertools.islice(
                    _split_rows(head[start:], delimiter), 5
                )
                widest = max((_count_filled(row) for _, row in rows_below), default=0)
                is_title = len(cells) < 2 or _count_filled(cells) * 2 < widest
                names = {*cells, *(name for name in unique_names(cells) if "Unnamed: " not in name)}
                if not is_title and not names.isdisjoint(self._wanted_columns):
                    # If an earlier row is just as full, this is not the header but a data row that
                    # happens to contain a column's name.
                    if any(
                        _count_filled(row) >= len(cells)
                        for _, row in _split_rows(head[:start], delimiter)
                    ):
                        raise self._no_header_error(head, name)
                    return Header(delimiter, cells, start, start + header_lines)
        return self._header_of_one_column(head, name)

    def _header_of_one_column(self, head: list[str], name: str) -> Header:
        """Return the header of a file with a single column, which looks like a title at first."""
        delimiter = self._detect_delimiter(head)
        rows = [(end, cells) for end, cells in _split_rows(head, delimiter) if cells]
        end, names = rows[0]
        if names[0] not in self._wanted_columns or any(len(cells) > 1 for _, cells in rows):
            raise self._no_header_error(head, name)
        return Header(delimiter, names, 0, end)

    def _first_full_row(self, head: list[str], name: str) -> Header:
        """Return the first row that is not a title, for a job that knows no column by name.

        Such a job reads only numbers, so a row with a number in it may well be the first record.
        """
        delimiter = self._detect_delimiter(head)
        if all(len(cells) < 2 for _, cells in _split_rows(head[len(head) // 2 :], delimiter)):
            # Titles can make a short file look like a single column.
            delimiter = self._detect_delimiter(head[len(head) // 2 :])
        rows = list(_split_rows(head, delimiter))
        start = 0
        for index, (end, cells) in enumerate(rows):
            filled = [cell for cell in cells if cell]
            missing = {*MISSING, *self._options.null_values}
            if any(map(is_number_or_date, filled)) or (
                filled and all(cell in missing or cell.lower() in missing for cell in filled)
            ):
                raise DataError(
                    "column_not_found",
                    f"{name} seems to have no header, since it starts with "
                    f"{for_message(delimiter.join(cells))}. Give data.csv.column_names. If that "
                    "row is a header, also set data.csv.skip_rows to "
                    f"{(self._options.skip_rows or 0) + end}.",
                )
            below = [row for _, row in rows[index + 1 : index + 5]]
            widest = max(map(_count_filled, below), default=0)
            if filled and len(filled) * 2 >= widest and len(cells) >= widest:
                return Header(delimiter, cells, start, end)
            start = end
        raise DataError("empty_set", f"{name} has no rows.")

    def _no_header_error(self, head: list[str], name: str) -> DataError:
        """Return the error for a file with no recognisable header, with the likeliest remedy."""
        rows = [cells for _, cells in _split_rows(head, self._detect_delimiter(head))]
        usual_width = Counter(len(cells) for cells in rows if any(cells)).most_common(1)
        wanted = self._wanted_columns[0]
        advice = "It seems to have one column: set data.csv.delimiter."
        if usual_width and usual_width[0][0] > 1:
            header = next(
                (cells for cells in rows if _count_filled(cells) * 2 > usual_width[0][0]), rows[0]
            )
            advice = (
                f"{suggest(wanted, header)} If the header is further down, set data.csv.skip_rows. "
                "If there is none, give data.csv.column_names."
            )
        return DataError("column_not_found", f"{name} has no column {wanted!r}. {advice}")


def unique_names(headings: Sequence[str]) -> list[str]:
    """Return a name for each column, as pandas does.

    A column with no heading is `Unnamed: N`, and the repeats of `Other` are `Other.1`, `Other.2`
    and so on. A name that is also a heading of the file is passed over.
    """
    taken = set(headings)
    seen: set[str] = set()
    repeats: Counter[str] = Counter()
    names = []
    for index, heading in enumerate(headings):
        name = base = heading or f"Unnamed: {index}"
        if not heading or heading in seen:
            while name in taken:
                repeats[base] += 1
                name = f"{base}.{repeats[base]}"
        seen.add(heading)
        taken.add(name)
        names.append(name)
    return names


def _split_rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield, for each row, the number of lines read so far and the row's trimmed cells."""
    csv.field_size_limit(MAX_LINE_BYTES)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.strip() for cell in cells]


def _count_filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _start_of_row(lines: list[str], line_index: int) -> int:
    """Return the index of the first line of the row that includes the line at `line_index`.

    A quoted heading can contain a line break, so its row may have begun on an earlier line. A quote
    that is never closed is ignored.
    """
    quotes_so_far = list(itertools.accumulate(line.count('"') for line in lines))
    start = line_index
    while start > 0 and quotes_so_far[start - 1] % 2:
        start -= 1
    return start if any(count % 2 == 0 for count in quotes_so_far[line_index:]) else line_index
