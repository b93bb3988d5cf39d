"""Telling an S3 outage or a lapse in credentials, which will pass, from a refusal, which will not.

pyarrow raises a plain `OSError` for all of them, so they are told apart by their text.
"""

import itertools
import os
import re
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pyarrow.fs

from boostyard_app.storage import s3

OUTAGE = re.compile(
    r"AWS Error (NETWORK_CONNECTION|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|SLOW_DOWN|THROTTLING"
    r"|REQUEST_TIMEOUT|UNKNOWN \(HTTP status (5\d\d|429)\))"
)
BAD_CERTIFICATE = re.compile(r"curlCode: (51|60|77)\b|CERTIFICATE_VERIFY_FAILED")
DENIED = re.compile(r"AWS Error ACCESS_DENIED")
REFUSED = re.compile(r"AWS Error (ACCESS_DENIED|UNKNOWN \(HTTP status (301|400|403)\))")
EXPIRED = re.compile(r"ExceptionName: (ExpiredToken|TokenRefreshRequired)")
UNEXPLAINED_HEAD = re.compile(
    r"bucket '([^']+)': AWS Error UNKNOWN \(HTTP status 400\) during Head"
)
PROVIDER_VARIABLES = (
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
)


def is_outage(error: OSError) -> bool:
    """Return whether S3 did not answer, or answered that it is busy or broken."""
    is_unanswered = type(error) is ConnectionError or OUTAGE.search(str(error))
    return bool(is_unanswered) and not BAD_CERTIFICATE.search(str(error))


def is_refusal(error: OSError) -> bool:
    """Return whether S3 refused a request in a way that a new client might mend."""
    return bool(REFUSED.search(str(error)))


def is_denial(error: OSError) -> bool:
    return bool(DENIED.search(str(error)))


def explain(error: Exception) -> str:
    """Return the error's text, with the remedy if it is about a TLS certificate."""
    if BAD_CERTIFICATE.search(str(error)):
        return f"{error}. Set AWS_CA_BUNDLE to a PEM file with the authority that signed it."
    return str(error)


def lapse_behind(error: OSError, *, needs_credentials: bool) -> str | None:
    """Return how the credentials have lapsed, or None if `error` has another cause.

    Having no credentials is normal for a process that reads only public buckets. It counts as a
    lapse if the environment names a provider, or the caller knows that it `needs_credentials`.
    """
    if head := UNEXPLAINED_HEAD.search(str(error)):
        # The answer to a HEAD request has no body to name its cause, but that to a listing has.
        selector = pyarrow.fs.FileSelector(f"{head[1]}/boostyard-probe", allow_not_found=True)
        try:
            s3.filesystem_for(head[1]).get_file_info(selector)
        except OSError as explained:
            error = explained
    if EXPIRED.search(str(error)):
        return "The AWS credentials have expired."
    needs_credentials = needs_credentials or any(map(os.environ.get, PROVIDER_VARIABLES))
    if is_denial(error) and needs_credentials and not _finds_credentials():
        return "No AWS credentials were found."
    return None


@contextmanager
def reconnecting_if_refused() -> Iterator[None]:
    """If S3 refuses a request in the block, have the next call look for credentials afresh."""
    try:
        yield
    except OSError as error:
        if is_refusal(error):
            s3.reconnect()
        raise


def _finds_credentials() -> bool:
    """Return whether the AWS SDK can get credentials at this moment.

    When its provider fails, the SDK sends requests unsigned, and S3 denies them as it would deny a
    forbidden request. pyarrow does not show its credentials, so this function has a new client send
    one request to a socket in this process, and looks for a signature.
    """
    if os.environ.get("AWS_ACCESS_KEY_ID"):
        return True
    with ThreadPoolExecutor(1) as sender, socket.create_server(("127.0.0.1", 0)) as listener:
        client = pyarrow.fs.S3FileSystem(
            endpoint_override=f"http://127.0.0.1:{listener.getsockname()[1]}",
            retry_strategy=pyarrow.fs.AwsDefaultS3RetryStrategy(max_attempts=0),
        )
        sender.submit(client.get_file_info, "probe")
        listener.settimeout(s3.SILENCE_TIMEOUT_SECONDS)
        try:
            with listener.accept()[0] as connection, connection.makefile("rb") as request:
                connection.settimeout(s3.CONNECT_TIMEOUT_SECONDS)
                headers = list(itertools.takewhile(bytes.strip, request))
        except TimeoutError:
            return False
    return any(header.lower().startswith(b"authorization:") for header in headers)
