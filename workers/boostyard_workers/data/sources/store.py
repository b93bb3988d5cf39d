"""Object storage for child processes, with retries so that an outage does not lose their work."""

import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from boostyard.errors import BoostyardError
from boostyard_app.common.locations import Location
from boostyard_app.common.messages import StoredObject
from boostyard_app.storage import store_errors
from boostyard_app.storage.objects import Storage, filesystem_of, read_chunks
from boostyard_workers.data.sources.cache import Cache
from boostyard_workers.data.sources.disks import blaming_disk

RETRY_SECONDS = 1
OTHER_ERROR_RETRIES = 2
"""How many times to retry Boostyard's own storage after an error that is not a known outage."""

Result = TypeVar("Result")


class Store:
    """Reads and writes Boostyard's own objects, such as plans, checkpoints and models.

    Reads of the user's files also go through `with_retries`, and use the same `cache`.
    """

    def __init__(self, url: str, outage_seconds: float, cache: Cache | None = None) -> None:
        self.cache = cache
        self._storage = Storage(url)
        self._outage_seconds = outage_seconds
        self._call_start_times: list[float] = []
        threading.Thread(
            target=self._report_activity_while_waiting, name="store", daemon=True
        ).start()

    def locate(self, key: str) -> Location:
        return self._storage.locate(key)

    def put(self, key: str, content: bytes) -> StoredObject:
        return self._call_own_storage(lambda: self._storage.write(key, [content]))

    def get(self, stored: StoredObject) -> bytes:
        """Return an object's content, from the worker's cache if it is remote and small enough."""
        location, cache = self.locate(stored.key), self.cache
        if not (cache and location.is_remote and cache.can_hold(stored.bytes)):
            return self._call_own_storage(lambda: self._storage.read(stored))

        def through_cache() -> bytes:
            def fetch() -> Any:
                return pa.BufferReader(self._storage.read(stored))

            with cache.open(stored.sha256, fetch) as file, blaming_disk(cache.folder):
                return bytes(file.read())

        return self._call_own_storage(through_cache)

    def put_file(self, key: str, path: Path) -> StoredObject:
        """Store the content of a file in the scratch folder."""

        def chunks() -> Iterator[bytes]:
            with blaming_disk(path.parent):
                yield from read_chunks(path.open("rb"))

        return self._call_own_storage(lambda: self._storage.write(key, chunks()))

    def get_unrecorded(self, key: str) -> bytes:
        """Return the content of an object that has no `StoredObject` record in the database.

        There is no recorded checksum to verify, so the content must carry checksums of its own.
        """
        location = self.locate(key)
        return self._call_own_storage(
            lambda: b"".join(read_chunks(filesystem_of(location).open_input_file(location.path)))
        )

    def with_retries(self, call: Callable[[], Result]) -> Result:
        """Return `call()`, retrying for as long as storage is down or credentials have lapsed.

        Raise `storage_unavailable` once that has lasted `outage_seconds`. Any other refusal is
        retried once, since it may come from a lapse that has just ended, and any other error is
        raised at once. `call` should open its own files, so that a retry uses new credentials.
        """
        deadline, was_refused = None, False
        while True:
            started = time.monotonic()
            self._call_start_times.append(started)
            try:
                return call()
            except OSError as error:
                cause = self._transient_cause(error)
                is_refusal = store_errors.is_refusal(error)
                if is_refusal:
                    store_errors.reconnect()
                if cause is None:
                    if was_refused or not is_refusal:
                        raise
                    was_refused = True
                    continue
                deadline, was_refused = deadline or time.monotonic() + self._outage_seconds, False
                if time.monotonic() > deadline:
                    message = f"Storage was unavailable for {self._outage_seconds:g} s. {cause}"
                    raise BoostyardError("storage_unavailable", message) from error
                print(f"Storage is unavailable; trying again. {cause}")
                time.sleep(RETRY_SECONDS)
            finally:
                self._call_start_times.remove(started)

    def _transient_cause(self, error: OSError) -> str | None:
        """Describe `error` if it comes from an outage or a lapse, and otherwise return None."""
        if store_errors.is_outage(error):
            return str(error)
        lapse = store_errors.lapse_behind(error, storage_scheme=self.locate("").scheme)
        return lapse and f"{lapse} {error}"

    def _report_activity_while_waiting(self) -> None:
        """Print an empty line every second while a storage call is slow, up to the outage timeout.

        A process that waits uses no CPU, so the worker could take it for frozen. The worker counts
        an empty line as activity, and leaves it out of the job's log.
        """
        while True:
            time.sleep(RETRY_SECONDS)
            ages = [time.monotonic() - started for started in self._call_start_times.copy()]
            if any(RETRY_SECONDS < age < self._outage_seconds for age in ages):
                print()

    def _call_own_storage(self, call: Callable[[], Result]) -> Result:
        """Return `call()` like `with_retries`, but also retry any other `OSError` a few times.

        There is no complete list of the transient errors that a storage server can return, and a
        single unexpected response should not fail a job.
        """
        failures = 0
        while True:
            try:
                return self.with_retries(call)
            except OSError as error:
                failures += 1
                if failures > OTHER_ERROR_RETRIES:
                    cause = store_errors.explain(error)
                    message = f"The worker cannot use BOOSTYARD_STORAGE_URL: {cause}"
                    raise BoostyardError("storage_failed", message) from error
                print(f"Storage refused; trying again. {error}")
                time.sleep(RETRY_SECONDS)
