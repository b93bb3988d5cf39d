"""The checksum of the predictions download, with new and old clients and services."""

import asyncio
import hashlib

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from boostyard import AsyncClient, BoostyardError, Client, transfers
from boostyard_app.predictions import output_parts
from tests.support.bare_api import bare_api

TABLE = pa.table({"prediction": range(5000)})


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with bare_api(tmp_path_factory.mktemp("api")) as api:
        yield api


@pytest.fixture(scope="module")
def job_id(api):
    return api.predict_job([TABLE[start : start + 1000] for start in range(0, len(TABLE), 1000)])


class Damaging(httpx.HTTPTransport):
    """A proxy that applies `damage` to the body of each response."""

    def __init__(self, damage):
        super().__init__()
        self.damage = damage

    def handle_request(self, request):
        response = super().handle_request(request)
        return httpx.Response(200, headers=response.headers, content=self.damage(response.read()))


class IgnoringAccept(httpx.HTTPTransport):
    """Makes the service answer as version 0.1.0 does, which ignores the Accept header."""

    def handle_request(self, request):
        assert list(request.url.params) == ["format"]  # That version refuses any other parameter.
        del request.headers["Accept"]
        return super().handle_request(request)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize(
    "damage",
    [lambda body: body[:99] + b"!" + body[100:], lambda body: body[:-1000], lambda _: b""],
    ids=["changed", "truncated", "emptied"],
)
def test_a_damaged_download_is_detected(api, job_id, tmp_path, name, damage):
    client = Client(api.url, "", transport=Damaging(damage), retries=0)
    with client, pytest.raises(BoostyardError) as raised:
        client.download_predictions(job_id, tmp_path / name)
    assert raised.value.code == "damaged_download"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_every_client_saves_the_same_file_from_a_new_or_old_service(api, job_id, tmp_path, format):
    async def download_async(path):
        async with AsyncClient(api.url, "") as client:
            return await client.download_predictions(job_id, path, format=format)

    # Like the SDK of version 0.1.0, this client does not ask for a checksum.
    plain = api.http.get(f"/v1/jobs/{job_id}/predictions?format={format}").content
    with Client(api.url, "", transport=IgnoringAccept()) as to_old_service:
        saved = [
            api.client.download_predictions(job_id, tmp_path / "new", format=format),
            to_old_service.download_predictions(job_id, tmp_path / "old", format=format),
            asyncio.run(download_async(tmp_path / "async")),
        ]
    assert [path.read_bytes() for path in saved] == [plain] * 3


@pytest.mark.parametrize("parts_per_query", [2, 5, 200])
def test_the_download_has_every_part_in_order(api, job_id, tmp_path, monkeypatch, parts_per_query):
    monkeypatch.setattr(output_parts, "PARTS_PER_QUERY", parts_per_query)
    assert pq.read_table(api.client.download_predictions(job_id, tmp_path / "out")) == TABLE


@pytest.mark.parametrize("chunk_bytes", [1, 63, 64, 65, 1000])
def test_the_checksum_may_be_split_between_chunks(tmp_path, chunk_bytes):
    content = bytes(range(200))
    body = content + hashlib.sha256(content).hexdigest().encode()
    headers = {"Content-Type": transfers.CHECKSUMMED_MEDIA_TYPE}
    with transfers.saving(tmp_path / "out", headers) as write:
        for start in range(0, len(body), chunk_bytes):
            write(body[start : start + chunk_bytes])
    assert (tmp_path / "out").read_bytes() == content
