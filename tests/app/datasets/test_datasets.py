"""Uploading and deleting datasets."""

import hashlib
import socket
from urllib.parse import urlsplit

import psutil
import pyarrow as pa
import pytest

from boostyard import ApiError
from tests.support.jobs import ENDLESS
from tests.support.tables import numbers, spec_for
from tests.support.waiting import until

CONTENT = b"a,b\r\n1,\xff\n"


@pytest.mark.parametrize(
    "request_options",
    [
        {"content": CONTENT, "params": {"name": "ä b/../c.csv"}},
        {"files": {"file": ("ä b/../c.csv", CONTENT)}},
    ],
    ids=["raw", "multipart"],
)
def test_an_upload_is_stored_as_sent(service, request_options):
    response = service.http.post("/v1/datasets", **request_options)

    assert response.status_code == 201
    dataset = response.json()
    assert dataset["uri"] == f"dataset://{dataset['id']}"
    assert (dataset["name"], dataset["bytes"]) == ("ä b/../c.csv", len(CONTENT))
    assert dataset["sha256"] == hashlib.sha256(CONTENT).hexdigest()
    assert service.http.get(response.headers["location"]).json() == dataset
    assert next(service.client.datasets()).id == dataset["id"]


def test_an_upload_is_never_held_in_memory(service):
    api = psutil.Process(service.processes.get("api", service.processes.get("serve")).pid)
    before, peak = api.memory_info().rss, 0

    def body():
        nonlocal peak
        for _ in range(600):
            yield bytes(1 << 20)
            peak = max(peak, api.memory_info().rss)

    dataset = service.http.post("/v1/datasets", content=body()).json()
    service.client.delete_dataset(dataset["id"])

    assert dataset["bytes"] == 600 << 20
    assert peak - before < 200 << 20


def test_an_empty_upload_is_refused(service):
    response = service.http.post("/v1/datasets", content=b"")
    assert (response.status_code, response.json()["code"]) == (422, "empty_upload")


def test_an_interrupted_upload_leaves_no_object_or_dataset(embedded):
    def stored():
        return set(embedded.folder.glob("state/objects/*/datasets/*/content"))

    before = stored()
    address = urlsplit(embedded.url)
    with socket.create_connection((address.hostname, address.port)) as connection:
        head = (
            "POST /v1/datasets?name=cut HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n"
        )
        connection.sendall(head.encode() + b"a,b\n")
        until(lambda: stored() - before, "the upload has begun")

    until(lambda: not stored() - before, "its object is removed")
    assert "cut" not in [dataset.name for dataset in embedded.client.datasets()]


def test_a_dataset_cannot_be_deleted_until_its_job_ends(service):
    dataset = service.client.upload(numbers())
    job = service.client.submit(spec_for(dataset.uri, rounds=ENDLESS))

    with pytest.raises(ApiError, match=job.id) as raised:
        service.client.delete_dataset(dataset.id)
    assert (raised.value.status, raised.value.code) == (409, "dataset_in_use")

    service.client.cancel(job.id)
    service.client.delete_dataset(dataset.id)
    assert service.http.get(f"/v1/datasets/{dataset.id}").status_code == 404
    with pytest.raises(ApiError, match="no dataset"):
        service.client.submit(spec_for(dataset.uri))


def test_uploads_from_pandas_and_arrow_train_the_same_model(embedded):
    frame = numbers().iloc[::2]
    tables = frame, pa.Table.from_pandas(frame, preserve_index=False)
    jobs = [embedded.train(spec_for(embedded.client.upload(each).uri)) for each in tables]

    assert jobs[0].result.model.sha256 == jobs[1].result.model.sha256
