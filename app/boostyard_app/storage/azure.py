"""Building pyarrow's client for an Azure storage account from the environment.

The variables describe one account. Its key, SAS token and endpoint are used for no other account.
"""

import base64
import functools
import os
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qs, urlsplit

import pyarrow.fs

from boostyard_app.storage.deadlines import with_deadlines

CONNECTION_STRING = "AZURE_STORAGE_CONNECTION_STRING"


@dataclass(frozen=True)
class _Account:
    """What the environment says about an account. A part that it does not give is empty."""

    name: str
    key: str = field(repr=False)
    sas_token: str = field(repr=False)
    endpoint: str


@functools.cache
def filesystem_for(account: str) -> Any:
    """Return the file system for an account, which is shared until its cache is cleared."""
    arguments = client_arguments(account)
    return with_deadlines(lambda: pyarrow.fs.AzureFileSystem(**arguments))


def client_arguments(account: str) -> dict[str, str]:
    """Return the arguments of `AzureFileSystem`.

    With no key or SAS token among them, the client uses Azure's default credential chain.
    """
    configured = _from_connection_string() or _from_variables()
    if not configured.name and (configured.key or configured.sas_token or configured.endpoint):
        raise OSError(
            "Set AZURE_STORAGE_ACCOUNT_NAME to the account that the Azure key, SAS token or "
            "endpoint belongs to."
        )
    arguments = {"account_name": account}
    if configured.name.lower() == account:
        arguments |= _credential(configured) | _endpoint(configured.endpoint, account)
    return arguments


def _from_variables() -> _Account:
    # Of two names, the first is that of Python's data libraries, and the second the Azure CLI's.
    def first_of(*names: str) -> str:
        values = (os.environ.get(f"AZURE_STORAGE_{name}", "").strip() for name in names)
        return next(filter(None, values), "")

    return _Account(
        name=first_of("ACCOUNT_NAME", "ACCOUNT"),
        key=first_of("ACCOUNT_KEY", "KEY"),
        sas_token=first_of("SAS_TOKEN"),
        endpoint=first_of("ENDPOINT", "SERVICE_ENDPOINT"),
    )


def _from_connection_string() -> _Account | None:
    if not (text := os.environ.get(CONNECTION_STRING)):
        return None
    pairs = (part.partition("=") for part in text.split(";"))
    parts = {name.strip().lower(): value.strip() for name, _, value in pairs}
    name, endpoint = parts.get("accountname", ""), parts.get("blobendpoint", "")
    if not name:  # A connection string with a SAS token names its account only in the endpoint.
        url = urlsplit(endpoint)
        name = url.path.strip("/") or url.netloc.partition(".")[0]
    if not name:
        raise OSError(f"{CONNECTION_STRING} must have an AccountName or a BlobEndpoint.")
    protocol = parts.get("defaultendpointsprotocol", "https")
    suffix = parts.get("endpointsuffix", "core.windows.net")
    return _Account(
        name=name,
        key=parts.get("accountkey", ""),
        sas_token=parts.get("sharedaccesssignature", ""),
        endpoint=endpoint or f"{protocol}://{name}.blob.{suffix}",
    )


def _credential(account: _Account) -> dict[str, str]:
    if account.key:
        try:
            base64.b64decode(account.key, validate=True)
        except ValueError:
            raise OSError("The Azure account key is not Base64. Copy all of it again.") from None
        return {"account_key": account.key}
    if account.sas_token:
        query = account.sas_token.removeprefix("?")
        if "sig" not in parse_qs(query) or "://" in query:
            raise OSError("The Azure SAS token must be a query string, such as sv=...&sig=....")
        # pyarrow appends the token to a URL as it is, so it needs its question mark.
        return {"sas_token": f"?{query}"}
    return {}


def _endpoint(endpoint: str, account: str) -> dict[str, str]:
    """Return the arguments for a blob endpoint, and for the Data Lake endpoint that goes with it.

    pyarrow puts the account's name before an authority that starts with a dot, and after any other.
    """
    if not endpoint:
        return {}
    url = urlsplit(endpoint.lower())
    path = url.path.strip("/")
    is_in_host = url.netloc.startswith(f"{account}.") and not path
    is_valid = url.scheme in ("http", "https") and not url.query and "@" not in url.netloc
    if not (is_valid and (is_in_host or path == account)):
        # The message leaves out the value, which may hold a SAS token.
        raise OSError(
            f"The Azure endpoint must have the form https://{account}.blob.DOMAIN, or "
            f"http://HOST:PORT/{account}."
        )
    authority = url.netloc.removeprefix(account) if is_in_host else url.netloc
    return {
        "blob_storage_scheme": url.scheme,
        "dfs_storage_scheme": url.scheme,
        "blob_storage_authority": authority.replace(".dfs.", ".blob.", 1),
        "dfs_storage_authority": authority.replace(".blob.", ".dfs.", 1),
    }
