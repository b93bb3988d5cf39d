"""The plan: what preparing learns about a job's data, stored as JSON for the job's ranks to read.

These models are a stored format, so a change that an older rank would misread needs a new
`PLAN_FORMAT`. A plan is stored with the oldest format that can describe it, so that during an
upgrade the older workers can still run most jobs.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, TypeAdapter

from boostyard.scoring.columns import TIME_UNITS as TIME_UNITS
from boostyard.scoring.columns import Column as Column
from boostyard.scoring.columns import ColumnType as ColumnType
from boostyard.scoring.columns import CsvConventions as CsvConventions
from boostyard.scoring.description import check_format as check_format
from boostyard.specs import HOLDOUT_SET, TRAIN_SET, DataSpec
from boostyard.views import LeftOut, Period, SourceVersion
from boostyard_app.common.locations import DATASET_SCHEME
from boostyard_app.common.messages import StoredObject

PLAN_FORMAT = 4
"""Format 2 adds `Schema.missing`, `Schema.respells_text`, and a file's selection and schema.

Format 3 adds sets that are cut by `data.time`, scoring with a model that has a threshold, presets,
and averaging. Format 4 adds `DeferredPlan`.
"""

AnyPlan = TypeVar("AnyPlan", bound="StoredPlan")
Role = Literal["label", "weight", "qid", "base_margin", "label_lower_bound", "label_upper_bound"]
"""A use for a column other than as a feature. Each is named after its field of `DataSpec`."""


class Schema(BaseModel):
    """The columns that a job uses. Every rank encodes rows by the same schema."""

    features: list[Column]
    roles: dict[Role, list[Column]]
    """The columns that are not features, by role. A label or base margin may have several."""
    infinite_as_missing: bool = False
    """Whether an infinite feature value counts as missing, rather than failing the job."""
    missing: list[float] = []
    """The numbers that mean a missing value: `data.missing`, and those of the input model."""
    missing_in_roles: list[float] = []
    """Those of `missing` that also apply to labels, weights and base margins. 0 never does."""
    csv: CsvConventions = CsvConventions()
    respells_text: bool = False
    """Whether some value finds its category only once it is trimmed or compared as a number."""

    @property
    def width(self) -> int:
        """The number of features that XGBoost sees."""
        return sum(column.width for column in self.features)

    @property
    def is_sparse(self) -> bool:
        return self.features[0].kind is ColumnType.SPARSE

    @property
    def classes(self) -> list[str] | list[bool] | list[int] | None:
        """The label's classes in the order of their codes, or None if it has no classes."""
        return self.roles["label"][0].categories if "label" in self.roles else None

    def feature_names(self) -> list[str]:
        return [name for column in self.features for name in column.feature_names()]

    def column_of_each_feature(self) -> list[Column]:
        """Return the column that each feature comes from, in the order of the features."""
        return [column for column in self.features for _ in range(column.width)]

    def columns(self) -> list[Column]:
        """Return the feature columns, followed by the columns of every role."""
        return [*self.features, *(column for role in self.roles.values() for column in role)]


class SourceFile(BaseModel):
    """An input file, with the size and modification time that it had when it was listed."""

    name: str
    """The name shown in messages: an upload's name, or the URI before links are resolved."""
    uri: str
    """The resolved URI. An upload keeps its `dataset://` URI, so that storage can be moved."""
    bytes: int
    modified_ns: int | None
    """The modification time in nanoseconds since 1970, or None for an upload."""
    partition: dict[str, str | None] = {}
    """The columns that have one value throughout the file, with that value as text.

    They come from Hive-style `key=value` folders, or from a Delta or Iceberg table's metadata.
    """
    sheet: str | None = None
    """The sheet that the source names, for an Excel workbook."""
    table_schema: StoredObject | None = None
    """For a file of a Delta or Iceberg table, the table's Arrow schema at the version read."""
    selection: StoredObject | None = None
    """Which rows are neither deleted nor left out by `where`, or None if that is every row."""

    @property
    def is_upload(self) -> bool:
        return self.uri.startswith(DATASET_SCHEME)

    @property
    def version(self) -> str:
        """A key for the file's content, which changes when its size or modification time does."""
        return f"{self.uri} {self.bytes} {self.modified_ns}"


class Part(BaseModel):
    """Consecutive rows of a source. Exactly one of `file` and `block` is set."""

    rows: int
    file: SourceFile | None = None
    """A Parquet file of the user's, which ranks read in place."""
    block: StoredObject | None = None
    """Rows that preparing has already encoded, in the format of `Rows.dump`."""
    group_rows: int = 0
    """The row count of the file's largest Parquet row group, or 0 for a block.

    It determines how much of the file a reader holds in memory.
    """


class Source(BaseModel):
    """All the rows of the files in `data.train`, or in one entry of `data.evals`."""

    files: list[SourceFile]
    parts: list[Part]
    """The rows in order. A row's number counts through all the parts."""
    layout: StoredObject | None
    """An `.npz` archive of each row's `Membership` and the row at which each query starts.

    None if every row is `Membership.MAIN` and there are no ranking queries.
    """
    member_rows: dict[int, int]
    """The number of rows with each `Membership` value, except `Membership.DROPPED`."""


class Membership(IntEnum):
    """Which subset of its source a row belongs to. The layout stores one value for each row."""

    DROPPED = 0
    """The row has no label, and `data.drop_missing_labels` leaves it out of every set."""
    MAIN = 1
    """The row is in no fold, so it is never held out."""
    FIRST_FOLD = 2
    """The row is in fold 1, or is held out by `data.validation_fraction`.

    Later folds take the values that follow: fold N is `FIRST_FOLD + N - 1`.
    """


