"""Expands a job's URIs into files, and opens a file only if it has not changed since listing."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow.fs import FileInfo, FileSelector, FileType

from boostyard_app.common import locations
from boostyard_app.common.locations import Location
from boostyard_app.common.messages import Inputs, StoredObject
from boostyard_app.storage import store_errors
from boostyard_app.storage.objects import filesystem_of
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.plan import SourceFile
from boostyard_workers.data.sources import disks, globs, table_formats
from boostyard_workers.data.sources.store import Store
from boostyard_workers.data.sources.table_formats import TableAddress

MAX_FILES = 100_000
SMALL_FILE_BYTES = 8 << 20
MAX_FETCHED_BYTES = 1 << 30
FETCH_THREADS = 8
FEW_FOLDERS = 32
"""Listing a folder in an object store takes a request, and listing a whole tree takes one for each
1,000 keys. So the tree is listed if a glob reaches more folders than this, and over a quarter."""
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class InputFiles:
    """One child process's access to a job's input files: uploads, local files and S3 objects.

    Every URI other than an upload's must lie within the job's data roots.
    """

    def __init__(self, store: Store, inputs: Inputs, scratch: Path) -> None:
        self.store = store
        self._inputs = inputs
        self._scratch = scratch
        self._fetched: dict[str, Path] = {}
        """The local copies that `fetch_small` has made, keyed by `SourceFile.version`."""
        self._fetch_bytes_left = MAX_FETCHED_BYTES
        self._table_schemas: dict[str, bytes] = {}

    def list_files(self, uris: Sequence[str]) -> list[SourceFile]:
        """Return the files of all the `uris`, in order. None of them may name a table."""
        files = []
        for uri in uris:
            if isinstance(found := self.expand(uri), TableAddress):
                raise DataError("table_format", f"{uri} is a table, but a file is needed here.")
            files += found
        return files

    def expand(self, uri: str) -> list[SourceFile] | TableAddress:
        """Return the files that an upload, a file, a folder or a glob stands for.

        For a Delta or Iceberg table, whose files only its metadata can list, return where it is.
        """
        with naming_file_in_errors(uri):
            return self._expand(uri)

    def sibling(self, file: SourceFile, suffix: str) -> SourceFile | None:
        """Return the file whose name is that of `file` plus `suffix`, or None if there is none."""
        if file.is_upload:
            return None
        return self.file_at(file.name + suffix, self.confine(file.name + suffix))

    def confine(self, uri: str) -> Location:
        """Resolve `uri`, and raise `data_not_allowed` unless this job may read it."""
        return locations.confine(uri, self._inputs.data_roots, self._inputs.off_limits)

    def file_at(self, name: str, location: Location) -> SourceFile | None:
        """Return the file at a location that `confine` returned, or None if there is none."""
        info = self._file_info(location)
        return _source_file(name, location, info) if info.type == FileType.File else None

    def names_in(self, folder: Location) -> list[str]:
        """Return the names of what is directly in a folder, and none if it does not exist."""
        selector = FileSelector(folder.path, allow_not_found=True)
        return [info.base_name for info in self._list(folder, selector)]

    def table_schema(self, stored: StoredObject) -> bytes:
        """Return the content of a `SourceFile.table_schema`, which a table's files all share."""
        if stored.key not in self._table_schemas:
            self._table_schemas[stored.key] = self.store.get(stored)
        return self._table_schemas[stored.key]

    def locate(self, file: SourceFile) -> Location:
        if file.is_upload:
            return self.store.locate(self._inputs.uploads[file.uri].key)
        return self.confine(file.uri)

    def is_remote(self, file: SourceFile) -> bool:
        """Return whether the file is in an object store, without the cost of resolving links."""
        return (self.locate(file) if file.is_upload else locations.parse(file.uri)).is_remote

    def fetch_small(self, files: Iterable[SourceFile]) -> None:
        """Download the small S3 files among `files` in parallel, for `open` to use later.

        Reading a file in place takes about a dozen requests, one after another. A process downloads
        at most `MAX_FETCHED_BYTES` in this way, and reads the remaining files in place.
        """
        to_fetch = {}
        for file in files:
            is_new = file.version not in to_fetch and file.version not in self._fetched
            fits = file.bytes <= min(SMALL_FILE_BYTES, self._fetch_bytes_left)
            if is_new and fits and self.is_remote(file):
                to_fetch[file.version] = file
                self._fetch_bytes_left -= file.bytes

        def fetch(file: SourceFile) -> Path:
            with naming_file_in_errors(file.name):
                return self.download(file)

        with ThreadPoolExecutor(FETCH_THREADS, "fetch") as pool:
            paths = list(pool.map(fetch, to_fetch.values()))
        self._fetched.update(zip(to_fetch, paths, strict=True))

    def download(self, file: SourceFile) -> Path:
        """Copy the file to a new path in the scratch folder. The caller must delete the copy."""
        path = self._scratch / uuid.uuid4().hex

        def copy() -> None:
            with self.reading(file) as source:
                disks.save(source, path)

        self.store.with_retries(copy)
        self.check_unchanged(file)  # The file may have been replaced during the copy.
        return path

    def read_start(self, file: SourceFile, size: int) -> bytes:
        """Return the first `size` bytes of the file."""

        def read() -> bytes:
            with self.reading(file) as stream:
                return bytes(stream.read_at(size, 0))

        return self.store.with_retries(read)

    @contextmanager
    def reading(self, file: SourceFile) -> Iterator[Any]:
        """Open the file like `open`, and blame the worker's disk if a copy on it cannot be read."""
        with self.open(file) as stream:
            folder, cache = None, self.store.cache
            if file.version in self._fetched:
                folder = self._scratch
            elif cache and isinstance(stream, pa.OSFile) and self.is_remote(file):
                folder = cache.folder
            with disks.blaming_disk(folder) if folder else nullcontext():
                yield stream

    def open(self, file: SourceFile) -> Any:
        """Open the file for random access, from a local copy or the worker's cache if possible."""
        if path := self._fetched.get(file.version):
            with disks.blaming_disk(self._scratch):
                return pa.OSFile(str(path))
        location = self.check_unchanged(file)

        def open_original() -> Any:
            return filesystem_of(location).open_input_file(location.path)

        cache = self.store.cache
        if not (cache and location.is_remote and cache.can_hold(file.bytes)):
            return self.store.with_retries(open_original)

        def check() -> None:
            self.check_unchanged(file)
            print(f"Fetched {file.name} into the worker's cache.")

        return self.store.with_retries(lambda: cache.open(file.version, open_original, check))

    def check_unchanged(self, file: SourceFile) -> Location:
        """Return the file's location, or raise `data_changed` if it has changed since listing.

        A file that `fetch_small` has copied is not checked again, since only the copy is read.
        """
        location = self.locate(file)
        if file.version in self._fetched:
            return location
        info = self._file_info(location)
        if info.type != FileType.File:
            change = "has been removed"
        elif info.size != file.bytes or file.modified_ns not in (
            None,
            _modified_ns(location, info),
        ):
            change = "has changed"
        else:
            return location
        raise DataError(
            "data_changed",
            f"{file.name} {change} since the job was prepared, so the model would mix two "
            "versions of the data. Submit the job again.",
        )

    def _expand(self, uri: str) -> list[SourceFile] | TableAddress:
        """Return the files that one URI names. It is a glob only if no such path exists."""
        if upload := self._inputs.uploads.get(uri):
            location = self.store.locate(upload.key)
            info = self._file_info(location)
            if info.type != FileType.File:
                raise DataError(
                    "file_not_found",
                    f"The upload {upload.name} is not at {location.uri}. Every worker needs the "
                    "same BOOSTYARD_STORAGE_URL as the API.",
                )
            return [SourceFile(name=upload.name, uri=uri, bytes=info.size, modified_ns=None)]

        location = self.confine(uri)
        info = self._file_or_folder_info(location)
        if info.type == FileType.File:
            return table_formats.table_of_file(location) or [_source_file(uri, location, info)]
        folder = location
        pattern: Sequence[str] = globs.EVERYTHING
        if info.type == FileType.NotFound:
            folder, pattern = globs.split(location)
            if not pattern or self._file_or_folder_info(folder).type != FileType.Directory:
                raise DataError("file_not_found", f"There is no file or folder {uri}.")
        elif table := table_formats.table_in(folder, self._is_folder, self._names_if_any):
            return table
        files = self._search(self.confine(folder.uri), pattern)
        if not files:
            raise DataError("no_files", f"There are no data files at {uri}.")
        return files

    def _search(self, folder: Location, pattern: Sequence[str]) -> list[SourceFile]:
        """Return the files below `folder` that match `pattern`, except hidden and empty ones."""
        table_formats.reject_enclosing_table(folder, self._names_if_any)
        files = []
        walk = self._walk_store if folder.is_remote else self._walk
        for info in sorted(walk(folder, pattern), key=lambda entry: entry.path):
            below = info.path.removeprefix(folder.path).split("/")
            segments = [name for name in below if name not in ("", ".")]
            table_formats.reject_table_metadata(folder, segments)
            if info.type != FileType.File or not globs.matches(segments, pattern):
                continue
            listed = folder.at(info.path)
            if any(map(_is_hidden, segments)) or info.size == 0:
                print(f"Skipped {listed.uri}")
                continue
            file = _source_file(listed.uri, self.confine(listed.uri), info)
            file.partition = _partition_values(segments[:-1])
            files.append(file)
        return files

    def _walk(
        self, folder: Location, pattern: Sequence[str], ancestors: tuple[Location, ...] = ()
    ) -> Iterator[Any]:
        """Yield a pyarrow `FileInfo` for each entry of the local folders that `pattern` reaches.

        Each folder is checked before it is listed, so that a link that leads out of the data roots
        is never listed. `ancestors` are the resolved folders above this one, to detect a loop.
        """
        resolved = self.confine(folder.uri)
        if resolved in ancestors:
            raise DataError("duplicate_file", f"{folder.uri} links to a folder that holds it.")
        for info in self._list(folder, FileSelector(folder.path)):
            yield info
            if inner := _pattern_within(info, pattern):
                yield from self._walk(folder.at(info.path), inner, (*ancestors, resolved))
            elif info.type == FileType.NotFound and not _is_hidden(info.base_name):
                raise DataError("file_not_found", f"{info.path} is a link to nothing.")

    def _walk_store(self, folder: Location, pattern: Sequence[str]) -> list[Any]:
        """Return the entries of the folders that `pattern` reaches in an object store, or more."""

        def list_folder(inner: Location, pattern: Sequence[str]) -> tuple[list[Any], list[Any]]:
            """Return a folder's entries, and the folders in it that are still to be listed."""
            # A GCS listing that is not recursive leaves out the folders.
            if pattern[0] != "**" and inner.scheme != "gs":
                entries = self._list(inner, FileSelector(inner.path))
                reached = [
                    (inner.at(info.path), rest)
                    for info in entries
                    if (rest := _pattern_within(info, pattern))
                ]
                # A key with an empty segment has a folder that cannot be listed by its name.
                are_named = all(info.base_name and info.path != inner.path for info in entries)
                if are_named and len(reached) <= max(FEW_FOLDERS, len(entries) // 4):
                    return entries, reached
            return self._list(inner, FileSelector(inner.path, recursive=True)), []

        found, level = [], [(folder, pattern)]
        with ThreadPoolExecutor(FETCH_THREADS, "list") as pool:
            while level:
                listed = list(pool.map(list_folder, *zip(*level, strict=True)))
                found += [info for entries, _ in listed for info in entries]
                level = [inner for _, reached in listed for inner in reached]
        return found

    def _is_folder(self, location: Location) -> bool:
        try:
            return bool(self._file_or_folder_info(location).type == FileType.Directory)
        except OSError:  # The listing of the folder above reports any fault that matters.
            return False

    def _names_if_any(self, folder: Location) -> list[str]:
        """Return the names in a folder, or none if it is no folder or the worker has no access."""
        try:
            return self.names_in(folder)
        except OSError:
            return []

    def _file_info(self, location: Location) -> Any:
        return self.store.with_retries(lambda: filesystem_of(location).get_file_info(location.path))

    def _file_or_folder_info(self, location: Location) -> Any:
        """Return a `FileInfo` like `_file_info`, also for an S3 folder whose own key is forbidden.

        A policy for `lake/*` allows a listing of `lake/`, but not a request for the key `lake`.
        """

        def ask() -> Any:
            filesystem, path = filesystem_of(location), location.path
            try:
                return filesystem.get_file_info(path)
            except OSError as error:
                if not store_errors.is_denial(error):
                    raise
                if filesystem.get_file_info(FileSelector(path, allow_not_found=True)):
                    return FileInfo(path, FileType.Directory)
                if globs.WILDCARD.search(path):
                    return FileInfo(path, FileType.NotFound)
                raise

        return self.store.with_retries(ask)

    def _list(self, folder: Location, selector: Any) -> Any:
        return self.store.with_retries(lambda: filesystem_of(folder).get_file_info(selector))


def check_file_count(count: int) -> None:
    """Raise `too_many_files` if one set cannot have `count` files."""
    if count > MAX_FILES:
        message = f"A set has {count:,} files; the limit is {MAX_FILES:,}. Merge them."
        raise DataError("too_many_files", message)


def enclosing_folders(file: SourceFile) -> dict[str, str | None]:
    """Return the values of all the `key=value` folders in a file's path."""
    if file.is_upload:
        return {}
    return _partition_values(locations.parse(file.name).path.split("/")[:-1])


@contextmanager
def naming_file_in_errors(name: str) -> Iterator[None]:
    """Turn an I/O or Arrow error in the block into an `unreadable_file` error about `name`."""
    try:
        yield
    except MemoryError:
        raise
    except (OSError, pa.ArrowException) as error:
        message = f"{name} cannot be read: {store_errors.explain(error)}"
        raise DataError("unreadable_file", message) from error


def _source_file(name: str, location: Location, info: Any) -> SourceFile:
    modified_ns = _modified_ns(location, info)
    return SourceFile(name=name, uri=location.uri, bytes=info.size, modified_ns=modified_ns)


def _modified_ns(location: Location, info: Any) -> int:
    """Return the modification time in nanoseconds, rounded down to whole seconds on S3.

    MinIO and Ceph report milliseconds in a listing, but whole seconds when asked about one object.
    Without the rounding, an unchanged file would seem to have changed.
    """
    nanoseconds: int = info.mtime_ns
    return nanoseconds - nanoseconds % 10**9 if location.is_remote else nanoseconds


def _pattern_within(info: Any, pattern: Sequence[str]) -> Sequence[str] | None:
    """Return the pattern by which to list a folder's entry, or None if it need not be listed."""
    if info.type != FileType.Directory or _is_hidden(info.base_name):
        return None
    # Only its metadata shows that the files beside this folder belong to an Iceberg table.
    if info.base_name == table_formats.ICEBERG_FOLDER:
        return globs.EVERYTHING
    return globs.within(info.base_name, pattern)


def _is_hidden(segment: str) -> bool:
    """Return whether a file or folder name marks something other than data, such as `_SUCCESS`.

    Excel keeps a lock file that starts with `~$` beside a workbook that is open.
    A `key=value` partition folder is not hidden, even if its key starts with an underscore.
    """
    is_partition = "=" in segment and not segment.startswith(".")
    return segment.endswith("_$folder$") or (
        segment.startswith(("_", ".", "~$")) and not is_partition
    )


def _partition_values(folders: Sequence[str]) -> dict[str, str | None]:
    """Return the column values that Hive-style `key=value` folder names stand for."""
    pairs = [folder.split("=", 1) for folder in folders if "=" in folder]
    return {unquote(key): None if text == NULL_PARTITION else unquote(text) for key, text in pairs}
