"""The spec of one source of rows: a URI, with the version, sheet and rows to take from it."""

import math
from typing import Annotated, Any, Literal, NamedTuple, cast, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    StringConstraints,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from boostyard.specs.base import (
    MAX_LIST_LENGTH,
    Spec,
    Text,
    Uri,
    expecting,
    omitted_while,
)
from boostyard.specs.python_values import LocalData

MAX_CONDITIONS = 100

Operator = Literal["==", "!=", "<", "<=", ">", ">=", "in", "not in", "is null", "is not null"]
OPERATORS: tuple[Operator, ...] = get_args(Operator)
Scalar = str | bool | int | float


class Condition(NamedTuple):
    """One condition of `where`. It has no values for `is null`, and several only for `in`."""

    column: str
    operator: Operator
    values: list[Scalar]


def _require_list(condition: Any) -> Any:
    if not isinstance(condition, list) or len(condition) not in (2, 3):
        raise ValueError(
            "where is a list of conditions, and each is [column, operator, value], as in "
            '[["day", ">=", "2024-01-01"]]'
        )
    return condition


def _check_condition(condition: list[JsonValue]) -> list[JsonValue]:
    column, operator, value = (*condition, None)[:3]
    if not isinstance(column, str) or not column:
        raise ValueError("A condition starts with the name of a column")
    if operator not in OPERATORS:
        raise ValueError(f"The operator for {column!r} must be one of: {', '.join(OPERATORS)}")
    if operator in ("is null", "is not null"):
        if value is not None:
            raise ValueError(f"{operator!r} takes no value: write [{column!r}, {operator!r}]")
        return condition
    if operator in ("in", "not in") and not (isinstance(value, list) and value):
        raise ValueError(f"{operator!r} needs a list of one or more values for {column!r}")
    values = value if operator in ("in", "not in") and isinstance(value, list) else [value]
    if len(values) > MAX_LIST_LENGTH:
        raise ValueError(f"{operator!r} takes at most {MAX_LIST_LENGTH:,} values")
    for item in values:
        _check_value(column, item)
    return condition


def _check_value(column: str, value: JsonValue) -> None:
    if value is None or value == "":
        raise ValueError(f"To test {column!r} for a missing value, use 'is null' or 'is not null'")
    if isinstance(value, list | dict):
        raise ValueError(
            f"A value for {column!r} is text, a number, true or false. A list needs 'in'"
        )
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"A number for {column!r} must be finite. NaN counts as null")
    if isinstance(value, int) and abs(value) >= 10**38:
        raise ValueError(f"A whole number for {column!r} can have at most 38 digits")
    if any(isinstance(text, str) and "\0" in text for text in (column, value)):
        raise ValueError("Text cannot hold a NUL character")


def _number_as_text(version: Any) -> Any:
    return str(version) if type(version) is int else version


def _keep_local_data(uri: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """Leave a path or a table for the client to upload. Validation would keep only its text."""
    return uri if isinstance(uri, LocalData) else handler(uri)


SourceUri = Annotated[Uri, WrapValidator(_keep_local_data)]
Where = Annotated[
    list[
        Annotated[list[JsonValue], BeforeValidator(_require_list), AfterValidator(_check_condition)]
    ],
    Field(max_length=MAX_CONDITIONS),
]
Version = Annotated[
    str, StringConstraints(pattern=r"^-?[0-9]{1,19}$"), BeforeValidator(_number_as_text)
]


class SourceSpec(Spec):
    """A URI, with the version, the sheet and the rows to read from it."""

    uri: SourceUri
    """An upload, or a file, folder, glob, Delta table or Iceberg table within the data roots."""
    version: Version | None = omitted_while(None)
    """A Delta table's version, or an Iceberg table's snapshot id. By default the newest."""
    where: Where = omitted_while([])
    """The conditions that a row must all meet, each as `[column, operator, value]`.

    The operators are `==`, `!=`, `<`, `<=`, `>`, `>=`, `in`, `not in`, `is null` and `is not null`.
    The last two take no value. A missing value meets no condition other than `is null`.
    """
    sheet: Annotated[Text, StringConstraints(min_length=1)] | None = omitted_while(None)
    """The name of an Excel workbook's sheet. By default its only visible sheet."""

    def conditions(self) -> list[Condition]:
        """Return the conditions of `where`, each with its values as a list."""
        conditions = []
        for column, operator, *rest in self.where:
            value = rest[0] if rest else None
            values = value if isinstance(value, list) else [] if value is None else [value]
            conditions.append(
                Condition(str(column), cast(Operator, operator), cast(list[Scalar], values))
            )
        return conditions


def _parse_object(value: Any) -> Any:
    return SourceSpec.model_validate(value) if isinstance(value, dict) else value


_OBJECTS_IN_LIST: TypeAdapter[list[Any]] = TypeAdapter(
    list[Annotated[Any, BeforeValidator(_parse_object)]]
)


def _parse_objects(value: Any) -> Any:
    """Parse each source object before the union does, so that an error names the object's field."""
    if isinstance(value, list):
        return _OBJECTS_IN_LIST.validate_python(value)
    return _parse_object(value)


Sources = Annotated[
    SourceUri
    | SourceSpec
    | Annotated[list[SourceUri | SourceSpec], Field(min_length=1, max_length=MAX_LIST_LENGTH)],
    expecting(
        "a URI with no credentials in it, an object with a uri, or a list of up to "
        f"{MAX_LIST_LENGTH:,}"
    ),
    BeforeValidator(_parse_objects),
]
