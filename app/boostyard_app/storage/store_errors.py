"""Telling an outage or a lapse in credentials, which will pass, from a refusal, which will not.

pyarrow raises a plain `OSError` for all of them, so they are told apart by their text. The
patterns that cover several stores list S3 first, then GCS, then Azure.
"""

import itertools
import os
import re
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pyarrow.fs

from boostyard_app.storage import azure, gcs, s3

OUTAGE = re.compile(
    r"AWS Error (NETWORK_CONNECTION|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|SLOW_DOWN|THROTTLING"
    r"|REQUEST_TIMEOUT|UNKNOWN \(HTTP status (5\d\d|429)\))"
    r"|google::cloud::Status\((UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|INTERNAL)"
    r"|Azure Error: (\[\w*\] (5\d\d|408|429)|\[\] \D)"  # No status means no response.
    r"|Azure Error: \[Lease(IdMissing|AlreadyPresent)\]"  # Deleting a blob leases it briefly.
    r"|Storage did not (answer|start)"  # These come from `deadlines`.
)
BAD_CERTIFICATE = re.compile(r"curlCode: (51|60|77)\b|CERTIFICATE_VERIFY_FAILED")
BAD_GCS_OR_AZURE_CERTIFICATE = re.compile(r"SSL peer certificate|Problem with the SSL CA cert")
GCS_DENIED = re.compile(r"google::cloud::Status\((PERMISSION_DENIED|UNAUTHENTICATED)")
AZURE_DENIED = re.compile(r"Azure Error: \[\w*\] 40[13]")
DENIED = re.compile(f"AWS Error ACCESS_DENIED|{GCS_DENIED.pattern}|{AZURE_DENIED.pattern}")
REFUSED = re.compile(rf"{DENIED.pattern}|AWS Error UNKNOWN \(HTTP status (301|400|403)\)")
NO_GCS_TOKEN = re.compile(r"Could not create a OAuth2 access token")
NO_AZURE_TOKEN = re.compile(r"Failed to get token from")
REMEDIES = {
    BAD_CERTIFICATE: "Set AWS_CA_BUNDLE to a PEM file with the authority that signed it.",
    BAD_GCS_OR_AZURE_CERTIFICATE: (
        "Set SSL_CERT_FILE to a PEM file with the authority that signed it."
    ),
    NO_GCS_TOKEN: "Set GOOGLE_APPLICATION_CREDENTIALS to a service account's key file.",
    NO_AZURE_TOKEN: "Set AZURE_STORAGE_ACCOUNT_NAME, with its key or a SAS token.",
    GCS_DENIED: "Check that the Google credentials are valid, and allow this in the bucket.",
    AZURE_DENIED: "Check that the Azure credentials are valid, and allow this in the container.",
}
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
    """Return whether the store did not answer, or answered that it is busy or broken."""
    is_unanswered = type(error) is ConnectionError or OUTAGE.search(str(error))
    return bool(is_unanswered) and _remedy_for(error) is None


def is_refusal(error: OSError) -> bool:
    """Return whether the store refused a request in a way that a new client might mend."""
    return bool(REFUSED.search(str(error)))


def is_denial(error: OSError) -> bool:
    return bool(DENIED.search(str(error)))


def explain(error: Exception) -> str:
    """Return the error's text, with the remedy if it is about a certificate or credentials."""
    remedy = _remedy_for(error)
    return f"{error}. {remedy}" if remedy else str(error)


def lapse_behind(error: OSError, *, storage_scheme: str) -> str | None:
    """Return how the credentials have lapsed, or None if `error` has another cause.

    Having no credentials is normal for a process that reads only public buckets. It counts as a
    lapse if the environment names a provider, or if the service's own storage, whose URL has
    `storage_scheme`, is in that store.
    """
    if NO_GCS_TOKEN.search(str(error)):
        is_expected = storage_scheme == "gs" or os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
        return "No Google credentials were found." if is_expected else None
    if NO_AZURE_TOKEN.search(str(error)):
        is_expected = storage_scheme == "abfss" or os.environ.get("AZURE_CLIENT_ID")
        return "No Azure credentials were found." if is_expected else None
    if head := UNEXPLAINED_HEAD.search(str(error)):
        # The answer to a HEAD request has no body to name its cause, but that to a listing has.
        selector = pyarrow.fs.FileSelector(f"{head[1]}/boostyard-probe", allow_not_found=True)
        try:
            s3.filesystem_for(head[1]).get_file_info(selector)
        except OSError as explained:
            error = explained
    if EXPIRED.search(str(error)):
        return "The AWS credentials have expired."
    needs_credentials = storage_scheme == "s3" or any(map(os.environ.get, PROVIDER_VARIABLES))
    if "AWS Error ACCESS_DENIED" in str(error) and needs_credentials and not _finds_credentials():
        return "No AWS credentials were found."
    return None


def reconnect() -> None:
    """Have later calls to every store use new file systems, which look for credentials afresh."""
    s3.reconnect()
    gcs.filesystem.cache_clear()
    azure.filesystem_for.cache_clear()


@contextmanager
def reconnecting_if_refused() -> Iterator[None]:
    """If a request in the block is refused, have the next call look for credentials afresh."""
    try:
        yield
    except OSError as error:
        if is_refusal(error):
            reconnect()
        raise


def _remedy_for(error: Exception) -> str | None:
    return next((text for cause, text in REMEDIES.items() if cause.search(str(error))), None)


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
