"""Parsing file URIs, and checking that a job reads only from its data roots.

A data root is a folder, or a prefix in an object store, that an operator allows jobs to read.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

from boostyard.errors import BoostyardError

DATASET_SCHEME = "dataset://"
AZURE_SCHEMES = ("abfss", "abfs", "wasbs", "wasb")
"""Hadoop's names for one store. Whichever is written, the environment decides on TLS."""
AZURE_AUTHORITY = re.compile(
    r"(?P<container>[a-z0-9-]+)@(?P<account>[a-z0-9]+)\.(dfs|blob)\.core\.windows\.net"
)
GCS_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]*")
SIGNED_QUERY = re.compile(r"[?&](sig|signature|x-goog-signature)=", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    """A file or folder, on the local file system or in an object store."""

    scheme: Literal["file", "s3", "gs", "abfss"]
    path: str
    """An absolute path for a local file, or `bucket/key`. Azure calls its buckets containers."""
    account: str = ""
    """The Azure storage account that has the container. It is empty for the other stores."""

    @property
    def uri(self) -> str:
        if self.scheme == "abfss":
            container, slash, key = self.path.partition("/")
            return f"abfss://{container}@{self.account}.dfs.core.windows.net{slash}{key}"
        return f"{self.scheme}://{self.path if self.is_remote else quote(self.path)}"

    @property
    def is_remote(self) -> bool:
        """Whether the location is in an object store, where each read is a network request."""
        return self.scheme != "file"

    def at(self, path: str) -> "Location":
        """Return the location of `path` in the same store, such as an entry of a listing."""
        return replace(self, path=path)

    def resolved(self) -> "Location":
        """Return this location with `..` and symlinks resolved. A remote one is unchanged."""
        return Location("file", os.path.realpath(self.path)) if self.scheme == "file" else self

    def is_within(self, root: "Location") -> bool:
        is_same_store = (self.scheme, self.account) == (root.scheme, root.account)
        # Whole path segments are compared, so that /data-private is not inside /data.
        return is_same_store and f"{self.path}/".startswith(f"{root.path.rstrip('/')}/")


def parse(uri: str) -> Location:
    """Parse a `file://`, `s3://`, `gs://` or `abfss://` URI, or raise `invalid_uri`."""
    scheme, _, rest = uri.partition("://")
    if scheme == "file" and rest.startswith("/") and "\0" not in unquote(rest):
        return Location("file", unquote(rest))
    if scheme == "s3":
        return Location("s3", _checked_path(uri, rest))
    # The message leaves out the query string, because the query of a signed URL is a secret.
    without_query = uri.partition("?")[0]
    if scheme == "gs" or scheme in AZURE_SCHEMES:
        if SIGNED_QUERY.search(uri):
            message = f"{without_query!r} is followed by a signature. Workers read with their own "
            raise BoostyardError("invalid_uri", f"{message}credentials, so remove it.")
        return _parse_gcs(uri, rest) if scheme == "gs" else _parse_azure(uri, rest)
    raise BoostyardError(
        "invalid_uri",
        f"{without_query!r} is not a URI that Boostyard reads. Upload the file to POST "
        "/v1/datasets and use its dataset:// URI, or write s3://bucket/key, gs://bucket/key, "
        "abfss://container@account.dfs.core.windows.net/path or file:///full/path.",
    )


def _parse_gcs(uri: str, rest: str) -> Location:
    if not GCS_BUCKET.fullmatch(rest.partition("/")[0]):
        message = "Write gs://bucket/key. A bucket's name has only a-z, 0-9, '.', '_' and '-'."
        raise BoostyardError("invalid_uri", message)
    return Location("gs", _checked_path(uri, rest))


def _parse_azure(uri: str, rest: str) -> Location:
    """Parse an Azure URI, so that all the spellings of one place give equal locations."""
    authority, slash, key = rest.partition("/")
    names = AZURE_AUTHORITY.fullmatch(authority.lower())
    if not names:
        # The message leaves out the URI, which may hold a key.
        message = "Write an Azure URI as abfss://container@account.dfs.core.windows.net/path."
        raise BoostyardError("invalid_uri", message)
    path = _checked_path(uri, f"{names['container']}{slash}{key}")
    # Azure can read a backslash as a slash, and drop the dots that end a segment. Such a path
    # would be a second name for a place that is off limits.
    if "\\" in path or any(segment.endswith(".") for segment in path.split("/")):
        message = f"{uri!r} has a backslash, or a segment that ends with a dot. Rename it."
        raise BoostyardError("invalid_uri", message)
    return Location("abfss", path, names["account"])


def _checked_path(uri: str, path: str) -> str:
    """Return `bucket/key` without its final slash, unless it could name another object."""
    path = path.removesuffix("/")
    # Some servers and proxies collapse empty, `.` and `..` segments, so a key with such segments
    # could name an object outside the data roots.
    if {"", ".", ".."} & set(path.split("/")):
        raise BoostyardError("invalid_uri", f"{uri!r} has an empty, '.' or '..' segment.")
    return path


def as_uri(uri_or_path: str) -> str:
    """Return the normalised URI for an operator's setting, which may be a URI or a plain path."""
    if "://" in uri_or_path:
        return parse(uri_or_path).uri
    return Location("file", str(Path(uri_or_path).expanduser().absolute())).uri


def lies_within(location: Location, places: Iterable[str]) -> bool:
    """Return whether the already resolved `location` is inside any of the URIs in `places`."""
    return any(location.is_within(parse(place).resolved()) for place in places)


def confine(uri: str, roots: Iterable[str], off_limits: Iterable[str]) -> Location:
    """Resolve `uri`, and raise an error unless it is inside `roots` and outside `off_limits`."""
    location = parse(uri).resolved()
    if lies_within(location, off_limits):
        raise BoostyardError(
            "data_not_allowed",
            f"{uri!r} is in the service's own storage or state. Name an upload by its dataset:// "
            "URI, and a model by its job's id.",
        )
    if lies_within(location, roots):
        return location
    raise BoostyardError(
        "data_not_allowed",
        f"{uri!r} is outside the data roots. Upload the file, or have the operator add its folder "
        "to BOOSTYARD_DATA_ROOTS (--data-root), or to the project's data_roots if it has them.",
    )
