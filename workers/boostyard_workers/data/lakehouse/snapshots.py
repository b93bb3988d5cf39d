"""What the readers of Delta and Iceberg tables return, and the errors that they share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from boostyard.errors import BoostyardError
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.formats.tables import Bounds

MAX_CAUSE_CHARACTERS = 300


@dataclass(frozen=True, slots=True)
class DataFile:
    """A data file of a snapshot, as the table's metadata describes it."""

    uri: str
    """The file's URI, which has not yet been checked against the data roots."""
    partition: dict[str, str | None]
    """The values of the table's partition columns, in the form of `constant_as_text`."""
    stored_rows: int | None
    """How many rows the file holds, or None if the metadata does not say."""
    rows: int | None
    """How many of those are not deleted, or None if the metadata does not say."""
    deletes: Sequence[Callable[[], Any]] = ()
    """Functions that each read a bitmap of the positions of deleted rows."""
    refusal: DataError | None = None
    """The error to raise if the job needs this file, because it uses an unsupported feature."""


@dataclass(frozen=True)
class Snapshot:
    """A table at one version."""

    version: str
    schema: Any
    """The table's Arrow schema, made of `mapped_field`s."""
    files: Sequence[DataFile]
    """The data files, in the order in which their rows are read."""
    bounds: Mapping[str, Bounds]
    """The bounds in each of `files`, for each column that the job filters by."""
    pinned_uri: str | None = None
    """An Iceberg metadata file, if the table's folder and `version` would give other columns."""


def unsupported_feature(uri: str, feature: str, remedy: str = "") -> DataError:
    remedy = remedy or "Export the table as Parquet."
    message = f"The table {uri} uses {feature}, which Boostyard cannot read. {remedy}"
    return DataError("unsupported_table_feature", message)


@contextmanager
def blaming_metadata(name: str) -> Iterator[None]:
    """Turn any failure to parse a table's metadata in the block into `unreadable_file`.

    The libraries raise errors of many types, and a panic in Rust is not even an `Exception`.
    """
    try:
        yield
    except (BoostyardError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        cause = " ".join(str(error).split())[:MAX_CAUSE_CHARACTERS]
        message = f"{name} cannot be read: {type(error).__name__}: {cause}"
        raise DataError("unreadable_file", message) from error
