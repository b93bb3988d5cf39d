"""What the client's commands share."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from pydantic import BaseModel, ValidationError
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from boostyard.client import Client
from boostyard.errors import BoostyardError
from boostyard.views import Job, Scores

Checked = TypeVar("Checked", bound=BaseModel)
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


def watch(client: Client, job: Job) -> Job:
    """Show a job's progress until it succeeds, then its warnings. Ctrl-C cancels it."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(f"Submitted {job.id}")
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
        console=console,
    )
    task = progress.add_task(job.state, total=job.progress.total, detail="")

    def show(job: Job) -> None:
        detail = job.reason.message if job.reason else ""
        if not detail and job.progress.done and job.kind == "train":
            latest = client.metrics(job.id, after=job.progress.done - 1).metrics
            detail = describe(
                {
                    name: {metric: values[-1] for metric, values in series.items()}
                    for name, series in latest.items()
                }
            )
        progress.update(
            task,
            description=job.state,
            completed=job.progress.done,
            total=job.progress.total or None,
            detail=detail,
        )

    try:
        with progress:
            job = client.wait(job.id, on_progress=show)
            show(job)
    except KeyboardInterrupt:
        client.cancel(job.id)
        console.print(f"Cancelled {job.id}")
        raise
    for warning in job.warnings:
        console.print(f"Warning: {warning.message}", style="yellow")
    return job


def describe(scores: Scores) -> str:
    return ", ".join(
        f"{name} {metric} {'undefined' if value is None else format(value, '.5g')}"
        for name, metrics in scores.items()
        for metric, value in metrics.items()
    )
