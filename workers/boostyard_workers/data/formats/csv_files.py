"""Reads a CSV file's cells, all as text. DuckDB detects the delimiter and splits the rows.

With its default settings, DuckDB would take `#` for a comment and `'` for a quote, skip rows that
are narrower than later ones, and guess at the header. So this module fixes the quoting rules and
finds the header itself: the header is the first row that names one of the columns that the job asks
for.
"""

import csv
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from boostyard.specs import CsvSpec
from boostyard.spelling import counted, suggest
from boostyard_workers.data.errors import DataError, Warn, for_message
from boostyard_workers.data.sources.disks import DiskError

HEAD_LINES = 100
"""How many lines at the start of a text file are searched for its format, delimiter and header."""
BATCH_CELLS = 1 << 20
MAX_LINE_BYTES = 8 << 20
DIALECT = f"""quote='"', escape='"', comment='', header=false, max_line_size={MAX_LINE_BYTES}"""
DELIMITER_KEY = b"boostyard.delimiter"
"""The key under which the Arrow schema's metadata records the file's delimiter."""
BLANK_LINE = re.compile(r"\n[ \t]+(?=\n|\Z)")


@dataclass(frozen=True)
class _Header:
    """A file's delimiter and column names. The header occupies the lines `head[start:end]`."""

    delimiter: str
    names: list[str]
    """The column names, with an empty string for a column that has no heading."""
    start: int
    end: int


