"""Reads a sheet of an Excel workbook as columns of text, which are then parsed like CSV cells.

The sheet goes through `CsvReader`, so that titles, headings, totals and the row settings of
`data.csv` work as they do in CSV. What a cell's type makes certain stays certain: numbers come out
with a decimal point, and dates in the ISO order.
"""

import itertools
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from boostyard.specs import CsvSpec, DataSpec
from boostyard.spelling import counted
from boostyard_workers.data.cells import missing_numbers
from boostyard_workers.data.cells.cell_patterns import (
    UNAMBIGUOUS_SEPARATORS,
    CellPattern,
    Profile,
    matches,
    number_pattern,
)
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats.csv.csv_files import HEAD_LINES, CsvReader
from boostyard_workers.data.formats.csv.csv_headers import unique_names
from boostyard_workers.data.formats.excel import sheets
from boostyard_workers.data.formats.excel.sheets import ERROR_MARK, TYPED_SUFFIX, UNCALCULATED_MARK
from boostyard_workers.data.formats.used_columns import UsedColumns
from boostyard_workers.data.plan import ColumnType, SourceFile

TYPED_NUMBER = rf"^(-?\d+\.\d{{3}}){TYPED_SUFFIX.replace('+', '[+]')}$"
TYPED_DATE = r"\d{4}[-/]\d\d[-/]\d\d( .*)?"
SERIAL_DATE = r"[1-6]\d{4}(\.\d+)?"
"""Matches Excel's day numbers from 10,000 to 69,999, which are the years 1927 to 2091."""


class ExcelReader:
    """Converts a job's workbooks to Arrow tables. `csv_reader` makes a reader for given options."""

    def __init__(
        self,
        data: DataSpec,
        used: UsedColumns,
        csv_reader: Callable[[CsvSpec], CsvReader],
        scratch: Path,
        warn: Warn,
    ) -> None:
        self._data = data
        self._used = used
        self._csv = csv_reader(data.csv.model_copy(update={"delimiter": ",", "escape": '"'}))
        self._scratch = scratch
        self._warn = warn

    def read(self, path: Path, file: SourceFile) -> Any:
        """Return the chosen sheet of the workbook at `path`, which is a copy of `file`."""
        sheet_path = self._scratch / "sheet.csv"
        with sheet_path.open("w", encoding="utf-8", newline="") as text:
            day_zero = sheets.write_sheet(
                path, file.name, file.sheet, self._data.csv, text, self._warn
            )
        with sheet_path.open(encoding="utf-8") as text:
            head = list(itertools.islice(text, HEAD_LINES))
            if not head:
                raise DataError("empty_set", f"{file.name} has no rows.")
            self._unmark_wanted_headings(head)
            schema, batches = self._csv.read(text, head, file.name)
            table = pa.Table.from_batches(batches, schema)
        sheet_path.unlink()

        headings = unique_names([_heading(name, file.name) for name in table.column_names])
        columns = {
            name: cells.combine_chunks()
            for name, cells in zip(headings, table.columns, strict=True)
        }
        del table
        self._clear_cells_without_values(columns, file.name)
        self._standardize_text_numbers(columns, file.name)
        for name, cells in columns.items():
            if pc.ends_with(cells, TYPED_SUFFIX).true_count:
                columns[name] = pc.replace_substring_regex(cells, TYPED_NUMBER, r"\1")
        self._convert_serial_dates(columns, day_zero, file.name)
        return pa.table(columns, metadata=schema.metadata)

    def _unmark_wanted_headings(self, head: list[str]) -> None:
        """Drop `TYPED_SUFFIX` from headings such as 900.125, so that the header can be found."""
        for name in filter(sheets.THREE_DECIMALS.fullmatch, set(self._used.wanted)):
            marked = re.compile(rf"(?<![^,]){re.escape(name + TYPED_SUFFIX)}")
            index = next((at for at, line in enumerate(head) if marked.search(line)), 0)
            head[index] = marked.sub(name, head[index])

    def _convert_serial_dates(
        self, columns: dict[str, Any], day_zero: datetime, file_name: str
    ) -> None:
        """Turn numbers among dates into dates, since such cells have only lost their format."""
        options = self._data.csv
        gaps = [*self._data.missing, *missing_numbers.numbers_among(options.null_values, ".")]
        for name, cells in columns.items():
            is_verbatim = name in self._used.verbatim or name in self._data.categorical
            if is_verbatim or name not in self._used:
                continue
            dates = matches(cells, TYPED_DATE).true_count
            if not dates:
                continue
            is_serial = pc.fill_null(matches(cells, SERIAL_DATE), False)
            is_serial = pc.and_not(is_serial, pa.array(missing_numbers.is_among(cells, gaps)))
            serials = cells.filter(is_serial).to_pylist()
            profile = Profile()
            profile.add(cells.filter(pc.invert(is_serial)), options.date_format)
            # A few dates among many numbers may be amounts that were formatted by mistake.
            if not serials or len(serials) > dates or profile.kind() is not ColumnType.DATETIME:
                continue
            texts = [
                sheets.text_of(day_zero + timedelta(seconds=round(float(each) * 86400)), options)
                for each in serials
            ]
            columns[name] = pc.replace_with_mask(cells, is_serial, pa.array(texts))
            self._warn(
                "serial_dates",
                f"In {file_name}, column {name!r} has {counted(len(serials), 'number')} among its "
                f"dates, read as Excel's serial dates: {serials[0]} is {texts[0]}. If a number "
                "stands for a missing date, add it to data.missing.",
            )

    def _clear_cells_without_values(self, columns: dict[str, Any], file_name: str) -> None:
        """Make error values null, with a warning, and refuse formulas that have no result."""
        error_count, first_error = 0, ""
        for name, cells in columns.items():
            is_error = pc.starts_with(cells, ERROR_MARK)
            is_uncalculated = pc.starts_with(cells, UNCALCULATED_MARK)
            if is_uncalculated.true_count and name in self._used:
                cell = cells.filter(is_uncalculated)[0].as_py()[1:]
                raise DataError(
                    "uncalculated_formula",
                    f"In {file_name}, the formula in {cell} "
                    f"(column {name!r}) has never been calculated. Open the workbook in Excel and "
                    "save it, or leave the column out with data.exclude.",
                )
            if is_error.true_count and name in self._used:
                error_count += is_error.true_count
                example = cells.filter(is_error)[0].as_py()[1:]
                first_error = first_error or f"{example} (column {name!r})"
            if is_error.true_count or is_uncalculated.true_count:
                columns[name] = pc.if_else(pc.or_(is_error, is_uncalculated), None, cells)
        if error_count:
            self._warn(
                "error_cells",
                f"{file_name} has {counted(error_count, 'cell')} with an error value, which "
                f"counted as missing. One is {first_error}.",
            )

    def _standardize_text_numbers(self, columns: dict[str, Any], file_name: str) -> None:
        """Give a decimal point to the numbers that are stored as text with a decimal comma.

        Typed numbers say nothing about how such text is written, so only text decides the mark.
        """
        profiles = {}
        for name, cells in columns.items():
            is_parsed = name in self._used and name not in self._used.verbatim
            might_be_number = is_parsed and name not in self._data.categorical
            if might_be_number and matches(cells, r".*(\d,\d.*|\d\.\d{3})").true_count:
                profile = Profile()
                profile.add(cells, self._data.csv.date_format)
                if profile.kind() is ColumnType.NUMBER:
                    profiles[name] = profile
        decimal = self._data.csv.decimal or _decimal_mark(columns, profiles, file_name)
        for name in profiles if decimal == "," else ():
            cells = columns[name]
            has_comma_style = pc.and_not(
                matches(cells, number_pattern(",")), pc.ends_with(cells, TYPED_SUFFIX)
            )
            digits = pc.replace_substring_regex(cells, f"[.{UNAMBIGUOUS_SEPARATORS}]", "")
            columns[name] = pc.if_else(
                has_comma_style, pc.replace_substring(digits, ",", "."), cells
            )


