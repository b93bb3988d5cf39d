"""A full, read-only or failing disk is blamed on the worker, and not on the user's file."""

import errno
import gzip
import io
import secrets

import numpy as np
import pyarrow as pa
import pytest

from boostyard import DataSpec
from boostyard.errors import BoostyardError
from boostyard_app.common.messages import Inputs
from boostyard_workers.data.formats.csv.csv_files import CsvReader
from boostyard_workers.data.formats.staging import Stager
from boostyard_workers.data.sources import store as store_module
from boostyard_workers.data.sources.cache import Cache
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.data.sources.store import Store
from boostyard_workers.ipc import failures
from tests.support.disks import tiny_disk
from tests.support.s3_client import s3_environment

NUMBERS = np.random.default_rng(0).integers(10**8, 10**9, 4000)
CSV = ("a,y\n" + "".join(f"{number},1\n" for number in NUMBERS)).encode()
LIBSVM = "".join(f"1 1:{number}\n" for number in NUMBERS).encode()


def arrow_file():
    table, sink = pa.table({"y": NUMBERS}), io.BytesIO()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write(table)
    return sink.getvalue()


def stage(path, scratch):
    inputs = Inputs(data_roots=[path.parent.as_uri()], uploads={})
    sources = InputFiles(Store(path.parent.as_uri(), 0), inputs, scratch / "sources")
    stager = Stager(
        sources, DataSpec(train=path.as_uri(), label="y"), [], scratch / "staged", print
    )
    return stager.open_all(sources.list_files([path.as_uri()]))


def reported(call):
    """Return the error that a child would report for the exception that `call` raises."""
    with pytest.raises((BoostyardError, OSError)) as raised:
        call()
    return failures.reports_of(raised.value, "preparing on worker 'w1'")[-1].error


@pytest.mark.parametrize(
    ("content", "options", "folder", "cause"),
    [
        pytest.param(CSV, "size=16k", "sources", "No space left", id="download"),
        pytest.param(CSV, "size=72k", "staged", "No space left", id="csv-body"),
        pytest.param(CSV, "size=120k", "staged", "No space left", id="csv-as-parquet"),
        pytest.param(gzip.compress(CSV), "size=40k", "staged", "No space left", id="gzip"),
        pytest.param(LIBSVM, "size=64k", "staged", "No space left", id="libsvm"),
        pytest.param(arrow_file(), "size=40k", "staged", "No space left", id="arrow"),
        pytest.param(CSV, "ro", "staged", "Read-only file system", id="read-only"),
    ],
)
def test_staging_on_a_bad_disk_blames_the_worker(tmp_path, content, options, folder, cause):
    (tmp_path / "file").write_bytes(content)
    with tiny_disk(tmp_path / "scratch", options) as scratch:
        error = reported(lambda: stage(tmp_path / "file", scratch))
    assert error.code == "worker_disk_failed"
    assert f"worker 'w1', in {scratch / folder}: {cause}" in error.message


def test_a_staged_copy_that_has_vanished_blames_the_worker(tmp_path):
    (tmp_path / "file").write_bytes(CSV)
    (table,) = stage(tmp_path / "file", tmp_path)
    table.staged.unlink()
    assert reported(lambda: list(table.raw(["y"]))).code == "worker_disk_failed"


def test_a_copy_that_duckdb_cannot_read_blames_the_worker(tmp_path):
    options = DataSpec(train="file:///a", label="y").csv
    reader = CsvReader(
        options, ["y"], set(), tmp_path, print, named_columns=set(), reports_empty_rows=False
    )
    _, batches = reader.read(io.StringIO(), ["a,y\n", "1,2\n"], "file")
    (tmp_path / "body.csv").unlink()
    assert reported(lambda: list(batches)).code == "worker_disk_failed"


def test_an_io_error_in_the_users_file_does_not_blame_the_worker(tmp_path, monkeypatch):
    class Failing(io.BytesIO):
        def read_at(self, *_):
            return CSV[:100]

        def read(self, *_):
            raise OSError(errno.EIO, "Input/output error")

    (tmp_path / "file").write_bytes(CSV)
    monkeypatch.setattr(InputFiles, "open", lambda *_: Failing())
    assert reported(lambda: stage(tmp_path / "file", tmp_path)).code == "unreadable_file"


def test_a_damaged_gzip_file_does_not_blame_the_worker(tmp_path):
    (tmp_path / "file").write_bytes(gzip.compress(CSV)[:-500])
    assert reported(lambda: stage(tmp_path / "file", tmp_path)).code == "unreadable_file"


def test_a_full_object_store_is_told_from_a_lost_scratch_file(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "OTHER_ERROR_RETRIES", 0)
    (tmp_path / "part").write_bytes(CSV)
    with tiny_disk(tmp_path / "objects", "size=16k") as objects:
        store = Store(objects.as_uri(), outage_seconds=0)
        assert reported(lambda: store.put_file("a", tmp_path / "part")).code == "storage_failed"
        assert reported(lambda: store.put_file("b", tmp_path / "gone")).code == "worker_disk_failed"


@pytest.mark.parametrize("options", ["size=16k", "ro"])
def test_a_cache_on_a_bad_disk_is_skipped(s3, tmp_path, options, capsys):
    root = f"s3://{s3.bucket}/{secrets.token_hex(4)}"
    with s3_environment(s3.environment), tiny_disk(tmp_path / "cache", options) as folder:
        own = Store(root, 0, Cache(folder, max_bytes=1 << 20))
        assert own.get(own.put("file", CSV)) == CSV

        store = Store(root, 0, Cache(folder, max_bytes=1 << 20))
        sources = InputFiles(store, Inputs(data_roots=[root], uploads={}), tmp_path)
        (file,) = sources.list_files([root])
        assert [sources.open(file).read() for _ in range(2)] == [CSV, CSV]
        assert not list(folder.glob("work/*.partial"))
    assert capsys.readouterr().out.count("Going on without the worker's cache") == 2
