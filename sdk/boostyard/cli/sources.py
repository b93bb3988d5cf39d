"""The options that choose a job's rows, and the lines that report which rows it read."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from boostyard.cli import common
from boostyard.spelling import counted

if TYPE_CHECKING:
    from pydantic import BaseModel

    from boostyard.views import EvaluateResult, InspectResult, PredictResult, TrainResult

MAX_VERSIONS_SHOWN = 10
CONDITION = re.compile(
    r"""\s*(?P<column>"(?:[^"\\]|\\.)*"|[^\s"'=!<>][^"=!<>]*?)
    (?: \s*(?P<comparison>==|!=|<=|>=|<|>)\s*(?P<value>\S.*?)
      | \s+(?P<membership>in|not\s+in)\s*(?P<values>\[.*\])
      | \s+(?P<test>is\s+(?:not\s+)?null)
    )\s*""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
NEEDS_QUOTES = re.compile(r"""["=<>\[\]&|]|^'|\s(and|or)\s""", re.IGNORECASE)
"""Matches a bare value that is more likely to be a mistake, such as a second condition."""
JOINS_CONDITIONS = re.compile(r"(\snull|\])\s+(and|or)\s", re.IGNORECASE)
"""Matches a column's name that is really a first condition and the start of a second."""

Where = Annotated[
    list[str] | None,
    typer.Option(
        metavar="'COLUMN OPERATOR VALUE'",
        help="Take only the rows of DATA that meet a condition, such as 'day >= 2024-01-01', "
        """'country in ["DE", "FR"]' or 'age is not null'. Repeat it for more.""",
    ),
]
Sheet = Annotated[str | None, typer.Option(help="The sheet to read, if DATA is an Excel workbook.")]
TableVersion = Annotated[
    str | None, typer.Option(help="The Delta version or Iceberg snapshot id of DATA.")
]
Missing = Annotated[
    list[float] | None,
    typer.Option(help="A number that means a missing value, such as -999. Repeat it for more."),
]


def parse_condition(text: str) -> list[Any]:
    """Turn the text of one `--where` into a condition. A value is JSON, or else bare text."""
    match = CONDITION.fullmatch(text)
    if match is None:
        raise _bad_condition(
            text,
            "Write a column, then ==, !=, <, <=, > or >= and a value, or in or not in and a "
            'list such as ["DE", "FR"], or is null or is not null.',
        )
    if JOINS_CONDITIONS.search(match["column"]) and match["column"][0] != '"':
        raise _bad_condition(text, "Give each condition its own --where.")
    operator = " ".join((match["comparison"] or match["membership"] or match["test"]).split())
    try:
        column = json.loads(match["column"]) if match["column"][0] == '"' else match["column"]
        values = [json.loads(match["values"])] if match["values"] else []
    except ValueError:
        advice = 'Write text in quotes as JSON does, as in: country in ["DE", "FR"]'
        raise _bad_condition(text, advice) from None
    if match["value"]:
        try:
            values = [json.loads(match["value"])]
        except ValueError:
            if NEEDS_QUOTES.search(match["value"]):
                advice = "Give each condition its own --where, and put such text in double quotes."
                raise _bad_condition(text, advice) from None
            values = [match["value"]]
    return [column, operator.lower(), *values]


def _bad_condition(text: str, advice: str) -> typer.BadParameter:
    return typer.BadParameter(f"{text!r} is not one condition. {advice}", param_hint="--where")


def add_source(
    request: dict[str, Any],
    field: str,
    data: str,
    where: list[str] | None = None,
    sheet: str | None = None,
    version: str | None = None,
) -> None:
    """Set the source `field` of `request`, keeping any of its fields that `--set` has given."""
    conditions = [parse_condition(text) for text in where] if where else None
    uri = data if "://" in data else Path(data)
    fields = {"uri": uri, "where": conditions, "sheet": sheet, "version": version}
    for name, value in fields.items():
        if value is not None:
            add_field(request, f"{field}.{name}", value)
    section, name = _section_of(request, field)
    if list(section[name]) == ["uri"]:  # Version 0.1.0 of the service takes no objects.
        section[name] = uri


def add_field(request: dict[str, Any], field: str, value: Any) -> None:
    """Set a field from an argument or option, or raise a usage error if `--set` has given it."""
    section, name = _section_of(request, field)
    if name in section:
        raise _given_twice(field)
    section[name] = value


def _section_of(request: dict[str, Any], field: str) -> tuple[dict[str, Any], str]:
    """Return the dict that holds the dotted `field`, and the field's name within it."""
    *parents, name = field.split(".")
    section = request
    for depth, parent in enumerate(parents, 1):
        section = section.setdefault(parent, {})
        if not isinstance(section, dict):
            raise _given_twice(".".join(parents[:depth]))
    return section, name


def _given_twice(field: str) -> typer.BadParameter:
    message = f"{field} is also given by an argument or an option. Give it once."
    return typer.BadParameter(message, param_hint="--set")


def model_from(argument: str) -> str | Path:
    """Return a model argument as a path to upload, unless it is a URI or a job's id."""
    is_file = "://" not in argument and (Path(argument).is_file() or argument[:4] != "job_")
    return Path(argument) if is_file else argument


def check(kind: type[BaseModel], request: dict[str, Any], *model_fields: str) -> None:
    """Validate `request` before it is submitted, so that no mistake waits for a long upload."""
    common.checked(kind, with_model_uris(request, *model_fields))


def with_model_uris(request: dict[str, Any], *model_fields: str) -> dict[str, Any]:
    """Return `request` with a URI for each model file, because a spec takes no model's path."""
    return request | {
        field: model.absolute().as_uri()
        for field in model_fields
        if isinstance(model := request.get(field), Path)
    }


def describe(result: TrainResult | PredictResult | EvaluateResult | InspectResult) -> list[str]:
    """Return a line for each table's version, and for each set from which `where` left rows out."""
    lines = []
    for name, sources in result.sources.items():
        tables = [source for source in sources if source.version is not None]
        lines += [
            f"{name}: version {table.version} of {table.uri}"
            for table in tables[:MAX_VERSIONS_SHOWN]
        ]
        if len(tables) > MAX_VERSIONS_SHOWN:
            lines.append(f"{name}: {len(tables) - MAX_VERSIONS_SHOWN:,} more tables")
    for name, left_out in result.left_out.items():
        line = f"{name}: where left out {counted(left_out.rows, 'row')}"
        if left_out.uncounted_files:
            line += f", and {counted(left_out.uncounted_files, 'file')} that it did not open"
        lines.append(line)
    return lines


def with_local_files(request: dict[str, Any]) -> dict[str, Any]:
    """Return the spec to submit, in which each path of an existing file is an upload."""
    from boostyard import submitting  # It loads the specs, which would slow down --help.

    return submitting.with_text_as_paths(request)
