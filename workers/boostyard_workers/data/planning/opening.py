"""Opening each set's sources as tables that have only the rows to use."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from boostyard.specs import TRAIN_SET, CsvSpec, DataSpec, SourceSpec
from boostyard.spelling import counted, listing
from boostyard.views import LeftOut, SourceVersion
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.filters.row_filter import RowFilter
from boostyard_workers.data.formats.staging import Stager
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.lakehouse.table_sources import TableReader, TableSource
from boostyard_workers.data.plan import CsvConventions, Provenance, SourceFile
from boostyard_workers.data.planning import overlaps
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.planning.wide_tables import BandedTable
from boostyard_workers.data.schema.model_schemas import KnownColumns
from boostyard_workers.data.sources.source_files import check_file_count, enclosing_folders
from boostyard_workers.data.sources.table_formats import TableAddress

CSV_OPTIONS = {
    "csv": set(CsvSpec.model_fields),
    "xlsx": set(CsvSpec.model_fields) - {"delimiter", "escape", "encoding"},
    "jsonl": {"encoding", "date_format", "null_values"},
    "libsvm": {"encoding", "skip_rows"},
}
"""The fields of `data.csv` that apply to each format that is read from text."""


def open_tables(
    data: DataSpec,
    context: PrepareContext,
    known: KnownColumns | None,
    kept_columns: Sequence[str] | None = None,
    *,
    is_inspecting: bool = False,
) -> tuple[dict[str, list[Table]], Provenance]:
    """Return the tables that have rows, by set, and a record of what was read and left out.

    `kept_columns` are the columns that a predict job copies to its output, and None for other jobs.
    An inspect job reads as a train job does, but has no label. Raise `empty_set` if a set has no
    rows at all.
    """
    opener = _Opener(data, context, known, kept_columns, is_inspecting)
    # Everything is listed first, so that a mistyped URI fails the job before any long read.
    listed = {name: list(map(opener.list_source, each)) for name, each in data.sources().items()}
    tables, provenance = {}, Provenance()
    for name, sources in listed.items():
        tables[name] = opener.open_set(name, sources)
        # Other kinds' input is opened as a training set, but their specs call it `input`.
        title = name if kept_columns is None and not is_inspecting else "input"
        provenance.sources[title] = [source.version for source in sources]
        provenance.fingerprints[title] = _fingerprint(sources)
        if any(source.spec.where for source in sources):
            provenance.left_out[title] = _left_out(sources)
            print(f"{title}: where left out {_describe(provenance.left_out[title])}")

    named = [*data.roles().values(), data.features, data.exclude, data.categorical, kept_columns]
    wanted = {name for names in [*named, known and known.names()] for name in names or []}
    takes_all_columns = not (known or data.features)
    _drop_unwanted_folder_columns(listed, wanted, context.warn if takes_all_columns else None)
    overlaps.warn_of_training_rows_in_evals(tables, context.sources, context.warn)
    every_table = [table for each in tables.values() for table in each]
    _warn_of_unused_csv_options(data.csv, every_table, context.warn)
    for number, table in enumerate(every_table):
        table.store_selection(f"{context.prefix}/selection-{number}")
    return tables, provenance


def _warn_of_unused_csv_options(options: CsvSpec, tables: Sequence[Table], warn: Warn) -> None:
    unused = set(options.model_dump(exclude_defaults=True))
    for table in tables:
        unused -= CSV_OPTIONS.get(table.format, set())
        unused -= {"date_format"} if table.file.partition else set()
    if unused:
        fields = ", ".join(f"data.csv.{field}" for field in sorted(unused))
        warn("unused_params", f"{fields} has no effect, since no file is CSV.")


@dataclass
class _Source:
    """One source of a set, from its listing to its filtered tables."""

    spec: SourceSpec
    row_filter: RowFilter
    files: list[SourceFile]
    """The files to open."""
    all_files: list[SourceFile] = field(default_factory=list)
    """All the listed files, if `where` has ruled out the folders of some."""
    outer_columns: dict[str, set[str]] = field(default_factory=dict)
    """By file name, the columns that come from `key=value` folders in the source's own URI."""
    table_source: TableSource | None = None
    """What the metadata says of the files, if the source is a Delta or Iceberg table."""
    tables: list[Table] = field(default_factory=list)
    left_out: LeftOut = field(default_factory=LeftOut)

    @property
    def version(self) -> SourceVersion:
        if self.table_source:
            return SourceVersion(uri=self.table_source.uri, version=self.table_source.version)
        return SourceVersion(uri=self.spec.uri, version=None)


