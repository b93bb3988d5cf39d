"""Reads from a workbook's XML what python-calamine does not report.

Calamine gives a blank for an error value and for a formula that was never calculated, and ignores
number formats and hidden rows. It also holds a sheet as a full rectangle, and aborts the process if
that does not fit in memory. So a sheet is scanned here before calamine loads it.
"""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import ZipFile

WORKBOOK_PART = "xl/workbook.xml"
FEED_BYTES = 1 << 16
EXACT_DIGITS = 15
"""A float holds every integer with up to this many digits exactly."""
ZERO_PADDING = re.compile(r"0[0 -]*0")
"""Matches a number format for codes, such as `00000` for a postcode or `000-00-0000`."""

Cells = dict[int, dict[int, str]]
"""Text for some of a sheet's cells, by row and then by column. Both count from 0."""


@dataclass(frozen=True)
class Sheet:
    name: str
    is_visible: bool
    part: str
    """The path of the sheet's XML in the archive."""


class Workbook:
    """The sheets, number formats and shared strings of an .xlsx archive."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._paths = {path.replace("\\", "/").lower(): path for path in archive.namelist()}
        """The archive's paths by their lower-case form, since the format ignores case."""
        root = self._tree(WORKBOOK_PART)
        parts = {
            link.get("Id"): posixpath.join("/xl", link.get("Target", "")).lstrip("/")
            for link in self._tree("xl/_rels/workbook.xml.rels")
            if link.get("Type", "").endswith("/worksheet")
        }
        self.sheets = [
            Sheet(sheet.attrib["name"], sheet.get("state", "visible") == "visible", parts[link_id])
            for sheet in root.iterfind("{*}sheets/{*}sheet")
            for attribute, link_id in sheet.items()
            if attribute.endswith("}id") and link_id in parts
        ]
        """The sheets that hold cells, which leaves out charts."""
        is_1904 = any(_is_true(each.get("date1904")) for each in root.iterfind("{*}workbookPr"))
        self.day_zero = datetime.fromisoformat("1904-01-01" if is_1904 else "1899-12-30")
        """The day from which the workbook's serial numbers count."""
        self.awaits_calculation = any(
            _is_true(settings.get("fullCalcOnLoad")) for settings in root.iterfind("{*}calcPr")
        )
        """Whether the program that wrote the workbook left its formulas for Excel to calculate."""

    @functools.cached_property
    def paddings(self) -> dict[str, str]:
        """The number formats that pad with zeros, by the index of each style that has one."""
        if "xl/styles.xml" not in self._paths:
            return {}
        styles = self._tree("xl/styles.xml")
        codes = {
            each.get("numFmtId"): re.sub(r'[\\"]', "", each.get("formatCode", ""))
            for each in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        by_style = (codes.get(each.get("numFmtId")) for each in styles.iterfind("{*}cellXfs/{*}xf"))
        return {
            str(index): code
            for index, code in enumerate(by_style)
            if code and ZERO_PADDING.fullmatch(code)
        }

    @functools.cached_property
    def string_lengths(self) -> list[int]:
        """The length of each shared string. Calamine copies a string for every cell that has it."""
        lengths: list[int] = []

        def start(tag: str, _: dict[str, str]) -> None:
            if _local_name(tag) == "si":
                lengths.append(0)

        def characters(text: str) -> None:
            if lengths:
                lengths[-1] += len(text)

        if "xl/sharedstrings.xml" in self._paths:
            self._stream("xl/sharedstrings.xml", lambda: False, start, None, characters)
        return lengths

    def scan(self, sheet: Sheet, is_enough: Callable[["SheetScan"], bool]) -> "SheetScan":
        """Scan a sheet's XML to its end, or until `is_enough` returns true."""
        scan = SheetScan(self)
        self._stream(sheet.part, lambda: is_enough(scan), scan.start, scan.end, scan.characters)
        return scan

    def _tree(self, part: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._archive.read(self._paths[part.lower()]))

    def _stream(
        self, part: str, is_enough: Callable[[], bool], start: Any, end: Any, characters: Any
    ) -> None:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.CharacterDataHandler = characters
        with self._archive.open(self._paths[part.lower()]) as xml:
            while not is_enough():
                chunk = xml.read(FEED_BYTES)
                parser.Parse(chunk, not chunk)
                if not chunk:
                    break


class SheetScan:
    """What a sheet's XML shows, collected by an XML parser's callbacks."""

    def __init__(self, workbook: Workbook) -> None:
        self.height = self.width = 0
        """The rows and columns from A1 to the last that have a value or a formula."""
        self.first_column = 1 << 30
        self.shared_characters = 0
        self.digits: Cells = defaultdict(dict)
        """The numbers that a float would misrepresent: zero-padded codes and long integers."""
        self.errors: Cells = defaultdict(dict)
        self.hidden_rows: list[int] = []
        self.hidden_columns: list[range] = []
        self.merged: list[tuple[range, range]] = []
        """The rows and the columns of each range of merged cells."""
        self._workbook = workbook
        self._no_result: Cells = defaultdict(dict)
        self._zero_result: Cells = defaultdict(dict)
        self._has_results = False
        self._row = self._column = -1
        self._cell: dict[str, str] = {}
        self._value = ""
        self._is_in_value = self._has_content = self._has_formula = False

    @property
    def cell_count(self) -> int:
        """The size of the rectangle that reading the sheet goes through."""
        return self.height * max(0, self.width - self.first_column)

    def uncalculated(self) -> list[Cells]:
        """Return the formulas that have no result. XlsxWriter stores 0 for each of those."""
        are_zeros_placeholders = self._workbook.awaits_calculation and not self._has_results
        return [self._no_result, *([self._zero_result] if are_zeros_placeholders else [])]

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = _local_name(tag)
        if tag == "c":
            self._column += 1
            if reference := attributes.get("r"):
                self._row, self._column = _position(reference)
            self._cell, self._value = attributes, ""
            self._has_content = self._has_formula = False
        elif tag == "v":
            self._is_in_value = self._has_content = True
        elif tag == "is":
            self._has_content = True
        elif tag == "f":
            self._has_formula = True
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 2)) - 1, -1
            if _is_true(attributes.get("hidden")):
                self.hidden_rows.append(self._row)
        elif tag == "col" and _is_true(attributes.get("hidden")):
            self.hidden_columns.append(range(int(attributes["min"]) - 1, int(attributes["max"])))
        elif tag == "mergeCell" and ":" in attributes["ref"]:
            (top, left), (bottom, right) = map(_position, attributes["ref"].split(":"))
            self.merged.append((range(top, bottom + 1), range(left, right + 1)))

    def characters(self, text: str) -> None:
        if self._is_in_value:
            self._value += text

    def end(self, tag: str) -> None:
        self._is_in_value = False
        if (self._has_content or self._has_formula) and _local_name(tag) == "c":
            self._record_cell()

    def _record_cell(self) -> None:
        row, column, value = self._row, self._column, self._value.strip()
        self.height, self.width = max(self.height, row + 1), max(self.width, column + 1)
        self.first_column = min(self.first_column, column)
        cell_type = self._cell.get("t", "n")
        if self._has_formula:
            # A formula whose result is empty text has a value element, with nothing in it.
            if not (value or (self._has_content and cell_type in ("str", "inlineStr"))):
                self._no_result[row][column] = ""
            elif value == "0" and not self._has_results:
                self._zero_result[row][column] = ""
            else:
                self._has_results = True
        if cell_type == "s" and value:
            self.shared_characters += self._workbook.string_lengths[int(value)]
        elif cell_type == "e" and value:
            self.errors[row][column] = value
        elif cell_type == "n" and (whole := value.removesuffix(".0")).lstrip("-").isdecimal():
            padding = self._workbook.paddings.get(self._cell.get("s", "0"))
            if padding and not whole.startswith("-"):
                self.digits[row][column] = _padded(whole, padding)
            elif len(whole) > EXACT_DIGITS:
                self.digits[row][column] = whole


