"""Detects each input file's format from its first bytes, and stages the file as Parquet.

To stage a file is to convert it to a Parquet copy in the scratch folder, so that later steps read
only one format. A file that is already Parquet is not copied.
"""

import codecs
import functools
import io
import itertools
import re
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from boostyard.specs import CsvSpec, DataSpec
from boostyard.specs.data import FileFormat
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats import (
    jsonl_files,
    libsvm_files,
    libsvm_side_files,
    staged_copies,
)
from boostyard_workers.data.formats.csv.csv_files import HEAD_LINES, CsvReader
from boostyard_workers.data.formats.decompression import decompressed
from boostyard_workers.data.formats.excel.workbook_files import ExcelReader, with_booleans
from boostyard_workers.data.formats.jsonl_files import JsonLinesFile
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.formats.used_columns import UsedColumns
from boostyard_workers.data.plan import SourceFile
from boostyard_workers.data.sources.disks import blaming_disk
from boostyard_workers.data.sources.source_files import InputFiles, naming_file_in_errors
from boostyard_workers.data.threads import threads_for

HEAD_BYTES = 4096
"""How many bytes are read to detect a format.

This is far more than detection needs, because the read buffer must also fit an S3 error response.
If it does not, pyarrow reports an error such as "access denied" as a transient failure.
"""

