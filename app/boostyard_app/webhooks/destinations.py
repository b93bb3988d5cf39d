"""Which URLs and addresses a webhook may call, as protection against server-side request forgery.

A host that the operator lists by name may be on the private network. A wildcard lets a project's
admin choose the name, and perhaps what the name resolves to, so it allows only public addresses.

Any part of a URL but its host and port may be a secret, so no error here repeats those parts.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

import httpx

from boostyard.errors import BoostyardError
from boostyard_app.common.host_patterns import HOST_NAME, PORTS, HostPattern

SETTING = "BOOSTYARD_WEBHOOK_HOSTS"
DEFAULT_PORTS = {"http": 80, "https": 443}
NAT64 = IPv6Network("64:ff9b::/96")
GLOBAL_UNICAST = IPv6Network("2000::/3")

Address = IPv4Address | IPv6Address


class DestinationError(BoostyardError):
    """A URL that is malformed, or that the operator does not allow."""


@dataclass(frozen=True)
class Destination:
    """A URL whose host and port the operator allows."""

    url: httpx.URL
    host: str
    """The URL's host as ASCII: a name without a final dot, or an IP address."""
    is_listed: bool
    """Whether the operator lists this very host. If not, only a wildcard allows it."""

    def check_address(self, address: Address) -> None:
        """Raise `DestinationError` unless the host may be called at `address`."""
        address = _unwrap(address)
        if not self.is_listed and not _is_public(address):
            raise DestinationError(
                "address_not_allowed",
                f"{self.host} is not at a public address, which a wildcard in {SETTING} requires. "
                "Ask an operator to list this host there.",
            )
        # Cloud metadata services are at link-local addresses.
        if address.is_link_local or address.is_multicast or address.is_unspecified:
            raise DestinationError(
                "address_not_allowed",
                f"{self.host} is at a link-local, multicast or unspecified address, which no "
                "webhook may call.",
            )


def check(url_text: str, allowed: Sequence[HostPattern]) -> Destination:
    """Return the URL as a `Destination`, or raise `DestinationError`. No name is resolved."""
    url = _parse(url_text)
    address = _as_address(url.raw_host.decode())
    host = str(address or url.raw_host.decode().removesuffix("."))
    default_port = DEFAULT_PORTS[url.scheme]
    port = url.port or default_port
    patterns = [pattern for pattern in allowed if pattern.matches(host, port, default_port)]
    if not patterns:
        raise DestinationError(
            "host_not_allowed",
            f"Webhooks may call only the hosts in {SETTING}. Ask an operator to add "
            f"{url.netloc.decode()} to that setting.",
        )
    destination = Destination(url, host, any(not pattern.is_wildcard for pattern in patterns))
    if address:
        destination.check_address(address)
    return destination


def redacted(url_text: str) -> str:
    """Return a valid URL with `***` in place of its credentials and its query."""
    url = httpx.URL(url_text)
    path = url.raw_path.decode().partition("?")[0]
    credentials, query = "***@" if url.userinfo else "", "?***" if url.query else ""
    return f"{url.scheme}://{credentials}{url.netloc.decode()}{path}{query}"


def _parse(url_text: str) -> httpx.URL:
    malformed = DestinationError(
        "invalid_url", "Write the URL as https://HOST/PATH or http://HOST:PORT/PATH, with no '#'."
    )
    try:
        url = httpx.URL(url_text)
        has_host = re.fullmatch(
            rf"{HOST_NAME}\.?|[0-9a-fA-F:.]+:[0-9a-fA-F.]*", url.raw_host.decode()
        )
    except (httpx.InvalidURL, ValueError):
        raise malformed from None
    has_valid_port = url.port is None or url.port in PORTS
    if url.scheme not in DEFAULT_PORTS or not has_host or not has_valid_port or "#" in url_text:
        raise malformed
    return url


def _as_address(host: str) -> Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _unwrap(address: Address) -> Address:
    """Return the IPv4 address that an IPv6 address stands for, if any, or else the address."""
    if isinstance(address, IPv4Address):
        return address
    if address in NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _is_public(address: Address) -> bool:
    # `is_global` alone passes unassigned and site-local IPv6 ranges, which some networks route.
    return address.is_global and (isinstance(address, IPv4Address) or address in GLOBAL_UNICAST)