def cell_name(row: int, column: int) -> str:
    """Return a cell's name in Excel, such as `AB12`, from its row and column counted from 0."""
    letters = ""
    while column >= 0:
        letters, column = chr(ord("A") + column % 26) + letters, column // 26 - 1
    return f"{letters}{row + 1}"


def _position(reference: str) -> tuple[int, int]:
    """Return the row and the column, counted from 0, of a cell name such as `AB12`."""
    letters = reference.rstrip("0123456789")
    return int(reference[len(letters) :]) - 1, _column_index(letters)


@functools.lru_cache(maxsize=1 << 14)
def _column_index(letters: str) -> int:
    if not re.fullmatch("[A-Za-z]{1,3}", letters):
        raise ValueError(f"{letters[:10]!r} is not the name of a column")
    digits = (ord(letter) - ord("A") + 1 for letter in letters.upper())
    return functools.reduce(lambda number, digit: number * 26 + digit, digits) - 1


def _padded(digits: str, number_format: str) -> str:
    """Return a whole number as a `ZERO_PADDING` format displays it."""
    places = number_format.count("0")
    remaining = iter(digits.zfill(places)[-places:])
    return digits[:-places] + "".join(
        next(remaining) if mark == "0" else mark for mark in number_format
    )


def _local_name(tag: str) -> str:
    return tag.rpartition(":")[2]


def _is_true(attribute: str | None) -> bool:
    return attribute in ("1", "true")
