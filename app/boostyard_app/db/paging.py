"""Keyset paging: a page stays right while rows come and go."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, TypeVarTuple

from sqlalchemy import Select
from sqlalchemy.orm import InstrumentedAttribute, Session

from boostyard.views import Page

Item = TypeVar("Item")
Columns = TypeVarTuple("Columns")


@dataclass(frozen=True)
class Window:
    limit: int
    cursor: str | None


def page(
    session: Session,
    query: Select[Any],
    key: InstrumentedAttribute[int],
    window: Window,
    view: Callable[[Any], Item],
    *,
    newest_first: bool = False,
) -> Page[Item]:
    rows = session.scalars(within(query, key, window, newest_first=newest_first)).all()
    shown, next_cursor = cut(rows, key, window)
    return Page(items=[view(row) for row in shown], next_cursor=next_cursor)


def within(
    query: Select[*Columns], key: InstrumentedAttribute[int], window: Window, *, newest_first: bool
) -> Select[*Columns]:
    """The page's rows, and one more if there is another page."""
    if window.cursor is not None:
        query = query.where(key < int(window.cursor) if newest_first else key > int(window.cursor))
    return query.order_by(key.desc() if newest_first else key).limit(window.limit + 1)


def cut(
    rows: Sequence[Item], key: InstrumentedAttribute[int], window: Window
) -> tuple[Sequence[Item], str | None]:
    """The rows to show, and the next page's cursor."""
    shown = rows[: window.limit]
    return shown, str(getattr(shown[-1], key.key)) if len(rows) > len(shown) else None
