"""Shows a job's live progress in a terminal."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from boostyard import progress_bar
from boostyard.cli import presets
from boostyard.cli.common import describe, say_json
from boostyard.errors import JobFailed
from boostyard.spelling import printable

if TYPE_CHECKING:
    from boostyard import Client, Job, Trial

LEADERS = 10


def follow(client: Client, job: Job, *, as_json: bool, timeout: float | None = None) -> Job:
    """Show a job's progress until it ends, and return the job, or raise `JobFailed`.

    With `as_json`, the ended job is printed as JSON whether or not it succeeded.
    """
    bar = progress_bar.Bar()

    def show(job: Job) -> None:
        bar.show(job, _latest_scores(client, job))
        parts: list[RenderableType] = [bar]
        if job.goal:
            trials = list(client.trials(job.id))
            # A short terminal cuts off the last lines, so the leaderboard comes last.
            parts += [*map(Text, refit_lines(client, job, trials)), leaderboard(job, trials)]
        live.update(Group(*parts))

    console = progress_bar.console()
    try:
        with Live(bar, console=console) as live:
            job = client.wait(job.id, timeout=timeout, on_progress=show)
    except JobFailed as failure:
        if as_json:
            say_json(failure.job)
        raise
    finally:
        if not console.is_terminal:  # In a file or a pipe, Live writes no final newline.
            console.line()
    if as_json:
        say_json(job)
    return job


def follow_submitted(
    client: Client, job: Job, *, as_json: bool, reword: Callable[[str], str] = str
) -> Job:
    """Follow a job that this command submitted, then print its warnings. Ctrl-C cancels the job.

    Each warning passes through `reword`, which is usually `flags.Wording.reword`.
    """
    console = progress_bar.console()
    console.print(f"Submitted {job.id}")
    try:
        job = follow(client, job, as_json=as_json)
    except KeyboardInterrupt:
        client.cancel(job.id)
        console.print(f"Cancelled {job.id}")
        raise
    for warning in job.warnings:
        line = printable(f"Warning: {reword(warning.message)}")
        console.print(line, style="yellow", soft_wrap=True)
    return job


def refit_lines(client: Client, job: Job, trials: Sequence[Trial]) -> list[str]:
    """Return a line on the progress of each refit that a sweep is running."""
    if job.state.is_final or not all(map(_has_ended, trials)):
        return []
    # Between two trials every trial has ended too, and the next may have been launched since.
    children = list(client.jobs(parent_id=job.id, state="running"))
    of_trials = {job_id for trial in client.trials(job.id) for job_id in trial.job_ids}
    return [
        f"Refitting on all rows: {child.progress.done:,} of {child.progress.total:,} rounds"
        for child in children
        if child.id not in of_trials
    ]


def leaderboard(job: Job, trials: Sequence[Trial]) -> Table:
    """Return a table of a sweep's top trials: scored trials best first, then running trials."""
    assert job.goal is not None
    sign = -1 if job.goal.direction == "maximize" else 1

    def sort_key(trial: Trial) -> tuple[bool, bool, float]:
        return trial.score is None, _has_ended(trial), sign * (trial.score or 0)

    leaders = sorted(trials, key=sort_key)[:LEADERS]
    if job.spec.get("preset"):
        return _preset_table(job.goal.metric, leaders)
    names = sorted(job.spec["space"])
    headings = ["trial", "state", job.goal.metric, *names]
    table = Table(box=None)
    for heading in headings:
        table.add_column(Text(printable(heading)))
    for trial in leaders:
        cells = [trial.number, trial.state, _score(trial), *(trial.params[name] for name in names)]
        table.add_row(*(Text(printable(_format_cell(cell))) for cell in cells))
    return table


def _preset_table(metric: str, trials: Sequence[Trial]) -> Table:
    """Return a preset's leaderboard. Its trials set different parameters, so these share a column.

    To leave that column room, a trial's state is shown only until the trial has a score.
    """
    table = Table(box=None, pad_edge=False)
    table.add_column("trial", no_wrap=True)
    table.add_column(Text(printable(metric)), no_wrap=True)
    table.add_column("parameters", overflow="fold")
    for trial in trials:
        cells = [str(trial.number), _score(trial) or trial.state, presets.params_text(trial)]
        table.add_row(*(Text(printable(cell)) for cell in cells))
    return table


def _has_ended(trial: Trial) -> bool:
    return trial.state not in ("queued", "running")


def _score(trial: Trial) -> str:
    score = "" if trial.score is None else _format_cell(trial.score)
    # A budget may leave a trial with one fold, whose spread of 0 says nothing.
    return f"{score} ± {trial.spread:.2g}" if trial.spread else score


def _format_cell(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _latest_scores(client: Client, job: Job) -> str:
    """Return a train job's latest scores as text, or "" if it is waiting or has none."""
    if job.reason or job.kind != "train" or not job.progress.done:
        return ""
    latest = client.metrics(job.id, after=job.progress.done - 1).metrics
    return describe(
        {
            name: {metric: values[-1] for metric, values in series.items()}
            for name, series in latest.items()
        }
    )
