"""Recognising Delta, Iceberg and Hudi tables by the names of their files.

A table's folder also holds rows that have been deleted or replaced, so it must never be read as
loose files.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from boostyard_app.common.locations import Location
from boostyard_workers.data.errors import DataError

DELTA_LOG = "_delta_log"
HUDI_FOLDER = ".hoodie"
ICEBERG_FOLDER = "metadata"
ICEBERG_METADATA_SUFFIXES = (".metadata.json", ".metadata.json.gz")
INNER_FOLDER = re.compile(
    rf".*=.*|data|{ICEBERG_FOLDER}|{DELTA_LOG}|_change_data|[0-9A-Za-z]{{2}}|[01]{{4}}|[01]{{8}}"
)
"""The names of a table's own folders, including those with which writers spread out their files."""

ListFolder = Callable[[Location], Sequence[str]]
"""A function that returns the names in a folder, and none for a folder that does not exist."""


@dataclass(frozen=True)
class TableAddress:
    """A table that a source names, by its folder or by one of Iceberg's metadata files."""

    format: Literal["Delta", "Iceberg"]
    folder: Location
    metadata_file: Location | None = None


def table_of_file(file: Location) -> TableAddress | None:
    """Return the table that a file describes, if it is an Iceberg metadata file."""
    if not file.path.endswith(ICEBERG_METADATA_SUFFIXES):
        return None
    return TableAddress("Iceberg", file.at(str(PurePosixPath(file.path).parent.parent)), file)


def table_in(
    folder: Location, is_folder: Callable[[Location], bool], list_folder: ListFolder
) -> TableAddress | None:
    """Return the table whose folder this is. One that has both kinds of metadata is Delta's."""
    if is_folder(_below(folder, DELTA_LOG)):
        return TableAddress("Delta", folder)
    names = list_folder(_below(folder, ICEBERG_FOLDER))
    if any(name.endswith(ICEBERG_METADATA_SUFFIXES) for name in names):
        return TableAddress("Iceberg", folder)
    return None


def reject_enclosing_table(folder: Location, list_folder: ListFolder) -> None:
    """Raise `table_format` if `folder` is inside a table, such as one of its partitions."""
    path = PurePosixPath(folder.path)
    while INNER_FOLDER.fullmatch(path.name) and path.parent.name:
        path = path.parent
        outer = folder.at(str(path))
        for marker in (DELTA_LOG, HUDI_FOLDER, ICEBERG_FOLDER):
            for name in list_folder(_below(outer, marker)):
                reject_table_metadata(outer, (marker, name))


def reject_table_metadata(folder: Location, segments: Sequence[str]) -> None:
    """Raise `table_format` if the path `segments` below `folder` is a table's metadata."""
    if HUDI_FOLDER in segments:
        table = _below(folder, *segments[: segments.index(HUDI_FOLDER)]).uri
        message = (
            f"{table} holds a Hudi table. Its files include removed rows, so they cannot be read "
            "as loose files. Export a snapshot of it as Parquet, Delta or Iceberg."
        )
        raise DataError("table_format", message)
    if DELTA_LOG in segments:
        kind, marker = "a Delta", DELTA_LOG
    elif ICEBERG_FOLDER in segments and segments[-1].endswith(ICEBERG_METADATA_SUFFIXES):
        kind, marker = "an Iceberg", ICEBERG_FOLDER
    else:
        return
    depth = max(index for index, segment in enumerate(segments) if segment == marker)
    table = _below(folder, *segments[:depth]).uri
    raise DataError(
        "table_format",
        f"{table} holds {kind} table. Its files include removed rows, so they cannot be read as "
        f"loose files. Give {table} as a source of its own, and choose its rows with where.",
    )


def _below(folder: Location, *names: str) -> Location:
    return folder.at(str(PurePosixPath(folder.path, *names)))
