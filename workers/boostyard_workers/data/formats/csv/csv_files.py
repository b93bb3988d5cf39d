"""Reads a CSV file's cells, all as text. DuckDB detects the delimiter and splits the rows.

With its default settings, DuckDB would take `#` for a comment and `'` for a quote, skip rows that
are narrower than later ones, and guess at the header. So this module fixes the quoting rules, and
gives DuckDB only the file's records: `csv_headers` finds the header above them, and `csv_records`
cuts away other rows.
"""

import functools
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boostyard.specs import CsvSpec
from boostyard.spelling import counted, listing
from boostyard_workers.data.cells import arrays
from boostyard_workers.data.errors import DataError, Warn, for_message
from boostyard_workers.data.formats.csv import csv_escapes
from boostyard_workers.data.formats.csv.csv_body import MAX_LINE_BYTES, Body, Row
from boostyard_workers.data.formats.csv.csv_headers import Header, HeaderFinder, unique_names
from boostyard_workers.data.formats.csv.csv_notes import MAX_SUB_HEADERS
from boostyard_workers.data.formats.csv.csv_records import RecordFinder
from boostyard_workers.data.sources.disks import DiskError

HEAD_LINES = 100
"""How many lines at the start of a text file are searched for its format, delimiter and header."""
BATCH_CELLS = 1 << 20
DIALECT = f"""quote='"', escape='"', comment='', header=false, max_line_size={MAX_LINE_BYTES}"""
DELIMITER_KEY = b"boostyard.delimiter"
"""The key under which the Arrow schema's metadata records the file's delimiter."""
NULL_VALUES_KEY = b"boostyard.null_values"
"""The key under which that metadata lists, as JSON, the null values that the file has."""
MAX_FOOTER_ROWS = 100
"""An error suggests `skip_footer` only for a row that is this close to the end of its file."""


