r"""Rewrites escaped quotes, such as Spark's `\"`, as the doubled quotes of RFC 4180.

The rest of the CSV code then has only one way of quoting to deal with. DuckDB's own `escape` option
is not used, because it drops a backslash that precedes any other character, as in `"C:\data"`.
"""

import re
from collections.abc import Callable, Iterable, Iterator

BACKSLASH = "\\"
DETECTED_DELIMITERS = ",;|\t"


def needs_backslash(lines: Callable[[], Iterable[str]], delimiter: str | None) -> bool:
    r"""Return whether the quotes in `lines()` pair up only if a backslash escapes a quote.

    So a cell that merely ends in a backslash, such as `"C:\data\"`, is not taken for an escape.
    """
    return _quotes_pair_up(lines(), delimiter, BACKSLASH) and not _quotes_pair_up(
        lines(), delimiter, '"'
    )


def with_doubled_quotes(lines: Iterable[str], delimiter: str | None, escape: str) -> Iterator[str]:
    """Yield each line, with the escapes in its quoted cells rewritten."""
    cell = re.compile(f'({_opening(delimiter)}{_content(escape)})("?)', re.DOTALL)
    escaped = re.compile(f'{re.escape(escape)}(["{re.escape(escape)}])')
    is_open = False

    def rewrite(match: re.Match[str]) -> str:
        nonlocal is_open
        is_open = not match[2]
        if escape not in match[1]:
            return match[0]
        return escaped.sub(lambda found: found[1].replace('"', '""'), match[1]) + match[2]

    for line in lines:
        if is_open:
            # A line that continues a quoted cell is read like one that opens a quoted cell.
            yield cell.sub(rewrite, '"' + line)[1:]
        else:
            yield cell.sub(rewrite, line) if '"' in line else line


def _quotes_pair_up(lines: Iterable[str], delimiter: str | None, escape: str) -> bool:
    """Return whether every quote opens a cell, closes a cell, or is escaped inside a cell."""
    open_cell = _opening(delimiter) + _content(escape)
    closing = rf'"(?= *(?:[{_delimiters(delimiter)}\n]|\Z))'
    valid_line = re.compile(f'(?:[^"]++|{open_cell}{closing})*+({open_cell})?', re.DOTALL)
    is_open = False
    for line in lines:
        if '"' in line:
            match = valid_line.fullmatch('"' * is_open + line)
            if match is None:
                return False
            is_open = match[1] is not None
    return not is_open


def _delimiters(delimiter: str | None) -> str:
    return re.escape(delimiter or DETECTED_DELIMITERS)


def _opening(delimiter: str | None) -> str:
    """Return a regular expression for a quote that opens a cell."""
    return f'(?<![^{_delimiters(delimiter)} ])"'


def _content(escape: str) -> str:
    """Return a regular expression for the text between a cell's quotes."""
    if escape == '"':
        return '(?:[^"]++|"")*+'
    return f'(?:[^"{re.escape(escape)}]++|{re.escape(escape)}.?|"")*+'
