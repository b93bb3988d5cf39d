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
class PageRequest:
    limit: int
    cursor: str | None


def page(
    session: Session,
    query: Select[Any],
    key: InstrumentedAttribute[int],
    page_request: PageRequest,
    view: Callable[[Any], Item],
    *,
    newest_first: bool = False,
) -> Page[Item]:
    rows = session.scalars(limit_to_page(query, key, page_request, newest_first=newest_first)).all()
    shown, next_cursor = split_page(rows, key, page_request)
    return Page(items=[view(row) for row in shown], next_cursor=next_cursor)


def limit_to_page(
    query: Select[*Columns],
    key: InstrumentedAttribute[int],
    page_request: PageRequest,
    *,
    newest_first: bool,
) -> Select[*Columns]:
    """The page's rows, and one more if there is another page."""
    if page_request.cursor is not None:
        query = query.where(
            key < int(page_request.cursor) if newest_first else key > int(page_request.cursor)
        )
    return query.order_by(key.desc() if newest_first else key).limit(page_request.limit + 1)


def split_page(
    rows: Sequence[Item], key: InstrumentedAttribute[int], page_request: PageRequest
) -> tuple[Sequence[Item], str | None]:
    """The rows to show, and the next page's cursor."""
    shown = rows[: page_request.limit]
    return shown, str(getattr(shown[-1], key.key)) if len(rows) > len(shown) else None
