"""Reaching the files that a table's metadata names, without leaving the job's data roots."""

import posixpath
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from boostyard.errors import BoostyardError
from boostyard_app.common.locations import Location
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.plan import SourceFile
from boostyard_workers.data.sources.source_files import (
    FETCH_THREADS,
    InputFiles,
    naming_file_in_errors,
)

SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):(?=/)")
SCHEME_ALIASES = {"s3a": "s3", "s3n": "s3", "gcs": "gs"}
"""Other names that Hadoop and the table libraries have for the stores that Boostyard reads."""


class TableFiles:
    """The files of the table in `folder`, which the spec names as `uri`.

    The table libraries follow any path that they find in metadata. They are therefore given only
    content that was read here, and never a way to read more.
    """

    def __init__(self, sources: InputFiles, uri: str, folder: Location) -> None:
        self.sources = sources
        self.uri = uri
        self.folder = folder

    def uri_of(self, path: str) -> str:
        """Return the URI for a path in the metadata, which may be relative to the table's folder.

        `path` must not be percent-encoded.
        """
        if not (match := SCHEME.match(path)):
            if path.startswith("/"):
                return Location("file", path).uri
            return self.folder.at(posixpath.normpath(f"{self.folder.path}/{path}")).uri
        scheme, rest = match[1].lower(), path[match.end() :]
        if scheme == "file":
            return Location("file", "/" + rest.removeprefix("//localhost/").lstrip("/")).uri
        return f"{SCHEME_ALIASES.get(scheme, scheme)}:{rest}"

    def confine(self, uri: str) -> Location:
        """Resolve `uri`, and raise `data_not_allowed` unless the job may read it."""
        try:
            return self.sources.confine(uri)
        except BoostyardError as error:
            reference = f"The table {self.uri} refers to {uri.partition('?')[0]}"
            if error.code == "invalid_uri":
                message = f"{reference}, which is not in a store or a form that Boostyard reads."
                raise DataError("data_not_allowed", f"{message} Export it as Parquet.") from error
            raise DataError(
                "data_not_allowed",
                f"{reference}, which is not in the data roots that this job may read. A table that "
                "was copied or cloned may still refer to the original's files. Have the operator "
                "add their folder to BOOSTYARD_DATA_ROOTS (--data-root), or write the table anew.",
            ) from error

    def find(self, uri: str) -> SourceFile:
        """Return a file that the metadata names, or raise `file_not_found`."""
        location = self.confine(uri)
        with naming_file_in_errors(uri):
            file = self.sources.file_at(uri, location)
        if file is None:
            raise DataError(
                "file_not_found",
                f"This version of the table {self.uri} needs {uri}, which no longer exists. A "
                "vacuum, or the expiry of snapshots, removes the files of old versions. Read a "
                "newer version.",
            )
        return file

    def find_all(self, uris: Sequence[str]) -> list[SourceFile]:
        with ThreadPoolExecutor(FETCH_THREADS, "find") as pool:
            return list(pool.map(self.find, uris))

    def names_in(self, subfolder: str) -> list[str]:
        """Return the names of the files directly in one of the table's folders."""
        uri = self.uri_of(subfolder)
        with naming_file_in_errors(uri):
            return self.sources.names_in(self.confine(uri))

    def read(self, uri: str, offset: int = 0, size: int | None = None) -> bytes:
        """Return the content of a file, or at most `size` bytes of it from `offset` on."""
        file = self.find(uri)
        available = max(0, file.bytes - offset)

        def read() -> bytes:
            with self.sources.reading(file) as stream:
                return bytes(stream.read_at(min(size or available, available), offset))

        with naming_file_in_errors(uri):
            return self.sources.store.with_retries(read)

    def download(self, uri: str) -> Path:
        """Copy a file to a new path in the scratch folder."""
        file = self.find(uri)
        with naming_file_in_errors(uri):
            return self.sources.download(file)
