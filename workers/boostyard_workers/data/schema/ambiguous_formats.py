"""Deciding what ambiguous CSV cells, such as `1,234` and `01/02/2024`, mean.

Unambiguous cells in the same file, or else in the job's other files, decide. If nothing does, the
job fails with an error that names the setting to add.
"""

from collections.abc import Mapping

from boostyard.specs import CsvSpec
from boostyard_workers.data.cells.cell_patterns import CellPattern, Profile
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.formats.csv.csv_files import DELIMITER_KEY
from boostyard_workers.data.formats.tables import Table


def delimiter_of(table: Table) -> str:
    return str(table.schema.metadata[DELIMITER_KEY].decode())


def decimal_of(
    table: Table,
    in_file: Mapping[str, Profile],
    in_all_files: Mapping[str, Profile],
    options: CsvSpec,
    model_mark: str | None,
) -> str | None:
    """Return the decimal mark of a CSV file, or None if none is known and a point is safe.

    `in_file` and `in_all_files` hold the profiles of the number columns, by name. `model_mark` is
    the mark that the input model was trained on, if there is one. Raise `ambiguous_number` if the
    file uses both marks, or has a number that could be read either way.
    """
    if options.decimal:
        return options.decimal
    point, comma = (
        _example(in_file, pattern) for pattern in (CellPattern.POINT, CellPattern.COMMA)
    )
    if point and comma:
        raise DataError(
            "ambiguous_number",
            f"{table.file.name} has both {point} and {comma}. Write all numbers one way, or name "
            "the column that is not numbers in data.categorical.",
        )
    if not (point or comma):
        point, comma = (
            _example(in_all_files, pattern) for pattern in (CellPattern.POINT, CellPattern.COMMA)
        )
    shown_mark = None if bool(point) == bool(comma) else "." if point else ","
    if model_mark and (shown_mark == model_mark or not (point or comma)):
        return model_mark

    # Spreadsheets separate cells with semicolons in locales where the comma is the decimal mark. So
    # in a file with semicolons, `1.234` is ambiguous only if the other cells do not settle the
    # mark. With any other delimiter, `1.234` is ambiguous if some cell has a decimal comma, which
    # is too little evidence to read it as 1234.
    has_semicolons = delimiter_of(table) == ";"
    ambiguous_patterns = [CellPattern.EITHER_COMMA] if shown_mark is None else []
    is_point_ambiguous = shown_mark is None if has_semicolons else bool(comma)
    if is_point_ambiguous:
        ambiguous_patterns.append(CellPattern.EITHER_POINT)
    for pattern in ambiguous_patterns:
        if example := _example(in_file, pattern):
            raise DataError(
                "ambiguous_number",
                f"In {table.file.name}, the mark in {example} may be decimal or may group "
                "thousands. Set data.csv.decimal to '.' or ','.",
            )
    return shown_mark


def _example(profiles: Mapping[str, Profile], pattern: CellPattern) -> str | None:
    """Describe a cell that matches `pattern` for an error message, or return None if none does."""
    for name, profile in profiles.items():
        if pattern in profile.examples:
            return f"{profile.examples[pattern]!r} in column {name!r}"
    return None


def day_first_of(
    name: str, in_file: Profile, in_all_files: Profile, file_name: str, model_day_first: bool | None
) -> bool | None:
    """Return whether the day precedes the month in column `name` of one file.

    Return None if the file has no date such as 25/01/2024 or 01/02/2024 in the column. If it
    uses `data.csv.date_format`, its other dates have the same order. Otherwise the file's own dates
    decide, then those of all the files, then `model_day_first`, the order that the input model was
    trained on, and then the order of `data.csv.date_format`. Raise `ambiguous_date` if none does.
    """
    orders = (CellPattern.DAY_FIRST, CellPattern.MONTH_FIRST)
    if not in_file.examples.keys() & {*orders, CellPattern.EITHER_FIRST}:
        return None
    if CellPattern.GIVEN_DATE in in_all_files.examples:
        # Parsing then rejects a date that contradicts the user's format.
        return in_all_files.given_day_first
    for profile in (in_file, in_all_files):
        shown_orders = [order for order in orders if order in profile.examples]
        if len(shown_orders) == 1:
            return shown_orders == [CellPattern.DAY_FIRST]
    if model_day_first is not None and not in_all_files.examples.keys() & set(orders):
        return model_day_first
    if orders[0] in in_file.examples:
        raise DataError(
            "ambiguous_date",
            f"In {file_name}, column {name!r} has both {in_file.examples[orders[0]]!r} and "
            f"{in_file.examples[orders[1]]!r}, so the day comes first in some rows and second in "
            "others. Write all dates one way, or leave the column out with data.exclude.",
        )
    # One format cannot fit the dates of every column, such as those with times, but its order can.
    if in_all_files.given_day_first is not None:
        return in_all_files.given_day_first
    raise DataError(
        "ambiguous_date",
        f"In {file_name}, column {name!r} has dates such as "
        f"{in_file.examples[CellPattern.EITHER_FIRST]!r}, so the day may come first or second. "
        "Set data.csv.date_format, such as '%d/%m/%Y' or '%m/%d/%Y'.",
    )
