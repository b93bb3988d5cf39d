"""Inserting rows into several tables at once, without the ORM's unit of work.

A session's flush sends one statement for each table, and spends longer on its own bookkeeping than
on the statements. That would be most of the cost of submitting a job.
"""

import functools
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Insert, bindparam, insert
from sqlalchemy.orm import Session

from boostyard_app.db.database import on_sqlite
from boostyard_app.db.tables import Base

MAX_ROWS_IN_A_STATEMENT = 16

Shape = tuple[str, tuple[str, ...]]
"""The name of a row's table, and the names of the columns that the row has values for."""


def insert_all(session: Session, rows: Sequence[Base]) -> None:
    """Insert new rows, each of which may refer to those before it.

    The rows get their columns' defaults, but not their generated keys. They do not join the
    session, so a later change to one of them is not stored.
    """
    # SQLite cannot write to several tables in one statement, but has no round trips to save either.
    count = 1 if on_sqlite(session) else MAX_ROWS_IN_A_STATEMENT
    for start in range(0, len(rows), count):
        shapes: list[Shape] = []
        parameters: dict[str, Any] = {}
        for number, row in enumerate(rows[start : start + count]):
            values = _values_of(row)
            shapes.append((row.__tablename__, tuple(values)))
            parameters |= {f"{name}_{number}": value for name, value in values.items()}
        session.connection().execute(_statement(tuple(shapes)), parameters)


def _values_of(row: Base) -> dict[str, Any]:
    """Fill in the row's defaults, and return its values that are not null, by column name."""
    values = {}
    for attribute, name, default in _columns_of(type(row)):
        value = vars(row).get(attribute)
        if value is None and default is not None:
            value = default.arg(None) if default.is_callable else default.arg
            setattr(row, attribute, value)
        if value is not None:
            values[name] = value
    return values


@functools.cache
def _columns_of(table: type[Base]) -> list[tuple[str, str, Any]]:
    columns = table.__mapper__.columns.items()
    return [(attribute, column.name, column.default) for attribute, column in columns]


@functools.lru_cache(maxsize=256)
def _statement(shapes: tuple[Shape, ...]) -> Insert:
    """Return an INSERT of the last row, whose WITH clause inserts the others."""
    *earlier, last = (
        insert(Base.metadata.tables[table])
        .values({name: bindparam(f"{name}_{number}") for name in names})
        .inline()
        for number, (table, names) in enumerate(shapes)
    )
    return last.add_cte(*(statement.cte() for statement in earlier))
