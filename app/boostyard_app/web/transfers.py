"""Transfers: the requests that move a file to, from or within storage.

A transfer takes as long as its client or storage does, so it must not use the thread pool that all
other routes share. Each transfer holds one of a fixed number of slots, and each slot has a thread.
"""

import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TypeVar, TypeVarTuple

import anyio
import anyio.to_thread
import structlog
from fastapi import Request
from fastapi.responses import StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from boostyard_app.common.errors import Stalled, Unavailable
from boostyard_app.common.settings import Settings
from boostyard_app.storage.objects import DamagedObject

SLOT_WAIT_SECONDS = 2
"""How long a transfer waits for a slot, so that a burst of short transfers is not refused."""
SEND_BYTES = 64 << 10
"""The most that is sent at once. The timeout applies to each send, so a slow client meets it."""

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

log = structlog.get_logger()


class Transfer:
    """One transfer, which holds a slot."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._thread = anyio.CapacityLimiter(1)

    async def run(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Call a blocking function in the slot's thread.

        A client's disconnect does not interrupt the call, so the slot is held until the thread is
        free again. Storage puts its own deadline on each of its requests.
        """
        try:
            return await anyio.to_thread.run_sync(function, *arguments, limiter=self._thread)
        except Exception as error:
            # An exception from a thread is part of a reference cycle, which would keep the buffers
            # in its frames until the next garbage collection.
            traceback.clear_frames(error.__traceback__)
            raise

    async def wait_for_client(self, step: Awaitable[Result]) -> Result:
        """Await one send or receive, or raise `Stalled` if the client takes too long over it."""
        with anyio.move_on_after(self._timeout_seconds):
            return await step
        raise Stalled(
            "transfer_stalled",
            f"The connection carried nothing for {self._timeout_seconds:g} s. Try again, or ask an "
            "operator to raise BOOSTYARD_TRANSFER_TIMEOUT_SECONDS.",
        )

    def with_timeout(self, request: Request) -> Request:
        """Return a copy of `request` that raises `Stalled` if its body stops arriving."""

        async def receive() -> Message:
            return await self.wait_for_client(request.receive())

        return Request(request.scope, receive)


class Transfers:
    """The transfer slots of one API replica. Use them only from the event loop's thread."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._slots = anyio.Semaphore(settings.max_transfers)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[Transfer]:
        """Hold a slot for the duration of the block, or raise `Unavailable` if none comes free."""
        try:
            with anyio.fail_after(SLOT_WAIT_SECONDS):
                await self._slots.acquire()
        except TimeoutError:
            raise Unavailable(
                "too_many_transfers",
                "This API replica is at its limit of uploads, downloads and copies of models "
                f"({self._settings.max_transfers} at once). Try again, or ask an operator to check "
                "storage or raise BOOSTYARD_MAX_TRANSFERS.",
            ) from None
        try:
            yield Transfer(self._settings.transfer_timeout_seconds)
        finally:
            self._slots.release()


class Download(StreamingResponse):
    """A response that holds a transfer slot while it sends `chunks`, and always closes them.

    `chunks` must not touch storage until its first chunk is requested.
    """

    def __init__(
        self,
        transfers: Transfers,
        chunks: Generator[bytes, None, None],
        media_type: str,
        headers: Mapping[str, str],
    ) -> None:
        super().__init__((), headers=headers, media_type=media_type)
        self._transfers = transfers
        self._chunks = chunks
        self._unsent = memoryview(b"")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._transfers.slot() as self._transfer:
            try:
                # Read the first chunk before the response starts, so that a storage failure gives
                # the client an error response and not a truncated file.
                await self._transfer.run(self._read_chunk)
                await super().__call__(scope, receive, send)
            finally:
                self._unsent = memoryview(b"")
                # At shutdown, uvicorn cancels a request even while its thread is in the generator,
                # and closing a running generator raises ValueError.
                with anyio.CancelScope(shield=True), suppress(ValueError):
                    await self._transfer.run(self._chunks.close)

    async def stream_response(self, send: Send) -> None:
        """Send the response. Starlette calls this, and cancels it if the client disconnects."""

        async def send_in_time(kind: str, **fields: object) -> None:
            await self._transfer.wait_for_client(send({"type": f"http.response.{kind}", **fields}))

        try:
            await send_in_time("start", status=self.status_code, headers=self.raw_headers)
            while self._unsent:
                await send_in_time("body", body=bytes(self._unsent[:SEND_BYTES]), more_body=True)
                self._unsent = self._unsent[SEND_BYTES:]
                if not self._unsent:
                    await self._transfer.run(self._read_chunk)
            await send_in_time("body", body=b"", more_body=False)
        except (Stalled, DamagedObject, OSError) as error:
            # The status has been sent. uvicorn closes the connection of an unfinished response, by
            # which the client knows that the file is incomplete.
            log.warning("download cut short", cause=str(error))

    def _read_chunk(self) -> None:
        """Put the next chunk that is not empty in `_unsent`, which is left empty at the end."""
        self._unsent = memoryview(next(filter(None, self._chunks), b""))
