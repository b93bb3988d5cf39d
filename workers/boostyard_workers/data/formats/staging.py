"""Detects each input file's format from its first bytes, and stages the file as Parquet.

To stage a file is to convert it to a Parquet copy in the scratch folder, so that later steps read
only one format. A file that is already Parquet is not copied.
"""

import codecs
import io
import itertools
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from boostyard.specs import DataSpec
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats import libsvm_files
from boostyard_workers.data.formats.csv_files import HEAD_LINES, CsvReader
from boostyard_workers.data.formats.decompression import decompressed
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import SourceFile
from boostyard_workers.data.sources.disks import blaming_disk
from boostyard_workers.data.sources.source_files import InputFiles, naming_file_in_errors

HEAD_BYTES = 4096
"""How many bytes are read to detect a format.

This is far more than detection needs, because the read buffer must also fit an S3 error response.
If it does not, pyarrow reports an error such as "access denied" as a transient failure.
"""

QUERY_SUFFIX = ".query"
ARROW_FILE, ARROW_STREAM = b"ARROW1", b"\xff\xff\xff\xff"
UNSUPPORTED_FORMATS = {
    rb"PK\x03\x04": "a zip archive or an Excel workbook",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook",
    rb"Obj\x01": "an Avro file",
    rb"ORC[\x00-\x1f]": "an ORC file",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"BZh\d1AY|\xfd7zXZ": "compressed with neither gzip nor zstd",
    rb"\s*(\[\s*)?\{\s*\"": "JSON",
    rb"version https://git-lfs": "a Git LFS pointer",
}
"""Patterns for the first bytes of formats that cannot be read, each with its name for messages."""


class Stager:
    """Opens a job's input files as `Table`s, staging those that are not Parquet.

    `model_features` are the feature names of the input model, if there is one. `kept_columns` are
    the columns that a predict job copies to its output, and None for other jobs.
    """

    def __init__(
        self,
        sources: InputFiles,
        data: DataSpec,
        model_features: Sequence[str],
        scratch: Path,
        warn: Warn,
        kept_columns: Sequence[str] | None = None,
    ) -> None:
        self._sources = sources
        self._data = data
        self._scratch = scratch
        roles = [name for names in data.roles().values() for name in names]
        used = [*roles, *(data.features or []), *model_features]
        self._wanted_columns = [*used, *(kept_columns or [])]
        verbatim_columns = set(self._wanted_columns) - set(used)
        filtered = data.filtered_columns()
        self._csv = CsvReader(
            data.csv,
            self._wanted_columns,
            verbatim_columns,
            scratch,
            warn,
            named_columns={*self._wanted_columns, *data.exclude, *data.categorical, *filtered},
            reports_empty_rows=kept_columns is not None,
        )
        with blaming_disk(scratch):
            scratch.mkdir(parents=True, exist_ok=True)

    def open_all(self, files: Sequence[SourceFile]) -> list[Table]:
        """Return a table for each file, except for the `.query` files that accompany LIBSVM."""
        by_name = {file.name: file for file in files}
        query_files = {name + QUERY_SUFFIX for name in by_name}
        tables = []
        self._sources.fetch_small(files)
        for file in files:
            if file.name not in query_files:
                with naming_file_in_errors(file.name):
                    tables.append(self._open(file, by_name.get(file.name + QUERY_SUFFIX)))
        return tables

    def _open(self, file: SourceFile, query_file: SourceFile | None) -> Table:
        head = self._sources.read_start(file, HEAD_BYTES)
        format = self._data.format or _binary_format(file, head)
        if format == "parquet":
            return Table(self._sources, file)
        if format == "arrow":
            copy = self._sources.download(file)
            with blaming_disk(self._scratch), pa.memory_map(str(copy)) as local:
                return self._stage(file, *_read_arrow(local, head))

        with self._open_text(file) as text:
            skipped = self._data.csv.skip_rows or 0
            lines = list(itertools.islice(text, skipped, skipped + HEAD_LINES))
            if not any(line.strip() for line in lines):
                raise DataError("empty_set", f"{file.name} has no rows.")
            if format == "libsvm" or (format is None and libsvm_files.looks_like_libsvm(lines)):
                sizes = self._query_sizes(file, query_file)
                return self._stage(file, *libsvm_files.read(text, lines, sizes, file.name))
            if not self._wanted_columns:
                raise label_needed()
            return self._stage(file, *self._csv.read(text, lines, file.name), is_csv=True)

    def _query_sizes(self, file: SourceFile, query_file: SourceFile | None) -> str | None:
        """Return the text of a LIBSVM file's `.query` file, which lists each query's row count."""
        with naming_file_in_errors(file.name + QUERY_SUFFIX):
            query_file = query_file or self._sources.sibling(file, QUERY_SUFFIX)
            if query_file is None:
                return None
            with self._open_text(query_file) as text:
                return text.read()

    def _stage(
        self, file: SourceFile, schema: Any, batches: Iterable[Any], *, is_csv: bool = False
    ) -> Table:
        path = self._scratch / uuid.uuid4().hex
        with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
            for batch in batches:
                writer.write_batch(batch)
        return Table(self._sources, file, staged=path, is_csv=is_csv)

    @contextmanager
    def _open_text(self, file: SourceFile) -> Iterator[TextIO]:
        """Download a file and open it as decompressed text, in the encoding of `data.csv`.

        The block works in the scratch folder, so a system error in it is blamed on that disk.
        """
        raw, encoding = self._sources.download(file), self._data.csv.encoding
        decoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        try:
            with blaming_disk(self._scratch):
                with io.TextIOWrapper(decompressed(raw, file.name), decoding) as text:
                    yield text
                raw.unlink()
        except UnicodeError as error:
            raise DataError(
                "wrong_encoding",
                f"{file.name} is not {encoding} text ({error}). Set data.csv.encoding: Excel "
                "writes 'cp1252' on Western Windows, and 'utf-16' for Unicode text.",
            ) from None


def label_needed() -> DataError:
    """Return the error for a job that names no label, and whose files do not supply one."""
    message = (
        "Set data.label to the column to predict: only LIBSVM files bring their own. To score CSV "
        "with a model whose features have no names, name any other column in data.keep."
    )
    return DataError("label_needed", message)


def _binary_format(file: SourceFile, head: bytes) -> str | None:
    """Return "arrow" or "parquet", or None for a file that should be read as text.

    Raise `unsupported_format` if `head` starts like a format that cannot be read.
    """
    if head.startswith((ARROW_FILE, ARROW_STREAM)):
        return "arrow"
    for pattern, description in UNSUPPORTED_FORMATS.items():
        if re.match(pattern, head):
            message = f"{file.name} is {description}. Save it as CSV, Parquet, Arrow IPC or LIBSVM."
            raise DataError("unsupported_format", message)
    is_parquet = re.match(rb"PAR1[\x00-\x1f]", head) or file.name.endswith(".parquet")
    return "parquet" if is_parquet else None


def _read_arrow(source: Any, head: bytes) -> tuple[Any, Iterable[Any]]:
    """Return the schema and record batches of an Arrow IPC file or stream."""
    if not head.startswith(ARROW_FILE):
        stream = pa.ipc.open_stream(source)
        return stream.schema, stream
    reader = pa.ipc.open_file(source)
    return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
