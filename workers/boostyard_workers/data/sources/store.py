"""Object storage for a child process, which waits out an outage rather than lose its work."""

import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from boostyard.errors import BoostyardError
from boostyard_app.common.locations import Location
from boostyard_app.common.messages import StoredObject
from boostyard_app.storage.objects import Storage, filesystem_of, read_chunks
from boostyard_workers.data.sources.cache import Cache

RETRY_SECONDS = 1
REFUSALS_FORGIVEN = 2
PASSING = re.compile(
    r"AWS Error (NETWORK_CONNECTION|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|SLOW_DOWN|THROTTLING"
    r"|REQUEST_TIMEOUT|UNKNOWN \(HTTP status (5\d\d|429)\))"
)

Result = TypeVar("Result")


class Store:
    def __init__(self, url: str, outage_seconds: float, cache: Cache | None = None) -> None:
        self.cache = cache
        self._storage = Storage(url)
        self._outage_seconds = outage_seconds
        self._calls_began: list[float] = []
        threading.Thread(target=self._show_waiting, name="store", daemon=True).start()

    def locate(self, key: str) -> Location:
        return self._storage.locate(key)

    def put(self, key: str, content: bytes) -> StoredObject:
        return self._own(lambda: self._storage.write(key, [content]))

    def get(self, stored: StoredObject) -> bytes:
        location, cache = self.locate(stored.key), self.cache
        if not (cache and location.scheme == "s3" and cache.holds(stored.bytes)):
            return self._own(lambda: self._storage.read(stored))

        def through_cache() -> bytes:
            def fetch() -> Any:
                return pa.BufferReader(self._storage.read(stored))

            with cache.open(stored.sha256, fetch) as file:
                return bytes(file.read())

        return self._own(through_cache)

    def put_file(self, key: str, path: Path) -> StoredObject:
        return self._own(lambda: self._storage.write(key, read_chunks(path.open("rb"))))

    def get_unrecorded(self, key: str) -> bytes:
        """For an object that no row names, and that carries its own checksums."""
        location = self.locate(key)
        return self._own(
            lambda: b"".join(read_chunks(filesystem_of(location).open_input_file(location.path)))
        )

    def with_retries(self, call: Callable[[], Result]) -> Result:
        """Call again for as long as S3 is away, within the outage timeout."""
        deadline = None
        while True:
            began = time.monotonic()
            self._calls_began.append(began)
            try:
                return call()
            except OSError as error:
                if not PASSING.search(str(error)):
                    raise
                deadline = deadline or time.monotonic() + self._outage_seconds
                if time.monotonic() > deadline:
                    message = f"Storage did not answer for {self._outage_seconds:g} s: {error}."
                    raise BoostyardError("storage_unavailable", message) from error
                print(f"Storage is unavailable; trying again. {error}")
                time.sleep(RETRY_SECONDS)
            finally:
                self._calls_began.remove(began)

    def _show_waiting(self) -> None:
        """An empty line tells the worker that this process is not frozen, and is not logged."""
        while True:
            time.sleep(RETRY_SECONDS)
            ages = [time.monotonic() - began for began in self._calls_began.copy()]
            if any(RETRY_SECONDS < age < self._outage_seconds for age in ages):
                print()

    def _own(self, call: Callable[[], Result]) -> Result:
        # A job should outlive one odd answer, and a store's passing errors have no fixed list.
        refusals = 0
        while True:
            try:
                return self.with_retries(call)
            except OSError as error:
                refusals += 1
                if refusals > REFUSALS_FORGIVEN:
                    message = f"The worker cannot use BOOSTYARD_STORAGE_URL: {error}"
                    raise BoostyardError("storage_failed", message) from error
                print(f"Storage refused; trying again. {error}")
                time.sleep(RETRY_SECONDS)
