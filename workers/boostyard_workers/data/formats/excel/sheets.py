"""Chooses a sheet of an Excel workbook, and writes its cells out as CSV text."""

import csv
import datetime
import itertools
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import BadZipFile, ZipFile

from boostyard.specs import CsvSpec
from boostyard.spelling import counted, listing, suggest
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats import decompression
from boostyard_workers.data.formats.excel.workbook_xml import (
    WORKBOOK_PART,
    Sheet,
    SheetScan,
    Workbook,
    cell_name,
)

MAX_CELLS = 25_000_000
"""The most cells in the rectangle around a sheet's values, which calamine holds in memory."""
MAX_SHARED_CHARACTERS = 1 << 30

ERROR_MARK, UNCALCULATED_MARK = "\ufdd0", "\ufdd1"
"""Unicode noncharacters that start the text of a cell with an error value, or with no result."""
TYPED_SUFFIX = "e+000"
"""Follows a typed number such as 1.234, whose point is certainly not a thousands separator."""
THREE_DECIMALS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def write_sheet(
    path: Path, name: str, sheet_name: str | None, options: CsvSpec, text: TextIO, warn: Warn
) -> datetime.datetime:
    """Write a sheet of the workbook at `path` to `text`, from the row after `options.skip_rows`.

    `name` is the file's name for messages. With no `sheet_name`, the only visible sheet is read.
    Return the day from which the workbook's serial numbers count.
    """
    with _open_archive(path, name) as archive:
        calamine = _import_calamine(name)
        with _blaming_workbook(name, calamine.CalamineError):
            workbook = Workbook(archive)
            sheet = _choose_sheet(workbook, name, sheet_name)
            scan = workbook.scan(sheet, _is_too_large)
            _check_size(scan, f"Sheet {sheet.name!r} of {name}")
            with path.open("rb") as stream:
                book = calamine.CalamineWorkbook.from_filelike(stream)
            cells = book.get_sheet_by_name(sheet.name)
    rows = _rows_of_text(cells, scan, options)
    rows = _checking_layout(rows, scan, f"Sheet {sheet.name!r} of {name}", warn)
    # The header must be among the first lines, so empty rows above the table are not written.
    filled = itertools.dropwhile(lambda row: not any(row), (row for _, row in rows))
    csv.writer(text).writerows(filled)
    return workbook.day_zero


def _open_archive(path: Path, name: str) -> ZipFile:
    """Open a zip archive, or raise unless it is an .xlsx workbook of a reasonable size."""
    try:
        archive = ZipFile(path)
    except BadZipFile:
        message = (
            f"{name} starts like an Excel workbook or a zip archive, but is damaged or cut off."
        )
        raise DataError("unreadable_file", message) from None
    parts = archive.namelist()
    unzipped_bytes = sum(part.file_size for part in archive.infolist())
    if WORKBOOK_PART in parts and unzipped_bytes <= decompression.max_bytes_for(path):
        return archive
    archive.close()
    if WORKBOOK_PART in parts:
        raise decompression.too_far_error(name)
    problem = "a zip archive. Unzip it, or compress each file with gzip or zstd"
    if "xl/workbook.bin" in parts:
        problem = "an Excel binary workbook (.xlsb). Save it as .xlsx or CSV"
    elif "content.xml" in parts and "mimetype" in parts:
        problem = "an OpenDocument file (.ods). Save it as .xlsx or CSV"
    raise DataError("unsupported_format", f"{name} is {problem}.")


def _import_calamine(name: str) -> Any:
    try:
        import python_calamine
    except ImportError:
        message = (
            f"{name} is an Excel workbook. To read it, install boostyard[excel] on the workers."
        )
        raise DataError("missing_extra", message) from None
    return python_calamine


@contextmanager
def _blaming_workbook(name: str, calamine_error: type[Exception]) -> Iterator[None]:
    """Turn the errors that a damaged archive or damaged XML causes into `unreadable_file`."""
    of_archive = (BadZipFile, zlib.error, EOFError, RuntimeError)
    of_xml = (ElementTree.ParseError, expat.ExpatError, LookupError, ValueError)
    try:
        yield
    except (*of_archive, *of_xml, calamine_error) as error:
        message = f"{name} is a damaged workbook ({error}). Open it in Excel, and save it again."
        raise DataError("unreadable_file", message) from error


def _choose_sheet(workbook: Workbook, name: str, sheet_name: str | None) -> Sheet:
    by_name = {sheet.name: sheet for sheet in workbook.sheets}
    if sheet_name is not None:
        if sheet_name not in by_name:
            message = f"{name} has no sheet {sheet_name!r}. {suggest(sheet_name, by_name)}"
            raise DataError("sheet_not_found", message)
        return by_name[sheet_name]
    filled = [
        sheet
        for sheet in workbook.sheets
        if workbook.scan(sheet, lambda scan: scan.height > 0).height
    ]
    visible = [sheet for sheet in filled if sheet.is_visible]
    if len(visible) == 1:
        return visible[0]
    if not filled:
        raise DataError("empty_set", f"{name} has no rows.")
    choices = [sheet.name for sheet in visible or filled]
    problem = "several sheets" if visible else "data only in hidden sheets"
    raise DataError(
        "sheet_needed",
        f"{name} has {problem}: {listing(choices)}. Give the source as an object, with the file in "
        "'uri' and one of these names in 'sheet'.",
    )


