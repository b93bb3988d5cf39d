"""Settles what `1,234` and `01/02/2024` mean from the cells around them, or asks."""

from collections.abc import Mapping

from boostyard.specs import CsvSpec
from boostyard_workers.data.cell_shapes import Profile, Shape
from boostyard_workers.data.csv_files import DELIMITER_KEY
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.tables import Table


def decimal_of(table: Table, number_columns: Mapping[str, Profile], options: CsvSpec) -> str:
    """One file has one decimal mark."""
    if options.decimal:
        return options.decimal

    def seen(shape: Shape) -> str | None:
        for name, profile in number_columns.items():
            if shape in profile.examples:
                return f"{profile.examples[shape]!r} in column {name!r}"
        return None

    point, comma = seen(Shape.POINT), seen(Shape.COMMA)
    if point and comma:
        raise DataError(
            "ambiguous_number",
            f"{table.file.name} has both {point} and {comma}. Write all numbers one way, or name "
            "the column that is not numbers in data.categorical.",
        )
    if point or comma:
        return "." if point else ","
    # Semicolons are what a spreadsheet writes where the comma is the decimal mark.
    has_semicolons = table.schema.metadata[DELIMITER_KEY] == b";"
    if unsure := seen(Shape.EITHER_COMMA) or (has_semicolons and seen(Shape.EITHER_POINT)):
        raise DataError(
            "ambiguous_number",
            f"In {table.file.name}, the mark in {unsure} may be decimal or may group thousands. "
            "Set data.csv.decimal to '.' or ','.",
        )
    return "."


def day_first_of(name: str, in_file: Profile, in_all_files: Profile, file_name: str) -> bool | None:
    """Whether the day comes before the month. None if no date here depends on it."""
    orders = (Shape.DAY_FIRST, Shape.MONTH_FIRST)
    if not in_file.examples.keys() & {*orders, Shape.EITHER_FIRST}:
        return None
    for profile in (in_file, in_all_files):
        shown_orders = [order for order in orders if order in profile.examples]
        if len(shown_orders) == 1:
            return shown_orders == [Shape.DAY_FIRST]
    if orders[0] in in_file.examples:
        doubt = f"both {in_file.examples[orders[0]]!r} and {in_file.examples[orders[1]]!r}"
    else:
        doubt = f"dates such as {in_file.examples[Shape.EITHER_FIRST]!r}"
    raise DataError(
        "ambiguous_date",
        f"In {file_name}, column {name!r} has {doubt}, so the day may come first or second. Set "
        "data.csv.date_format, such as '%d/%m/%Y' or '%m/%d/%Y'.",
    )