class CsvReader:
    """Converts a job's CSV files to Arrow record batches of strings, one file at a time.

    `wanted_columns` are the columns that the job asks for, by which the header is recognised.
    `named_columns` are all that the spec or the model names, even to exclude or filter them.
    `data.csv.null_values` is not applied to the `verbatim_columns`. Rows in which every cell is
    empty are dropped, with a warning if `reports_empty_rows` is true.
    """

    def __init__(
        self,
        options: CsvSpec,
        wanted_columns: Sequence[str],
        verbatim_columns: set[str],
        scratch: Path,
        warn: Warn,
        *,
        named_columns: set[str],
        reports_empty_rows: bool,
    ) -> None:
        self._named_columns = named_columns
        self._reports_empty_rows = reports_empty_rows
        self._verbatim_columns = verbatim_columns
        self._options = options
        self._wanted_columns = wanted_columns
        self._scratch = scratch
        self._warn = warn

    @functools.cached_property
    def _duckdb(self) -> duckdb.DuckDBPyConnection:
        no_extensions = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        # By default, DuckDB would spill into the worker's current folder.
        limits: dict[str, Any] = {
            "threads": 1,
            "memory_limit": "1GB",
            "temp_directory": str(self._scratch / "spill"),
        }
        return duckdb.connect(config={**limits, **no_extensions})

    def read(self, text: TextIO, head: list[str], name: str) -> tuple[Any, Iterator[Any]]:
        """Return the file's Arrow schema and an iterator of its record batches.

        `head` holds the first lines after `skip_rows`, and `text` is the rest of the file. `name`
        is the file's name for messages.
        """
        if any("\0" in line for line in head):
            message = f"{name} is not text. If it is UTF-16, set data.csv.encoding."
            raise DataError("wrong_encoding", message)
        header = self._header_from_spec(head, name) or self._find_header(head, name)
        for heading, count in Counter(header.names).items():
            if heading and count > 1:
                raise DataError(
                    "duplicate_column",
                    f"{name} has {count} columns named {heading!r}. Rename them, or give "
                    "data.csv.column_names with data.csv.skip_rows.",
                )
        self._warn_of_skipped_lines(name, head[: header.start])

        # DuckDB's `skip` option does not simply count lines, so DuckDB is given a copy of the file
        # that starts below the header.
        body = self._scratch / "body.csv"
        with body.open("w", encoding="utf-8", newline="\n") as file:
            chunk = "".join(head[header.end :]) + text.readline()
            while chunk:
                file.write(BLANK_LINE.sub("\n", "\n" + chunk)[1:])
                chunk = text.read(1 << 20) + text.readline()
        names = [heading or f"Unnamed: {index}" for index, heading in enumerate(header.names)]
        schema = pa.schema(dict.fromkeys(names, pa.string()), {DELIMITER_KEY: header.delimiter})
        return schema, self._batches(body, name, header, schema)

    def _header_from_spec(self, head: list[str], name: str) -> _Header | None:
        """Return the header that `data.csv.column_names` gives, or None if it is not set."""
        names = self._options.column_names
        if names is None:
            return None
        delimiter = self._detect_delimiter(head)
        if next(_split_rows(head, delimiter))[1] == names:
            message = f"{name} has a header. Drop data.csv.column_names, or set data.csv.skip_rows."
            raise DataError("malformed_csv", message)
        return _Header(delimiter, names, 0, 0)

    def _find_header(self, head: list[str], name: str) -> _Header:
        """Return the first row of `head` that has a wanted column as a cell and is not a title.

        A row counts as a title if it has one cell, or fills fewer than half as many cells as the
        fullest of the next few rows.
        """
        for line_index, line in enumerate(head):
            if not any(
                column.replace('"', "") in line.replace('"', "") for column in self._wanted_columns
            ):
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
                if not is_title and any(column in cells for column in self._wanted_columns):
                    # If an earlier row is just as full, this is not the header but a data row that
                    # happens to contain a column's name.
                    if any(
                        _count_filled(row) >= len(cells)
                        for _, row in _split_rows(head[:start], delimiter)
                    ):
                        raise self._no_header_error(head, name)
                    return _Header(delimiter, cells, start, start + header_lines)
        return self._header_of_one_column(head, name)

    def _header_of_one_column(self, head: list[str], name: str) -> _Header:
        """Return the header of a file with a single column, which looks like a title at first."""
        delimiter = self._detect_delimiter(head)
        rows = [(end, cells) for end, cells in _split_rows(head, delimiter) if cells]
        end, names = rows[0]
        if names[0] not in self._wanted_columns or any(len(cells) > 1 for _, cells in rows):
            raise self._no_header_error(head, name)
        return _Header(delimiter, names, 0, end)

    def _detect_delimiter(self, lines: list[str]) -> str:
        if self._options.delimiter:
            return self._options.delimiter
        sample = self._scratch / "sample.csv"
        sample.write_text("".join(lines), encoding="utf-8")
        # Without `ignore_errors`, one ragged row would make the file look like a single column.
        query = f"FROM sniff_csv($path, {DIALECT}, all_varchar=true, ignore_errors=true)"
        try:
            return str(self._duckdb.execute(query, {"path": str(sample)}).fetchall()[0][0])
        except duckdb.InvalidInputException:
            # Any delimiter will do: reading the file will then report the line at fault.
            return ","
        except duckdb.IOException as error:
            raise self._disk_error(error) from error

    def _disk_error(self, error: Exception) -> DiskError:
        """Return the error for an I/O error in DuckDB, which touches only the scratch folder."""
        return DiskError(self._scratch, str(error).splitlines()[0])

    def _warn_of_skipped_lines(self, name: str, lines: list[str]) -> None:
        """Warn of text above the header, other than the `sep=;` line that Excel understands."""
        titles = [line.strip() for line in lines if re.search(r"\w", line)]
        if titles := [title for title in titles if not re.fullmatch(r'"?sep=.?"?', title)]:
            self._warn(
                "lines_skipped",
                f"{name} has {counted(len(titles), 'line')} above its header, not read as data. "
                f"The first is {for_message(titles[0])}.",
            )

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

    def _batches(self, body: Path, name: str, header: _Header, schema: Any) -> Iterator[Any]:
        """Yield the rows of `body` with cells trimmed, missing values null and no empty rows."""
        query = (
            f"FROM read_csv($path, {DIALECT}, auto_detect=false, new_line='\\n', "
            f"delim=$delimiter, columns=$columns, buffer_size={MAX_LINE_BYTES})"
        )
        columns = {f"c{index}": "VARCHAR" for index in range(len(schema))}
        arguments = {"path": str(body), "delimiter": header.delimiter, "columns": columns}
        null_texts = pa.array(["", *(value.strip() for value in self._options.null_values)])
        null_texts_by_column = [
            null_texts[:1] if column in self._verbatim_columns else null_texts
            for column in schema.names
        ]
        rows = empty_rows = 0
        try:
            relation: Any = self._duckdb.sql(query, params=arguments)
            for batch in relation.to_arrow_reader(max(1, BATCH_CELLS // len(schema))):
                cells = [_strip_padding(column) for column in batch.columns]
                has_text = [pc.fill_null(pc.not_equal(column, ""), False) for column in cells]
                non_empty = pa.record_batch(cells, schema).filter(
                    functools.reduce(pc.or_, has_text)
                )
                _reject_repeated_header(non_empty, header, name, rows)
                rows += len(non_empty)
                empty_rows += len(batch) - len(non_empty)
                cells = [
                    pc.if_else(pc.is_in(column_cells, missing), None, column_cells)
                    for column_cells, missing in zip(
                        non_empty.columns, null_texts_by_column, strict=True
                    )
                ]
                yield pa.record_batch(cells, schema)
        except (duckdb.InvalidInputException, duckdb.IOException, OSError) as error:
            # Once batches are streaming, pyarrow raises each of DuckDB's errors as an `OSError`.
            if str(error).startswith("IO Error:"):
                raise self._disk_error(error) from error
            lines_above = (self._options.skip_rows or 0) + header.end
            raise _malformed_csv_error(name, header.delimiter, lines_above, error) from None
        body.unlink()
        if empty_rows and self._reports_empty_rows:
            self._warn(
                "empty_rows",
                f"{name} has {counted(empty_rows, 'row')} with every cell empty, which got no "
                "prediction. To match the others with their rows, name an id in data.keep.",
            )


def _reject_repeated_header(batch: Any, header: _Header, name: str, rows_above: int) -> None:
    """Raise `malformed_csv` if a data row is a copy of the header, as in concatenated files.

    If every column holds text, nothing else would show that such a row is not data.
    """
    headings = [(index, heading) for index, heading in enumerate(header.names) if heading]
    if len(headings) < 2:
        return
    is_header = pa.repeat(True, len(batch))
    for index, heading in headings:
        is_header = pc.and_(is_header, pc.equal(batch.column(index), heading))
        if not is_header.true_count:
            return
    row = rows_above + pc.index(is_header, True).as_py() + 1
    message = f"{name} repeats its header, as data row {row:,}. Remove it, or keep the files apart."
    raise DataError("malformed_csv", message)


def _strip_padding(cells: Any) -> Any:
    # DuckDB recognises an opening quote after at most one space, so a cell with more padding still
    # has its quotes.
    if pc.starts_with(cells, "  ").true_count:
        cells = pc.replace_substring_regex(cells, r'^ +"([^"]*)" *$', r"\1")
    return pc.utf8_trim_whitespace(cells)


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


def _malformed_csv_error(
    name: str, delimiter: str, lines_above: int, error: Exception
) -> Exception:
    """Translate DuckDB's parse error into `malformed_csv`, with the original file's line number.

    An error that names no line is returned unchanged.
    """
    text = str(error)
    line = re.search(r"CSV Error on Line: (\d+)\n(?:Original Line: (.*))?", text)
    if line is None:
        return error
    if found := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text):
        more_or_fewer = "more" if int(found[2]) > int(found[1]) else "fewer"
        problem = f"has {more_or_fewer} cells than the {found[1]} columns, split at "
        problem += f"{delimiter!r} (data.csv.delimiter)"
    elif "quote" in text:
        problem = "has a quote that is not closed. A quote inside a quoted cell is written twice"
    else:
        problem = f"cannot be read. A line may have {MAX_LINE_BYTES >> 20} MiB at most"
    message = (
        f"Line {lines_above + int(line[1]):,} of {name} {problem}: {for_message(line[2] or '')}."
    )
    return DataError("malformed_csv", message)
