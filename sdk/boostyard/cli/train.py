"""`boostyard train`: trains on a file, and saves the model."""

from pathlib import Path
from typing import Annotated, Any

import typer

import boostyard
from boostyard import endings
from boostyard.cli import common, following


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
    model_file = init_model if init_model and common.is_model_file(init_model) else None
    request: dict[str, Any] = {
        "init_model": Path(model_file).absolute().as_uri() if model_file else init_model,
        "name": Path(data).name,
        "data": {
            "train": data,
            "evals": {"valid": valid} if valid else {},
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
    # Validate the spec first, so that a mistake is reported before a long upload.
    spec = common.checked(boostyard.TrainSpec, request)

    with boostyard.Client(url) as client:
        if model_file:
            spec.init_model = client.upload(model_file).uri
        spec.data.train = common.uri_of(client, data)
        if valid:
            spec.data.evals["valid"] = common.uri_of(client, valid)
        job = following.follow_submitted(client, client.submit(spec), as_json=as_json)
        client.download_model(job.id, output)

    if as_json:
        return
    assert isinstance(job.result, boostyard.TrainResult)
    print(f"Trained {job.result.rounds} rounds: {common.describe(job.result.metrics)}")
    print(f"Saved the model to {output}")
