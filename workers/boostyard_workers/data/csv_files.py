"""A CSV file's cells, all as text. DuckDB finds the separator and splits the rows.

Left alone, DuckDB would take `#` for a comment and `'` for a quote, skip rows that are narrower
than later ones, and guess at the header. So quoting is fixed, and the header is the first line
that names one of the columns that the job asks for.
"""

import csv
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from boostyard.specs import CsvSpec
from boostyard.spelling import counted, suggest
from boostyard_workers.data.errors import DataError, Warn, shown

HEADER_SEARCH_LINES = 100
BATCH_CELLS = 1 << 20
MAX_LINE_BYTES = 8 << 20
QUOTING = """quote='"', escape='"', comment=''"""
DELIMITER_KEY = b"boostyard.delimiter"


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    names: list[str]
    """Empty for a column with no heading."""
    first_data_line: int


class CsvReader:
    def __init__(self, options: CsvSpec, anchors: Sequence[str], warn: Warn) -> None:
        self.anchors = anchors
        self._options = options
        self._warn = warn

    @functools.cached_property
    def _duckdb(self) -> duckdb.DuckDBPyConnection:
        no_extensions = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        return duckdb.connect(config={"threads": 1, "memory_limit": "1GB", **no_extensions})

    def read(self, path: Path, name: str) -> tuple[Any, Iterator[Any]]:
        layout = self._find_layout(path, name)
        for heading, count in Counter(layout.names).items():
            if heading and count > 1:
                raise DataError(
                    "duplicate_column",
                    f"{name} has {count} columns named {heading!r}. Rename them, or give "
                    "data.csv.column_names with data.csv.skip_rows.",
                )
        names = [heading or f"Unnamed: {at}" for at, heading in enumerate(layout.names)]
        schema = pa.schema(dict.fromkeys(names, pa.string()), {DELIMITER_KEY: layout.delimiter})
        return schema, self._batches(path, name, layout, schema)

    def _find_layout(self, path: Path, name: str) -> _Layout:
        skipped = self._options.skip_rows or 0
        with path.open(encoding="utf-8", newline="\n") as file:
            lines = list(itertools.islice(file, skipped, skipped + HEADER_SEARCH_LINES))
        if not any(line.strip() for line in lines):
            raise DataError("empty_set", f"{name} has no rows.")
        if any("\0" in line for line in lines):
            message = f"{name} is not text. If it is UTF-16, set data.csv.encoding."
            raise DataError("wrong_encoding", message)
        if names := self._options.column_names:
            delimiter = self._delimiter(path, skipped)
            if next(_rows(lines, delimiter))[1] == names:
                message = f"{name} has a header. Drop data.csv.column_names, or set skip_rows."
                raise DataError("malformed_csv", message)
            return _Layout(delimiter, names, skipped)

        for at, line in enumerate(lines):
            if not any(anchor.replace('"', "") in line.replace('"', "") for anchor in self.anchors):
                continue
            delimiter = self._delimiter(path, skipped + at)
            (length, cells), *later = itertools.islice(_rows(lines[at:], delimiter), 5)
            widest = max((sum(map(bool, row)) for _, row in later), default=0)
            is_title = sum(map(bool, cells)) * 2 < widest or (len(cells) == 1 and widest != 1)
            if not is_title and any(anchor in cells for anchor in self.anchors):
                if len(cells) == 1 and at + 1 < len(lines) and not later[0][1][0]:
                    continue
                at = _start_of_row(lines, at)
                length, cells = next(_rows(lines[at:], delimiter))
                self._note_titles(name, lines[:at])
                return _Layout(delimiter, cells, skipped + at + length)
        raise self._no_header(path, name, lines, skipped)

    def _delimiter(self, path: Path, skip: int) -> str:
        if self._options.delimiter:
            return self._options.delimiter
        # With errors ignored here, one ragged row does not make the file look like one column.
        query = (
            f"SELECT Delimiter FROM sniff_csv($path, {QUOTING}, skip=$skip, header=false, "
            "all_varchar=true, ignore_errors=true, sample_size=2048, max_line_size=$longest)"
        )
        arguments = {"path": str(path), "skip": skip, "longest": MAX_LINE_BYTES}
        try:
            return str(self._duckdb.execute(query, arguments).fetchall()[0][0])
        except duckdb.InvalidInputException:
            return ","  # Reading then names the line that made it give up.

    def _note_titles(self, name: str, lines: list[str]) -> None:
        titles = [line.strip() for line in lines if re.search(r"\w", line)]
        if titles := [title for title in titles if not re.fullmatch(r'"?sep=."?', title)]:
            self._warn(
                "lines_skipped",
                f"{name} has {counted(len(titles), 'line')} above its header, which were not "
                f"read. The first is {shown(titles[0])}.",
            )

    def _no_header(self, path: Path, name: str, lines: list[str], skipped: int) -> DataError:
        rows = [cells for _, cells in _rows(lines, self._delimiter(path, skipped))]
        widest = max(sum(map(bool, cells)) for cells in rows)
        header = next(cells for cells in rows if sum(map(bool, cells)) * 2 > widest or not widest)
        wanted = self.anchors[0]
        if widest < 2:
            advice = "It seems to have one column: set data.csv.delimiter."
        else:
            advice = f"{suggest(wanted, header)} If it has no header, give data.csv.column_names."
        return DataError("column_not_found", f"{name} has no column {wanted!r}. {advice}")

    def _batches(self, path: Path, name: str, layout: _Layout, schema: Any) -> Iterator[Any]:
        query = (
            f"FROM read_csv($path, {QUOTING}, auto_detect=false, header=false, skip=$skip, "
            "delim=$delimiter, columns=$columns, max_line_size=$longest, buffer_size=$longest)"
        )
        arguments = {
            "path": str(path),
            "skip": layout.first_data_line,
            "delimiter": layout.delimiter,
            "columns": {f"c{at}": "VARCHAR" for at in range(len(schema))},
            "longest": MAX_LINE_BYTES,
        }
        blank = pa.array(["", *(value.strip() for value in self._options.null_values)])
        try:
            result: Any = self._duckdb.execute(query, arguments)
            for batch in result.to_arrow_reader(max(1, BATCH_CELLS // len(schema))):
                columns = [pc.utf8_trim_whitespace(column) for column in batch.columns]
                has_text = [pc.fill_null(pc.not_equal(column, ""), False) for column in columns]
                columns = [pc.if_else(pc.is_in(each, blank), None, each) for each in columns]
                yield pa.record_batch(columns, schema).filter(functools.reduce(pc.or_, has_text))
        except (duckdb.InvalidInputException, OSError) as error:
            raise _malformed(name, layout, error) from None


def _rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the number of lines read so far."""
    csv.field_size_limit(MAX_LINE_BYTES)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.strip() for cell in cells] or [""]


def _start_of_row(lines: list[str], at: int) -> int:
    """A quoted heading can hold a line break, so the header may have begun on an earlier line."""
    quotes = itertools.accumulate(line.count('"') for line in lines[: at + 1])
    is_open = [count % 2 == 1 for count in quotes]
    start = at
    while start > 0 and is_open[start - 1]:
        start -= 1
    return start if '"' in lines[at] else at


def _malformed(name: str, layout: _Layout, error: Exception) -> Exception:
    text = str(error)
    line = re.search(r"CSV Error on Line: (\d+)\n(?:Original Line: (.*))?", text)
    if line is None:
        return error
    if found := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text):
        more_or_fewer = "more" if int(found[2]) > int(found[1]) else "fewer"
        what = f"has {more_or_fewer} cells than the {found[1]} columns, split at "
        what += f"{layout.delimiter!r} (data.csv.delimiter)"
    elif "quote" in text:
        what = "has a quote that is not closed. A quote inside a quoted cell is written twice"
    else:
        what = f"cannot be read. A line may have {MAX_LINE_BYTES >> 20} MiB at most"
    message = f"Line {line[1]} of {name} {what}: {shown(line[2] or '')}."
    return DataError("malformed_csv", message)
