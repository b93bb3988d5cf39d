"""The options, input parsing and output helpers that the commands share."""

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

    from boostyard.views import Scores

Checked = TypeVar("Checked", bound="BaseModel")
JobId = Annotated[str, typer.Argument(metavar="JOB")]
Url = Annotated[str | None, typer.Option(help="The service's URL.", show_default="BOOSTYARD_URL")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Ranks = Annotated[
    int | None, typer.Option(help="How many ranks (processes) to use.", show_default="auto")
]
Gpus = Annotated[
    float | None,
    typer.Option(help="1 for a GPU, or a fraction such as 0.25 to share one.", show_default="0"),
]
Pool = Annotated[str | None, typer.Option(help="The worker pool to run in.", show_default="any")]
Fields = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="FIELD=VALUE", help="Any other field, such as data.csv.decimal=,"
    ),
]


def resources(ranks: int | None, gpus: float | None, pool: str | None) -> dict[str, Any]:
    """Return a request's `resources`, from `--ranks`, `--gpus-per-rank` and `--pool`."""
    fields: dict[str, Any] = {"ranks": "auto" if ranks is None else ranks}
    if gpus is not None:
        # Version 0.1.0 of the service takes only integers.
        fields["gpus_per_rank"] = int(gpus) if gpus.is_integer() else gpus
    if pool is not None:
        fields["pool"] = pool
    return fields


def check_folder_of(output: Path) -> None:
    """Raise a usage error unless the folder that will hold `output` exists."""
    if not output.parent.is_dir():
        raise typer.BadParameter(f"There is no folder {output.parent}.", param_hint="--output")


def assign(request: dict[str, Any], pairs: list[str]) -> None:
    """Set the fields of `request` from `a.b=value` pairs.

    A value is parsed as JSON if possible, and is otherwise taken as text.
    """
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
    """Validate `request` as the model `kind`, and raise all its problems as one error."""
    from pydantic import ValidationError  # Imported here to keep --help fast.

    try:
        return kind.model_validate(request)
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, detail['loc']))}: {detail['msg'].removeprefix('Value error, ')}"
            for detail in error.errors()
        ]
        raise BoostyardError("invalid_spec", " ".join(problems)) from None


def say(*lines: str) -> None:
    """Print lines, with their control characters escaped."""
    for line in lines:
        print(printable(line), flush=True)


def describe(scores: Scores) -> str:
    """Format scores on one line, such as "train auc 0.91, valid auc 0.87"."""
    return ", ".join(
        f"{name} {metric} {'undefined' if value is None else format(value, '.5g')}"
        for name, metrics in scores.items()
        for metric, value in metrics.items()
    )


def say_json(answer: BaseModel | list[Any]) -> None:
    """Print a response model, or a list of them, as JSON."""
    if isinstance(answer, list):
        print(json.dumps([item.model_dump(mode="json") for item in answer], indent=2))
    else:
        print(json.dumps(answer.model_dump(mode="json"), indent=2))


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    say(*table(headings, rows))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Return rows in aligned columns. Cells are never truncated, so that ids can be copied."""
    lines = [headings, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def server_module(module: str) -> Any:
    """Import a server module by name, or raise an error that says how to install the server.

    The import is deferred because the base install lacks the server's dependencies.
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise BoostyardError(
            "missing_extra",
            f"This command needs Boostyard's [server] extra ({error.name} is not installed). "
            'In a checkout, run: pip install ".[server]"',
        ) from error
