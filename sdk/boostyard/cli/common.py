"""What the client's commands share."""

from __future__ import annotations

import importlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from boostyard.errors import BoostyardError
from boostyard.spelling import printable

if TYPE_CHECKING:
    from pydantic import BaseModel

    from boostyard import Client
    from boostyard.views import Scores

Checked = TypeVar("Checked", bound="BaseModel")
JobId = Annotated[str, typer.Argument(metavar="JOB")]
Url = Annotated[str | None, typer.Option(help="The service.", show_default="BOOSTYARD_URL")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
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
    from pydantic import ValidationError  # Here, to keep it out of --help.

    try:
        return kind.model_validate(request)
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, each['loc']))}: {each['msg'].removeprefix('Value error, ')}"
            for each in error.errors()
        ]
        raise BoostyardError("invalid_spec", " ".join(problems)) from None


def is_model_file(model: str) -> bool:
    return "://" not in model and (Path(model).is_file() or not model.startswith("job_"))


def uri_of(client: Client, source: str) -> str:
    return source if "://" in source else client.upload(source).uri


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line), flush=True)


def describe(scores: Scores) -> str:
    return ", ".join(
        f"{name} {metric} {'undefined' if value is None else format(value, '.5g')}"
        for name, metrics in scores.items()
        for metric, value in metrics.items()
    )


def say_json(answer: BaseModel | list[Any]) -> None:
    if isinstance(answer, list):
        print(json.dumps([each.model_dump(mode="json") for each in answer], indent=2))
    else:
        print(json.dumps(answer.model_dump(mode="json"), indent=2))


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns that are never cut, so that an id can be copied."""
    lines = [headings, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def server_module(module: str) -> Any:
    """Loaded by name: the base install lacks what it imports."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise BoostyardError(
            "missing_extra",
            f"This command needs Boostyard's [server] extra ({error.name} is not installed). "
            'In a checkout, run: pip install ".[server]"',
        ) from error
