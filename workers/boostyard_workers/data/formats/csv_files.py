"""A CSV file's cells, all as text. DuckDB finds the separator and splits the rows.

Left alone, DuckDB would take `#` for a comment and `'` for a quote, skip rows that are narrower
than later ones, and guess at the header. So quoting is fixed, and the header is the first row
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
from typing import Any, TextIO

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from boostyard.specs import CsvSpec
from boostyard.spelling import counted, suggest
from boostyard_workers.data.errors import DataError, Warn, for_message

HEAD_LINES = 100
BATCH_CELLS = 1 << 20
MAX_LINE_BYTES = 8 << 20
DIALECT = f"""quote='"', escape='"', comment='', header=false, max_line_size={MAX_LINE_BYTES}"""
DELIMITER_KEY = b"boostyard.delimiter"
BLANK_LINE = re.compile(r"\n[ \t]+(?=\n|\Z)")


@dataclass(frozen=True)
class _Header:
    delimiter: str
    names: list[str]
    """Empty for a column with no heading."""
    start: int
    end: int


class CsvReader:
    def __init__(
        self,
        options: CsvSpec,
        anchors: Sequence[str],
        verbatim: set[str],
        scratch: Path,
        warn: Warn,
        *,
        reports_empty_rows: bool,
    ) -> None:
        """`null_values` do not touch the `verbatim` columns."""
        self._reports_empty_rows = reports_empty_rows
        self._verbatim = verbatim
        self._options = options
        self._anchors = anchors
        self._scratch = scratch
        self._warn = warn

    @functools.cached_property
    def _duckdb(self) -> duckdb.DuckDBPyConnection:
        no_extensions = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        return duckdb.connect(config={"threads": 1, "memory_limit": "1GB", **no_extensions})

    def read(self, text: TextIO, head: list[str], name: str) -> tuple[Any, Iterator[Any]]:
        """`head` holds the first lines after `skip_rows`, and `text` the rest."""
        if any("\0" in line for line in head):
            message = f"{name} is not text. If it is UTF-16, set data.csv.encoding."
            raise DataError("wrong_encoding", message)
        header = self._given_header(head, name) or self._find_header(head, name)
        for heading, count in Counter(header.names).items():
            if heading and count > 1:
                raise DataError(
                    "duplicate_column",
                    f"{name} has {count} columns named {heading!r}. Rename them, or give "
                    "data.csv.column_names with data.csv.skip_rows.",
                )
        self._note_titles(name, head[: header.start])

        # DuckDB's `skip` does not count plain lines, so it gets a file with nothing to skip.
        body = self._scratch / "body.csv"
        with body.open("w", encoding="utf-8", newline="\n") as file:
            chunk = "".join(head[header.end :]) + text.readline()
            while chunk:
                file.write(BLANK_LINE.sub("\n", "\n" + chunk)[1:])
                chunk = text.read(1 << 20) + text.readline()
        names = [heading or f"Unnamed: {at}" for at, heading in enumerate(header.names)]
        schema = pa.schema(dict.fromkeys(names, pa.string()), {DELIMITER_KEY: header.delimiter})
        return schema, self._batches(body, name, header, schema)

    def _given_header(self, head: list[str], name: str) -> _Header | None:
        names = self._options.column_names
        if names is None:
            return None
        delimiter = self._delimiter(head)
        if next(_rows(head, delimiter))[1] == names:
            message = f"{name} has a header. Drop data.csv.column_names, or set data.csv.skip_rows."
            raise DataError("malformed_csv", message)
        return _Header(delimiter, names, 0, 0)

    def _find_header(self, head: list[str], name: str) -> _Header:
        for at, line in enumerate(head):
            if not any(each.replace('"', "") in line.replace('"', "") for each in self._anchors):
                continue
            start = _start_of_row(head, at)
            # A faulty row below can mislead DuckDB, so it also gets to see the header alone.
            for sample in (head[start:], head[start : at + 1]):
                delimiter = self._delimiter(sample)
                (length, cells), *later = itertools.islice(_rows(head[start:], delimiter), 5)
                widest = max((_filled(row) for _, row in later), default=0)
                is_title = len(cells) < 2 or _filled(cells) * 2 < widest
                if not is_title and any(anchor in cells for anchor in self._anchors):
                    # Below a row as full as itself, it is a data row that happens to match.
                    if any(_filled(row) >= len(cells) for _, row in _rows(head[:start], delimiter)):
                        raise self._no_header(head, name)
                    return _Header(delimiter, cells, start, start + length)
        return self._header_of_one_column(head, name)

    def _header_of_one_column(self, head: list[str], name: str) -> _Header:
        delimiter = self._delimiter(head)
        rows = [(end, cells) for end, cells in _rows(head, delimiter) if cells]
        end, names = rows[0]
        if names[0] not in self._anchors or any(len(cells) > 1 for _, cells in rows):
            raise self._no_header(head, name)
        return _Header(delimiter, names, 0, end)

    def _delimiter(self, lines: list[str]) -> str:
        if self._options.delimiter:
            return self._options.delimiter
        sample = self._scratch / "sample.csv"
        sample.write_text("".join(lines), encoding="utf-8")
        # With errors ignored here, one ragged row does not make the file look like one column.
        query = f"FROM sniff_csv($path, {DIALECT}, all_varchar=true, ignore_errors=true)"
        try:
            return str(self._duckdb.execute(query, {"path": str(sample)}).fetchall()[0][0])
        except duckdb.InvalidInputException:
            return ","  # Reading then names the line that made it give up.

    def _note_titles(self, name: str, lines: list[str]) -> None:
        titles = [line.strip() for line in lines if re.search(r"\w", line)]
        if titles := [title for title in titles if not re.fullmatch(r'"?sep=.?"?', title)]:
            self._warn(
                "lines_skipped",
                f"{name} has {counted(len(titles), 'line')} above its header, not read as data. "
                f"The first is {for_message(titles[0])}.",
            )

    def _no_header(self, head: list[str], name: str) -> DataError:
        rows = [cells for _, cells in _rows(head, self._delimiter(head))]
        usual = Counter(len(cells) for cells in rows if any(cells)).most_common(1)
        wanted = self._anchors[0]
        advice = "It seems to have one column: set data.csv.delimiter."
        if usual and usual[0][0] > 1:
            header = next((cells for cells in rows if _filled(cells) * 2 > usual[0][0]), rows[0])
            advice = (
                f"{suggest(wanted, header)} If the header is further down, set data.csv.skip_rows. "
                "If there is none, give data.csv.column_names."
            )
        return DataError("column_not_found", f"{name} has no column {wanted!r}. {advice}")

    def _batches(self, body: Path, name: str, header: _Header, schema: Any) -> Iterator[Any]:
        query = (
            f"FROM read_csv($path, {DIALECT}, auto_detect=false, new_line='\\n', "
            f"delim=$delimiter, columns=$columns, buffer_size={MAX_LINE_BYTES})"
        )
        columns = {f"c{at}": "VARCHAR" for at in range(len(schema))}
        arguments = {"path": str(body), "delimiter": header.delimiter, "columns": columns}
        blank = pa.array(["", *(value.strip() for value in self._options.null_values)])
        blanks = [blank[:1] if column in self._verbatim else blank for column in schema.names]
        rows = empty_rows = 0
        try:
            relation: Any = self._duckdb.sql(query, params=arguments)
            for batch in relation.to_arrow_reader(max(1, BATCH_CELLS // len(schema))):
                cells = [_unpadded(column) for column in batch.columns]
                has_text = [pc.fill_null(pc.not_equal(column, ""), False) for column in cells]
                filled = pa.record_batch(cells, schema).filter(functools.reduce(pc.or_, has_text))
                _refuse_repeated_header(filled, header, name, rows)
                rows += len(filled)
                empty_rows += len(batch) - len(filled)
                cells = [
                    pc.if_else(pc.is_in(each, missing), None, each)
                    for each, missing in zip(filled.columns, blanks, strict=True)
                ]
                yield pa.record_batch(cells, schema)
        except (duckdb.InvalidInputException, OSError) as error:
            lines_above = (self._options.skip_rows or 0) + header.end
            raise _malformed(name, header.delimiter, lines_above, error) from None
        body.unlink()
        if empty_rows and self._reports_empty_rows:
            self._warn(
                "empty_rows",
                f"{name} has {counted(empty_rows, 'row')} with every cell empty, which got no "
                "prediction. To match the others with their rows, name an id in data.keep.",
            )


def _refuse_repeated_header(batch: Any, header: _Header, name: str, rows_above: int) -> None:
    """Joined files repeat it. Where every column is text, it would pass for a row."""
    headed = [(at, heading) for at, heading in enumerate(header.names) if heading]
    if len(headed) < 2:
        return
    is_header = pa.repeat(True, len(batch))
    for at, heading in headed:
        is_header = pc.and_(is_header, pc.equal(batch.column(at), heading))
        if not is_header.true_count:
            return
    row = rows_above + pc.index(is_header, True).as_py() + 1
    message = f"{name} repeats its header, as data row {row:,}. Remove it, or keep the files apart."
    raise DataError("malformed_csv", message)


def _unpadded(cells: Any) -> Any:
    if pc.starts_with(cells, "  ").true_count:  # DuckDB sees a quote after one space at most.
        cells = pc.replace_substring_regex(cells, r'^ +"([^"]*)" *$', r"\1")
    return pc.utf8_trim_whitespace(cells)


def _rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the number of lines read so far."""
    csv.field_size_limit(MAX_LINE_BYTES)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.strip() for cell in cells]


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _start_of_row(lines: list[str], at: int) -> int:
    """A quoted heading can hold a line break, so its row may have begun on an earlier line."""
    quotes_so_far = list(itertools.accumulate(line.count('"') for line in lines))
    start = at
    while start > 0 and quotes_so_far[start - 1] % 2:
        start -= 1
    return start if any(count % 2 == 0 for count in quotes_so_far[at:]) else at


def _malformed(name: str, delimiter: str, lines_above: int, error: Exception) -> Exception:
    text = str(error)
    line = re.search(r"CSV Error on Line: (\d+)\n(?:Original Line: (.*))?", text)
    if line is None:
        return error
    if found := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text):
        more_or_fewer = "more" if int(found[2]) > int(found[1]) else "fewer"
        what = f"has {more_or_fewer} cells than the {found[1]} columns, split at "
        what += f"{delimiter!r} (data.csv.delimiter)"
    elif "quote" in text:
        what = "has a quote that is not closed. A quote inside a quoted cell is written twice"
    else:
        what = f"cannot be read. A line may have {MAX_LINE_BYTES >> 20} MiB at most"
    message = f"Line {lines_above + int(line[1]):,} of {name} {what}: {for_message(line[2] or '')}."
    return DataError("malformed_csv", message)
