"""`boostyard predict`: scores a file with a model, and saves the predictions."""

from pathlib import Path
from typing import Annotated, Any

import typer

import boostyard
from boostyard import endings
from boostyard.cli import common, flags, following, sources

FLAGS = {
    "model": "MODEL",
    "data.input": "DATA",
    "data.input.where": "--where",
    "data.input.sheet": "--sheet",
    "data.input.version": "--table-version",
    "data.keep": "--keep",
    "data.label": "--label",
    "data.missing": "--missing",
    "output": "--what",
    "sort_quantiles": "--sort-quantiles",
    "resources.ranks": "--ranks",
    "resources.gpus_per_rank": "--gpus-per-rank",
    "resources.pool": "--pool",
}
"""The flag or argument that gives each field, by which messages name the field."""


def predict(
    model: Annotated[
        str, typer.Argument(help="A job's id, a model:// or other URI, or a model file to upload.")
    ],
    data: Annotated[str, typer.Argument(help="A file to upload, or a URI.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="A .csv or .parquet file.")
    ] = Path("predictions.csv"),
    keep: Annotated[
        list[str] | None, typer.Option(help="A column to copy to the output. Repeat it for more.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(help="The column of true values, to compute metrics.")
    ] = None,
    where: sources.Where = None,
    sheet: sources.Sheet = None,
    table_version: sources.TableVersion = None,
    missing: sources.Missing = None,
    what: Annotated[
        str, typer.Option(help="prediction, margin, contributions or leaf.")
    ] = "prediction",
    sort_quantiles: Annotated[
        bool,
        typer.Option("--sort-quantiles", help="Sort each row's quantiles, so that none cross."),
    ] = False,
    ranks: common.Ranks = None,
    gpus_per_rank: common.Gpus = None,
    pool: common.Pool = None,
    set_: common.Fields = None,
    as_json: common.AsJson = False,
    url: common.Url = None,
) -> None:
    """Score a file with a model, and save the predictions."""
    common.check_folder_of(output)
    endings.predictions_format(output)
    request: dict[str, Any] = {
        "kind": "predict",
        "name": Path(data).name,
        "data": {"keep": keep or [], "label": label},
        "output": what,
        "resources": common.resources(ranks, gpus_per_rank, pool),
    }
    common.assign(request, set_ or [])
    sources.add_source(request, "data.input", data, where, sheet, table_version)
    if missing:
        sources.add_field(request, "data.missing", missing)
    if sort_quantiles:
        sources.add_field(request, "sort_quantiles", True)
    sources.add_field(request, "model", sources.model_from(model))

    wording = flags.Wording(boostyard.PredictSpec, FLAGS, request)
    with wording.in_errors(), boostyard.Client(url) as client:
        sources.check(boostyard.PredictSpec, request, "model")
        job = client.submit(sources.with_local_files(request))
        job = following.follow_submitted(client, job, as_json=as_json, reword=wording.reword)
        client.download_predictions(job.id, output)

    if as_json:
        return
    assert isinstance(job.result, boostyard.PredictResult)
    common.say(*sources.describe(job.result))
    if job.result.metrics:
        print(common.describe({"input": job.result.metrics}))
    print(f"Saved {job.result.rows:,} rows to {output}")
