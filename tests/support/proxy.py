"""A TCP proxy that can go silent, as a load balancer or a pooler does when its server is gone.

A silent connection stays open, and the kernel still acknowledges its packets. No TCP timeout ever
ends it, so only a deadline in the client can.
"""

import select
import socket
import threading
from contextlib import contextmanager, suppress

from tests.support.servers import LOOPBACK, free_port


class Proxy:
    """Forwards a loopback `port` to `target`, used as a context manager.

    `target` is a server from `servers.py`, or anything else with a `host` and a `port`.
    """

    host = LOOPBACK

    def __init__(self, target):
        self.target = target
        self.port = free_port()
        self._first_target = target
        self._links = set()
        self._all_silent = False
        self._lock = threading.Lock()

    def __enter__(self):
        self._listener = socket.create_server((self.host, self.port), backlog=256)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.close_connections()

    def url_for(self, url):
        """Return `url`, which names the proxy's first target, with the proxy in its place."""
        address = f"{self._first_target.host}:{self._first_target.port}"
        assert address in url
        return url.replace(address, f"{self.host}:{self.port}")

    def silence_open_connections(self, from_request=None):
        """Stop forwarding on every open connection, for good. New connections still work.

        With `from_request`, a connection goes silent only when its client sends those bytes, such
        as `b"COMMIT"`. The server does not receive them.
        """
        with self._lock:
            for link in self._links:
                if from_request is None:
                    link.silent = True
                else:
                    link.last_request = from_request

    @contextmanager
    def silent(self):
        """Silence the open connections, and also those that are opened during the block.

        They stay silent after the block. Connections that are opened after it work.
        """
        self._all_silent = True
        self.silence_open_connections()
        try:
            yield
        finally:
            self._all_silent = False

    def switch_to(self, target):
        """Send new connections to `target`. Open ones stay where they are, as after a DNS change.

        Call `close_connections` or `silence_open_connections` next for a more abrupt failover.
        """
        self.target = target

    def close_connections(self):
        """Close both ends of every open connection."""
        with self._lock:
            for link in self._links:
                link.shut_down()

    def _accept(self):
        with suppress(OSError):  # Leaving the context shuts the listener down.
            while True:
                client, _ = self._listener.accept()
                with self._lock:
                    link = _Link(client, silent=self._all_silent)
                    self._links.add(link)
                threading.Thread(target=self._serve, args=[link, self.target], daemon=True).start()

    def _serve(self, link, target):
        with link.client, link.server:
            with suppress(OSError):
                link.forward(target)
            if link.silent:
                # Neither end may learn that the other has closed, so keep both sockets open.
                link.ended.wait()
            with self._lock:
                self._links.remove(link)


class _Link:
    """One client's connection to the proxy, and the proxy's own connection to the server."""

    def __init__(self, client, silent):
        self.client, self.server = client, socket.socket()
        self.silent = silent
        self.last_request = None
        self.ended = threading.Event()

    def forward(self, target):
        """Copy bytes both ways, until one end closes or the link goes silent."""
        if self.silent:
            return
        self.server.connect((target.host, target.port))
        ends = {self.client.fileno(): self.client, self.server.fileno(): self.server}
        poll = select.poll()
        for end in ends.values():
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            poll.register(end, select.POLLIN)
        while True:
            for descriptor, _ in poll.poll():
                source = ends[descriptor]
                data = source.recv(1 << 16)
                if source is self.client and self.last_request and self.last_request in data:
                    self.silent = True
                if self.silent or not data:
                    return
                (self.server if source is self.client else self.client).sendall(data)

    def shut_down(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.ended.set()
