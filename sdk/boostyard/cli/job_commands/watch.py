"""`boostyard watch`: follows a job until it ends."""

from typing import Annotated

import typer

import boostyard
from boostyard.cli import common, following
from boostyard.cli.job_commands.show import summary_of


def watch(
    job_id: common.JobId,
    timeout: Annotated[float | None, typer.Option(help="Give up after this many seconds.")] = None,
    as_json: common.AsJson = False,
    url: common.Url = None,
) -> None:
    """Follow a job's progress, or a sweep's leaderboard. Ctrl-C leaves the job running."""
    with boostyard.Client(url) as client:
        job = following.follow(client, client.job(job_id), as_json=as_json, timeout=timeout)
        if not as_json:
            common.say(*summary_of(client, job))
