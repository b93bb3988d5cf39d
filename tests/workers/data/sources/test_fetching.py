"""Small S3 files are copied to scratch once, and the rest are read in place."""

import secrets

import pytest

from boostyard_app.common.messages import Inputs
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.sources import source_files as sources_module
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.data.sources.store import Store


@pytest.fixture
def folder(s3, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    return f"{s3.bucket}/{secrets.token_hex(4)}"


def sources_of(folder, tmp_path):
    inputs = Inputs(data_roots=[f"s3://{folder}"], uploads={})
    return InputFiles(Store(tmp_path.as_uri(), outage_seconds=30), inputs, tmp_path / "scratch")


def test_small_files_are_fetched_once_up_to_the_total_size_limit(s3, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(sources_module, "SMALL_FILE_BYTES", 5)
    monkeypatch.setattr(sources_module, "MAX_FETCHED_BYTES", 10)
    contents = {"a": b"small", "b": b"larger", "c": b"fits", "d": b"full"}
    for name, content in contents.items():
        s3.write(f"{folder}/{name}", content)
    sources = sources_of(folder, tmp_path)
    a, b, c, d = files = sources.list_files([f"s3://{folder}"])

    sources.fetch_small([a, *files])
    s3.filesystem.delete_dir(folder)
    sources.fetch_small([a, c])

    assert [sources.open(file).read() for file in (a, c)] == [b"small", b"fits"]
    for file in (b, d):
        with pytest.raises(DataError, match="has been removed"):
            sources.open(file)


def test_a_file_that_is_replaced_while_it_is_fetched_is_refused(s3, folder, tmp_path, monkeypatch):
    s3.write(f"{folder}/a", b"first")
    sources = sources_of(folder, tmp_path)
    files = sources.list_files([f"s3://{folder}"])
    copy = sources_module.disks.save

    def copy_then_replace(*arguments):
        copy(*arguments)
        s3.write(f"{folder}/a", b"the second")

    monkeypatch.setattr(sources_module.disks, "save", copy_then_replace)
    with pytest.raises(DataError, match="/a has changed"):
        sources.fetch_small(files)
