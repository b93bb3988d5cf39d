"""Building the page's elements.

A string always becomes text, which ElementTree escapes, so a user's names are never read as HTML.
"""

import json
from collections.abc import Iterable, Sequence
from typing import TypeAlias
from xml.etree.ElementTree import Element

from pydantic import JsonValue

Content: TypeAlias = "Element | str | Iterable[Content] | None"

ROWS_SHOWN = 20
"""How many rows of a long table are shown before the reader opens the rest."""


def element(tag: str, *content: Content, **attributes: str | float) -> Element:
    """Create an element. `class_` and `stroke_width` stand for `class` and `stroke-width`."""
    created = Element(tag)
    for key, value in attributes.items():
        text = value if isinstance(value, str) else f"{round(value, 1):g}"
        created.set(key.rstrip("_").replace("_", "-"), text)
    _append(created, content)
    return created


def _append(parent: Element, content: Content) -> None:
    if isinstance(content, Element):
        parent.append(content)
    elif isinstance(content, str):
        if len(parent):
            parent[-1].tail = (parent[-1].tail or "") + content
        else:
            parent.text = (parent.text or "") + content
    elif content is not None:
        for part in content:
            _append(parent, part)


def name(value: JsonValue) -> Element:
    """Show a user's name or value. `bdi` keeps right-to-left text from reordering its sentence."""
    if value is None or value == "":
        return element("em", "no value" if value is None else "empty text", class_="quiet")
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return element("bdi", text)


def section(title: str, *content: Content) -> Element:
    return element("section", element("h2", title), content, aria_label=title)


def explanation(*content: Content) -> Element:
    return element("p", content, class_="quiet")


def table(headings: Sequence[Content], rows: Iterable[Sequence[Content]], kinds: str) -> Element:
    """Create a table whose first cell names each row.

    `kinds` has a word for each column, which is its CSS class: `text`, `number` or `plot`.
    """
    classes = kinds.split()

    def row(cells: Sequence[Content], scope: str) -> Element:
        created = element("tr")
        for index, (cell, kind) in enumerate(zip(cells, classes, strict=True)):
            is_heading = scope == "col" or index == 0
            created.append(
                element("th", cell, scope=scope, class_=kind)
                if is_heading
                else element("td", cell, class_=kind)
            )
        return created

    head = element("thead", row(headings, "col"))
    body = element("tbody", (row(cells, "row") for cells in rows))
    return element("div", element("table", head, body), class_="scroller")


def long_table(
    headings: Sequence[Content], rows: Sequence[Sequence[Content]], kinds: str
) -> list[Element]:
    """Create a table of the first rows, and one of the rest that the reader can open."""
    if len(rows) <= ROWS_SHOWN + 5:  # Folding away only a few rows would save no room.
        return [table(headings, rows, kinds)]
    summary = element("summary", f"The other {len(rows) - ROWS_SHOWN:,}")
    rest = element("details", summary, table(headings, rows[ROWS_SHOWN:], kinds))
    return [table(headings, rows[:ROWS_SHOWN], kinds), rest]
