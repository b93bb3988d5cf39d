"""An HTTP server on loopback that receives webhooks, and answers as a test tells it to."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

from tests.support.waiting import until


@dataclass
class Received:
    path: str
    headers: dict
    """The request's headers, by their names in lower case."""
    body: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    def verified(self, secret):
        """Return the event, once the `standardwebhooks` package has verified its signature."""
        Webhook(secret).verify(self.body, self.headers)
        return json.loads(self.body)


def answering(status, **headers):
    """Return a value for `Receiver.answer` that sends this status and these headers."""

    def answer(handler):
        handler.send_response(status)
        for name, value in headers.items():
            handler.send_header(name.replace("_", "-"), str(value))
        handler.end_headers()

    return answer


def never_answering(handler):
    """A value for `Receiver.answer` that keeps silent until the sender closes the connection."""
    handler.rfile.read()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers["content-length"]))
        answer = self.server.answer  # Read first, because a test may change it on seeing a request.
        self.server.requests.append(Received(self.path, headers, body))
        with suppress(ConnectionError):
            answer(self)

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """A context manager that keeps its `requests`, and passes each one's handler to `answer`.

    `host` is the entry for the setting `webhook_hosts`. With a `tls` context, it serves HTTPS.
    """

    request_queue_size = 128

    def __init__(self, answer=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer, self.requests = answer or answering(204), []
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}/hook"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def wait_for(self, count):
        """Wait until at least `count` requests have arrived, and return them all."""
        until(lambda: len(self.requests) >= count, f"{count} webhook requests have arrived")
        return self.requests
