"""Parsing file URIs, and checking that a job reads only from its data roots.

A data root is a folder or an S3 prefix that an operator allows jobs to read.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import quote, unquote

from boostyard.errors import BoostyardError

DATASET_SCHEME = "dataset://"


@dataclass(frozen=True)
class Location:
    """A file or folder, on the local file system or in S3."""

    scheme: Literal["file", "s3"]
    path: str
    """An absolute path for a local file, or `bucket/key` for S3."""

    @property
    def uri(self) -> str:
        return f"file://{quote(self.path)}" if self.scheme == "file" else f"s3://{self.path}"

    @property
    def is_remote(self) -> bool:
        """Whether the location is in an object store, where each read is a network request."""
        return self.scheme != "file"

    def at(self, path: str) -> "Location":
        """Return the location of `path` in the same store, such as an entry of a listing."""
        return replace(self, path=path)

    def resolved(self) -> "Location":
        """Return this location with `..` and symlinks resolved. An S3 location is unchanged."""
        return Location("file", os.path.realpath(self.path)) if self.scheme == "file" else self

    def is_within(self, root: "Location") -> bool:
        # Whole path segments are compared, so that /data-private is not inside /data.
        return self.scheme == root.scheme and PurePosixPath(self.path).is_relative_to(root.path)


def parse(uri: str) -> Location:
    """Parse a `file://` or `s3://` URI, and raise `invalid_uri` for anything else."""
    scheme, _, rest = uri.partition("://")
    if scheme == "file" and rest.startswith("/") and "\0" not in unquote(rest):
        return Location("file", unquote(rest))
    if scheme == "s3":
        path = rest.removesuffix("/")
        # Some S3 servers and proxies collapse empty, `.` and `..` segments, so a key with such
        # segments could name an object outside the data roots.
        if {"", ".", ".."} & set(path.split("/")):
            raise BoostyardError("invalid_uri", f"{uri!r} has an empty, '.' or '..' segment.")
        return Location("s3", path)
    # The message leaves out the query string, because the query of a signed URL is a secret.
    without_query = uri.partition("?")[0]
    raise BoostyardError(
        "invalid_uri",
        f"{without_query!r} is not a URI that Boostyard reads. Upload the file to POST "
        "/v1/datasets and use its dataset:// URI, or write s3://bucket/key or file:///full/path.",
    )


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
