"""The body of a CSV file, which is everything below its header, as a copy in the scratch folder.

DuckDB reads the copy. It cannot leave out rows at the end of a file, and its `skip` option does not
simply count lines, so rows that are not records are cut from the copy first.
"""

import csv
import functools
import itertools
import re
import shutil
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from boostyard_workers.data.formats.csv import csv_escapes

MAX_LINE_BYTES = 8 << 20
SAMPLE_ROWS = 200
SAMPLE_BYTES = 1 << 18
"""A sample of the first rows stops at `SAMPLE_ROWS` rows or at about this many bytes."""
TAIL_BYTES = 1 << 14
"""How many bytes at the end of every file are searched for a sign of notes."""
BLANK_LINE = re.compile(r"\n[ \t]+(?=\n|\Z)")


@dataclass
class Row:
    """One row of a body, which takes several lines if a quoted cell has a line break."""

    start: int
    end: int
    """The row occupies the bytes from `start` up to `end`."""
    lines_above: int
    """How many lines were read before this row."""
    text: str
    padded_cells: list[str]
    follows_empty_row: bool
    is_complete: bool
    """False if a quote is never closed, so that the row swallows the rest of the file."""

    @functools.cached_property
    def cells(self) -> list[str]:
        return list(map(str.strip, self.padded_cells))

    @property
    def is_empty(self) -> bool:
        return self.is_complete and not any(map(str.strip, self.padded_cells))


class Body:
    """Writes the copy to `path` from the lines `first_lines` and the rest of `text`.

    `lines_above` is the number of lines of the original file that come before the copy.
    """

    def __init__(
        self, path: Path, first_lines: list[str], text: TextIO, delimiter: str, lines_above: int
    ) -> None:
        self.path = path
        self.delimiter = delimiter
        self.lines_above = lines_above
        self.has_backslash_quote = False
        with path.open("w", encoding="utf-8", newline="\n") as file:
            chunk = "".join(first_lines) + text.readline()
            while chunk:
                self.has_backslash_quote |= "\\" in chunk and '\\"' in chunk
                has_spaces = " " in chunk or "\t" in chunk
                file.write(BLANK_LINE.sub("\n", "\n" + chunk)[1:] if has_spaces else chunk)
                chunk = text.read(1 << 20) + text.readline()

    def lines(self) -> Iterator[str]:
        with self.path.open(encoding="utf-8", newline="\n") as file:
            yield from file

    def has_cell(self, text: str) -> bool:
        """Return whether `text` occurs between delimiters, quotes or line breaks."""
        written = text.strip().replace('"', '""')
        edges = re.escape(self.delimiter) + '"\n'
        cell = re.compile(rf"(?<![^{edges}])[^\S{edges}]*{re.escape(written)}\s*(?![^{edges}])")
        return any(written in line and cell.search(line) for line in self.lines())

    def unescape(self, escape: str) -> None:
        """Rewrite the quotes that `escape` precedes as doubled quotes."""
        rewritten = self.path.with_suffix(".new")
        with rewritten.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(csv_escapes.with_doubled_quotes(self.lines(), self.delimiter, escape))
        rewritten.replace(self.path)
        self.has_backslash_quote = False

    def rows(self, start: int = 0) -> Iterator[Row]:
        """Yield the rows from the byte `start` on, including empty ones."""
        csv.field_size_limit(MAX_LINE_BYTES)
        lines: list[str] = []
        end, lines_above, follows_empty_row, is_complete = start, 0, False, True

        def read_lines() -> Iterator[str]:
            nonlocal end, is_complete
            with self.path.open("rb") as file:
                file.seek(end)
                for line in file:
                    end += len(line)
                    lines.append(line.decode())
                    yield lines[-1]
            # The reader asks for another line within a row only while a quote is open.
            is_complete = False

        try:
            for cells in csv.reader(read_lines(), delimiter=self.delimiter, skipinitialspace=True):
                text = "".join(lines).rstrip("\n")
                row = Row(start, end, lines_above, text, cells, follows_empty_row, is_complete)
                yield row
                start, lines_above, follows_empty_row = end, lines_above + len(lines), row.is_empty
                lines.clear()
        except csv.Error:
            yield Row(start, end, lines_above, lines[0], [], follows_empty_row, is_complete=False)

    def filled_rows(self, start: int = 0) -> Iterator[Row]:
        """Yield the rows from the byte `start` on that have any text."""
        return (row for row in self.rows(start) if not row.is_empty)

    def first_rows(self) -> list[Row]:
        """Return a sample of the first rows that have any text."""
        rows = itertools.islice(self.filled_rows(), SAMPLE_ROWS)
        return list(itertools.takewhile(lambda row: row.start < SAMPLE_BYTES, rows))

    def guess_last_rows(self) -> list[Row]:
        """Return a sample of the last rows that have any text, without reading the whole body.

        The sample starts at a line break. If that lies inside a quoted cell, the rows may be split
        wrongly, so nothing may be cut on this evidence alone.
        """
        start = max(0, self.path.stat().st_size - TAIL_BYTES)
        if start:
            with self.path.open("rb") as file:
                file.seek(start)
                start += len(file.readline())
        return list(deque(self.filled_rows(start), SAMPLE_ROWS))

    def last_rows(self, count: int) -> Iterator[Row]:
        """Yield the last `count` rows that have any text, reading the body from its start."""
        # Each row is read again from the end of the one before it, to see any empty rows between.
        ends = deque(itertools.chain([0], (row.end for row in self.filled_rows())), count + 1)
        return self.filled_rows(ends[0])

    def cut_through(self, row: Row) -> None:
        """Remove `row`, which was read from the start of the body, and everything above it."""
        rest = self.path.with_suffix(".new")
        with self.path.open("rb") as source, rest.open("wb") as target:
            source.seek(row.end)
            shutil.copyfileobj(source, target)
        rest.replace(self.path)
        self.lines_above += row.lines_above + row.text.count("\n") + 1

    def cut_from(self, row: Row) -> None:
        """Remove `row` and everything below it."""
        with self.path.open("r+b") as file:
            file.truncate(row.start)