def _is_too_large(scan: SheetScan) -> bool:
    return scan.cell_count > MAX_CELLS or scan.shared_characters > MAX_SHARED_CHARACTERS


def _check_size(scan: SheetScan, title: str) -> None:
    if not _is_too_large(scan):
        return
    problem = f"holds over {MAX_SHARED_CHARACTERS >> 30} GiB of text, which is the limit. Save"
    if scan.cell_count > MAX_CELLS:
        problem = (
            f"reaches as far as {cell_name(scan.height - 1, scan.width - 1)}, so it spans over "
            f"{MAX_CELLS:,} cells, which is the limit. Delete any stray cell far from the table, "
            "or save"
        )
    raise DataError("sheet_too_large", f"{title} {problem} the table as CSV or Parquet.")


def _rows_of_text(cells: Any, scan: SheetScan, options: CsvSpec) -> Iterator[tuple[int, list[str]]]:
    """Yield the index and the text of each row, for the columns from `scan.first_column` on."""
    # Calamine's rows start at the sheet's first row, but at the first column that has a value.
    rows, indent = (cells.iter_rows(), cells.start[1]) if cells.start else (iter(()), 0)
    padding = [""] * (indent - scan.first_column)
    uncalculated = scan.uncalculated()
    for index in range(scan.height):
        values: list[Any] = next(rows, [])
        if index < (options.skip_rows or 0):
            continue
        row = padding + [each if type(each) is str else text_of(each, options) for each in values]
        row += [""] * (scan.width - scan.first_column - len(row))
        for column, digits in scan.digits.get(index, {}).items():
            row[column - scan.first_column] = digits
        for column, error in scan.errors.get(index, {}).items():
            row[column - scan.first_column] = f"{ERROR_MARK}{error} in {cell_name(index, column)}"
        for formulas in uncalculated:
            for column in formulas.get(index, ()):
                row[column - scan.first_column] = UNCALCULATED_MARK + cell_name(index, column)
        yield index, row


def text_of(value: Any, options: CsvSpec) -> str:
    """Return a typed cell as text that can be read in only one way, whatever `options` say."""
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        is_ambiguous = THREE_DECIMALS.fullmatch(text) and text not in options.null_values
        return text + TYPED_SUFFIX if is_ambiguous else text
    if isinstance(value, datetime.date) and (options.date_format or "").startswith("%Y-%d"):
        # That format would swap the day and the month of an ISO date.
        return str(value).replace("-", "/")
    return str(value)


def _checking_layout(
    rows: Iterator[tuple[int, list[str]]], scan: SheetScan, title: str, warn: Warn
) -> Iterator[tuple[int, list[str]]]:
    """Yield `rows` with merged cells filled downwards, and warn of merged and hidden cells.

    Titles and headings are often merged, so only the rows below the first full one are treated so.
    """
    merged_from: dict[int, list[tuple[range, range]]] = defaultdict(list)
    for merged_rows, columns in scan.merged:
        if scan.first_column <= columns.start < scan.width:
            merged_from[merged_rows.start].append((merged_rows, columns))
    repeated: dict[int, tuple[range, str]] = {}
    merged_cells: list[str] = []
    hidden_rows, hidden_count, is_below_header = set(scan.hidden_rows), 0, False
    for index, row in rows:
        for position, (merged_rows, value) in repeated.items():
            if index in merged_rows:
                row[position] = value
        filled = sum(map(bool, row))
        if is_below_header:
            hidden_count += bool(filled) and index in hidden_rows
            for merged_rows, columns in merged_from.get(index, []):
                position = columns.start - scan.first_column
                # A note below the table is often merged across it, and is alone in its row.
                if row[position] and (filled > 1 or len(columns) == 1):
                    merged_cells.append(cell_name(index, columns.start))
                    repeated[position] = merged_rows, row[position]
        is_below_header = is_below_header or filled * 2 > len(row)
        yield index, row

    if merged_cells:
        warn(
            "merged_cells",
            f"{title} has {counted(len(merged_cells), 'range')} of merged cells, the first at "
            f"{merged_cells[0]}. A range's value was read in each of its rows, but only in its "
            "first column. If that is wrong, unmerge the cells.",
        )
    columns = range(scan.first_column, scan.width)
    hidden_columns = sum(any(each in span for span in scan.hidden_columns) for each in columns)
    counts = {"hidden row": hidden_count, "hidden column": hidden_columns}
    if hidden := [counted(count, noun) for noun, count in counts.items() if count]:
        warn(
            "hidden_cells",
            f"{title} has {' and '.join(hidden)}, read like the others. To leave rows out, delete "
            "them or give the source a 'where'. To leave columns out, use data.exclude.",
        )
