"""Keyset paging: a page stays right while rows come and go."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Select
from sqlalchemy.orm import InstrumentedAttribute, Session

from boostyard.views import Page

Item = TypeVar("Item")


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
    if window.cursor is not None:
        query = query.where(key < int(window.cursor) if newest_first else key > int(window.cursor))
    query = query.order_by(key.desc() if newest_first else key).limit(window.limit + 1)
    rows = session.scalars(query).all()
    shown = rows[: window.limit]
    next_cursor = str(getattr(shown[-1], key.key)) if len(rows) > len(shown) else None
    return Page(items=[view(row) for row in shown], next_cursor=next_cursor)
