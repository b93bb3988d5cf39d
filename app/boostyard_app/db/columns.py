"""The column types and table options that the modules of tables share."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import JSON, BigInteger, DateTime, Dialect, Enum, Integer, TypeDecorator
from sqlalchemy.orm import Mapped, mapped_column


class UtcTime(TypeDecorator[datetime]):
    """A timestamp that is always stored and returned in UTC.

    SQLite drops a time zone without converting the time, so the conversion is done here.
    """

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


class TypedJson(TypeDecorator[Any]):
    """A value of a pydantic type, stored as JSON and validated when it is read.

    The column is not JSONB, because JSONB reorders keys and refuses NUL characters.
    """

    impl = JSON(none_as_null=True)
    cache_ok = True

    def __init__(self, shape: Any) -> None:
        super().__init__()
        self.shape = shape
        self._adapter = TypeAdapter(shape)

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.dump_python(value, mode="json")

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.validate_python(value)


def text_enum(enum_type: type[StrEnum]) -> Enum:
    """Return a column type that stores the enum's values, not its member names, as text."""
    return Enum(
        enum_type,
        native_enum=False,
        length=32,
        values_callable=lambda members: list(map(str, members)),
    )


def serial_key() -> Mapped[int]:
    """Return an auto-incrementing primary key. SQLite auto-increments only the type INTEGER."""
    return mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


# By default SQLite may give a deleted row's id to a new row. A delayed message about the deleted
# row would then be applied to the new row.
NEVER_REUSE_IDS = {"sqlite_autoincrement": True}
