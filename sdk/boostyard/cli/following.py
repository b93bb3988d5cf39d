"""A job's progress, live in a terminal."""

from collections.abc import Sequence

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

from boostyard.cli.common import describe, printable
from boostyard.client import Client
from boostyard.views import Job, Trial

LEADERS = 10


def follow(client: Client, job: Job) -> Job:
    """Show a job's progress until it succeeds."""
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
    )
    task = progress.add_task(job.state, total=job.progress.total, detail="")

    def show(job: Job) -> None:
        progress.update(
            task,
            description=job.state,
            completed=job.progress.done,
            total=job.progress.total or None,
            detail=printable(_detail(client, job)),
        )
        parts: list[RenderableType] = [progress]
        if job.goal:
            parts.append(leaderboard(job, list(client.trials(job.id))))
        live.update(Group(*parts))

    with Live(progress, console=_console()) as live:
        job = client.wait(job.id, on_progress=show)
        show(job)
    return job


def see_through(client: Client, job: Job) -> Job:
    """Follow a job that this command submitted, then show its warnings. Ctrl-C cancels it."""
    console = _console()
    console.print(f"Submitted {job.id}")
    try:
        job = follow(client, job)
    except KeyboardInterrupt:
        client.cancel(job.id)
        console.print(f"Cancelled {job.id}")
        raise
    for warning in job.warnings:
        console.print(printable(f"Warning: {warning.message}"), style="yellow")
    return job


def leaderboard(job: Job, trials: Sequence[Trial]) -> Table:
    assert job.goal is not None
    sign, names = -1 if job.goal.direction == "maximize" else 1, sorted(job.spec["space"])

    def place(trial: Trial) -> tuple[bool, bool, float]:
        return trial.score is None, trial.state != "running", sign * (trial.score or 0)

    headings = ["trial", "state", job.goal.metric, *names]
    table = Table(box=None)
    for heading in headings:
        table.add_column(Text(printable(heading)))
    for trial in sorted(trials, key=place)[:LEADERS]:
        score = "" if trial.score is None else _short(trial.score)
        score += "" if trial.spread is None else f" ± {trial.spread:.2g}"
        cells = [trial.number, trial.state, score, *(trial.params[name] for name in names)]
        table.add_row(*(Text(printable(_short(cell))) for cell in cells))
    return table


def _short(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _detail(client: Client, job: Job) -> str:
    if job.reason or job.kind != "train" or not job.progress.done:
        return job.reason.message if job.reason else ""
    latest = client.metrics(job.id, after=job.progress.done - 1).metrics
    return describe(
        {
            name: {metric: values[-1] for metric, values in series.items()}
            for name, series in latest.items()
        }
    )


def _console() -> Console:
    return Console(stderr=True, markup=False, highlight=False, emoji=False)
