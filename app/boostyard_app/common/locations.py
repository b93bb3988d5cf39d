"""URIs of files, and the rule that keeps jobs inside the data roots."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import quote, unquote

from boostyard.errors import BoostyardError

DATASET_SCHEME = "dataset://"


@dataclass(frozen=True)
class Location:
    scheme: Literal["file", "s3"]
    path: str
    """An absolute path, or `bucket/key`."""

    @property
    def uri(self) -> str:
        return f"file://{quote(self.path)}" if self.scheme == "file" else f"s3://{self.path}"

    def resolved(self) -> "Location":
        """The place that this really names, with `..` and symlinks followed."""
        return Location("file", os.path.realpath(self.path)) if self.scheme == "file" else self

    def is_within(self, root: "Location") -> bool:
        # By whole path segments, so that /data-private is not inside /data.
        return self.scheme == root.scheme and PurePosixPath(self.path).is_relative_to(root.path)


def parse(uri: str) -> Location:
    scheme, _, rest = uri.partition("://")
    if scheme == "file" and rest.startswith("/") and "\0" not in unquote(rest):
        return Location("file", unquote(rest))
    if scheme == "s3":
        path = rest.removesuffix("/")
        # Some S3 servers and proxies collapse such segments, which would step out of a root.
        if {"", ".", ".."} & set(path.split("/")):
            raise BoostyardError("invalid_uri", f"{uri!r} has an empty, '.' or '..' segment.")
        return Location("s3", path)
    without_query = uri.partition("?")[0]  # That of a signed URL is a secret.
    raise BoostyardError(
        "invalid_uri",
        f"{without_query!r} is not a URI that Boostyard reads. Upload the file to POST "
        "/v1/datasets and use its dataset:// URI, or write s3://bucket/key or file:///full/path.",
    )


def as_uri(uri_or_path: str) -> str:
    """Normalise an operator's setting, which may be a plain path."""
    if "://" in uri_or_path:
        return parse(uri_or_path).uri
    return Location("file", str(Path(uri_or_path).expanduser().absolute())).uri


def lies_within(location: Location, places: Iterable[str]) -> bool:
    return any(location.is_within(parse(place).resolved()) for place in places)


def confine(uri: str, roots: Iterable[str], off_limits: Iterable[str]) -> Location:
    """Resolve `uri`, and refuse it unless it lies within one of `roots`."""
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
