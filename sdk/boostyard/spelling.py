"""Text helpers for messages: "Did you mean" suggestions, lists, plurals and escaping."""

import difflib
from collections.abc import Iterable

MOST_NAMES_LISTED = 12


def nearest(wrong: str, names: Iterable[str]) -> str | None:
    """Return the name most similar to `wrong`, ignoring case, or None if no name is close."""
    by_folded = {name.casefold(): name for name in names}
    close = difflib.get_close_matches(wrong.casefold(), by_folded, n=1)
    return by_folded[close[0]] if close else None


def suggest(wrong: str, names: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest of `names`, or else lists some of them."""
    choices = list(names)
    if meant := nearest(wrong, choices):
        return f"Did you mean {meant!r}?"
    return f"Choose from {listing(choices)}." if choices else "There are none to choose from."


def listing(values: Iterable[object]) -> str:
    """Return the first few values, quoted, followed by a count of the rest."""
    quoted = [repr(value) for value in values]
    shown = ", ".join(quoted[:MOST_NAMES_LISTED])
    hidden = len(quoted) - MOST_NAMES_LISTED
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown


def joined(words: Iterable[object]) -> str:
    """Return one or more words as a sentence lists them, such as "a, b and c"."""
    *others, last = map(str, words)
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Return `text` with its unprintable characters escaped.

    Names and log lines come from users, and control characters in them could otherwise manipulate
    the terminal.
    """
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
