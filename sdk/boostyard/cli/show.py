"""`boostyard show`: what became of a job."""

from typing import Annotated

import typer

from boostyard.cli import common
from boostyard.client import Client
from boostyard.views import PredictResult, TrainResult

TOP_FEATURES = 10


def show(job_id: Annotated[str, typer.Argument(metavar="JOB")], url: common.Url = None) -> None:
    """Print a job's state, scores, warnings and top features."""
    with Client(url) as client:
        job = client.job(job_id)
    progress, result = job.progress, job.result
    how_far = f"{progress.done:,} of {progress.total:,} {progress.unit}"
    lines = [f"{job.id}: {job.kind}, {job.state}, {how_far}"]
    for title, notice in (("Waiting", job.reason), ("Error", job.error)):
        lines += [f"{title}: {notice.message}"] if notice else []
    if isinstance(result, PredictResult):
        lines += [common.describe({"input": result.metrics})] if result.metrics else []
    if isinstance(result, TrainResult):
        lines.append(f"The model has {result.rounds} rounds ({result.stop_reason}).")
        lines += [common.describe({name: scores}) for name, scores in result.metrics.items()]
        ranked = sorted(result.importance.items(), key=lambda pair: -pair[1])[:TOP_FEATURES]
        lines += ["Top features:", *(f"{share:7.1%}  {name}" for name, share in ranked if share)]
    lines += [f"Warning: {warning.message}" for warning in job.warnings]
    for line in lines:  # A column's name is the user's text, and must not steer the terminal.
        print("".join(each if each.isprintable() else repr(each)[1:-1] for each in line))
