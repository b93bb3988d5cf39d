"""`boostyard train`: trains on a file, and saves the model."""

from pathlib import Path
from typing import Annotated, Any

import typer

import boostyard
from boostyard import endings
from boostyard.cli import common, following, sources


def train(
    data: Annotated[str, typer.Argument(help="A data file to upload, or a URI.")],
    label: Annotated[
        str | None, typer.Option(help="The column to predict. Only LIBSVM needs none.")
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="Where to save the model.")
    ] = Path("model.ubj"),
    valid: Annotated[str | None, typer.Option(help="A file or URI to score on.")] = None,
    validation_fraction: Annotated[
        float | None, typer.Option(help="Hold out this share of the rows to score on.")
    ] = None,
    where: sources.Where = None,
    sheet: sources.Sheet = None,
    table_version: sources.TableVersion = None,
    missing: sources.Missing = None,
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
    init_model: Annotated[
        str | None, typer.Option(help="Continue from a job's model, a model file or a URI.")
    ] = None,
    ranks: common.Ranks = None,
    set_: common.Fields = None,
    as_json: common.AsJson = False,
    url: common.Url = None,
) -> None:
    """Upload a file, train on it, and save the model."""
    common.check_folder_of(output)
    endings.model_format(output)
    request: dict[str, Any] = {
        "name": Path(data).name,
        "data": {
            "label": label,
            "exclude": exclude or [],
            "validation_fraction": validation_fraction,
        },
        "num_boost_round": rounds,
        "resources": {"ranks": "auto" if ranks is None else ranks},
    }
    if early_stopping is not None:
        request["early_stopping"] = {"rounds": early_stopping}
    common.assign(request, [*(f"params.{pair}" for pair in param or []), *(set_ or [])])
    sources.add_source(request, "data.train", data, where, sheet, table_version)
    if valid:
        sources.add_source(request, "data.evals.valid", valid)
    if missing:
        sources.add_field(request, "data.missing", missing)
    if init_model:
        sources.add_field(request, "init_model", sources.model_from(init_model))
    sources.check(boostyard.TrainSpec, request, "init_model")

    with boostyard.Client(url) as client:
        job = client.submit(sources.with_local_files(request))
        job = following.follow_submitted(client, job, as_json=as_json)
        client.download_model(job.id, output)

    if as_json:
        return
    assert isinstance(job.result, boostyard.TrainResult)
    common.say(*sources.describe(job.result))
    print(f"Trained {job.result.rounds} rounds: {common.describe(job.result.metrics)}")
    print(f"Saved the model to {output}")
