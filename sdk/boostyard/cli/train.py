"""`boostyard train`: from a local file to a saved model."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from boostyard.client import Client
from boostyard.errors import BoostyardError
from boostyard.specs import HOLDOUT_SET, TrainSpec
from boostyard.views import Job, Scores


def train(
    data: Annotated[str, typer.Argument(help="A CSV or Parquet file to upload, or a URI.")],
    label: Annotated[str, typer.Option(help="The column to predict.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="Where to save the model.")
    ] = Path("model.ubj"),
    valid: Annotated[str | None, typer.Option(help="A file or URI to score on.")] = None,
    validation_fraction: Annotated[
        float | None, typer.Option(help="Hold out this share of the rows to score on.")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(help="A column to leave out. Repeat it for more.")
    ] = None,
    param: Annotated[
        list[str] | None,
        typer.Option("--param", "-p", metavar="NAME=VALUE", help="An XGBoost parameter."),
    ] = None,
    rounds: Annotated[int, typer.Option(help="How many rounds to train.")] = 100,
    early_stopping: Annotated[
        int | None, typer.Option(help="Stop after this many rounds without improvement.")
    ] = None,
    ranks: Annotated[
        int | None, typer.Option(help="How many processes train.", show_default="auto")
    ] = None,
    set_: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="FIELD=VALUE", help="Any other field, such as data.csv.decimal=,"
        ),
    ] = None,
    url: Annotated[
        str | None, typer.Option(help="The service.", show_default="BOOSTYARD_URL")
    ] = None,
) -> None:
    """Upload a file, train on it, and save the model."""
    if not output.parent.is_dir():
        raise typer.BadParameter(f"There is no folder {output.parent}.", param_hint="--output")
    request: dict[str, Any] = {
        "name": Path(data).name,
        "data": {
            "train": data,
            "evals": {HOLDOUT_SET: valid} if valid else {},
            "label": label,
            "exclude": exclude or [],
            "validation_fraction": validation_fraction,
        },
        "num_boost_round": rounds,
        "resources": {"ranks": "auto" if ranks is None else ranks},
    }
    if early_stopping is not None:
        request["early_stopping"] = {"rounds": early_stopping}
    _assign(request, [*(f"params.{pair}" for pair in param or []), *(set_ or [])])
    spec = _checked(request)  # Before a long upload, not after it.

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    with Client(url) as client:
        spec.data.train = _uri_of(client, data)
        if valid:
            spec.data.evals[HOLDOUT_SET] = _uri_of(client, valid)
        job = client.submit(spec)
        console.print(f"Submitted {job.id}")
        job = _watch(client, job, console)
        client.download_model(job.id, output)

    assert job.result is not None
    for warning in job.warnings:
        console.print(f"Warning: {warning.message}", style="yellow")
    print(f"Trained {job.result.rounds} rounds: {_describe(job.result.metrics)}")
    print(f"Saved the model to {output}")


def _assign(request: dict[str, Any], pairs: list[str]) -> None:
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


def _checked(request: dict[str, Any]) -> TrainSpec:
    try:
        return TrainSpec.model_validate(request)
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
        raise BoostyardError("invalid_spec", " ".join(problems)) from None


def _uri_of(client: Client, source: str) -> str:
    return source if "://" in source else client.upload(source).uri


def _watch(client: Client, job: Job, console: Console) -> Job:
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
        if not detail and job.progress.done:
            latest = client.metrics(job.id, after=job.progress.done - 1).metrics
            detail = _describe(
                {
                    name: {metric: values[-1] for metric, values in series.items()}
                    for name, series in latest.items()
                }
            )
        progress.update(task, description=job.state, completed=job.progress.done, detail=detail)

    try:
        with progress:
            job = client.wait(job.id, on_progress=show)
            show(job)
    except KeyboardInterrupt:
        client.cancel(job.id)
        console.print(f"Cancelled {job.id}")
        raise
    return job


def _describe(scores: Scores) -> str:
    return ", ".join(
        f"{name} {metric} {'undefined' if value is None else format(value, '.5g')}"
        for name, metrics in scores.items()
        for metric, value in metrics.items()
    )
