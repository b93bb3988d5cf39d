"""Slow, stalled and aborted transfers neither block other routes nor leave anything behind."""

import gc
import http.client
import select
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import psutil
import pyarrow as pa
import pytest

from boostyard import Client
from boostyard_app.web import transfers
from tests.support.bare_api import DATA, bare_api
from tests.support.clusters import Production
from tests.support.faults import frozen
from tests.support.waiting import until

MIB = 1 << 20
REQUEST_THREADS = 40
"""The size of the thread pool in which FastAPI runs ordinary routes."""
FORM_TYPE = "Content-Type: multipart/form-data; boundary=b"
FORM_START = b'--b\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\n'


@pytest.fixture(autouse=True)
def short_wait_for_a_slot(monkeypatch):
    monkeypatch.setattr(transfers, "SLOT_WAIT_SECONDS", 0.05)


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    """An API with one transfer slot, so that a leaked slot shows at once."""
    with bare_api(tmp_path_factory.mktemp("single"), max_transfers=1) as api:
        yield api


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    folder = tmp_path_factory.mktemp("impatient")
    with bare_api(folder, max_transfers=1, transfer_timeout_seconds=0.3) as api:
        yield api


@pytest.fixture
def no_cycle_collector():
    """Free memory by reference counts alone, as in the service, which seldom collects cycles."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def large_download(api, output):
    """Return the path of a download that is larger than the buffers of a socket."""
    random = np.random.default_rng(0)
    if output == "model":
        return f"/v1/jobs/{api.cancelled_job(random.bytes(16 * MIB))}/model?round=1"
    table = pa.table({f"c{column}": random.random(1 << 17) for column in range(8)})
    return f"/v1/jobs/{api.predict_job([table, table])}/predictions?format={output}"


def begin_upload(api, as_form, sent=b"a,b\n"):
    """Send the start of an upload, and return the socket."""
    headers = [f"Content-Length: {100 * MIB}", *([FORM_TYPE] if as_form else [])]
    return api.connect("POST", "/v1/datasets", *headers, body=FORM_START * as_form + sent)


def response_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def has_free_slot(api):
    """Return whether a transfer gets a slot. The transfer is an empty upload, which is refused."""
    return api.http.post("/v1/datasets").json()["code"] == "empty_upload"


def wait_for_free_slot(api):
    until(lambda: has_free_slot(api), "the slot is free", timeout=30)


def open_files():
    """Return the descriptors of this process's regular files, apart from those of SQLite."""
    # psutil would leave out files that have no name, such as the one to which a form is spooled.
    links = Path("/proc/self/fd").iterdir()
    return {link for link in links if link.is_file() and ".db" not in link.resolve().name}


def test_stalled_uploads_beyond_the_limit_are_refused_and_job_routes_answer(tmp_path):
    with bare_api(tmp_path) as api, ExitStack() as stack:
        uploads = [stack.enter_context(begin_upload(api, False)) for _ in range(REQUEST_THREADS)]

        def refused():
            return select.select(uploads, [], [], 0)[0]

        def stored():
            return list(tmp_path.glob("objects/*/datasets/*/content"))

        until(lambda: len(refused()) + len(stored()) == len(uploads), "all are stored or refused")
        assert api.http.get("/v1/jobs", timeout=20).status_code == 200
        assert len(stored()) == 32
        for response in map(response_on, refused()):
            with response:
                assert (response.status, response.headers["Retry-After"]) == (503, "2")
                assert b"too_many_transfers" in response.read()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["upload", "form", "model", "predictions", "submit", "resume"])
