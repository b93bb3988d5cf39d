"""Copying the part of a Delta table's log that describes one version to the scratch folder.

That part is the last checkpoint at or before the version, and the commits after it. deltalake opens
the copy, so it needs no credentials, and cannot see a commit that lands meanwhile.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow.parquet as pq

from boostyard_workers.data.errors import DataError
from boostyard_workers.data.lakehouse.snapshots import unsupported_feature
from boostyard_workers.data.lakehouse.table_files import TableFiles
from boostyard_workers.data.sources.disks import blaming_disk
from boostyard_workers.data.sources.source_files import FETCH_THREADS
from boostyard_workers.data.sources.table_formats import DELTA_LOG

SIDECAR_FOLDER = "_sidecars"
COMMIT = re.compile(r"(\d{20})\.json")
CHECKPOINT = re.compile(
    r"(?P<version>\d{20})\.checkpoint\."
    r"(parquet|\d{10}\.(?P<parts>\d{10})\.parquet|[0-9a-fA-F-]{36}\.(json|parquet))"
)
PLAIN_FILE_NAME = re.compile(r"\w[\w.=-]*", re.ASCII)


class LocalLog:
    """A copy of the log in the table folder `folder`, up to `version` or else the newest."""

    def __init__(self, files: TableFiles, version: int | None, folder: Path) -> None:
        self._files = files
        self._log_folder = folder / DELTA_LOG
        self.version, checkpoint, commits = _choose(files.names_in(DELTA_LOG), version, files.uri)
        self._newest_first = [*reversed(commits), *checkpoint]
        self._copy(self._newest_first)
        # A checkpoint may keep its list of data files in other files, called sidecars.
        sidecars = {
            self._sidecar(action["path"])
            for name in checkpoint
            for action in self._actions(name, "sidecar")
        }
        self._copy(sorted(sidecars))

    def latest(self, kind: str) -> dict[str, Any]:
        """Return the `protocol` or `metaData` action that is in force."""
        for name in self._newest_first:
            if actions := list(self._actions(name, kind)):
                return actions[-1]
        raise ValueError(f"it has no {kind} action")

    def append(self, action: dict[str, Any]) -> None:
        """Add a commit with one action to the copy."""
        with blaming_disk(self._log_folder):
            (self._log_folder / f"{self.version + 1:020}.json").write_text(json.dumps(action))

    def _actions(self, name: str, kind: str) -> Iterator[dict[str, Any]]:
        """Yield the actions of one kind in a commit or checkpoint."""
        path = self._log_folder / name
        if path.suffix == ".json":
            with path.open("rb") as lines:
                parsed = (
                    json.loads(line, object_pairs_hook=_unique) for line in lines if line.strip()
                )
                yield from (line[kind] for line in parsed if line.get(kind))
            return
        with pq.ParquetFile(path) as parquet:
            if kind in parquet.schema_arrow.names:
                for batch in parquet.iter_batches(columns=[kind]):
                    yield from batch[kind].drop_null().to_pylist(maps_as_pydicts="strict")

    def _sidecar(self, path: str) -> str:
        """Return where a sidecar is within the log. deltalake would follow any other path."""
        if PLAIN_FILE_NAME.fullmatch(path):
            return f"{SIDECAR_FOLDER}/{path}"
        decoded = unquote(path)
        is_absolute = ":" in decoded or decoded.startswith("/")
        full_path = decoded if is_absolute else f"{DELTA_LOG}/{SIDECAR_FOLDER}/{decoded}"
        self._files.confine(self._files.uri_of(full_path))
        raise unsupported_feature(self._files.uri, "a checkpoint that names a sidecar by its path")

    def _copy(self, names: Sequence[str]) -> None:
        def copy(name: str) -> None:
            download = self._files.download(self._files.uri_of(f"{DELTA_LOG}/{name}"))
            with blaming_disk(download.parent):
                (self._log_folder / name).parent.mkdir(parents=True, exist_ok=True)
                download.rename(self._log_folder / name)

        with ThreadPoolExecutor(FETCH_THREADS, "fetch") as pool:
            list(pool.map(copy, names))


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object, and refuse a repeated key, which deltalake might read differently."""
    if len(unique := dict(pairs)) < len(pairs):
        raise ValueError("an action has the same key twice")
    return unique


def _choose(names: Sequence[str], asked: int | None, uri: str) -> tuple[int, list[str], list[str]]:
    """Return the version to read, and the names of the checkpoint's files and of the commits."""
    commits = {int(match[1]): name for name in names if (match := COMMIT.fullmatch(name))}
    checkpoints = _complete_checkpoints(names)
    if not commits and not checkpoints:
        raise DataError("empty_set", f"The Delta table {uri} has no commit yet.")
    newest = max([*commits, *checkpoints])
    version = newest if asked is None else asked
    if not 0 <= version <= newest:
        message = f"The Delta table {uri} has no version {version}. Its newest is {newest}."
        raise DataError("version_not_found", message)
    start = max((each for each in checkpoints if each <= version), default=-1)
    needed = range(start + 1, version + 1)
    absent = next((each for each in needed if each not in commits), None)
    if absent is None:
        return version, checkpoints.get(start, []), [commits[each] for each in needed]
    if later := [each for each in checkpoints if each > version]:
        raise DataError(
            "version_not_found",
            f"The log of the Delta table {uri} has been cleaned up, and no longer describes "
            f"version {version}. The next version that it describes is {min(later)}.",
        )
    message = f"The log of the Delta table {uri} is damaged: it lacks the commit {absent}."
    raise DataError("unreadable_file", message)


def _complete_checkpoints(names: Sequence[str]) -> dict[int, list[str]]:
    """Return the files of one checkpoint for each version that has all the parts of one."""
    groups: dict[tuple[int, int, str], list[str]] = defaultdict(list)
    for name in sorted(names):
        if match := CHECKPOINT.fullmatch(name):
            parts = match["parts"]
            groups[int(match["version"]), int(parts or 1), "" if parts else name].append(name)
    return {version: group for (version, parts, _), group in groups.items() if len(group) == parts}
