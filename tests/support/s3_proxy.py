"""An HTTP proxy in front of the S3 test server, which can refuse, delay or ignore requests.

    with S3Proxy(s3) as proxy:
        cluster = Production(folder, postgres, redis, s3)
        cluster.environment |= proxy.environment
        with cluster, proxy.expired_tokens():
            ...

It serves as the S3 endpoint, and also as an HTTP_PROXY. Either way, it forwards only to its server.
"""

import http.client
import socketserver
import sys
import threading
from collections import deque
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support.servers import LOOPBACK

HOP_HEADERS = {"connection", "expect", "proxy-authorization", "transfer-encoding"}
"""Headers that describe one connection, and so are not forwarded."""


@dataclass
class Request:
    """A request to the proxy. `path` is the bucket followed by a key, or by a listing's prefix."""

    method: str
    path: str
    headers: http.client.HTTPMessage
    was_refused: bool = False


class S3Proxy:
    """A context manager that forwards requests to `s3`, a `servers.S3`, unless a fault is on.

    With `tls`, a server's `ssl.SSLContext`, it speaks HTTPS. `requests` holds the latest requests.
    """

    def __init__(self, s3, tls=None):
        self.s3 = s3
        self.requests = deque(maxlen=10_000)
        self._tls = tls
        self._fault = None

    def __enter__(self):
        self._server = _Server((LOOPBACK, 0), _Handler)
        self._server.proxy = self
        if self._tls:
            self._server.socket = self._tls.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        scheme = "https" if self._tls else "http"
        self.url = f"{scheme}://{LOOPBACK}:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def environment(self):
        """The AWS_* variables that point a process at this proxy."""
        return self.s3.environment | {"AWS_ENDPOINT_URL": self.url}

    def expired_tokens(self, when=lambda request: True):
        """Within the block, answer as AWS does once temporary credentials have expired."""
        return self.refusing(when, 400, "ExpiredToken")

    def refusing(self, when=lambda request: True, status=403, code="AccessDenied"):
        """Within the block, answer with an S3 error whenever `when(request)` is true."""
        return self._switched_on(lambda request: (status, code) if when(request) else None)

    @contextmanager
    def delaying(self, seconds=None):
        """Hold each request for `seconds`, or by default in silence until the block ends."""
        ended = threading.Event()

        def hold(_):
            ended.wait(seconds)

        try:
            with self._switched_on(hold):
                yield
        finally:
            ended.set()

    def refusal_for(self, request):
        """Record the request, and return the status and the code to refuse it with, if any."""
        self.requests.append(request)
        fault = self._fault
        refusal = fault and fault(request)
        request.was_refused = bool(refusal)
        return refusal

    @contextmanager
    def _switched_on(self, fault):
        previous, self._fault = self._fault, fault
        try:
            yield
        finally:
            self._fault = previous


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def handle_error(self, *arguments):
        # A client that hangs up, or a server that is down, just closes the connection.
        if not isinstance(sys.exception(), OSError | http.client.HTTPException):
            super().handle_error(*arguments)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _handle(self):
        url, body = urlsplit(self.path), self._read_body()
        path = unquote(url.path).lstrip("/")
        if prefix := parse_qs(url.query).get("prefix"):
            path = f"{path.rstrip('/')}/{prefix[0]}"
        if refusal := self.server.proxy.refusal_for(Request(self.command, path, self.headers)):
            status, code = refusal
            content = f"<Error><Code>{code}</Code><Message>Refused.</Message></Error>".encode()
            self._answer(status, [("Content-Type", "application/xml")], content)
        else:
            self._forward(url._replace(scheme="", netloc="").geturl(), body)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = _handle

    def _read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            length = int(self.headers["Content-Length"] or 0)
            body = self.rfile.read(length)
            if len(body) < length:
                raise ConnectionResetError
            return body
        chunks = []
        while size := int(self.rfile.readline().strip() or b"0", 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _forward(self, target, body):
        # The Host header is passed on unchanged, because the request's signature covers it.
        s3, headers = self.server.proxy.s3, dict(_end_to_end(self.headers.items()))
        with closing(http.client.HTTPConnection(s3.host, s3.port)) as upstream:
            upstream.request(self.command, target, body, headers)
            response = upstream.getresponse()
            self._answer(response.status, _end_to_end(response.getheaders()), response.read())

    def _answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        if not any(name.lower() == "content-length" for name, _ in headers):
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        """Keep requests out of the test's output."""


def _end_to_end(headers):
    return [(name, value) for name, value in headers if name.lower() not in HOP_HEADERS]
