"""The columns that a model takes. Plans and models store these classes as JSON."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

if TYPE_CHECKING:
    from ..specs import DataSpec


class ColumnType(StrEnum):
    """What a column holds. Plans and models store these values, so they must not change."""

    EMPTY = "nothing"
    """A column in which every value is missing."""
    BOOLEAN = "booleans"
    INTEGER = "whole numbers"
    NUMBER = "numbers"
    TEXT = "text"
    DATETIME = "dates"
    TIME_OF_DAY = "times of day"
    DURATION = "durations"
    VECTOR = "vectors"
    """A list of numbers or a Spark ML vector. Each element becomes a feature."""
    SPARSE = "sparse rows"
    """The `index:value` pairs of a LIBSVM file, which hold all its features in one column."""


TIME_UNITS = {
    ColumnType.DATETIME: "days since 1970-01-01 UTC",
    ColumnType.TIME_OF_DAY: "seconds since midnight",
    ColumnType.DURATION: "seconds",
}
"""The unit of the number that XGBoost sees, for each column type that holds times."""
CONVERSION_ADVICE = {
    ColumnType.DATETIME: "Convert it, as pandas.to_datetime does.",
    ColumnType.TEXT: "Read it as text, as pandas does with dtype=str, so that leading zeros stay.",
    ColumnType.INTEGER: "Convert it, as pandas.to_numeric does.",
    ColumnType.NUMBER: "Convert it, as pandas.to_numeric does.",
    ColumnType.BOOLEAN: "Save it as booleans.",
}
"""What to do about a column that has the wrong type, by the type that was expected."""


class Column(BaseModel):
    """A column of the input files, and how its values are encoded for XGBoost."""

    name: str
    kind: ColumnType
    """The column's type."""
    width: int = 1
    """How many features the column becomes. Only vector and sparse columns can have several."""
    categories: list[str] | list[bool] | list[int] | None = None
    """The categories, or a label's classes. Each is encoded as its index in this list.

    None if the column is not categorical.
    """

    def feature_names(self) -> list[str]:
        """Return the names of the `width` features that this column becomes."""
        if self.kind is ColumnType.SPARSE:
            return [f"f{index}" for index in range(self.width)]
        if self.kind is ColumnType.VECTOR:
            return [f"{self.name}_{index}" for index in range(self.width)]
        return [self.name]

    @property
    def feature_type(self) -> str:
        if self.categories is not None:
            return "category"
        return "time" if self.kind in TIME_UNITS else "number"


class CsvConventions(BaseModel):
    """How the training job's CSV files wrote missing values, dates and numbers.

    The trained model stores these conventions, so that later jobs read CSV in the same way.
    """

    null_values: list[str] = []
    """The additional texts that mean a missing value, from `data.csv.null_values`."""
    null_numbers: list[float] = []
    """The numbers among `null_values`, which are also compared by value.

    A model of format 1 has none, because it was trained with `null_values` compared only as text.
    """
    date_format: str | None = None
    """The `strptime` format from `data.csv.date_format`."""
    decimals: dict[str, str] = {}
    """The decimal mark that the files used, keyed by their delimiter."""
    day_first: dict[str, bool] = {}
    """Whether dates such as 01/02/2024 put the day before the month, keyed by column name."""
    normalizes_text: bool = False
    """Whether text is trimmed in every format, as it is in CSV, and 501 is the category 00501.

    It is false for a model of stock XGBoost or Boostyard 0.1.0, whose categories match as written.
    """

    def applied_to(self, data: "DataSpec") -> "DataSpec":
        """Return a copy of `data` that inherits these null values and this date format.

        The null values are added to the spec's own. A date format in the spec takes precedence.
        """
        inherited = {
            "null_values": list(dict.fromkeys([*self.null_values, *data.csv.null_values])),
            "date_format": data.csv.date_format or self.date_format,
        }
        return data.model_copy(update={"csv": data.csv.model_copy(update=inherited)})


@dataclass(frozen=True)
class KnownColumns:
    """What an input model records about the data that it was trained on."""

    features: list[Column] | None
    """The feature columns, or None for a model whose features have no names."""
    width: int
    """The number of features that the model takes."""
    classes: list[Any] | None
    """The classes in the order of their codes, or None if the model has no classes."""
    csv: CsvConventions
    missing: tuple[float, ...] = ()
    """The numbers that meant a missing value in the training data."""
    is_sparse: bool = False
    """Whether the model is known to be trained on LIBSVM, where an absent entry is missing."""

    def names(self) -> list[str]:
        """Return column names that identify the model's features in a file.

        A vector contributes its own name and its first element's, since a file may have either.
        """
        return [
            name
            for column in self.features or []
            for name in (column.name, *column.feature_names()[:1])
        ]
