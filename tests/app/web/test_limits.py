"""Limits on the size of specs and uploads."""

import http.client
import json
import socket
from urllib.parse import urlsplit

import pytest

from tests.support.teams import FIRST_KEY
from tests.support.waiting import until

DATA = {"train": "dataset://ds_0", "label": "y"}
MIB = 1 << 20


def nested(levels):
    return '{"data": {"train": "dataset://ds_0"}, "metadata": ' + "[" * levels + "]" * levels + "}"


@pytest.mark.parametrize(
    ("body", "status", "advice"),
    [
        (json.dumps({"data": DATA, "name": "x" * 17 * MIB}), 413, "16.0 MiB"),
        (nested(64), 422, "64 levels"),
        (nested(100_000), 422, "64 levels"),
        (nested(63), 422, "no dataset"),
        ('{"priority": ' + "9" * 5000 + "}", 422, "digits"),
        (b'{"name": "\xff"}', 422, "UTF-8"),
        (json.dumps({"data": DATA, "metadata": "x" * MIB}), 422, "1 MiB"),
        (json.dumps({"data": DATA, "labels": dict.fromkeys(range(129), "")}), 422, "128"),
        (json.dumps({"data": DATA | {"exclude": ["x"] * 100_001}}), 422, "100000"),
        (json.dumps({"data": DATA | {"train": ["s3://a/b"] * 100_001}}), 422, "100,000"),
        (json.dumps({"data": DATA | {"evals": dict.fromkeys(range(101), "s3://a/b")}}), 422, "100"),
        (json.dumps({"data": DATA, "num_boost_round": 100_001}), 422, "100000"),
        (json.dumps({"data": DATA, "resources": {"ranks": 1025}}), 422, "1024"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_spec_over_a_limit_is_rejected_with_the_limit_in_the_message(
    closed, body, status, advice
):
    answer = closed.http.post(
        "/v1/jobs", content=body, headers={"Content-Type": "application/json"}
    )
    assert answer.status_code == status
    assert advice in answer.json()["detail"]


def begin_upload(cluster, size):
    """Send only the headers of an upload of `size` bytes, and return the open connection."""
    connection = http.client.HTTPConnection(urlsplit(cluster.url).netloc, timeout=60)
    connection.putrequest("POST", "/v1/datasets")
    connection.putheader("Authorization", f"Bearer {FIRST_KEY}")
    connection.putheader("Content-Length", size)
    connection.endheaders()
    return connection


def uploads_in(cluster):
    return set(cluster.folder.glob("state/objects/*/datasets/*"))


def test_too_large_an_upload_is_refused_before_it_is_sent(closed):
    assert begin_upload(closed, 3 * MIB).getresponse().status == 413


@pytest.mark.parametrize("as_form", [False, True])
def test_an_oversized_chunked_upload_is_rejected_and_leaves_no_object(closed, as_form):
    before = uploads_in(closed)
    start = b'--b\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=b"} if as_form else {}
    chunks = iter([start, *[b"x" * MIB] * 3])
    assert closed.http.post("/v1/datasets", content=chunks, headers=headers).status_code == 413
    assert uploads_in(closed) == before


def test_an_interrupted_upload_leaves_no_folder_or_dataset(closed):
    before, listed = uploads_in(closed), list(closed.client.datasets())
    connection = begin_upload(closed, MIB)
    connection.send(b"x" * (MIB // 2))
    until(lambda: uploads_in(closed) > before, "the upload is being stored")
    connection.sock.shutdown(socket.SHUT_RDWR)
    until(lambda: uploads_in(closed) == before, "its folder is gone")
    assert list(closed.client.datasets()) == listed
