"""Reading the manifests of an Iceberg snapshot, which list its data files and its delete files."""

import functools
import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import manifest
from pyiceberg.avro.file import AvroFile
from pyiceberg.io import InputFile
from pyiceberg.manifest import DataFileContent, FileFormat, ManifestContent, ManifestEntryStatus
from pyroaring import BitMap64

from boostyard_workers.data.lakehouse import deletion_vectors
from boostyard_workers.data.lakehouse.snapshots import blaming_metadata, unsupported_feature
from boostyard_workers.data.lakehouse.table_files import TableFiles
from boostyard_workers.data.sources.disks import blaming_disk

PATH_FIELD_ID = 2147483546
"""The field id of the column `file_path` in a position delete file."""
REWRITE = "Compact the table, as Spark's rewrite_data_files does, or export it as Parquet."

Partition = tuple[Any, ...]
"""A partition spec's id followed by a value for each of its fields, or empty if none has one."""


@dataclass(frozen=True)
class Entry:
    """A data file or delete file that is part of the snapshot."""

    file: manifest.DataFile
    spec_id: int
    sequence_number: int
    """When the file's content was committed. A delete file applies only to older data."""

    @property
    def values(self) -> list[Any]:
        """The file's value for each field of its partition spec."""
        return [self.file.partition[index] for index in range(len(self.file.partition))]

    @property
    def partition(self) -> Partition:
        # Values are compared by their text, so that NaN equals itself.
        is_partitioned = any(value is not None for value in self.values)
        return (self.spec_id, *map(repr, self.values)) if is_partitioned else ()

    def field(self, name: str) -> Any:
        """Return a field of format version 3, for which pyiceberg has no attribute."""
        return self.file[_FIELD_POSITIONS[name]]


_FIELD_POSITIONS = {field.name: at for at, field in enumerate(manifest.DATA_FILE_TYPE[3].fields)}


def entries(files: TableFiles, manifest_list: str) -> Iterator[Entry]:
    """Yield the files of a snapshot, in the order of its manifests."""
    list_uri = files.uri_of(manifest_list)
    listed = _records(
        files,
        list_uri,
        manifest.MANIFEST_LIST_FILE_SCHEMAS[2],
        {-1: manifest.ManifestFile, 508: manifest.PartitionFieldSummary},
        {517: ManifestContent},
    )
    for each in listed:
        if each.key_metadata:
            raise unsupported_feature(files.uri, "encryption")
        for entry in _records(
            files,
            files.uri_of(each.manifest_path),
            manifest.MANIFEST_ENTRY_SCHEMAS[3],
            {-1: manifest.ManifestEntry, 2: manifest.DataFile},
            {0: ManifestEntryStatus, 101: FileFormat, 134: DataFileContent},
        ):
            if entry.status != ManifestEntryStatus.DELETED:
                # An entry with no sequence number inherits that of its manifest.
                own = entry.sequence_number
                number = each.sequence_number if own is None else own
                yield Entry(entry.data_file, each.partition_spec_id, number)


def _records(files: TableFiles, uri: str, schema: Any, classes: Any, enums: Any) -> list[Any]:
    """Return the records of an Avro file. `classes` and `enums` are their types, by field id."""
    content = files.read(uri)
    file = _InMemory(uri, content)
    with blaming_metadata(uri), AvroFile[Any](file, schema, classes, enums) as reader:
        # pyiceberg takes an early end of the file for the end of its records.
        if not content.endswith(reader.header.sync):
            raise ValueError("it is truncated")
        return list(reader)


class _InMemory(InputFile):
    """A file that has been read already, in the form that pyiceberg's Avro reader takes."""

    def __init__(self, location: str, content: bytes) -> None:
        super().__init__(location)
        self._content = content

    def __len__(self) -> int:
        return len(self._content)

    def exists(self) -> bool:
        return True

    def open(self, seekable: bool = True) -> Any:
        return io.BytesIO(self._content)