class _Opener:
    """Opens a job's sources. A file that several of them name is staged only once."""

    def __init__(
        self,
        data: DataSpec,
        context: PrepareContext,
        known: KnownColumns | None,
        kept_columns: Sequence[str] | None,
        is_inspecting: bool,
    ) -> None:
        self._context = context
        self._conventions = known.csv if known else CsvConventions()
        self._data = self._conventions.applied_to(data) if known else data
        self._missing = [*data.missing, *(known.missing if known else [])]
        features, scratch = known.names() if known else [], context.scratch / "staged"
        self._stager = Stager(
            context.sources,
            self._data,
            features,
            scratch,
            context.warn,
            kept_columns,
            context.threads,
            needs_label=not is_inspecting,
        )
        self._table_reader = TableReader(
            context.sources, context.prefix, context.scratch, data.filtered_columns()
        )
        self._opened: dict[tuple[str, ...], Table | None] = {}
        """The table of each file that has been opened, or None for a LIBSVM side file."""

    def list_source(self, spec: SourceSpec) -> _Source:
        """List a source's files, and set aside those that its `where` rules out unopened."""
        row_filter = RowFilter(spec.conditions(), self._missing, self._data.csv, self._conventions)
        files = self._context.sources.expand(spec.uri)
        if isinstance(files, TableAddress):
            listed = self._table_reader.list_source(spec, files, row_filter)
            return _Source(
                spec, row_filter, listed.files, table_source=listed, left_out=listed.skipped
            )
        if spec.version is not None:
            message = f"{spec.uri} is not a Delta or Iceberg table, so it has no versions."
            raise DataError("version_not_found", message)
        source = _Source(spec, row_filter, files)
        for file in files:
            folders = enclosing_folders(file)
            source.outer_columns[file.name] = folders.keys() - file.partition.keys()
            file.partition, file.sheet = folders | file.partition, spec.sheet
        row_filter.test_folders(files, spec.uri)
        source.files = row_filter.in_matching_folders(files)
        source.all_files = files if len(source.files) < len(files) else []
        return source

    def open_set(self, name: str, sources: Sequence[_Source]) -> list[Table]:
        """Open and filter a set's sources, and return the tables that have rows left."""
        files = [file for source in sources for file in source.files]
        check_file_count(len(files))
        self._stage(files)
        for source in sources:
            self._filter(source)
            for table in source.tables:
                print(f"{name}: {counted(table.rows, 'row')} in {table.file.name}")
        tables = [table for source in sources for table in source.tables if table.rows]
        overlaps.refuse_repeated_rows(tables)
        if tables:
            return tables
        if (left_out := _left_out(sources)) != LeftOut():
            raise DataError(
                "empty_set",
                f"No row of {sources[0].spec.uri} meets the conditions of where, which left out "
                f"{_describe(left_out)}. Text must match exactly, and in the same case.",
            )
        if sources[0].table_source:
            uri, version = sources[0].spec.uri, sources[0].table_source.version
            raise DataError("empty_set", f"The table {uri} has no rows at version {version}.")
        others = ", nor has any other file of its set" if len(files) > 1 else ""
        first = files[0].name if files else sources[0].spec.uri
        raise DataError("empty_set", f"{first} has no rows{others}.")

    def _filter(self, source: _Source) -> None:
        """Fill in the source's tables, and what its `where` leaves out."""
        source.tables = self._tables_of(source.files)
        while columns := source.row_filter.find_contradicted_folders(self._samples(source)):
            print(
                f"Files of {source.spec.uri} contradict their folders {listing(sorted(columns))}."
            )
            source.files = source.row_filter.in_matching_folders(source.all_files)
            check_file_count(len(source.files))
            self._stage(source.files)
            source.tables = self._tables_of(source.files)
        if source.table_source:
            source.table_source.drop_deleted_rows(source.tables)
        rows = sum(table.rows for table in source.tables)
        source.row_filter.apply(source.tables)
        source.left_out.rows += rows - sum(table.rows for table in source.tables)
        source.left_out.uncounted_files += max(0, len(source.all_files) - len(source.files))

    def _samples(self, source: _Source) -> list[Table]:
        """Return tables to check the source's folders against: its own, or else its first file."""
        if source.files:
            return source.tables
        self._stage(source.all_files[:1])
        return self._tables_of(source.all_files[:1])

    def _tables_of(self, files: Iterable[SourceFile]) -> list[Table]:
        """Return a new table for each of the opened `files`, whose rows one source may filter."""
        opened = ((self._opened[_key(file)], file) for file in files)
        return [BandedTable(table, self._context.scratch, file) for table, file in opened if table]

    def _stage(self, files: Iterable[SourceFile]) -> None:
        """Open the files that are not open yet.

        They are opened together, so that downloads overlap and LIBSVM's side files are recognised.
        """
        groups: dict[tuple[str, ...], dict[str, SourceFile]] = defaultdict(dict)
        for file in files:
            if _key(file) not in self._opened:
                groups[_key(file)[1:]].setdefault(file.uri, file)
        for group in groups.values():
            tables = {table.file.uri: table for table in self._stager.open_all([*group.values()])}
            self._opened |= {_key(file): tables.get(uri) for uri, file in group.items()}


