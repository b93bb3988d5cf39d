"""What the client's commands share."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from pydantic import BaseModel, ValidationError

from boostyard.client import Client
from boostyard.errors import BoostyardError
from boostyard.views import Scores

Checked = TypeVar("Checked", bound=BaseModel)
JobId = Annotated[str, typer.Argument(metavar="JOB")]
Url = Annotated[str | None, typer.Option(help="The service.", show_default="BOOSTYARD_URL")]
Ranks = Annotated[int | None, typer.Option(help="How many processes work.", show_default="auto")]
Fields = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="FIELD=VALUE", help="Any other field, such as data.csv.decimal=,"
    ),
]


def check_folder_of(output: Path) -> None:
    if not output.parent.is_dir():
        raise typer.BadParameter(f"There is no folder {output.parent}.", param_hint="--output")


def assign(request: dict[str, Any], pairs: list[str]) -> None:
    """Apply `a.b=value` pairs. A value is JSON where it parses as JSON, and otherwise text."""
    seen = set()
    for pair in pairs:
        field, equals, text = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"{pair!r} needs a value, as in {pair}=VALUE.")
        if field in seen:
            raise typer.BadParameter(f'{field} is given twice. A list is written ["a", "b"].')
        seen.add(field)
        *parents, name = field.split(".")
        section = request
        for parent in parents:
            section = section.setdefault(parent, {})
            if not isinstance(section, dict):
                raise typer.BadParameter(f"{parent} has no fields, so {field} cannot be set.")
        section[name] = text
        with suppress(ValueError):
            section[name] = json.loads(text)


def checked(kind: type[Checked], request: dict[str, Any]) -> Checked:
    try:
        return kind.model_validate(request)
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
        raise BoostyardError("invalid_spec", " ".join(problems)) from None


def uri_of(client: Client, source: str) -> str:
    return source if "://" in source else client.upload(source).uri


def printable(text: str) -> str:
    """A name or a log line is a user's text, and must not steer the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def describe(scores: Scores) -> str:
    return ", ".join(
        f"{name} {metric} {'undefined' if value is None else format(value, '.5g')}"
        for name, metrics in scores.items()
        for metric, value in metrics.items()
    )
