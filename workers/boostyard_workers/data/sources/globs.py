"""Matches paths against a glob. Both are given as segments, and `**` is any number of folders."""

import fnmatch
import re
from collections.abc import Sequence

from boostyard_app.common.locations import Location

WILDCARD = re.compile(r"[*?\[]")
EVERYTHING = ("**",)


def split(location: Location) -> tuple[Location, Sequence[str]]:
    """Split a glob into the folder before its first wildcard, and the remaining path segments."""
    segments = location.path.split("/")
    first_wildcard = next(
        (index for index, segment in enumerate(segments) if WILDCARD.search(segment)), len(segments)
    )
    return (
        location.at("/".join(segments[:first_wildcard]) or "/"),
        segments[first_wildcard:],
    )


def matches(segments: Sequence[str], pattern: Sequence[str]) -> bool:
    """Return whether `pattern` matches the path, or a folder that contains it."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(matches(segments[skip:], pattern[1:]) for skip in range(len(segments)))
    if not segments or not fnmatch.fnmatchcase(segments[0], pattern[0]):
        return False
    return matches(segments[1:], pattern[1:])


def within(folder_name: str, pattern: Sequence[str]) -> Sequence[str] | None:
    """Return a pattern that covers every match inside a folder, or None if there can be none."""
    if pattern[0] == "**":
        return EVERYTHING
    return (pattern[1:] or EVERYTHING) if fnmatch.fnmatchcase(folder_name, pattern[0]) else None
