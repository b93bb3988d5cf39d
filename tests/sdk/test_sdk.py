"""The Python clients: retries, checksums, the async client, progress bars and type hints."""

import asyncio
import inspect
import os
import pty
import subprocess
import sys
from contextlib import suppress

import httpx
import polars
import pyarrow as pa
import pytest

from boostyard import ApiError, AsyncClient, BoostyardError, Client, JobFailed, Unreachable, calls
from tests.support.tables import mixed, numbers, put_frame, spec_for
from tests.support.teams import new_member


class LossyTransport(httpx.HTTPTransport):
    """A transport that delivers every request, but loses the response to every first try."""

    def __init__(self):
        super().__init__()
        self.is_lost = False

    def handle_request(self, request):
        response = super().handle_request(request)
        self.is_lost = not self.is_lost
        if self.is_lost:
            response.read()
            raise httpx.ReadError("lost")
        return response


class CorruptingTransport(httpx.HTTPTransport):
    """A transport that changes the first byte of a POST's body, or else of the response."""

    def handle_request(self, request):
        if request.method == "POST":
            body = b"!" + request.read()[1:]
            request = httpx.Request("POST", request.url, headers=request.headers, content=body)
            return super().handle_request(request)
        response = super().handle_request(request)
        return httpx.Response(200, headers=response.headers, content=b"!" + response.read()[1:])


def test_retries_after_lost_responses_create_no_duplicates(closed, tmp_path):
    admin = new_member(closed, "admin")
    client = Client(closed.url, admin.key.secret, transport=LossyTransport())
    dataset = client.upload(numbers(200))
    job = client.cancel(client.submit(spec_for(dataset.uri, ranks=99)).id)
    assert [each.id for each in (*client.jobs(), *client.datasets())] == [job.id, dataset.id]

    client.delete(job.id)
    assert list(admin.client.jobs()) == []
    with pytest.raises(Unreachable):
        client.create_key("viewer")
    assert len(list(admin.client.keys())) == 2


def test_corrupted_uploads_and_downloads_are_detected(embedded, tmp_path):
    job = embedded.train(spec_for(put_frame(embedded, numbers(200)), ranks=1))
    client = Client(embedded.url, transport=CorruptingTransport(), retries=0)
    with pytest.raises(BoostyardError, match="arrived damaged"):
        client.download_model(job.id, tmp_path / "model.ubj")
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(BoostyardError, match="arrived damaged"):
        client.upload(__file__)


def test_an_idempotency_key_cannot_be_reused_for_a_different_upload(embedded):
    def upload(content):
        return embedded.http.post("/v1/datasets", content=content, headers={"Idempotency-Key": "k"})

    assert upload(b"a").json() == upload(b"a").json()
    assert upload(b"b").json()["code"] == "idempotency_conflict"


def test_both_clients_have_the_same_methods():
    def methods(kind):
        public = [name for name in dir(kind) if not name.startswith("_")]
        return {name: inspect.signature(getattr(kind, name)).parameters for name in public}

    assert methods(Client) == methods(AsyncClient)
    assert list(methods(Client)["job"]) == ["self", "job_id", "wait"]


def test_the_async_client_trains_on_each_kind_of_table(closed, tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "PAGE_SIZE", 2)
    frame = mixed(300)
    tables = {"pandas": frame, "polars": polars.from_pandas(frame), "arrow": pa.table(frame)}

    async def train(client, name):
        dataset = await client.upload(tables[name])
        job = await client.wait((await client.submit(spec_for(dataset.uri, ranks=1))).id)
        return (await client.download_model(job.id, tmp_path / f"{name}.json")).read_text()

    async def use():
        async with AsyncClient(closed.url, new_member(closed).key.secret) as client:
            models = await asyncio.gather(*(train(client, name) for name in tables))
            jobs = [job async for job in client.jobs()]
            assert len(jobs) == 3
            assert len({model.partition('"gradient_booster"')[2] for model in models}) == 1

            scored = await client.predict(jobs[0].id, frame, tmp_path / "scores.csv")
            assert scored.result.rows == len(polars.read_csv(tmp_path / "scores.csv")) == 300
            with pytest.raises(ApiError, match="no job"):
                await client.job("job_0")
            misspelt = await client.submit(
                jobs[0].spec | {"data": jobs[0].spec["data"] | {"label": "lable"}}
            )
            with pytest.raises(JobFailed, match="lable"):
                await client.wait(misspelt.id)

    asyncio.run(use())


def test_wait_draws_a_progress_bar_only_in_a_terminal(embedded):
    job = embedded.client.submit(spec_for(put_frame(embedded, numbers(200)), ranks=1, rounds=7))
    script = f"import boostyard; boostyard.Client({embedded.url!r}).wait({job.id!r})"
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", script], stderr=terminal, check=True)
    os.close(terminal)
    drawn = b""
    with suppress(OSError):
        while chunk := os.read(screen, 4096):
            drawn += chunk

    assert b"7/7" in drawn
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b""


@pytest.mark.slow
def test_a_program_that_uses_the_sdk_is_type_checked(tmp_path):
    program = """
import boostyard
async def use(client: boostyard.Client, other: boostyard.AsyncClient) -> None:
    reveal_type(client.job("job_0", wait=1))
    reveal_type(await other.cancel("job_0"))
    reveal_type([each async for each in other.workers()])
    client.job("job_0", wiat=1)
"""
    said = subprocess.run(
        [sys.executable, "-m", "mypy", "-c", program], cwd=tmp_path, capture_output=True, text=True
    ).stdout
    assert said.count('"boostyard.views.Job"') == 2, said
    assert "list[boostyard.views.Worker]" in said
    assert 'keyword argument "wiat"' in said
