"""Which files a URI stands for, and opening them only as they were when they were listed."""

import fnmatch
import functools
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow.fs import FileSelector, FileType

from boostyard_app.common import locations
from boostyard_app.common.locations import Location
from boostyard_app.common.messages import Inputs
from boostyard_app.storage.objects import filesystem_of
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.plan import SourceFile
from boostyard_workers.data.sources.store import Store

MAX_FILES = 100_000
COPY_BYTES = 8 << 20
SMALL_FILE_BYTES = 8 << 20
MAX_FETCHED_BYTES = 1 << 30
FETCHERS = 8
WILDCARD = re.compile(r"[*?\[]")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
TABLE_MARKERS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}


class Sources:
    def __init__(self, store: Store, inputs: Inputs, scratch: Path) -> None:
        self.store = store
        self._inputs = inputs
        self._scratch = scratch
        self._fetched: dict[str, Path] = {}
        self._room_to_fetch = MAX_FETCHED_BYTES

    def list_files(self, uris: Sequence[str]) -> list[SourceFile]:
        files = []
        for uri in uris:
            with naming_file_in_errors(uri):
                files += self._expand(uri)
        seen = set()
        for file in files:
            if file.uri in seen:
                message = f"{file.name} is listed twice in one set, so its rows would count twice."
                raise DataError("duplicate_file", message)
            seen.add(file.uri)
        if len(files) > MAX_FILES:
            message = f"A set has {len(files):,} files; the limit is {MAX_FILES:,}. Merge them."
            raise DataError("too_many_files", message)
        return files

    def sibling(self, file: SourceFile, ending: str) -> SourceFile | None:
        """The file whose name is this one's with `ending` added, if there is one."""
        if file.is_upload:
            return None
        location = self._confine(file.name + ending)
        info = self._info(location)
        return _file(file.name + ending, location, info) if info.type == FileType.File else None

    def locate(self, file: SourceFile) -> Location:
        if file.is_upload:
            return self.store.locate(self._inputs.uploads[file.uri].key)
        return self._confine(file.uri)

    def fetch_small(self, files: Iterable[SourceFile]) -> None:
        """Copy small S3 files side by side. In place, each takes a dozen requests in turn."""
        chosen = {}
        for file in files:
            is_new = file.version not in chosen and file.version not in self._fetched
            fits = file.bytes <= min(SMALL_FILE_BYTES, self._room_to_fetch)
            if is_new and fits and self.locate(file).scheme == "s3":
                chosen[file.version] = file
                self._room_to_fetch -= file.bytes

        def fetch(file: SourceFile) -> Path:
            with naming_file_in_errors(file.name):
                return self.download(file)

        with ThreadPoolExecutor(FETCHERS, "fetch") as pool:
            paths = list(pool.map(fetch, chosen.values()))
        self._fetched.update(zip(chosen, paths, strict=True))

    def download(self, file: SourceFile) -> Path:
        """A new copy in scratch, which is the caller's to remove."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        path = self._scratch / uuid.uuid4().hex

        def copy() -> None:
            with self.open(file) as source, path.open("wb") as target:
                shutil.copyfileobj(source, target, COPY_BYTES)

        self.store.with_retries(copy)
        self.check_unchanged(file)  # It may have been replaced while it was read.
        return path

    def open(self, file: SourceFile) -> Any:
        if path := self._fetched.get(file.version):
            return pa.OSFile(str(path))
        location = self.check_unchanged(file)
        at_source = functools.partial(filesystem_of(location).open_input_file, location.path)
        cache = self.store.cache
        if not (cache and location.scheme == "s3" and cache.holds(file.bytes)):
            return self.store.with_retries(at_source)

        def check() -> None:
            self.check_unchanged(file)
            print(f"Fetched {file.name} into the worker's cache.")

        return self.store.with_retries(lambda: cache.open(file.version, at_source, check))

    def check_unchanged(self, file: SourceFile) -> Location:
        location = self.locate(file)
        if file.version in self._fetched:
            return location
        info = self._info(location)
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

    def _expand(self, uri: str) -> list[SourceFile]:
        if upload := self._inputs.uploads.get(uri):
            location = self.store.locate(upload.key)
            info = self._info(location)
            if info.type != FileType.File:
                raise DataError(
                    "file_not_found",
                    f"The upload {upload.name} is not at {location.uri}. Every worker needs the "
                    "same BOOSTYARD_STORAGE_URL as the API.",
                )
            return [SourceFile(name=upload.name, uri=uri, bytes=info.size, modified_ns=None)]

        location = self._confine(uri)
        info = self._info(location)
        if info.type == FileType.File:
            return [_file(uri, location, info)]
        folder, pattern = location, ["**"]
        if info.type == FileType.NotFound:
            folder, pattern = _split_glob(location)
            if not pattern or self._info(folder).type != FileType.Directory:
                raise DataError("file_not_found", f"There is no file or folder {uri}.")
        files = self._search(self._confine(folder.uri), pattern)
        if not files:
            raise DataError("no_files", f"There are no data files at {uri}.")
        return files

    def _search(self, folder: Location, pattern: list[str]) -> list[SourceFile]:
        self._refuse_enclosing_table(folder)
        files = []
        for info in sorted(self._walk(folder, ()), key=lambda each: each.path):
            named = Location(folder.scheme, info.path)
            segments = PurePosixPath(info.path).relative_to(folder.path).parts
            _refuse_table_part(folder, segments)
            if info.type != FileType.File or not _matches(segments, pattern):
                continue
            if any(map(_is_hidden, segments)) or info.size == 0:
                print(f"Skipped {named.uri}")
                continue
            file = _file(named.uri, self._confine(named.uri), info)
            file.partition = _partition(segments[:-1])
            files.append(file)
        return files

    def _walk(self, folder: Location, above: tuple[Location, ...]) -> Iterator[Any]:
        filesystem = filesystem_of(folder)
        selector = FileSelector(folder.path, recursive=folder.scheme == "s3")
        real = self._confine(folder.uri)
        if real in above:
            raise DataError("duplicate_file", f"{folder.uri} links to a folder that holds it.")
        for info in self.store.with_retries(lambda: filesystem.get_file_info(selector)):
            yield info
            # One level at a time, so that a link out of the data roots is never listed.
            is_local_folder = folder.scheme == "file" and info.type == FileType.Directory
            if is_local_folder and not _is_hidden(info.base_name):
                yield from self._walk(Location("file", info.path), (*above, real))
            elif info.type == FileType.NotFound and not _is_hidden(info.base_name):
                raise DataError("file_not_found", f"{info.path} is a link to nothing.")

    def _refuse_enclosing_table(self, folder: Location) -> None:
        """A partition of a table, or Iceberg's `data` folder, holds removed rows as well."""
        path = PurePosixPath(folder.path)
        while ("=" in path.name or path.name == "data") and path.parent.name:
            path = path.parent
            table = Location(folder.scheme, str(path))
            for marker in (*TABLE_MARKERS, "metadata"):
                selector = FileSelector(f"{path}/{marker}", allow_not_found=True)
                try:
                    found = filesystem_of(folder).get_file_info(selector)
                except OSError:  # The worker's rights may end at the folder that was named.
                    continue
                for info in found:
                    _refuse_table_part(table, (marker, info.base_name))

    def _confine(self, uri: str) -> Location:
        return locations.confine(uri, self._inputs.data_roots, self._inputs.off_limits)

    def _info(self, location: Location) -> Any:
        return self.store.with_retries(lambda: filesystem_of(location).get_file_info(location.path))