def _heading(cell: str, file_name: str) -> str:
    """Return a heading as the sheet displays it, without the marks that `sheets` adds."""
    if cell.startswith(UNCALCULATED_MARK):
        raise DataError(
            "uncalculated_formula",
            f"In {file_name}, the heading in {cell[1:]} is a formula that has never been "
            "calculated. Open the workbook in Excel and save it.",
        )
    return re.sub(TYPED_NUMBER, r"\1", cell.removeprefix(ERROR_MARK))


def with_booleans(table: Any, name: str) -> Any:
    """Return `table` with a column turned into booleans, if it holds only TRUE and FALSE."""
    if name not in table.column_names:
        return table
    if not set(pc.unique(table[name])[:4].to_pylist()) <= {"TRUE", "FALSE", None}:
        return table
    return table.set_column(table.column_names.index(name), name, pc.equal(table[name], "TRUE"))


def _decimal_mark(columns: dict[str, Any], profiles: dict[str, Profile], file_name: str) -> str:
    """Return the decimal mark of a sheet's numbers that are stored as text, or raise if unclear."""
    has_comma = any(profile.counts[CellPattern.COMMA] for profile in profiles.values())
    # Typed numbers have no thousands separator, so a number such as 1,234.5 is text.
    has_point = any(
        matches(columns[name], r".*\d,\d{3}[.,]\d+").true_count
        and not profiles[name].counts[CellPattern.COMMA]
        for name in profiles
    )
    if has_comma != has_point:
        return "," if has_comma else "."
    for name, profile in profiles.items():
        if example := profile.examples.get(CellPattern.EITHER_COMMA):
            raise DataError(
                "ambiguous_number",
                f"In {file_name}, {example!r} in column {name!r} is stored as text, and its comma "
                "may be decimal or may group thousands. Set data.csv.decimal to '.' or ','.",
            )
    return "."
