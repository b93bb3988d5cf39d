"""`boostyard watch`: follow a job until it ends."""

from boostyard.cli import common, following
from boostyard.cli.show import summary_of
from boostyard.client import Client


def watch(job_id: common.JobId, url: common.Url = None) -> None:
    """Follow a job's progress, or a sweep's leaderboard. Ctrl-C leaves the job running."""
    with Client(url) as client:
        common.say(*summary_of(client, following.follow(client, client.job(job_id))))
