"""Building pyarrow's client for Google Cloud Storage from the environment."""

import functools
import os
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

import pyarrow.fs

from boostyard_app.storage.deadlines import with_deadlines

RETRY_SECONDS = 5
"""How long the client repeats a failed request. Its default of 15 minutes looks like a hang."""


@functools.cache
def filesystem() -> Any:
    """Return the file system for every bucket, which is shared until its cache is cleared."""
    arguments = client_arguments()
    return with_deadlines(lambda: pyarrow.fs.GcsFileSystem(**arguments))


def client_arguments() -> dict[str, Any]:
    """Return the arguments of `GcsFileSystem`, which finds Google's default credentials itself."""
    arguments: dict[str, Any] = {"retry_time_limit": timedelta(seconds=RETRY_SECONDS)}
    if host := os.environ.get("STORAGE_EMULATOR_HOST"):
        url = urlsplit(host if "://" in host else f"http://{host}")
        if url.scheme not in ("http", "https") or not url.netloc or "@" in url.netloc:
            raise OSError("STORAGE_EMULATOR_HOST must have the form http://HOST:PORT.")
        # As in Google's own libraries, this endpoint is sent no credentials.
        return arguments | {
            "anonymous": True,
            "scheme": url.scheme,
            "endpoint_override": url.netloc,
        }
    key_file = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    if key_file and not os.access(key_file, os.R_OK):
        # The message leaves out the value, which may be the key itself by mistake.
        raise OSError("GOOGLE_APPLICATION_CREDENTIALS must name a file that can be read.")
    return arguments
