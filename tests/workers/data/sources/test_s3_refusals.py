"""A lapse in credentials is waited out, a true refusal is not, and narrow policies work."""

import io
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from boostyard import DataSpec
from boostyard.errors import BoostyardError
from boostyard_app.common.messages import Inputs
from boostyard_app.storage.objects import Storage
from boostyard_workers.data.formats.staging import Stager
from boostyard_workers.data.sources import source_files
from boostyard_workers.data.sources import store as store_module
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.data.sources.store import Store
from tests.support.s3_client import s3_environment
from tests.support.s3_proxy import S3Proxy
from tests.support.servers import LOOPBACK, S3_KEY, S3_SECRET

NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


@pytest.fixture
def proxy(s3):
    with S3Proxy(s3) as proxy, s3_environment(proxy.environment):
        yield proxy


@pytest.fixture
def lake(s3):
    """The path of an S3 folder with one Parquet file."""
    folder, sink = f"{s3.bucket}/{secrets.token_hex(4)}/lake", io.BytesIO()
    pq.write_table(pa.table({"y": [1, 2]}), sink)
    s3.write(f"{folder}/a.parquet", sink.getvalue())
    return folder


@pytest.fixture
def waits(monkeypatch):
    """The lines that the store logs as it waits, which it does only briefly."""
    lines = []
    monkeypatch.setattr(store_module, "RETRY_SECONDS", 0.01)
    monkeypatch.setattr(store_module, "print", lambda *line: lines.extend(line), raising=False)
    return lines


@pytest.fixture
def read(lake, tmp_path, monkeypatch):
    """A function that lists a path, reads its files in place, and returns their column `y`."""
    monkeypatch.setattr(source_files, "SMALL_FILE_BYTES", 0)

    def read(path, outage_seconds=60):
        inputs = Inputs(data_roots=[f"s3://{lake}"], uploads={})
        sources = InputFiles(Store(tmp_path.as_uri(), outage_seconds), inputs, tmp_path)
        stager = Stager(sources, DataSpec(train=f"s3://{path}", label="y"), [], tmp_path, print)
        tables = stager.open_all(sources.list_files([f"s3://{path}"]))
        batches = [batch for table in tables for batch in table.raw(["y"])]
        return [value for batch in batches for value in batch.arrays["y"].to_pylist()]

    return read


class Provider(BaseHTTPRequestHandler):
    """A container's credential endpoint, which counts the credentials that it hands out."""

    def do_GET(self):
        credentials = {
            "AccessKeyId": S3_KEY,
            "SecretAccessKey": S3_SECRET,
            "Token": "",
            "Expiration": "2100-01-01T00:00:00Z",
        }
        is_down = self.server.is_down()
        self.server.handed_out += not is_down
        self.send_response(503 if is_down else 200)
        self.end_headers()
        self.wfile.write(b"" if is_down else json.dumps(credentials).encode())


@pytest.fixture
def provider(proxy):
    """The only source of credentials. It answers 503 while its `is_down()` is true."""
    with ThreadingHTTPServer((LOOPBACK, 0), Provider) as server:
        server.is_down, server.handed_out = lambda: False, 0
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        uri = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://{LOOPBACK}:{server.server_port}/"}
        try:
            with s3_environment(proxy.environment | NO_KEYS | uri):
                yield server
        finally:
            server.shutdown()


def test_an_expired_token_is_waited_out_at_every_request_of_a_read(proxy, lake, read, waits):
    assert read(lake) == [1, 2]
    for first_refused in range(len(proxy.requests)):
        proxy.requests.clear()
        waits.clear()
        with proxy.expired_tokens(lambda _, n=first_refused: len(proxy.requests) > n and not waits):
            assert read(lake) == [1, 2]
        assert "credentials have expired" in waits[0]


def test_an_expired_token_is_waited_out_in_the_services_own_storage(proxy, lake, waits):
    store = Store(f"s3://{lake}", outage_seconds=60)
    with proxy.expired_tokens(lambda _: len(waits) < 4):
        stored = store.put("model", b"trees")
    with proxy.expired_tokens(lambda _: len(waits) < 8):
        assert store.get(stored) == b"trees"
    assert len(waits) == 8


def test_a_token_that_stays_expired_ends_as_an_outage(proxy, lake, read, waits):
    with proxy.expired_tokens(), pytest.raises(BoostyardError) as raised:
        read(lake, outage_seconds=0.05)
    assert raised.value.code == "storage_unavailable"
    assert "credentials have expired" in raised.value.message


def test_the_api_gets_new_credentials_after_a_refusal(proxy, provider, lake):
    storage = Storage(f"s3://{lake}")
    storage.check_reachable("any")
    old_count = provider.handed_out
    with proxy.expired_tokens(lambda _: provider.handed_out == old_count):
        with pytest.raises(OSError, match="ExpiredToken"):
            storage.write("upload", [b"rows"])
        assert storage.write("upload", [b"rows"]).bytes == 4


@pytest.mark.slow
def test_a_credential_provider_that_is_down_is_waited_out(proxy, provider, lake, read, waits):
    provider.is_down = lambda: not waits
    with proxy.refusing(lambda request: "Authorization" not in request.headers):
        assert read(lake) == [1, 2]
    assert "No AWS credentials were found" in waits[0]


def test_a_true_refusal_of_a_providers_credentials_fails_at_once(
    proxy, provider, lake, read, waits
):
    with proxy.refusing(), pytest.raises(BoostyardError, match="ACCESS_DENIED") as raised:
        read(lake)
    assert (raised.value.code, waits) == ("unreadable_file", [])


@pytest.mark.parametrize(("status", "code"), [(403, "AccessDenied"), (400, "InvalidBucketName")])
def test_a_refusal_of_a_worker_with_no_credentials_fails_at_once(
    proxy, lake, read, waits, status, code
):
    with (
        s3_environment(proxy.environment | NO_KEYS),
        proxy.refusing(status=status, code=code),
        pytest.raises(BoostyardError) as raised,
    ):
        read(lake)
    assert (raised.value.code, waits) == ("unreadable_file", [])


@pytest.mark.parametrize("suffix", ["", "/", "/*.parquet"])
def test_a_policy_for_the_contents_of_a_folder_can_read_the_folder(proxy, lake, read, suffix):
    with proxy.refusing(lambda request: not request.path.startswith(f"{lake}/")):
        assert read(lake + suffix) == [1, 2]


def test_a_glob_works_where_every_missing_key_is_forbidden(proxy, lake, read):
    def is_forbidden(request):
        return request.method == "HEAD" and request.path != f"{lake}/a.parquet"

    with proxy.refusing(is_forbidden):
        assert read(f"{lake}/*.parquet") == [1, 2]


def test_a_forbidden_file_is_not_reported_as_missing(proxy, lake, read):
    with (
        proxy.refusing(lambda request: request.method == "HEAD"),
        pytest.raises(BoostyardError, match=r"a\.parquet cannot be read.*ACCESS_DENIED"),
    ):
        read(f"{lake}/a.parquet")


def test_a_lapse_does_not_let_a_delta_table_pass_for_plain_files(s3, proxy, lake, read, waits):
    s3.write(f"{lake}/_delta_log/0.json", b"{}")
    s3.write(f"{lake}/k=1/a.csv", b"y\n1\n")
    with (
        proxy.expired_tokens(lambda request: "_delta_log" in request.path and not waits),
        pytest.raises(BoostyardError, match="a Delta table"),
    ):
        read(f"{lake}/k=1")
