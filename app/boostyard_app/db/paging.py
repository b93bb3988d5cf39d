"""Keyset pagination, which neither skips nor repeats rows when other rows are added or deleted.

Rows are ordered by a unique integer column, the key. A cursor is the key of a page's last row.
"""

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
    """Run `query` for one page, ordered by `key`, and convert each row with `view`."""
    rows = session.scalars(limit_to_page(query, key, page_request, newest_first=newest_first)).all()
    page_rows, next_cursor = split_page(rows, key, page_request)
    return Page(items=[view(row) for row in page_rows], next_cursor=next_cursor)


def limit_to_page(
    query: Select[*Columns],
    key: InstrumentedAttribute[int],
    page_request: PageRequest,
    *,
    newest_first: bool,
) -> Select[*Columns]:
    """Restrict `query` to the page's rows plus one, which shows whether another page follows."""
    if page_request.cursor is not None:
        query = query.where(
            key < int(page_request.cursor) if newest_first else key > int(page_request.cursor)
        )
    return query.order_by(key.desc() if newest_first else key).limit(page_request.limit + 1)


def split_page(
    rows: Sequence[Item], key: InstrumentedAttribute[int], page_request: PageRequest
) -> tuple[Sequence[Item], str | None]:
    """Split the result of `limit_to_page` into the page's rows and the next page's cursor."""
    page_rows = rows[: page_request.limit]
    return page_rows, str(getattr(page_rows[-1], key.key)) if len(rows) > len(page_rows) else None