ZIP_ARCHIVE, COMPOUND_FILE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
ARROW_FILE, ARROW_STREAM = b"ARROW1", b"\xff\xff\xff\xff"
UNSUPPORTED_FORMATS = {
    rb"Obj\x01": "an Avro file",
    rb"ORC[\x00-\x1f]": "an ORC file",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"BZh\d1AY|\xfd7zXZ": "compressed with neither gzip nor zstd",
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
        threads: int = 1,
        *,
        needs_label: bool = True,
    ) -> None:
        self._needs_label = needs_label
        self._threads = threads
        self._sources = sources
        self._data = data
        self._scratch = scratch
        self._warn = warn
        self._is_predicting = kept_columns is not None
        self._has_model_features = bool(model_features)
        self._used = UsedColumns(data, model_features, kept_columns or [])
        self._csv = self._csv_reader(data.csv)
        with blaming_disk(scratch):
            scratch.mkdir(parents=True, exist_ok=True)

    def open_all(self, files: Sequence[SourceFile]) -> list[Table]:
        """Return a table for each of one set's files, except for the side files of LIBSVM.

        The training set must be opened first.
        """
        self._sources.fetch_small(files)
        by_name = {file.name: file for file in files}
        opened: dict[int, Table | JsonLinesFile] = {}
        libsvm_names = set()
        # A data file is opened before its side files, since its format decides what those are.
        for index, file in sorted(
            enumerate(files), key=lambda item: bool(libsvm_side_files.data_file_name(item[1].name))
        ):
            owner = None if file.table_schema else libsvm_side_files.data_file_name(file.name)
            with naming_file_in_errors(file.name):
                if owner in libsvm_names or (owner in by_name and self._skips_side_file(file)):
                    continue
                opened[index] = table = self._open(file, by_name)
            if isinstance(table, Table) and table.format == "libsvm":
                libsvm_names.add(file.name)
        tables = self._stage_json_lines([(files[at], opened[at]) for at in sorted(opened)])
        self._warn_of_absent_weights([table for table in tables if table.format == "libsvm"])
        if names := {name for table in tables if table.rows for name in table.names}:
            self._used.note_columns_of_set(names)
        return tables

    def _open(self, file: SourceFile, listed: dict[str, SourceFile]) -> Table | JsonLinesFile:
        """Open a file. `listed` holds the files of its set by name, to find its side files."""
        if file.table_schema:
            return Table(self._sources, file)
        head = self._sources.read_start(file, HEAD_BYTES)
        format = self._data.format or _binary_format(file, head)
        if format == "xlsx":
            return self._open_workbook(file, head)
        if file.sheet is not None:
            message = f"{file.name} is not read as an Excel workbook, so drop its source's 'sheet'."
            raise DataError("sheet_not_found", message)
        if format == "parquet":
            return Table(self._sources, file)
        if format == "arrow":
            copy = self._sources.download(file)
            with blaming_disk(self._scratch), pa.memory_map(str(copy)) as local:
                return self._stage(file, "arrow", *_read_arrow(local, head))

        with self._local_copy(file) as copy:
            with self._decoded(copy, file) as text:
                start = text.read(HEAD_BYTES)
            is_json = format is None and jsonl_files.looks_like_json(start, file.name)
            with self._decoded(copy, file) as text:
                if is_json or format == "jsonl":
                    return JsonLinesFile(text, file.name, self._data.csv, self._used, self._scratch)
                return self._open_csv_or_libsvm(file, text, listed)

    def _open_csv_or_libsvm(
        self, file: SourceFile, text: TextIO, listed: dict[str, SourceFile]
    ) -> Table:
        format, skipped = self._data.format, self._data.csv.skip_rows or 0
        lines = list(itertools.islice(text, skipped, skipped + HEAD_LINES))
        if not any(line.strip() for line in lines):
            raise DataError("empty_set", f"{file.name} has no rows.")
        may_be_libsvm = format == "libsvm" or not self._used.wanted
        owner = libsvm_side_files.data_file_name(file.name)
        if (
            owner
            and may_be_libsvm
            and libsvm_side_files.looks_like_side_file("".join(lines).encode())
        ):
            message = f"{file.name} is a side file, but its set has no LIBSVM file named {owner}."
            raise DataError("malformed_libsvm", message)
        if format == "libsvm" or (
            format is None and libsvm_files.looks_like_libsvm(lines, bool(self._used.wanted))
        ):
            return self._open_libsvm(file, text, lines, listed)
        self._require_label()
        return self._stage(file, "csv", *self._csv.read(text, lines, file.name))

    def _require_label(self) -> None:
        """Raise for a training job that names no column, by which a header could be found."""
        if self._needs_label and not (self._used.wanted or self._is_predicting):
            raise label_needed()

    def _csv_reader(self, options: CsvSpec) -> CsvReader:
        return CsvReader(
            options,
            self._used.wanted,
            self._used.verbatim,
            self._scratch,
            self._warn,
            named_columns=self._used.named,
            reports_empty_rows=self._is_predicting,
            filtered_columns=self._data.filtered_columns(),
        )

    @functools.cached_property
    def _excel(self) -> ExcelReader:
        return ExcelReader(self._data, self._used, self._csv_reader, self._scratch, self._warn)

    def _open_workbook(self, file: SourceFile, head: bytes) -> Table:
        if not head.startswith(ZIP_ARCHIVE):
            _binary_format(file, head)  # This names the file's format, if that cannot be read.
            message = (
                f"{file.name} is not an .xlsx workbook. Drop data.format, to have it detected."
            )
            raise DataError("unsupported_format", message)
        self._require_label()
        with self._local_copy(file) as copy:
            table = self._excel.read(copy, file)
            # The classes of a new model are booleans if its label's cells are, as with Parquet.
            for label in [] if self._has_model_features else self._data.roles().get("label", []):
                table = with_booleans(table, label)
            text_columns = [field.name for field in table.schema if field.type == pa.string()]
            return self._stage(file, "xlsx", table.schema, table.to_batches(), text_columns)

    def _stage_json_lines(
        self, opened: list[tuple[SourceFile, Table | JsonLinesFile]]
    ) -> list[Table]:
        """Return the tables of a set, after staging its JSON Lines files with the same columns."""
        parsed = [each for _, each in opened if isinstance(each, JsonLinesFile)]
        keys, profiles = jsonl_files.describe_set(parsed, self._used, self._warn)

        def stage(file: SourceFile, lines: JsonLinesFile) -> Table:
            names = [name for name in keys if name in lines.keys or name not in file.partition]
            with naming_file_in_errors(file.name), blaming_disk(self._scratch):
                schema, batches, text_columns = lines.read(names, profiles)
                return self._stage(file, "jsonl", schema, batches, text_columns)

        return [each if isinstance(each, Table) else stage(file, each) for file, each in opened]

    def _open_libsvm(
        self, file: SourceFile, text: TextIO, head: list[str], listed: dict[str, SourceFile]
    ) -> Table:
        numbers = {}
        for suffix in libsvm_side_files.SUFFIXES:
            with naming_file_in_errors(file.name + suffix):
                side_file = listed.get(file.name + suffix) or self._sources.sibling(file, suffix)
                if side_file and suffix in libsvm_side_files.MARGIN_SUFFIXES:
                    self._warn(
                        "side_file_ignored",
                        f"{side_file.name} was not read. To start from its scores, save the data "
                        "as Parquet or CSV with a column of them, and set data.base_margin.",
                    )
                elif side_file:
                    with (
                        self._local_copy(side_file) as copy,
                        self._decoded(copy, side_file) as side,
                    ):
                        numbers[suffix] = libsvm_side_files.read_numbers(side, side_file.name)
        weights = numbers.pop(libsvm_side_files.WEIGHT_SUFFIX, None)
        table = self._stage(
            file, "libsvm", *libsvm_files.read(text, head, numbers, file.name, self._warn)
        )
        if weights is None:
            return table
        assert table.staged is not None
        return self._stage(
            file, "libsvm", *libsvm_side_files.with_weights(table.staged, weights, file.name)
        )

    def _skips_side_file(self, file: SourceFile) -> bool:
        """Warn and return true for a side file whose data file is not LIBSVM."""
        if not libsvm_side_files.looks_like_side_file(self._sources.read_start(file, HEAD_BYTES)):
            return False
        self._warn(
            "side_file_ignored",
            f"{file.name} was not read, because only LIBSVM has side files. Put its numbers in a "
            "column, and name that in data.weight, data.qid or data.base_margin.",
        )
        return True

    def _warn_of_absent_weights(self, tables: list[Table]) -> None:
        unweighted = [table for table in tables if not table.has(libsvm_files.WEIGHT)]
        if 0 < len(unweighted) < len(tables):
            self._warn(
                "no_weight",
                f"{unweighted[0].file.name} has no weights, although other files of its set do. "
                "Its rows got weight 1.",
            )

    def _stage(
        self,
        file: SourceFile,
        format: FileFormat,
        schema: Any,
        batches: Iterable[Any],
        text_columns: Collection[str] = (),
    ) -> Table:
        path = self._scratch / uuid.uuid4().hex
        untyped = schema.names if format == "csv" else text_columns
        threads = threads_for(file.bytes, self._threads)
        parsed = staged_copies.write(path, schema, batches, untyped, threads)
        return Table(self._sources, file, path, format, text_columns, parsed)

    @contextmanager
    def _local_copy(self, file: SourceFile) -> Iterator[Path]:
        """Download a file for the length of the block.

        The block works in the scratch folder, so a system error in it is blamed on that disk.
        """
        copy = self._sources.download(file)
        with blaming_disk(self._scratch):
            yield copy
            copy.unlink()

    @contextmanager
    def _decoded(self, copy: Path, file: SourceFile) -> Iterator[TextIO]:
        """Open the local copy of `file` as decompressed text, in the encoding of `data.csv`."""
        encoding = self._data.csv.encoding
        decoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        try:
            with io.TextIOWrapper(decompressed(copy, file.name), decoding) as text:
                yield text
        except UnicodeError as error:
            raise DataError(
                "wrong_encoding",
                f"{file.name} is not {encoding} text ({error}). Set data.csv.encoding: Excel "
                "writes 'cp1252' on Western Windows, and 'utf-16' for Unicode text.",
            ) from None


def label_needed() -> DataError:
    """Return the error for a job that names no label, and whose files do not supply one."""
    message = "Set data.label to the column to predict: only LIBSVM files bring their own."
    return DataError("label_needed", message)


def _binary_format(file: SourceFile, head: bytes) -> str | None:
    """Return "arrow", "parquet" or "xlsx", or None for a file that should be read as text.

    Raise `unsupported_format` if `head` starts like a format that cannot be read.
    """
    if head.startswith((ARROW_FILE, ARROW_STREAM)):
        return "arrow"
    if head.startswith(ZIP_ARCHIVE):
        return "xlsx"
    if head.startswith(COMPOUND_FILE):
        raise DataError(
            "unsupported_format",
            f"{file.name} is an old Excel workbook (.xls), or one that is encrypted with a "
            "password. Save it as .xlsx with no password, or as CSV.",
        )
    for pattern, description in UNSUPPORTED_FORMATS.items():
        if re.match(pattern, head):
            formats = "CSV, Parquet, Arrow IPC, JSON Lines, .xlsx or LIBSVM"
            message = f"{file.name} is {description}. Save it as {formats}."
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