def test_job_routes_answer_while_s3_is_silent(kind, s3, tmp_path, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    storage_url = f"s3://{s3.bucket}/silent-{kind}"
    with bare_api(tmp_path, storage_url=storage_url, max_transfers=2) as api:
        job_id, predict_id = api.cancelled_job(), api.predict_job([pa.table({"a": [1]})])
        continued = {"data": DATA, "init_model": f"{job_id}@1"}
        send = {
            "upload": lambda: api.http.post("/v1/datasets", content=b"a"),
            "form": lambda: api.http.post("/v1/datasets", files={"file": b"a"}),
            "model": lambda: api.http.get(f"/v1/jobs/{job_id}/model?round=1"),
            "predictions": lambda: api.http.get(f"/v1/jobs/{predict_id}/predictions"),
            "submit": lambda: api.http.post("/v1/jobs", json=continued),
            "resume": lambda: api.http.post(f"/v1/jobs/{job_id}/resume"),
        }[kind]

        with ThreadPoolExecutor(REQUEST_THREADS + 2) as threads, frozen(s3.process.pid):
            sent = [threads.submit(send) for _ in range(REQUEST_THREADS + 2)]
            until(
                lambda: sum(each.done() for each in sent) == REQUEST_THREADS,
                "the transfers beyond the limit are refused",
                timeout=20,
            )
            assert api.client.cancel(api.client.submit({"data": DATA}).id).state == "cancelled"
            assert sum(each.done() for each in sent) == REQUEST_THREADS

        failed = [each.result().json()["code"] for each in sent if each.result().is_error]
        assert failed == ["too_many_transfers"] * REQUEST_THREADS


def test_a_burst_of_short_transfers_waits_for_the_slot(single, monkeypatch):
    monkeypatch.setattr(transfers, "SLOT_WAIT_SECONDS", 60)
    with ThreadPoolExecutor(8) as threads:
        sent = threads.map(lambda _: single.http.post("/v1/datasets", content=b"a"), range(8))
        assert [response.status_code for response in sent] == [201] * 8


def test_the_sdk_retries_a_refused_upload(single, tmp_path, monkeypatch):
    monkeypatch.setattr("boostyard.calls.LONGEST_RETRY_SECONDS", 0)
    (tmp_path / "large").write_bytes(bytes(16 * MIB))
    statuses = []

    class FreeingTheSlot(httpx.HTTPTransport):
        def handle_request(self, request):
            response = super().handle_request(request)
            statuses.append(response.status_code)
            blocker.close()
            wait_for_free_slot(single)
            return response

    files = open_files()
    with begin_upload(single, False) as blocker:
        until(lambda: open_files() - files, "the slot is taken")
        with Client(single.url, "", transport=FreeingTheSlot()) as client:
            assert client.upload(tmp_path / "large").bytes == 16 * MIB
    assert statuses == [503, 201]


@pytest.mark.parametrize("as_form", [False, True])
def test_a_stalled_upload_gets_408_and_leaves_nothing(impatient, as_form):
    with begin_upload(impatient, as_form) as connection, response_on(connection) as response:
        assert response.status == 408
        assert b"transfer_stalled" in response.read()
        assert connection.recv(1) == b""
    assert has_free_slot(impatient)
    assert impatient.storage.names_in(f"{impatient.db.cluster_id}/datasets") == set()


@pytest.mark.parametrize("output", ["model", "parquet"])
def test_a_download_that_is_not_read_is_cut_short(impatient, output):
    path = large_download(impatient, output)
    with impatient.connect("GET", path) as connection, response_on(connection) as response:
        assert response.status == 200
        wait_for_free_slot(impatient)
        with pytest.raises(http.client.IncompleteRead):
            response.read()


@pytest.mark.parametrize(
    "output", ["model", "parquet", pytest.param("csv", marks=pytest.mark.slow)]
)
def test_an_aborted_download_frees_its_slot_memory_and_file(single, output, no_cycle_collector):
    path = large_download(single, output)
    arrow_bytes, files = pa.total_allocated_bytes(), open_files()

    def is_freed():
        return (
            pa.total_allocated_bytes() - arrow_bytes < MIB
            and tracemalloc.get_traced_memory()[0] < 2 * MIB
            and open_files() <= files
        )

    tracemalloc.start()
    try:
        for _ in range(3):
            with single.connect("GET", path) as connection, response_on(connection) as response:
                assert (response.status, len(response.read(1000))) == (200, 1000)
            wait_for_free_slot(single)
        until(is_freed, "the memory and the file are freed", timeout=20)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("as_form", [False, True])
def test_an_aborted_upload_frees_its_slot_and_file(single, as_form, no_cycle_collector):
    files = open_files()
    with begin_upload(single, as_form, bytes(2 * MIB)):
        until(lambda: open_files() - files, "the upload is written to a file")
    wait_for_free_slot(single)
    until(lambda: open_files() <= files, "the file is closed", timeout=20)


def test_a_damaged_part_is_an_error_or_cuts_the_download_short(single, no_cycle_collector):
    table = pa.table({"a": np.arange(1 << 18, dtype=float)})
    job_id = single.predict_job([table, table])
    path, arrow_bytes = f"/v1/jobs/{job_id}/predictions", pa.total_allocated_bytes()

    single.storage.write(f"{job_id}/part-1", [b"damaged"])
    with pytest.raises(httpx.RemoteProtocolError):
        single.http.get(path)
    wait_for_free_slot(single)
    assert pa.total_allocated_bytes() - arrow_bytes < MIB // 4

    single.storage.write(f"{job_id}/part-0", [b"damaged"])
    assert single.http.get(path).json()["code"] == "damaged_object"
    wait_for_free_slot(single)


@pytest.mark.slow
def test_a_replica_gives_back_the_memory_of_a_burst_of_uploads(tmp_path, postgres, redis, s3):
    with Production(tmp_path, postgres, redis, s3, workers=0) as cluster:
        replica = psutil.Process(cluster.processes["api"].pid)
        before, together = replica.memory_info().rss, threading.Barrier(30)

        def chunks():
            yield bytes(8 * MIB)
            together.wait(60)

        def upload(_):
            return cluster.http.post("/v1/datasets?name=x.csv", content=chunks()).status_code

        with ThreadPoolExecutor(together.parties) as pool:
            assert set(pool.map(upload, range(together.parties))) == {201}
        until(lambda: replica.memory_info().rss < before + 150 * MIB, "it is given back", 20)
