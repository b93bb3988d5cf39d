"""The specs that say where a job's data is, and how to read it."""

import codecs
import re
from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from boostyard.specs.base import (
    HOLDOUT_SET,
    ROLES,
    TRAIN_SET,
    Column,
    ColumnList,
    Columns,
    Spec,
    Text,
    expecting,
    omitted_while,
    refuse,
)
from boostyard.specs.sources import Sources, SourceSpec
from boostyard.specs.times import Duration, Moment

MAX_FOLDS = 100
MAX_EVAL_SETS = 100
MAX_NULL_VALUES = 1000
MAX_SKIPPED_ROWS = 1_000_000
HOLD_OUT_FIELDS = ("validation_fraction", "validation_from", "validation_by", "fold", "gap")
"""The fields of `DataSpec` that hold rows out, or that mean nothing unless rows are held out."""
TEST_SET = "test"
"""The name by which an evaluate job knows the rows that `test_fraction` sets aside."""
TEST_ROWS_PROBLEM = (
    "The test rows would not keep groups or queries whole, nor leave a gap in time. Drop "
    "test_fraction, and keep the test rows in a file of their own or choose them with where."
)

SetName = Annotated[Text, StringConstraints(min_length=1)]
FileFormat = Literal["parquet", "csv", "arrow", "libsvm", "jsonl", "xlsx"]
MissingNumbers = Annotated[
    list[float],
    Field(max_length=MAX_NULL_VALUES),
    expecting(f"a list of up to {MAX_NULL_VALUES:,} finite numbers, such as [-999]"),
]
SkippedRows = Annotated[int, Field(ge=0, le=MAX_SKIPPED_ROWS)]
Character = Annotated[str, StringConstraints(min_length=1, max_length=1)]
FoldCount = Annotated[int, Field(ge=2, le=MAX_FOLDS)]


class FoldSpec(Spec):
    """One fold of a cross-validation, held out as the eval set `valid`."""

    number: Annotated[int, Field(ge=1, le=MAX_FOLDS)]
    """Which fold to hold out, counting from 1."""
    of: FoldCount
    """How many folds the rows are divided into."""
    by: Column | None = None
    """A grouping column: rows with the same value stay in the same fold.

    The column is not used as a feature unless `features` lists it.
    """

    @model_validator(mode="after")
    def _check_number(self) -> Self:
        if self.number > self.of:
            refuse({"number": f"There are only {self.of} folds."})
        return self


class CsvSpec(Spec):
    """Options for reading CSV files, for cases where automatic detection is not enough."""

    delimiter: Character | None = None
    """The separator. Detected by default."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. By default detected from the file's numbers."""
    encoding: str = "utf-8"
    """A text encoding that Python knows, such as `cp1252` or `utf-16`."""
    escape: Character | None = omitted_while(None)
    """The character before a quote inside a quoted cell: `"` as in RFC 4180, or Spark's `\\`."""
    skip_rows: SkippedRows | None = None
    """How many lines come before the header. Detected by default."""
    skip_after_header: SkippedRows | None = omitted_while(None)
    """How many rows below the header are not records, such as a row of units."""
    skip_footer: SkippedRows | None = omitted_while(None)
    """How many rows at the end of each file are not records, such as totals and notes."""
    column_names: Annotated[ColumnList, Field(min_length=1)] | None = None
    """The names of the columns, for a file with no header."""
    null_values: Annotated[list[Text], Field(max_length=MAX_NULL_VALUES)] = []
    """Additional strings that mean a missing value, in every column."""
    date_format: Annotated[Text, StringConstraints(min_length=2)] | None = None
    """How dates are written, in `strptime`'s notation, such as `%d/%m/%Y`."""

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter in ('"', "\n", "\r", "\0"):
            raise ValueError(f"{delimiter!r} cannot separate cells.")
        return delimiter

    @field_validator("escape")
    @classmethod
    def _check_escape(cls, escape: str | None) -> str | None:
        if escape is not None and not (escape.isascii() and escape.isprintable()):
            raise ValueError(f"{escape!r} cannot escape a quote. Spark uses a backslash.")
        return escape

    @field_validator("date_format")
    @classmethod
    def _check_date_format(cls, date_format: str | None) -> str | None:
        if date_format is not None:
            try:
                written = datetime(2024, 3, 25, tzinfo=UTC).strftime(date_format)
                year = datetime.strptime(written, date_format).year  # noqa: DTZ007
            except (ValueError, re.error):
                year = None
            if year != 2024:
                raise ValueError("Write it as strptime does, with a year, such as '%d/%m/%Y'.")
        return date_format

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str) -> str:
        try:
            "".encode(codecs.lookup(name).name)
        except (LookupError, ValueError):
            raise ValueError(f"{name!r} is not a text encoding. Try 'cp1252'.") from None
        return name


