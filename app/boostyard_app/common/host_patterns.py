"""The entries of `BOOSTYARD_WEBHOOK_HOSTS`, each of which allows some hosts and ports."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Literal

HOST_NAME = r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*"
PORTS = range(1, 65536)
_ENTRY = re.compile(rf"(\*|(?:\*\.)?{HOST_NAME}|\[[0-9a-f:.]+\])(?::(\*|[0-9]{{1,5}}))?")


@dataclass(frozen=True)
class HostPattern:
    host: str
    """A name, an IP address, `*.DOMAIN` or `*`."""
    port: int | Literal["*"] | None
    """None allows only the default port of the URL's scheme."""

    @classmethod
    def parse(cls, entry: str) -> "HostPattern":
        """Parse `HOST` or `HOST:PORT`. The error omits `entry`, which may be a URL with a token."""
        match = _ENTRY.fullmatch(entry.lower())
        if not match or (match[2] not in (None, "*") and int(match[2]) not in PORTS):
            raise ValueError(
                "list hosts with no scheme or path, as in "
                "hooks.example.com,*.example.org,10.0.0.5:8080,[::1]:*"
            )
        host, port = match.groups()
        if host.startswith("["):
            host = str(ipaddress.IPv6Address(host[1:-1]))
        if port == "*":
            return cls(host, "*")
        return cls(host, int(port) if port else None)

    @property
    def is_wildcard(self) -> bool:
        return self.host.startswith("*")

    def matches(self, host: str, port: int, default_port: int) -> bool:
        has_host = host.endswith(self.host[1:]) if self.is_wildcard else host == self.host
        return has_host and (self.port or default_port) in (port, "*")
