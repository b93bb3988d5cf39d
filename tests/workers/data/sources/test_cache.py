import os

import pyarrow as pa
import pytest

from boostyard_workers.data.sources.cache import Cache


def test_it_fetches_once_and_drops_what_was_used_longest_ago(tmp_path):
    cache, fetched = Cache(tmp_path, most_bytes=25), []

    def read(name):
        def source():
            fetched.append(name)
            return pa.BufferReader(name.encode() * 10)

        for path in tmp_path.glob("files/*"):  # A file's time is too coarse to order these.
            os.utime(path, (0, path.stat().st_mtime - 10))
        with cache.open(name, source) as file:
            assert file.read() == name.encode() * 10

    for name in "abacab":
        read(name)
    assert fetched == list("abcb")
    assert sum(path.stat().st_size for path in tmp_path.glob("files/*")) == 20
    cache.evict_unused(seconds=5)
    assert len(list(tmp_path.glob("files/*"))) == 1


def test_a_refused_copy_is_not_kept(tmp_path):
    cache = Cache(tmp_path, most_bytes=25)
    with pytest.raises(ZeroDivisionError):
        cache.open("a", lambda: pa.BufferReader(b"old"), check=lambda: 1 / 0)
    assert cache.open("a", lambda: pa.BufferReader(b"new")).read() == b"new"