class DataSpec(Spec):
    """Where the training and evaluation data is, and what each column is used for."""

    train: Sources
    """The URI of an upload, file, folder, glob or table, an object with a `uri`, or a list."""
    evals: Annotated[dict[SetName, Sources], Field(max_length=MAX_EVAL_SETS)] = {}
    """Eval sets: a mapping from each set's name to its source or sources, as for `train`."""
    label: Columns | None = None
    """The column to predict, or a list of columns. Not needed for LIBSVM or survival data."""
    label_lower_bound: Column | None = None
    """For survival data, the column with the event's earliest time. Needs `label_upper_bound`."""
    label_upper_bound: Column | None = None
    """The column with the event's latest time, which is infinite if the event was not observed."""
    weight: Column | None = None
    """The column with each row's weight. With `qid`, the weight is that of the row's query."""
    qid: Column | None = None
    """For ranking, the column with each row's query id. The rows need not be sorted."""
    base_margin: Columns | None = None
    """The column with each row's initial margin, or a list with one column for each output."""
    positive_class: Annotated[
        str | bool | int | None, expecting("text, a whole number, true or false")
    ] = None
    """Which of two classes is the positive class. By default the second in sorted order."""
    features: Annotated[ColumnList, Field(min_length=1)] | None = None
    """The columns to learn from. By default every column with no other role."""
    exclude: ColumnList = []
    """Columns to leave out of the features."""
    categorical: ColumnList = []
    """Columns to treat as categories, although they hold numbers."""
    validation_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Hold out this share of the training rows as an eval set named `valid`.

    They are the latest rows if `time` is set, and otherwise a random choice.
    """
    validation_from: Moment | None = omitted_while(None)
    """Hold out the rows from this `time` on as `valid`: ISO 8601 text, or a number."""
    validation_by: Column | None = omitted_while(None)
    """A grouping column: no value of it occurs both in the training rows and in `valid`.

    The column is not used as a feature unless `features` lists it.
    """
    test_fraction: Annotated[float, Field(gt=0, lt=1)] | None = omitted_while(None)
    """Set this share of the rows of `train` aside first, as the set `test` for an evaluate job.

    Neither training nor a sweep's trials and refit read them. They are the latest rows if `time` is
    set. Otherwise they are a random choice that `seed` does not change, so that all the models of
    one file can be compared on the same rows.
    """
    time: Column | None = omitted_while(None)
    """A column of dates, timestamps or numbers. Held-out rows are then later than training rows.

    The column is not used as a feature unless `features` lists it.
    """
    gap: Duration | None = omitted_while(None)
    """Drop and count the rows in this length of `time` before `valid`, such as `7d` or `12h`."""
    window: Duration | None = omitted_while(None)
    """Train only on the last stretch of `time` of this length, such as `90d`."""
    sample_rows: Annotated[int, Field(ge=1, lt=2**53)] | None = omitted_while(None)
    """Use only a seeded random sample of about this many of the rows of `train`."""
    fold: FoldSpec | None = None
    """Hold out one cross-validation fold, instead of a `validation_fraction`.

    A sweep with `folds` sets this field for each of its jobs.
    """
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The random seed that decides which rows are held out."""
    drop_missing_labels: bool = False
    """Drop and count the rows that have no label, instead of failing the job."""
    infinite_as_missing: bool = False
    """Treat infinite feature values as missing and count them, instead of failing the job."""
    missing: MissingNumbers = omitted_while([])
    """Numbers that mean a missing value, such as -999, in every format. The model keeps them."""
    format: FileFormat | None = None
    """The file format. By default detected from each file's content."""
    csv: CsvSpec = CsvSpec()

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        if TRAIN_SET in self.evals:
            refuse({"evals": "The name 'train' belongs to the training set; choose another."})
        if self.holds_out and HOLDOUT_SET in self.evals:
            refuse({"evals": "The rows that are held out are 'valid'; choose another name."})
        if self.validation_fraction and self.fold:
            refuse({"fold": "Give a fold or validation_fraction, not both."})
        if (self.label_lower_bound is None) != (self.label_upper_bound is None):
            refuse({"label_upper_bound": "Give both label bounds, or neither."})
        if self.label and self.label_lower_bound:
            refuse({"label": "Give a label or label bounds, not both."})
        if self.qid and (self.label_lower_bound or len(self.roles().get("label", [])) > 1):
            refuse({"qid": "Queries go with one label, and not with label bounds."})

        role_of: dict[str, str] = {}
        for role, columns in self.roles().items():
            for column in columns:
                if column in role_of:
                    refuse({role: f"{column!r} is data.{role_of[column]} already."})
                role_of[column] = role
        for field in ("features", "exclude", "categorical"):
            columns = getattr(self, field) or []
            for column in role_of.keys() & columns:
                refuse({field: f"{column!r} is data.{role_of[column]}, so it is not a feature."})
            if len(set(columns)) < len(columns):
                refuse({field: "Name each column once."})
        return self

    @model_validator(mode="after")
    def _check_split(self) -> Self:
        for field in ("validation_from", "gap", "window"):
            if getattr(self, field) is not None and not self.time:
                refuse({field: "It needs data.time, the column with each row's time."})
        if self.validation_from is not None and (self.validation_fraction or self.fold):
            refuse({"validation_from": "Give only one of it, validation_fraction and a fold."})
        if self.validation_by and self.fold and self.fold.by not in (None, self.validation_by):
            refuse({"validation_by": "The folds go by another column. Name only one."})
        if self.test_fraction and TEST_SET in self.evals:
            refuse({"evals": "The rows of test_fraction are 'test'; choose another name."})
        if self.test_fraction and (self.group_column or self.qid or self.gap):
            refuse({"test_fraction": TEST_ROWS_PROBLEM})
        if self.time and self.time == self.group_column:
            refuse({"time": "Equal times stay on one side already, so do not group by them too."})
        for field in ("time", "validation_by"):
            if (column := getattr(self, field)) in self.roles().get("label", []):
                refuse({field: f"{column!r} is data.label already."})
        return self

    def unused_split_fields(self) -> dict[str, str]:
        """Return a message for each field that has no effect, because no rows are held out."""
        advice = "It needs rows to hold out: set validation_fraction, or a sweep's folds."
        given = [field for field in ("gap", "validation_by") if getattr(self, field)]
        return {} if self.holds_out else dict.fromkeys(given, advice)

    @property
    def group_column(self) -> str | None:
        """The column whose equal values stay on one side of the split, if there is one."""
        return self.validation_by or (self.fold.by if self.fold else None)

    def without_hold_out(self) -> Self:
        """Return a copy that holds out no rows, and has the same features."""
        group = self.group_column
        exclude = [*self.exclude, *([group] if group and not self.names(group) else [])]
        return self.model_copy(update={**dict.fromkeys(HOLD_OUT_FIELDS), "exclude": exclude})

    def split_columns(self) -> list[str]:
        """Return the columns that decide which rows are held out: the time and the group."""
        return [column for column in (self.time, self.group_column) if column]

    @property
    def holds_out(self) -> bool:
        """Whether some training rows are held out as the eval set `valid`."""
        return bool(self.validation_fraction or self.fold) or self.validation_from is not None

    def names(self, column: str) -> bool:
        """Return whether the spec gives `column` a role, or lists it in `features` or `exclude`."""
        with_roles = (name for names in self.roles().values() for name in names)
        return column in (*with_roles, *(self.features or []), *self.exclude)

    def roles(self) -> dict[str, list[str]]:
        """Return the columns of each role that the spec sets, such as `label` or `weight`."""
        by_role = {role: getattr(self, role) for role in ROLES if getattr(self, role)}
        return {
            role: [value] if isinstance(value, str) else value for role, value in by_role.items()
        }

    def sources(self) -> dict[str, list[SourceSpec]]:
        """Return each set's sources: the training set first, then the eval sets sorted by name."""
        return {
            name: [
                SourceSpec.model_construct(uri=one) if isinstance(one, str) else one for one in each
            ]
            for name, each in self._sources_as_given().items()
        }

    def _sources_as_given(self) -> dict[str, list[str | SourceSpec]]:
        """Return `sources` with plain URIs left as they are, which is faster for long lists."""
        sets = {TRAIN_SET: self.train, **dict(sorted(self.evals.items()))}
        return {name: each if isinstance(each, list) else [each] for name, each in sets.items()}

    def uris(self) -> dict[str, list[str]]:
        """Return the URIs of each set's sources, in the order of `sources`."""
        return {
            name: [one if isinstance(one, str) else one.uri for one in each]
            for name, each in self._sources_as_given().items()
        }

    def filtered_columns(self) -> set[str]:
        """Return the columns that the `where` of any source names."""
        sources = (source for each in self._sources_as_given().values() for source in each)
        objects = (source for source in sources if isinstance(source, SourceSpec))
        return {condition.column for source in objects for condition in source.conditions()}

    def eval_names(self) -> list[str]:
        """Return the sorted names of the eval sets, including the held-out set if there is one."""
        return sorted([*self.evals, *([HOLDOUT_SET] if self.holds_out else [])])
