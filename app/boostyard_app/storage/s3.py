"""Building pyarrow's S3 client from the environment, with a deadline on every request.

pyarrow finds credentials by itself. It ignores `AWS_CA_BUNDLE` and the proxy variables, and reads
the endpoint variables only in `from_uri`, which takes no timeout. So those are read here.
"""

import functools
import ipaddress
import os
import ssl
import urllib.request
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import httpx
import pyarrow.fs

CONNECT_TIMEOUT_SECONDS = 5
SILENCE_TIMEOUT_SECONDS = 30
"""How long a request may go without sending or receiving a byte.

pyarrow's documentation says that Linux ignores this timeout, but it sets curl's low-speed limit.
"""
RETRIES = 3
"""How many times the AWS SDK repeats a failed request.

A large upload takes thousands of requests and cannot be resumed, so it must survive a few errors in
a row. Longer outages are the caller's concern.
"""
DEFAULT_REGION = "us-east-1"
AWS_URL = "https://s3.{region}.amazonaws.com"
PROXY_PORTS = {"http": 80, "https": 443}


@functools.cache
def filesystem_for(bucket: str) -> Any:
    """Return the pyarrow file system for a bucket, which is shared until `reconnect` is called."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None
    region = None if endpoint else _region_of(bucket)
    proxy = _proxy_for(endpoint or _aws_url(region))
    return pyarrow.fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region,
        connect_timeout=CONNECT_TIMEOUT_SECONDS,
        request_timeout=SILENCE_TIMEOUT_SECONDS,
        # Despite its name, this strategy's `max_attempts` does not count the first attempt.
        retry_strategy=pyarrow.fs.AwsDefaultS3RetryStrategy(max_attempts=RETRIES),
        tls_ca_file_path=_ca_bundle(),
        proxy_options=_proxy_options(proxy) if proxy else None,
        # Writing a small object then takes one request instead of the three of a multipart upload.
        allow_delayed_open=True,
    )


def reconnect() -> None:
    """Have later calls use new file systems, which look for credentials afresh."""
    filesystem_for.cache_clear()


def _region_of(bucket: str) -> str | None:
    """Return the region of a bucket on AWS, or the configured region if AWS does not say."""
    configured = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or None
    try:
        return _ask_for_region(_aws_url(configured), bucket) or configured
    except httpx.TransportError as error:
        if configured:
            return configured
        message = f"AWS did not name the region of the bucket {bucket!r} ({error}). Set AWS_REGION."
        raise ConnectionError(message) from None


@functools.cache
def _ask_for_region(url: str, bucket: str) -> str | None:
    """Ask one region's endpoint where a bucket is. Even its redirects and refusals say so.

    pyarrow's own lookup uses no proxy or CA bundle, and can block for over a minute.
    """
    response = httpx.head(
        f"{url}/{quote(bucket)}",
        proxy=_proxy_for(url),
        verify=ssl.create_default_context(cafile=_ca_bundle()),
        timeout=CONNECT_TIMEOUT_SECONDS,
        trust_env=False,
    )
    region: str | None = response.headers.get("x-amz-bucket-region")
    return region


def _aws_url(region: str | None) -> str:
    region = region or DEFAULT_REGION
    return AWS_URL.format(region=region) + (".cn" if region.startswith("cn-") else "")


def _ca_bundle() -> str | None:
    path = os.environ.get("AWS_CA_BUNDLE") or None
    if path and not os.access(path, os.R_OK):
        raise OSError(f"AWS_CA_BUNDLE names {path}, which cannot be read.")
    return path


def _proxy_for(endpoint: str) -> str | None:
    """Return the URL in HTTPS_PROXY or HTTP_PROXY, unless NO_PROXY exempts the endpoint."""
    url = urlsplit(endpoint if "://" in endpoint else f"https://{endpoint}")
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or urllib.request.proxy_bypass(url.netloc) or _is_in_exempt_range(url.hostname):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    with suppress(ValueError):
        parts = urlsplit(proxy)
        if parts.scheme in PROXY_PORTS and parts.hostname and parts.port != 0:
            return proxy
    # The message leaves out the value, which may hold a password.
    raise OSError(f"{url.scheme.upper()}_PROXY must have the form http://HOST:PORT.")


def _is_in_exempt_range(host: str | None) -> bool:
    """Return whether NO_PROXY has a range, such as 10.0.0.0/8, that holds `host`."""
    for entry in urllib.request.getproxies().get("no", "").split(","):
        with suppress(ValueError):  # The host or the entry is a name.
            if ipaddress.ip_address(host or "") in ipaddress.ip_network(
                entry.strip(), strict=False
            ):
                return True
    return False


def _proxy_options(proxy: str) -> dict[str, Any]:
    url = urlsplit(proxy)
    return {
        "scheme": url.scheme,
        "host": url.hostname,
        "port": url.port or PROXY_PORTS[url.scheme],
        "username": unquote(url.username or ""),
        "password": unquote(url.password or ""),
    }
