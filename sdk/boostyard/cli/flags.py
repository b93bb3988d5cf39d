"""Rewords the service's warnings and errors, which name a spec's fields, to name flags."""

from __future__ import annotations

import json
import re
import typing
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boostyard.errors import BoostyardError

if TYPE_CHECKING:
    from pydantic import BaseModel

QUOTED = r"""(?<!\w)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
"""Matches text as `repr` quotes it. An apostrophe, as in "the model's", opens no quotation."""
VALUE = rf"{QUOTED}|\[[-+\d.e, ]+\]|-?\d+(?:\.\d+)?(?![\w%]|,\d)|true\b|false\b"
MENTION = rf"""
    (?:\b(?P<verb>[Ss]et)\ )?
    (?<![\w./\\=-]) (?P<field>[a-z_]+(?:\.\w+)*) (?![\w/\\=-]|\.\w)
    (?:\ to\ (?P<value>{VALUE}))?
"""
"""Matches what may be a field, as in "set data.gap to '7d'", but no part of a path or a URI."""
SUBJECT_OF = re.compile(r":| (is|has|needs|goes|cannot|disagrees)\b")
"""Matches what follows a field that a sentence is about, rather than one that it says to set."""
ADVICE = ("Check ", "leave out ")
"""What precedes a field of one word, such as `slices`, that a message says to change."""


class Wording:
    """Rewords messages for one command. Users' own text, such as a column's name, is never changed.

    `flags` gives the flag or argument for each field of `spec` that has one, such as
    `{"data.label": "--label"}`. Any other field of `spec` is named with `--set`. `request` is the
    spec that the command built, in which each file to upload is a `Path`.

    If a sweep holds that spec as its `train`, `sweep_fields` are the sweep's own fields. A message
    may then name a field of `spec` with or without the prefix `train.`.
    """

    def __init__(
        self,
        spec: type[BaseModel],
        flags: Mapping[str, str],
        request: Mapping[str, Any],
        sweep_fields: Collection[str] = (),
    ) -> None:
        self._fields = {*_fields_of(spec), *sweep_fields}
        self._prefix = "train." if sweep_fields else ""
        # A message may leave out a field's section, as in "Give a fold or validation_fraction".
        short = {field.rpartition(".")[2]: flag for field, flag in flags.items() if "_" in field}
        self._flags = {name: flag for name, flag in short.items() if "_" in name} | dict(flags)
        # Messages do not quote the names of files, and a file may well be called `data.train`.
        names = sorted(set(_file_names(request)), key=len, reverse=True)
        files = "".join(rf"|(?<![\w.]){re.escape(name)}(?!\.?\w)" for name in names if name)
        self._pattern = re.compile(f"(?P<kept>{QUOTED}{files})|(?x:{MENTION})")
        self._files = set(names)

    def reword(self, message: str) -> str:
        """Return `message` with each field replaced by the way to give it on the command line."""
        return self._pattern.sub(self._replacement, message)

    @contextmanager
    def in_errors(self) -> Iterator[None]:
        """Reword any `BoostyardError` that the block raises."""
        try:
            yield
        except BoostyardError as error:
            raise BoostyardError(error.code, self.reword(error.message)) from error

    def _replacement(self, match: re.Match[str]) -> str:
        if match["kept"] or match["field"] in self._files:
            return match[0]
        field = re.sub(r"(\.\d+)+$", "", match["field"])
        rest = match.string[match.end() :]
        # A field such as `threshold` is also a word, unless a problem or advice is about it.
        starts_sentence = match.string[: match.start()][-2:] in ("", ". ", ": ", "? ")
        is_heading = starts_sentence and rest.startswith(":")
        is_advised = match.string[: match.start()].endswith(ADVICE) or (
            match["verb"] and (match["value"] or rest.startswith(" again"))
        )
        if field.isalpha() and not (is_heading or is_advised):
            return match[0]
        field = field.removeprefix(self._prefix)
        value = match["value"] if match["verb"] else None
        if field in self._flags:
            option = _with_value(self._flags[field], value)
        else:
            if "params" in self._fields and field.startswith("params."):
                option = f"-p {field.removeprefix('params.')}"
            elif field in self._fields:
                option = f"--set {field}"
            else:
                return match[0].removeprefix(self._prefix) if is_heading else match[0]
            if value:
                option += f"='{value}'" if value.startswith("[") else f"={value}"
            elif not SUBJECT_OF.match(rest):
                option += "=…"
        if verb := match["verb"]:
            # "Set --label to the column" still reads well, whereas "Set --set" does not.
            is_kept = field in self._flags and not value and rest.startswith(" to ")
            return f"{verb if is_kept else {'Set': 'Use', 'set': 'use'}[verb]} {option}"
        return f"{option} to {match['value']}" if match["value"] else option


def _with_value(flag: str, value: str | None) -> str:
    """Return a flag as it is typed to give `value`: once for each number, if that is a list."""
    if value in (None, "true"):
        return flag
    with suppress(ValueError):
        if isinstance(numbers := json.loads(value or ""), list):
            return " ".join(f"{flag} {number}" for number in numbers)
    return f"{flag} {value}"


def _fields_of(spec: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """Yield the dotted name of each field that holds a value, rather than more fields."""
    for name, field in spec.model_fields.items():
        types: Sequence[Any] = typing.get_args(field.annotation) or [field.annotation]
        if section := next((each for each in types if hasattr(each, "model_fields")), None):
            yield from _fields_of(section, f"{prefix}{name}.")
        else:
            yield prefix + name


def _file_names(value: Any) -> Iterator[str]:
    """Yield each way in which a message may name the local files in a request."""
    if isinstance(value, Path):
        yield from (value.name, str(value))
    elif isinstance(value, Mapping | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _file_names(each)
