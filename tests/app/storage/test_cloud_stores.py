"""The GCS and Azure clients on their emulators: objects, outages and refusals."""

import base64
import gzip
import hmac
import os
import secrets
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import FileSelector

from boostyard.errors import BoostyardError
from boostyard_app.common import locations
from boostyard_app.storage import deadlines, store_errors
from boostyard_app.storage.objects import DamagedObject, Storage, filesystem_of
from boostyard_workers.data.sources.store import Store
from tests.support.proxy import Proxy
from tests.support.servers import LOOPBACK, free_port
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
def url(store):
    return store.uri(f"{store.bucket}/{secrets.token_hex(4)}")


def environment_at(store, port):
    """Return the store's variables, with another loopback port in place of its own."""
    return {
        name: value.replace(f":{store.port}", f":{port}")
        for name, value in store.environment.items()
    }


@contextmanager
def answering(status):
    """Yield the port of a server that gives every request the HTTP `status`."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def test_a_large_object_is_read_whole_and_in_ranges(url):
    storage, content = Storage(url), os.urandom(2 * deadlines.PIECE_BYTES + 5)
    stored = storage.write("large", [content])
    assert storage.read(stored) == content
    location = storage.locate("large")
    with filesystem_of(location).open_input_file(location.path) as file:
        assert file.read_at(100, len(content) - 10) == content[-10:]
        file.seek(3)
        assert file.read() == content[3:]


def test_folders_are_listed_and_deleted(url):
    storage = Storage(url)
    stored = [storage.write(key, [b""]) for key in ("jobs/a/x/1", "jobs/a/2", "jobs/ab/1")]
    assert storage.names_in("jobs") == {"a", "ab"}
    assert storage.last_written("jobs/a") is not None
    for _ in range(2):
        storage.delete_folder("jobs/a")
    assert storage.names_in("jobs") == {"ab"}
    assert storage.read(stored[2]) == b""
    with pytest.raises(DamagedObject, match="is missing"):
        storage.read(stored[0])


def test_a_listing_and_a_lookup_agree_on_an_object(url):
    storage, root = Storage(url), locations.parse(url)
    stored = storage.write("day=a b/50%41+é.csv", [b"rows"])
    listing = filesystem_of(root).get_file_info(FileSelector(root.path, recursive=True))
    (listed,) = [info for info in listing if info.is_file]
    assert listed.path == storage.locate(stored.key).path
    assert listed.mtime_ns == filesystem_of(root).get_file_info(listed.path).mtime_ns


def test_a_failed_write_leaves_no_object(url):
    def chunks():
        yield b"half"
        raise RuntimeError

    with pytest.raises(RuntimeError):
        Storage(url).write("folder/object", chunks())
    assert Storage(url).last_written("folder") is None


def test_a_missing_bucket_is_no_outage(store):
    with pytest.raises(OSError, match=r"no bucket 'absent'|container does not exist") as raised:
        Storage(store.uri("absent/own")).check_writable("probe")
    assert not store_errors.is_outage(raised.value)


def test_a_stopped_store_is_unavailable(store, url, use_variables):
    use_variables(environment_at(store, free_port()))
    with pytest.raises(BoostyardError, match="Could not connect") as raised:
        Store(url, outage_seconds=0).put("object", b"x")
    assert raised.value.code == "storage_unavailable"


def test_a_store_that_stops_during_a_parquet_read_is_an_outage(store, use_variables):
    with type(store)() as own:
        use_variables(own.environment)
        pq.write_table(pa.table({"x": range(100_000)}), "test/a", filesystem=own.filesystem)
        filesystem = filesystem_of(locations.parse(own.uri("test")))
        file = pq.ParquetFile(filesystem.open_input_file("test/a"))
        own.stop()
        with pytest.raises(OSError, match="Could not connect") as raised:
            file.read()
    assert store_errors.is_outage(raised.value)


@pytest.mark.parametrize("status", [401, 403, 429, 503])
def test_a_denial_is_told_from_an_outage(store, url, use_variables, status):
    with answering(status) as port:
        use_variables(environment_at(store, port))
        with pytest.raises(OSError, match=str(status)) as raised:
            Storage(url).check_reachable("folder")
    is_denial = status in (401, 403)
    assert store_errors.is_outage(raised.value) != is_denial
    assert store_errors.is_denial(raised.value) == is_denial
    assert ("credentials are valid" in store_errors.explain(raised.value)) == is_denial


def test_a_silent_store_is_unavailable_until_it_answers(store, url, use_variables, monkeypatch):
    with Proxy(store) as proxy:
        use_variables(environment_at(store, proxy.port))
        stored = Storage(url).write("object", [b"x"])
        with proxy.silent(), monkeypatch.context() as patch:
            patch.setattr(deadlines, "CALL_TIMEOUT_SECONDS", 0.5)
            with pytest.raises(BoostyardError, match="did not answer within") as raised:
                Store(url, outage_seconds=0).get(stored)
        assert raised.value.code == "storage_unavailable"
        assert Storage(url).read(stored) == b"x"


def test_a_write_that_went_silent_cannot_replace_its_retry(store, url, use_variables, monkeypatch):
    piece = bytes(deadlines.PIECE_BYTES)
    with Proxy(store) as proxy:
        use_variables(environment_at(store, proxy.port))

        def chunks():
            yield piece
            with proxy.silent():
                patch.setattr(deadlines, "CALL_TIMEOUT_SECONDS", 2)
                yield piece * 2

        with monkeypatch.context() as patch, pytest.raises(OSError, match="did not answer within"):
            Storage(url).write("object", chunks())
        with pytest.raises(OSError, match="an earlier write") as raised:
            Storage(url).write("object", [b"retry"])
        assert store_errors.is_outage(raised.value)
        proxy.close_connections()
        stored = Store(url, outage_seconds=60).put("object", b"retry")
        until(lambda: not deadlines._overdue_writes, "the abandoned write ends")
        assert Storage(url).read(stored) == b"retry"


def sas_variables(azurite, token):
    return {
        "AZURE_STORAGE_ACCOUNT_NAME": azurite.account,
        "AZURE_STORAGE_ENDPOINT": f"http://{azurite.host}:{azurite.port}/{azurite.account}",
        "AZURE_STORAGE_SAS_TOKEN": token,
    }


def test_a_sas_token_works_without_its_question_mark(azurite, use_variables):
    terms = {"sp": "rwdlac", "ss": "b", "srt": "sco", "se": "2099-01-01T00:00:00Z"}
    signed = "{}\n{sp}\n{ss}\n{srt}\n\n{se}\n\n\n2019-12-12\n".format(azurite.account, **terms)
    signature = hmac.digest(base64.b64decode(azurite.key), signed.encode(), "sha256")
    token = urlencode(terms | {"sv": "2019-12-12", "sig": base64.b64encode(signature)})
    use_variables(sas_variables(azurite, token))
    storage = Storage(azurite.uri("test/signed"))
    assert storage.read(storage.write("jobs/a/object", [b"rows"])) == b"rows"
    storage.check_writable("jobs/a")
    # Azurite cannot check such a token on a batch of deletions, so no folder is deleted here.
    assert storage.names_in("jobs") == {"a"}


def test_a_refused_sas_token_is_in_no_error(azurite, use_variables):
    use_variables(sas_variables(azurite, "sv=2020-10-02&sp=r&sig=SECRET%2BSECRET"))
    with pytest.raises(OSError, match="sig=HIDDEN") as raised:
        Storage(azurite.uri("test/own")).names_in("jobs")
    assert store_errors.is_denial(raised.value)
    assert "SECRET" not in str(raised.value)
    assert raised.value.__context__ is None


def test_an_object_that_gcs_would_decompress_is_refused(gcs, use_variables):
    use_variables(gcs.environment)
    header = {"Content-Encoding": "gzip"}
    with gcs.filesystem.open_output_stream("test/a.csv", metadata=header) as stream:
        stream.write(gzip.compress(b"1,2\n" * 1000))
    with pytest.raises(OSError, match="Content-Encoding: gzip"):
        filesystem_of(locations.parse("gs://test")).open_input_file("test/a.csv")