class DeleteFiles:
    """The delete files of a snapshot, indexed by the data files that they may apply to."""

    def __init__(self, files: TableFiles) -> None:
        self._files = files
        self._by_path: dict[str, list[Entry]] = defaultdict(list)
        self._by_partition: dict[Partition, list[Entry]] = defaultdict(list)
        self._newest_equality_delete: dict[Partition, int] = defaultdict(int)
        """The highest sequence number of an equality delete file, by partition."""
        self._positions: dict[str, dict[str, Any]] = {}
        """For each position delete file that has been read, a bitmap by data file."""

    def add(self, entry: Entry) -> None:
        if entry.file.content == DataFileContent.EQUALITY_DELETES:
            newest = self._newest_equality_delete
            newest[entry.partition] = max(newest[entry.partition], entry.sequence_number)
            return
        low, high = _path_bounds(entry)
        if path := entry.field("referenced_data_file") or (low == high and low and low.decode()):
            self._by_path[path].append(entry)
        else:
            self._by_partition[entry.partition].append(entry)

    def for_data_file(self, path: str, partition: Partition, sequence_number: int) -> list[Entry]:
        """Return the position delete files and deletion vectors that apply to a data file."""
        candidates = [*self._by_path.get(path, []), *self._by_partition.get(partition, [])]
        return [
            entry
            for entry in candidates
            if entry.sequence_number >= sequence_number and _may_name(entry, path.encode())
        ]

    def has_equality_deletes(self, partition: Partition, sequence_number: int) -> bool:
        """Return whether an equality delete file applies to a data file."""
        newest = self._newest_equality_delete
        return max(newest.get(partition, 0), newest.get((), 0)) > sequence_number

    def reader(self, entry: Entry, path: str) -> Callable[[], Any]:
        """Return a function that reads which rows of the data file `path` a delete file names."""
        return functools.partial(self._read, entry, path)

    def _read(self, entry: Entry, path: str) -> Any:
        uri = self._files.uri_of(entry.file.file_path)
        if entry.file.key_metadata:
            raise unsupported_feature(self._files.uri, "encryption")
        if entry.file.file_format == FileFormat.PUFFIN:
            offset, size = entry.field("content_offset"), entry.field("content_size_in_bytes")
            return deletion_vectors.read(self._files, uri, offset, size)
        if entry.file.file_format != FileFormat.PARQUET:
            feature = f"{entry.file.file_format.value} delete files"
            raise unsupported_feature(self._files.uri, feature, REWRITE)
        if uri not in self._positions:
            self._positions[uri] = self._read_positions(uri)
        return self._positions[uri][path]

    def _read_positions(self, uri: str) -> dict[str, Any]:
        """Return the deleted positions in a position delete file, as a bitmap by data file."""
        bitmaps: dict[str, Any] = defaultdict(BitMap64)
        copy = self._files.download(uri)
        with blaming_metadata(uri), blaming_disk(copy.parent):
            with pq.ParquetFile(copy) as parquet:
                for batch in parquet.iter_batches(columns=["file_path", "pos"]):
                    groups = pa.table(batch).group_by("file_path").aggregate([("pos", "list")])
                    for path, positions in zip(
                        groups["file_path"], groups["pos_list"], strict=True
                    ):
                        bitmaps[path.as_py()].update(positions.as_py())
            copy.unlink()
        return bitmaps


def _path_bounds(entry: Entry) -> tuple[bytes | None, bytes | None]:
    """Return the bounds of the data files' paths in a position delete file."""
    lows, highs = entry.file.lower_bounds or {}, entry.file.upper_bounds or {}
    return lows.get(PATH_FIELD_ID), highs.get(PATH_FIELD_ID)


def _may_name(entry: Entry, path: bytes) -> bool:
    low, high = _path_bounds(entry)
    return low is None or high is None or low <= path <= high
