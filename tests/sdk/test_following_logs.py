"""Following a job's log goes on from the last page."""

import asyncio
from datetime import UTC, datetime

import pytest

from boostyard import AsyncClient, calls
from boostyard.cli.job_commands import outputs
from boostyard_app.db.tables import LogLine
from boostyard_app.jobs import job_outputs
from boostyard_app.jobs.long_poll import LongPolls
from tests.support.bare_api import DATA, bare_api

PAGE_SIZE = 10
BURSTS = [200, 0, 1, 9, 25, 3]
"""How many lines the job prints during each long poll. It ends during the last one."""


def follow_with_command(api, job_id):
    outputs.logs(job_id, follow=True, url=api.url)


def follow_with_async_client(api, job_id):
    async def follow():
        async with AsyncClient(api.url) as client:
            async for line in client.logs(job_id, follow=True):
                print(line.message)

    asyncio.run(follow())


@pytest.mark.parametrize(
    "follow", [follow_with_command, pytest.param(follow_with_async_client, marks=pytest.mark.slow)]
)
def test_each_line_is_shown_once_and_only_the_last_page_is_fetched_again(
    follow, tmp_path, monkeypatch, capsys
):
    bursts, lines, fetched = list(BURSTS), [], []
    wait, logs = LongPolls.wait, job_outputs.logs

    def print_instead_of_waiting(self, job_id, _):
        burst = [str(len(lines) + number) for number in range(bursts.pop(0))]
        api.add(*(LogLine(job_id=job_id, at=datetime.now(UTC), message=line) for line in burst))
        lines.extend(burst)
        if not bursts:
            api.change_job(job_id, state="cancelled")
        return wait(self, job_id, 0)

    def counting_logs(*arguments):
        page = logs(*arguments)
        fetched.extend(page.items)
        return page

    monkeypatch.setattr(calls, "PAGE_SIZE", PAGE_SIZE)
    monkeypatch.setattr(LongPolls, "wait", print_instead_of_waiting)
    monkeypatch.setattr(job_outputs, "logs", counting_logs)
    with bare_api(tmp_path) as api:
        job_id = api.client.submit({"data": DATA}).id
        capsys.readouterr()
        follow(api, job_id)

    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()] == lines
    assert len(lines) == sum(BURSTS)
    assert len(fetched) <= len(lines) + PAGE_SIZE * len(BURSTS)
