"""The commands that fetch what a job has produced."""

import json
from pathlib import Path
from typing import Annotated

import typer

import boostyard
from boostyard.cli import common


def logs(
    job_id: common.JobId,
    rank: Annotated[int | None, typer.Option(help="Only this rank's lines.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the job ends.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object per line.")
    ] = False,
    url: common.Url = None,
) -> None:
    """Print the logs of a job's processes."""
    with boostyard.Client(url) as client:
        for line in client.logs(job_id, rank=rank, follow=follow):
            source = "preparing" if line.rank is None else f"rank {line.rank}"
            plain = f"{line.at:%H:%M:%S} {source}: {line.message}"
            common.say(json.dumps(line.model_dump(mode="json")) if as_json else plain)


def download(
    job_id: common.JobId,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            dir_okay=False,
            help="Where to save it. The extension picks the format: .zip is a model for MLflow.",
            show_default="model.ubj, predictions.parquet or report.html",
        ),
    ] = None,
    round: Annotated[
        int | None, typer.Option(help="Download this round's checkpoint instead of the model.")
    ] = None,
    url: common.Url = None,
) -> None:
    """Download a job's model, predictions or report."""
    if output:
        common.check_folder_of(output)
    with boostyard.Client(url) as client:
        kind = client.job(job_id).kind if round is None else "train"
        if kind == "evaluate":
            saved = client.download_report(job_id, output or "report.html")
        elif kind == "predict":
            saved = client.download_predictions(job_id, output or "predictions.parquet")
        else:
            saved = client.download_model(job_id, output or "model.ubj", round=round)
    common.say(f"Saved {saved}")
