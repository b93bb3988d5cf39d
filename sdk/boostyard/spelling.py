"""Suggest the name that was probably meant."""

import difflib
from collections.abc import Iterable

MOST_NAMES_LISTED = 12


def suggest(wrong: str, names: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of `names`, or else lists some of them."""
    by_folded = {name.casefold(): name for name in names}
    nearest = difflib.get_close_matches(wrong.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    if not by_folded:
        return "There are none to choose from."
    return f"Choose from {listing(by_folded.values())}."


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
