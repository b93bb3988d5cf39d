"""Building the page's elements.

A string always becomes text, which ElementTree escapes, so a user's names are never read as HTML.
"""

import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias
from xml.etree.ElementTree import Element

from pydantic import JsonValue

from boostyard.report_text import value_text
from boostyard.spelling import printable

Content: TypeAlias = "Element | str | Iterable[Content] | None"

ROWS_SHOWN = 20
"""How many rows of a long table are shown before the reader opens the rest."""
MOST_ROWS_PRINTED = 200
"""A longer table is printed as it stands on the screen, so that it does not fill 100 sheets."""
MOST_NAME_CHARACTERS = 120
UNSHOWABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Matches characters that a browser would drop or obey, or that UTF-8 cannot hold."""


def element(tag: str, *content: Content, **attributes: str | float) -> Element:
    """Create an element. `class_` and `stroke_width` stand for `class` and `stroke-width`."""
    created = Element(tag)
    for key, value in attributes.items():
        text = _showable(value) if isinstance(value, str) else f"{round(value, 1):g}"
        created.set(key.rstrip("_").replace("_", "-"), text)
    _append(created, content)
    return created


def _showable(text: str) -> str:
    return UNSHOWABLE.sub(lambda found: printable(found[0]), text)


def _append(parent: Element, content: Content) -> None:
    if isinstance(content, Element):
        parent.append(content)
    elif isinstance(content, str):
        if len(parent):
            parent[-1].tail = (parent[-1].tail or "") + _showable(content)
        else:
            parent.text = (parent.text or "") + _showable(content)
    elif content is not None:
        for part in content:
            _append(parent, part)


def name(value: JsonValue) -> Element:
    """Show a user's name or value. `bdi` keeps right-to-left text from reordering its sentence."""
    if value is None or value == "":
        return element("em", "no value" if value is None else "empty text", class_="quiet")
    text = value_text(value)
    if text.isspace():
        return element("bdi", f'"{text}"')
    if len(text) <= MOST_NAME_CHARACTERS:
        return element("bdi", text)
    # The end is kept, because long names often differ only there.
    half = MOST_NAME_CHARACTERS // 2
    return element("bdi", text[:half], "\N{HORIZONTAL ELLIPSIS}", text[-half:], title=text)


def section(title: str, *content: Content) -> Element:
    return element("section", element("h2", title), content, aria_label=title)


def explanation(*content: Content) -> Element:
    return element("p", content, class_="quiet")


def table(headings: Sequence[Content], rows: Iterable[Sequence[Content]], kinds: str) -> Element:
    """Create a table whose first cell names each row.

    `kinds` has a word for each column, which is its CSS class: `text` (which wraps), `word`,
    `number` or `plot`.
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
    if len(rows) <= MOST_ROWS_PRINTED:
        rest.set("class", "printed")
    return [table(headings, rows[:ROWS_SHOWN], kinds), rest]
