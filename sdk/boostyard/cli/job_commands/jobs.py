"""The commands that list, cancel, stop, resume and delete jobs."""

import itertools
from typing import Annotated

import typer

import boostyard
from boostyard.cli import common


def jobs(
    state: Annotated[
        list[str] | None, typer.Option(help="Only jobs in this state. Repeat it to allow several.")
    ] = None,
    kind: Annotated[
        str | None, typer.Option(help="train, predict, tune, evaluate or inspect.")
    ] = None,
    search: Annotated[
        str | None, typer.Option(help="Only jobs whose name or id contains this, in any case.")
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY:VALUE", help="Only jobs with this label. Repeat it to require several."
        ),
    ] = None,
    parent: Annotated[str | None, typer.Option(help="List this sweep's jobs instead.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most jobs to list.")] = 50,
    as_json: common.AsJson = False,
    url: common.Url = None,
) -> None:
    """List jobs, newest first."""
    pairs = [pair.partition(":") for pair in label or []]
    labels = {key: value for key, colon, value in pairs if colon}
    if len(labels) < len(pairs):
        raise typer.BadParameter("Write KEY:VALUE, with each key once.", param_hint="--label")
    with boostyard.Client(url) as client:
        found = client.jobs(
            state=state,
            kind=kind,
            labels=labels,
            parent_id=parent,
            top_level=parent is None,
            search=search,
        )
        shown = list(itertools.islice(found, limit))
        if next(found, None):
            typer.echo(f"These are the newest {limit}. --limit shows more.", err=True)
    if as_json:
        return common.say_json(shown)
    rows = [
        (
            *(job.id, job.kind, job.state, f"{job.progress.done}/{job.progress.total}"),
            *(f"{job.created_at:%Y-%m-%d %H:%M}", job.name or ""),
        )
        for job in shown
    ]
    return common.say_table(("JOB", "KIND", "STATE", "DONE", "CREATED (UTC)", "NAME"), rows)


def cancel(job_id: common.JobId, as_json: common.AsJson = False, url: common.Url = None) -> None:
    """Cancel a job immediately. Its checkpoints are kept."""
    with boostyard.Client(url) as client:
        _print_result(client.cancel(job_id), as_json, f"Cancelled {job_id}")


def stop(job_id: common.JobId, as_json: common.AsJson = False, url: common.Url = None) -> None:
    """Stop a job early and keep the model trained so far."""
    with boostyard.Client(url) as client:
        _print_result(client.stop(job_id), as_json, f"Asked {job_id} to stop")


def resume(job_id: common.JobId, as_json: common.AsJson = False, url: common.Url = None) -> None:
    """Resume a failed or cancelled job as a new job.

    The new job starts from the last checkpoint, and its id is printed.
    """
    with boostyard.Client(url) as client:
        job = client.resume(job_id)
    _print_result(job, as_json, job.id)


def delete(job_id: common.JobId, url: common.Url = None) -> None:
    """Delete a job that has ended, and its stored files."""
    with boostyard.Client(url) as client:
        client.delete(job_id)
    common.say(f"Deleted {job_id}")


def _print_result(job: "boostyard.Job", as_json: bool, line: str) -> None:
    if as_json:
        common.say_json(job)
    else:
        common.say(line)
