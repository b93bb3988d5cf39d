"""Suggest the name that was probably meant."""

import difflib
from collections.abc import Iterable

MOST_NAMES_LISTED = 12


def nearest(wrong: str, names: Iterable[str]) -> str | None:
    by_folded = {name.casefold(): name for name in names}
    close = difflib.get_close_matches(wrong.casefold(), by_folded, n=1)
    return by_folded[close[0]] if close else None


def suggest(wrong: str, names: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of `names`, or else lists some of them."""
    choices = list(names)
    if meant := nearest(wrong, choices):
        return f"Did you mean {meant!r}?"
    return f"Choose from {listing(choices)}." if choices else "There are none to choose from."


def listing(values: Iterable[object]) -> str:
    """Quote the first few values, and count the rest."""
    quoted = [repr(value) for value in values]
    shown = ", ".join(quoted[:MOST_NAMES_LISTED])
    hidden = len(quoted) - MOST_NAMES_LISTED
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """A name or a log line is a user's text, and must not steer the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
