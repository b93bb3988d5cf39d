"""Behaviour that other S3 servers have and SeaweedFS lacks, tested on a mock with one file."""

import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from boostyard import DataSpec
from boostyard_app.common.messages import Inputs
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.formats.staging import Stager
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.data.sources.store import Store

LISTING = b"""<ListBucketResult><KeyCount>1</KeyCount><Contents><Key>lake/a.csv</Key>
<LastModified>2024-10-01T10:00:00.345Z</LastModified><Size>9000</Size></Contents></ListBucketResult>"""
ACCESS_DENIED = b"<Error><Code>AccessDenied</Code><Message>%s</Message></Error>" % (b"No. " * 100)


class Handler(BaseHTTPRequestHandler):
    """Lists the file with milliseconds in its time, omits them from HEAD, and denies reads."""

    def do_HEAD(self):
        self._begin(200 if self.path.endswith(".csv") else 404, 9000)

    def do_GET(self):
        status, body = (200, LISTING) if "list-type" in self.path else (403, ACCESS_DENIED)
        if parse_qs(urlsplit(self.path).query).get("prefix", ["lake/"]) != ["lake/"]:
            body = b"<ListBucketResult><KeyCount>0</KeyCount></ListBucketResult>"
        self._begin(status, len(body))
        self.wfile.write(body)

    def _begin(self, status, length):
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.send_header("Last-Modified", "Tue, 01 Oct 2024 10:00:00 GMT")
        self.end_headers()


@pytest.fixture
def listed(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
            monkeypatch.setenv(name, "test")
        root = f"s3://{secrets.token_hex(8)}/lake"
        inputs = Inputs(data_roots=[root], uploads={})
        sources = InputFiles(Store(tmp_path.as_uri(), 1), inputs, tmp_path)
        try:
            yield sources, sources.list_files([root])
        finally:
            server.shutdown()


def test_milliseconds_in_a_listed_time_do_not_make_a_file_look_changed(listed):
    sources, (file,) = listed
    assert sources.open(file).size() == 9000


def test_access_denied_is_a_data_error_and_not_an_outage(listed, tmp_path):
    sources, files = listed
    stager = Stager(sources, DataSpec(train=files[0].uri, label="y"), [], tmp_path, print)
    with pytest.raises(DataError, match=r"a\.csv cannot be read.*ACCESS_DENIED"):
        stager.open_all(files)
