"""The worker's on-disk cache of fetched files."""

import os

import pyarrow as pa
import pytest

from boostyard_workers.data.sources.cache import Cache


def test_the_cache_fetches_once_and_evicts_the_least_recently_used_file(tmp_path):
    cache, fetched = Cache(tmp_path, max_bytes=25), []

    def read(name):
        def source():
            fetched.append(name)
            return pa.BufferReader(name.encode() * 10)

        # Age the cached files, because file times are too coarse to order reads this close.
        for path in tmp_path.glob("files/*"):
            os.utime(path, (0, path.stat().st_mtime - 10))
        with cache.open(name, source) as file:
            assert file.read() == name.encode() * 10

    for name in "abacab":
        read(name)
    assert fetched == list("abcb")
    assert sum(path.stat().st_size for path in tmp_path.glob("files/*")) == 20
    cache.evict_unused(seconds=5)
    assert len(list(tmp_path.glob("files/*"))) == 1


def test_a_copy_that_fails_its_check_is_not_cached(tmp_path):
    cache = Cache(tmp_path, max_bytes=25)
    with pytest.raises(ZeroDivisionError):
        cache.open("a", lambda: pa.BufferReader(b"old"), check=lambda: 1 / 0)
    assert cache.open("a", lambda: pa.BufferReader(b"new")).read() == b"new"