class RowSet(BaseModel):
    """The training set or an evaluation set, as a selection of one source's rows."""

    source: str
    """A key of `DataPlan.sources`."""
    members: list[int]
    """The `Membership` values of the rows that are in the set."""
    rows: int


class Provenance(BaseModel):
    """Which versions a job read and what it left out, by set, for the job's result."""

    sources: dict[str, list[SourceVersion]] = {}
    left_out: dict[str, LeftOut] = {}
    fingerprints: dict[str, str] = {}
    """A hash of each set's files, which changes when a file is added, removed or rewritten."""
    periods: dict[str, Period] = {}
    """The period of each set. It is empty unless the job has `data.time`."""
    gap_rows: int = 0


class DataPlan(BaseModel):
    """The part of a plan that describes the data: its columns, and where its rows are."""

    columns: Schema
    objective: str
    """XGBoost's objective: the one in the spec or the input model, or else one for the label."""
    sources: dict[str, Source]
    """The source for `data.train`, and one for each name in `data.evals`.

    With `data.time`, the first has only the training rows, and `valid` is a source too.
    """
    sets: dict[str, RowSet] = {}
    """The sets to train and evaluate on, by name. A random hold-out shares the training source."""
    provenance: Provenance = Provenance()

    def oldest_format(self) -> int:
        files = (file for source in self.sources.values() for file in source.files)
        return 3 if self.provenance.periods else oldest_format_for(self.columns, files)

    def with_sets(self, data: DataSpec) -> "DataPlan":
        """Return a copy with the same sources, divided into the sets that `data` asks for.

        This lets the jobs of a sweep share their sources while each holds out its own fold.
        """

        def row_set(source: str, members: Iterable[int]) -> RowSet:
            counts = {member: self.sources[source].member_rows[member] for member in members}
            return RowSet(source=source, members=list(counts), rows=sum(counts.values()))

        sets = {name: row_set(name, source.member_rows) for name, source in self.sources.items()}
        if data.holds_out and not data.time:
            held_out = Membership.FIRST_FOLD + (data.fold.number - 1 if data.fold else 0)
            remaining = [member for member in sets[TRAIN_SET].members if member != held_out]
            sets |= {
                TRAIN_SET: row_set(TRAIN_SET, remaining),
                HOLDOUT_SET: row_set(TRAIN_SET, [held_out]),
            }
        return self.model_copy(update={"sets": sets})


class StoredPlan(BaseModel):
    """The fields that the plans of all job kinds have."""

    format: int = PLAN_FORMAT
    """The version of the stored format."""
    seconds: float = 0
    """How long preparing took."""

    def oldest_format(self) -> int:
        """Return the oldest format that can describe this plan."""
        return PLAN_FORMAT

    def dump(self) -> bytes:
        return self.model_copy(update={"format": self.oldest_format()}).model_dump_json().encode()


def oldest_format_for(columns: Schema, files: Iterable[SourceFile]) -> int:
    has_new_files = any(file.selection or file.table_schema for file in files)
    return 2 if columns.missing or columns.respells_text or has_new_files else 1


class Plan(StoredPlan):
    """The plan of a train job."""

    data: DataPlan
    params: dict[str, Any]
    """XGBoost's parameters, including those derived from the data, such as `num_class`."""
    init_model: StoredObject | None
    """The input model that training continues from, if there is one."""
    bin_edges: StoredObject | None
    """For `hist`: the stored `Rows` from which every rank computes the same bin edges."""
    outputs: int
    """How many values the model outputs for each row, such as one for each class."""
    watched_metric: str | None
    """The metric that early stopping watches, or None if the job has no early stopping."""
    profile: StoredObject | None = None
    """The profile of the training data, which the final model carries for measuring drift."""
    averaged: list[StoredObject] = []
    """The UBJSON models with which the job's own is averaged, to make its final model."""

    def oldest_format(self) -> int:
        return 3 if self.averaged else self.data.oldest_format()


class SweepPlan(StoredPlan):
    """The plan that all the jobs of a sweep share. Each job derives its own `Plan` from it."""

    data: DataPlan
    sample: StoredObject
    """The stored `Rows` sampled from every fold, for each job's bin edges and intercept."""
    init_model: StoredObject | None
    """The input model that every trial continues from, if there is one."""
    cuts: list[StoredObject] = []
    """If the trials read other rows than the refit: a plan for each fold, or for the one hold-out.

    With `data.time`, each was made from its own past alone, and a preset's may be of a sample. The
    other fields then serve only the refit.
    """
    refit_sample_rows: int | None = None
    """The user's own `data.sample_rows`. A job with another is a trial on a preset's sample."""
    has_preset: bool = False
    """Whether the sweep is a preset, whose jobs an older worker would run without averaging."""

    def oldest_format(self) -> int:
        return 3 if self.has_preset else self.data.oldest_format()


class DeferredPlan(StoredPlan):
    """The plan of a trial's job that skips preparing. Its one rank derives the job's own `Plan`.

    That is quick, because the sweep has read the data, and it gives the same `Plan` every time.
    """

    sweep: SweepPlan


_TRAINING_PLAN: TypeAdapter[Plan | DeferredPlan] = TypeAdapter(Plan | DeferredPlan)


def load_plan(plan_type: type[AnyPlan], content: bytes) -> AnyPlan:
    check_format(content, PLAN_FORMAT, "plan")
    return plan_type.model_validate_json(content)


def load_training_plan(content: bytes) -> Plan | DeferredPlan:
    check_format(content, PLAN_FORMAT, "plan")
    return _TRAINING_PLAN.validate_json(content)