def _key(file: SourceFile) -> tuple[str, ...]:
    """Return a file's URI, followed by what else decides how the file is read."""
    return file.uri, file.sheet or "", file.table_schema.sha256 if file.table_schema else ""


def _fingerprint(sources: Sequence[_Source]) -> str:
    """Return a hash of a set's files. Row counts reveal the rows that a table has since deleted."""
    tables = (table for source in sources for table in source.tables if table.rows)
    versions = "\n".join(f"{table.file.version} {table.rows}" for table in tables)
    return hashlib.sha256(versions.encode(errors="surrogatepass")).hexdigest()[:32]


def _left_out(sources: Sequence[_Source]) -> LeftOut:
    return LeftOut(
        rows=sum(source.left_out.rows for source in sources),
        uncounted_files=sum(source.left_out.uncounted_files for source in sources),
    )


def _describe(left_out: LeftOut) -> str:
    files = f" and {counted(left_out.uncounted_files, 'unopened file')}"
    return counted(left_out.rows, "row") + (files if left_out.uncounted_files else "")


def _drop_unwanted_folder_columns(
    sets: Mapping[str, Sequence[_Source]], wanted: set[str], warn: Warn | None
) -> None:
    """Remove the columns that come from a source's own URI, unless the job needs them.

    `lake/day=1` has no column `day` unless the job asks for one, or another training file has it.
    With `warn`, say so if the training files differ in such a column.
    """
    outer = {
        name: [
            (table, source.outer_columns.get(table.file.name, set()))
            for source in sources
            for table in source.tables
            if table.rows
        ]
        for name, sources in sets.items()
    }
    wanted = wanted | {
        column
        for table, columns in outer[TRAIN_SET]
        for column in table.names
        if column not in columns or not table.is_from_folder(column)
    }
    dropped: dict[str, set[str | None]] = defaultdict(set)
    for name in outer:
        for table, columns in outer[name]:
            for column in columns - wanted:
                value = table.file.partition.pop(column)
                if name == TRAIN_SET:
                    dropped[column].add(value)
    if warn and (varying := sorted(column for column in dropped if len(dropped[column]) > 1)):
        warn(
            "unused_columns",
            f"The training URIs name key=value folders, so {listing(varying)} is not a feature. To "
            "use it, list it in data.features, or name the table's folder and choose rows with "
            "where. To silence this warning, list it in data.exclude.",
        )