@contextmanager
def naming_file_in_errors(name: str) -> Iterator[None]:
    """Put the file's name on whatever goes wrong in reading it."""
    try:
        yield
    except MemoryError:
        raise
    except (OSError, pa.ArrowException) as error:
        raise DataError("unreadable_file", f"{name} cannot be read: {error}") from error


def _file(name: str, location: Location, info: Any) -> SourceFile:
    modified_ns = _modified_ns(location, info)
    return SourceFile(name=name, uri=location.uri, bytes=info.size, modified_ns=modified_ns)


def _modified_ns(location: Location, info: Any) -> int:
    """MinIO and Ceph list milliseconds, but give whole seconds when asked for one object."""
    nanoseconds: int = info.mtime_ns
    return nanoseconds - nanoseconds % 10**9 if location.scheme == "s3" else nanoseconds


def _split_glob(location: Location) -> tuple[Location, list[str]]:
    segments = location.path.split("/")
    fixed = next((at for at, each in enumerate(segments) if WILDCARD.search(each)), len(segments))
    return Location(location.scheme, "/".join(segments[:fixed]) or "/"), segments[fixed:]


def _matches(segments: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the path, or a folder that it lies in, fits. `**` spans any number of folders."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(segments[at:], pattern[1:]) for at in range(len(segments)))
    if not segments or not fnmatch.fnmatchcase(segments[0], pattern[0]):
        return False
    return _matches(segments[1:], pattern[1:])


def _is_hidden(segment: str) -> bool:
    is_partition = "=" in segment and not segment.startswith(".")
    return segment.endswith("_$folder$") or (segment.startswith(("_", ".")) and not is_partition)


def _partition(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = [folder.split("=", 1) for folder in folders if "=" in folder]
    return {unquote(key): None if text == NULL_PARTITION else unquote(text) for key, text in pairs}


def _refuse_table_part(folder: Location, segments: Sequence[str]) -> None:
    kinds = [TABLE_MARKERS[segment] for segment in segments if segment in TABLE_MARKERS]
    if "metadata" in segments and segments[-1].endswith(".metadata.json"):
        kinds.append("an Iceberg")
    if kinds:
        raise DataError(
            "table_format",
            f"{folder.uri} holds {kinds[0]} table. Its files include removed rows, so they cannot "
            "be read as loose files. Export a snapshot of it as plain Parquet.",
        )
