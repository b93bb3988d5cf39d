"""One try of a delivery: a signed POST to an address that has been checked, within a deadline."""

import asyncio
import base64
import socket
import ssl
import threading
import time
from concurrent.futures import Future
from ipaddress import ip_address
from typing import TypeVar

import httpx

from boostyard.errors import BoostyardError
from boostyard.views import Notice
from boostyard_app.common.settings import Settings
from boostyard_app.webhooks import destinations, signatures
from boostyard_app.webhooks.destinations import Address, Destination, DestinationError
from boostyard_app.webhooks.leases import Lease, Outcome

CONNECT_SHARE = 1 / 3
"""The share of the deadline that connecting to one address may take, so that the next has time."""

Cause = TypeVar("Cause", bound=BaseException)


class Poster:
    """Makes tries. Any number may run at once on one event loop."""

    def __init__(self, settings: Settings) -> None:
        self._allowed_hosts = settings.webhook_hosts
        self._timeout = settings.webhook_timeout_seconds
        self._tls = httpx.create_ssl_context(trust_env=False)
        if settings.webhook_ca_file:
            try:
                self._tls.load_verify_locations(settings.webhook_ca_file)
            except OSError as error:
                message = f"BOOSTYARD_WEBHOOK_CA_FILE: give a file of PEM certificates ({error})"
                raise BoostyardError("invalid_setting", message) from None

    async def post(self, lease: Lease) -> Outcome:
        started_at = time.monotonic()
        status, retry_after = None, ""
        try:
            # httpx's own timeouts start again with each byte, so a receiver could drip for ever.
            async with asyncio.timeout(self._timeout):
                response = await self._post_to_any_address(lease)
            status, retry_after = response.status_code, response.headers.get("Retry-After", "")
            error = _error_in(response)
        except (DestinationError, OSError, httpx.TransportError) as failure:
            error = self._explain(failure)
        return Outcome(error, round(time.monotonic() - started_at, 3), status, retry_after)

    async def _post_to_any_address(self, lease: Lease) -> httpx.Response:
        destination = destinations.check(lease.url, self._allowed_hosts)
        addresses = await _resolve_in_thread(destination.url.raw_host)
        for address in addresses:
            destination.check_address(address)
        for address in addresses[:-1]:
            try:
                return await self._post_to(address, destination, lease)
            except (httpx.ConnectError, httpx.ConnectTimeout) as failure:
                if _cause(failure, ssl.SSLCertVerificationError):
                    raise
        return await self._post_to(addresses[-1], destination, lease)

    async def _post_to(
        self, address: Address, destination: Destination, lease: Lease
    ) -> httpx.Response:
        """Post the delivery, and return the response without reading its body."""
        url = destination.url
        headers = {
            "Host": url.netloc.decode(),
            "User-Agent": "Boostyard",
            "Content-Type": "application/json",
            **signatures.signed_headers(
                lease.secret, lease.delivery_id, lease.leased_at, lease.body
            ),
        }
        if url.userinfo:
            credentials = base64.b64encode(f"{url.username}:{url.password}".encode())
            headers["Authorization"] = f"Basic {credentials.decode()}"
        # The request names the checked address, because a second lookup of the host might give
        # another. The certificate is still verified against the host's name.
        request = httpx.Request(
            "POST",
            url.copy_with(host=str(address)),
            headers=headers,
            content=lease.body,
            extensions={
                "sni_hostname": destination.host,
                "timeout": {"connect": self._timeout * CONNECT_SHARE},
            },
        )
        # Unlike a client, a transport follows no redirect, reads no proxy variable and logs no URL.
        async with httpx.AsyncHTTPTransport(verify=self._tls) as transport:
            response = await transport.handle_async_request(request)
            await response.aclose()
        return response

    def _explain(self, failure: Exception) -> Notice:
        """Describe a failure without httpx's message, which may quote what the receiver sent."""
        if isinstance(failure, DestinationError):
            return Notice(code=failure.code, message=failure.message)
        if isinstance(failure, socket.gaierror):
            message = f"The URL's host could not be resolved: {failure.strerror}."
            return Notice(code="host_not_found", message=message)
        if isinstance(failure, TimeoutError):
            message = f"The try did not end within {self._timeout:g} s."
            return Notice(code="receiver_timeout", message=message)
        if refusal := _cause(failure, ssl.SSLCertVerificationError):
            message = (
                f"The receiver's certificate was refused ({refusal.verify_message}). An operator "
                "can trust a private certificate authority with BOOSTYARD_WEBHOOK_CA_FILE."
            )
            return Notice(code="tls_failed", message=message)
        # An `SSLError` without a reason only says that TLS was waiting for the socket.
        if (tls_error := _cause(failure, ssl.SSLError)) and tls_error.reason:
            return Notice(code="tls_failed", message=f"TLS failed: {tls_error.reason}.")
        if isinstance(failure, httpx.ConnectError | httpx.ConnectTimeout):
            message = "The receiver refused the connection, or could not be reached."
            return Notice(code="connection_failed", message=message)
        message = "The receiver closed the connection, or its answer was not HTTP."
        return Notice(code="connection_broken", message=message)


def resolve(host: bytes) -> list[Address]:
    """Return the addresses of a host, in the order in which to try them."""
    entries = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [ip_address(socket_address[0]) for *_, socket_address in entries]


async def _resolve_in_thread(host: bytes) -> list[Address]:
    """Call `resolve` on a daemon thread of its own.

    A lookup cannot be cancelled. In asyncio's small pool of threads, slow lookups would hold up
    those of other webhooks, and the process could not exit until they had ended.
    """
    future: Future[list[Address]] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(resolve(host))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="webhook lookup", daemon=True).start()
    return await asyncio.wrap_future(future)


def _error_in(response: httpx.Response) -> Notice | None:
    if response.is_success:
        return None
    advice = " Redirects are not followed, so use the final URL." if response.is_redirect else ""
    message = f"The receiver answered {response.status_code}.{advice}"
    return Notice(code="bad_status", message=message)


def _cause(error: BaseException | None, kind: type[Cause]) -> Cause | None:
    """Return the first exception of this `kind` in the chain that led to `error`."""
    while error is not None and not isinstance(error, kind):
        error = error.__cause__ or error.__context__
    return error
