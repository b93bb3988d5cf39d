"""Settles what `1,234` and `01/02/2024` mean from the cells around them, or asks."""

from collections.abc import Mapping

from boostyard.specs import CsvSpec
from boostyard_workers.data.cells.cell_patterns import CellPattern, Profile
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.formats.csv_files import DELIMITER_KEY
from boostyard_workers.data.formats.tables import Table


def delimiter_of(table: Table) -> str:
    return str(table.schema.metadata[DELIMITER_KEY].decode())


def decimal_of(
    table: Table,
    in_file: Mapping[str, Profile],
    in_all_files: Mapping[str, Profile],
    options: CsvSpec,
    usual: str | None,
) -> str | None:
    """A file's one decimal mark, or None if nothing shows it and a point will do.

    The profiles are those of the number columns. `usual` is the mark that a model was trained on.
    """
    if options.decimal:
        return options.decimal
    point, comma = (_example(in_file, shape) for shape in (CellPattern.POINT, CellPattern.COMMA))
    if point and comma:
        raise DataError(
            "ambiguous_number",
            f"{table.file.name} has both {point} and {comma}. Write all numbers one way, or name "
            "the column that is not numbers in data.categorical.",
        )
    if not (point or comma):
        point, comma = (
            _example(in_all_files, shape) for shape in (CellPattern.POINT, CellPattern.COMMA)
        )
    shown_mark = None if bool(point) == bool(comma) else "." if point else ","
    if usual and (shown_mark == usual or not (point or comma)):
        return usual

    # Semicolons are what a spreadsheet writes where the comma is the decimal mark. In any other
    # file, a few commas are too little to make 1.234 a thousand.
    has_semicolons = delimiter_of(table) == ";"
    doubts = [CellPattern.EITHER_COMMA] if shown_mark is None else []
    doubts_points = shown_mark is None if has_semicolons else bool(comma)
    if doubts_points:
        doubts.append(CellPattern.EITHER_POINT)
    for shape in doubts:
        if unsure := _example(in_file, shape):
            raise DataError(
                "ambiguous_number",
                f"In {table.file.name}, the mark in {unsure} may be decimal or may group "
                "thousands. Set data.csv.decimal to '.' or ','.",
            )
    return shown_mark


def _example(profiles: Mapping[str, Profile], shape: CellPattern) -> str | None:
    for name, profile in profiles.items():
        if shape in profile.examples:
            return f"{profile.examples[shape]!r} in column {name!r}"
    return None


def day_first_of(
    name: str, in_file: Profile, in_all_files: Profile, file_name: str, usual: bool | None
) -> bool | None:
    """Whether the day comes before the month. None if no date here depends on it."""
    if CellPattern.GIVEN_DATE in in_all_files.examples:
        return None  # So a cell in the other order contradicts the user's format, and is refused.
    orders = (CellPattern.DAY_FIRST, CellPattern.MONTH_FIRST)
    if not in_file.examples.keys() & {*orders, CellPattern.EITHER_FIRST}:
        return None
    for profile in (in_file, in_all_files):
        shown_orders = [order for order in orders if order in profile.examples]
        if len(shown_orders) == 1:
            return shown_orders == [CellPattern.DAY_FIRST]
    if usual is not None and not in_all_files.examples.keys() & set(orders):
        return usual
    if orders[0] in in_file.examples:
        doubt = f"both {in_file.examples[orders[0]]!r} and {in_file.examples[orders[1]]!r}"
    else:
        doubt = f"dates such as {in_file.examples[CellPattern.EITHER_FIRST]!r}"
    raise DataError(
        "ambiguous_date",
        f"In {file_name}, column {name!r} has {doubt}, so the day may come first or second. Set "
        "data.csv.date_format, such as '%d/%m/%Y' or '%m/%d/%Y'.",
    )