class CsvReader:
    """Converts a job's CSV files to Arrow record batches of strings, one file at a time.

    `wanted_columns` are the columns that the job asks for, by which the header is recognised.
    `named_columns` are all that the spec or the model names, even to exclude or filter them.
    `data.csv.null_values` is not applied to the `verbatim_columns`. Rows in which every cell is
    empty are dropped. `reports_empty_rows` is true for a predict job, which warns of every row that
    gets no prediction. `filtered_columns` are those that a source's `where` names.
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
        filtered_columns: Collection[str] = (),
    ) -> None:
        self._filtered_columns = filtered_columns
        self._named_columns = named_columns
        self._reports_empty_rows = reports_empty_rows
        self._verbatim_columns = verbatim_columns
        self._options = options
        self._headers = HeaderFinder(options, wanted_columns, self._detect_delimiter)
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
        plain_head = head
        if escape := self._escape_in(lambda: head, self._options.delimiter):
            plain_head = list(
                csv_escapes.with_doubled_quotes(head, self._options.delimiter, escape)
            )
        header = self._headers.find(plain_head, name)
        names = unique_names(header.names)
        self._check_repeated_headings(name, header.names, names)
        self._warn_of_skipped_lines(name, head[: header.start])

        lines_above = (self._options.skip_rows or 0) + header.end
        path = self._scratch / "body.csv"
        body = Body(path, head[header.end :], text, header.delimiter, lines_above)
        may_have_escapes = self._options.escape or body.has_backslash_quote
        if may_have_escapes and (escape := self._escape_in(body.lines, header.delimiter)):
            body.unescape(escape)
        records = RecordFinder(body, name, names, self._options, self._warn)
        records.trim(is_predicting=self._reports_empty_rows)
        found = list(filter(body.has_cell, self._options.null_values))
        metadata = {DELIMITER_KEY: header.delimiter, NULL_VALUES_KEY: json.dumps(found)}
        schema = pa.schema(dict.fromkeys(names, pa.string()), metadata)
        return schema, self._batches(body, records, name, header, schema)

    def _escape_in(self, lines: Callable[[], Iterable[str]], delimiter: str | None) -> str | None:
        """Return the character that escapes a quote in `lines()`, or None if quotes are doubled."""
        if self._options.escape:
            return None if self._options.escape == '"' else self._options.escape
        return csv_escapes.BACKSLASH if csv_escapes.needs_backslash(lines, delimiter) else None

    def _check_repeated_headings(self, name: str, headings: list[str], names: list[str]) -> None:
        """Warn that repeated headings were numbered, or raise if the spec may mean any of them."""
        by_heading = defaultdict(list)
        for heading, column in zip(headings, names, strict=True):
            by_heading[heading].append(column)
        repeated = {key: each for key, each in by_heading.items() if key and len(each) > 1}
        for heading, (_, *numbered) in repeated.items():
            # A job that names a numbered column knows of the numbering. So may a model that has
            # only the first column as a feature, because the others were excluded from training.
            is_of_model = self._reports_empty_rows and heading not in self._verbatim_columns
            is_known = is_of_model or not self._named_columns.isdisjoint(numbered)
            if heading in self._named_columns and not is_known:
                setting = "data.keep" if self._reports_empty_rows else "data.exclude"
                raise DataError(
                    "duplicate_column",
                    f"{name} has {len(numbered) + 1} columns named {heading!r}, and the job does "
                    f"not say which it means. They are read as {listing([heading, *numbered])}. "
                    f"Rename them, or name a numbered one too, for example in {setting}.",
                )
        if repeated:
            numbered = [column for columns in repeated.values() for column in columns[1:]]
            self._warn(
                "repeated_headings",
                f"{name} has several columns named {listing(repeated)}. The first keeps the name, "
                f"and the others are read as {listing(numbered)}.",
            )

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

    def _batches(
        self, body: Body, records: RecordFinder, name: str, header: Header, schema: Any
    ) -> Iterator[Any]:
        """Yield the rows of `body` with cells trimmed, missing values null and no empty rows."""
        query = (
            f"FROM read_csv($path, {DIALECT}, auto_detect=false, new_line='\\n', "
            f"delim=$delimiter, columns=$columns, buffer_size={MAX_LINE_BYTES})"
        )
        columns = {f"c{index}": "VARCHAR" for index in range(len(schema))}
        arguments = {"path": str(body.path), "delimiter": header.delimiter, "columns": columns}
        null_texts = pa.array([value.strip() for value in self._options.null_values], pa.string())
        rows = empty_rows = 0
        try:
            relation: Any = self._duckdb.sql(query, params=arguments)
            for batch in relation.to_arrow_reader(max(1, BATCH_CELLS // len(schema))):
                cells = [_trimmed(column) for column in batch.columns]
                non_empty = _without_empty_rows(pa.record_batch(cells, schema))
                _reject_repeated_header(non_empty, header, name, rows)
                records.add(non_empty)
                rows += len(non_empty)
                empty_rows += len(batch) - len(non_empty)
                cells = [
                    pc.if_else(pc.is_in(column, null_texts), None, column)
                    if len(null_texts) and heading not in self._verbatim_columns
                    else column
                    for heading, column in zip(schema.names, non_empty.columns, strict=True)
                ]
                yield pa.record_batch(cells, schema)
        except (duckdb.InvalidInputException, duckdb.IOException, OSError) as error:
            # Once batches are streaming, pyarrow raises each of DuckDB's errors as an `OSError`.
            if str(error).startswith("IO Error:"):
                raise self._disk_error(error) from error
            raise _malformed_csv_error(name, body, records, len(schema), error) from None
        body.path.unlink()
        records.warn_of_totals(self._filtered_columns)
        if empty_rows and self._reports_empty_rows:
            self._warn(
                "empty_rows",
                f"{name} has {counted(empty_rows, 'row')} with every cell empty, which got no "
                "prediction. To match the others with their rows, name an id in data.keep.",
            )


def _reject_repeated_header(batch: Any, header: Header, name: str, rows_above: int) -> None:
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


def _trimmed(cells: Any) -> Any:
    """Return the cells without their padding, and null for those that have nothing else.

    DuckDB has already made null of the cells that were empty in the file, quoted or not.
    """
    # As signed numbers, the bytes of every kind of space are at most that of the plain space.
    if np.frombuffer(cells.buffers()[2] or b"", np.int8).min(initial=127) > ord(" "):
        return cells
    # DuckDB recognises an opening quote after at most one space, so a cell with more padding still
    # has its quotes.
    if pc.starts_with(cells, "  ").true_count:
        cells = pc.replace_substring_regex(cells, r'^ +"([^"]*)" *$', r"\1")
    return arrays.trimmed(cells)


def _without_empty_rows(batch: Any) -> Any:
    if not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(functools.reduce(pc.or_, (column.is_valid() for column in batch.columns)))


def _malformed_csv_error(
    name: str, body: Body, records: RecordFinder, width: int, error: Exception
) -> Exception:
    """Translate DuckDB's parse error into `malformed_csv`, with the original file's line number.

    An error that names no line is returned unchanged.
    """
    text = str(error)
    line = re.search(r"CSV Error on Line: (\d+)\n(?:Original Line: (.*))?", text)
    if line is None:
        return error
    # DuckDB counts rows, not lines, which differ once a quoted cell has had a line break.
    rows = body.rows()
    above = sum(not row.is_empty for row in itertools.islice(rows, int(line[1]) - 1))
    rest = list(itertools.islice((row for row in rows if not row.is_empty), MAX_FOOTER_ROWS + 1))
    number = rest[0].lines_above + 1 if rest else int(line[1])
    content = rest[0].text.partition("\n")[0] if rest else line[2] or ""
    advice = ""
    if found := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text):
        more_or_fewer = "more" if int(found[2]) > int(found[1]) else "fewer"
        problem = f"has {more_or_fewer} cells than the {found[1]} columns, split at "
        problem += f"{body.delimiter!r} (data.csv.delimiter)"
        advice = _skipping_advice(above, rest, width, records)
    elif "quote" in text:
        problem = "has a quote that is not closed. A quote inside a quoted cell is written twice"
    else:
        problem = f"cannot be read. A line may have {MAX_LINE_BYTES >> 20} MiB at most"
    if body.has_backslash_quote:
        advice += (
            " If a backslash escapes a quote, as in Spark, set data.csv.escape to a backslash."
        )
    message = f"Line {body.lines_above + number:,} of {name} {problem}: {for_message(content)}."
    return DataError("malformed_csv", message + advice)


def _skipping_advice(above: int, rest: list[Row], width: int, records: RecordFinder) -> str:
    """Return a sentence on how to skip a ragged row, if it lies at either end of the records.

    `above` rows come before the ragged row, and `rest` starts with it.
    """
    is_ragged = [len(row.cells) < width or any(row.cells[width:]) for row in rest]
    leading = len(list(itertools.takewhile(bool, is_ragged)))
    if above and len(rest) <= MAX_FOOTER_ROWS and sum(is_ragged) * 2 > len(rest):
        return (
            " The file may have been cut short. If its records do end above this line, set "
            f"data.csv.skip_footer to {records.skipped_below + len(rest)}."
        )
    if above + leading <= MAX_SUB_HEADERS and 0 < leading < len(rest):
        return (
            f" If the first record is {for_message(rest[leading].text)}, set "
            f"data.csv.skip_after_header to {records.skipped_above + above + leading}."
        )
    return ""
