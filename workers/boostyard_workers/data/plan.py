"""What preparing finds, as it is stored. A change to these models needs a new `PLAN_FORMAT`."""

from collections.abc import Iterable
from enum import IntEnum, StrEnum
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from boostyard.errors import BoostyardError
from boostyard.specs import HOLDOUT_SET, TRAIN_SET, DataSpec
from boostyard_app.common.locations import DATASET_SCHEME
from boostyard_app.common.messages import StoredObject

PLAN_FORMAT = 1

AnyPlan = TypeVar("AnyPlan", bound="StoredPlan")
Role = Literal["label", "weight", "qid", "base_margin", "label_lower_bound", "label_upper_bound"]


class ColumnType(StrEnum):
    """What a column holds. Plans and models store these values, so they are never reworded."""

    EMPTY = "nothing"
    BOOLEAN = "booleans"
    INTEGER = "whole numbers"
    NUMBER = "numbers"
    TEXT = "text"
    DATETIME = "dates"
    TIME_OF_DAY = "times of day"
    DURATION = "durations"
    VECTOR = "vectors"
    SPARSE = "sparse rows"


TIME_UNITS = {
    ColumnType.DATETIME: "days since 1970-01-01 UTC",
    ColumnType.TIME_OF_DAY: "seconds since midnight",
    ColumnType.DURATION: "seconds",
}


class Column(BaseModel):
    name: str
    kind: ColumnType
    width: int = 1
    categories: list[str] | list[bool] | list[int] | None = None
    """A value's code is its place here. For a label, these are the classes."""

    def feature_names(self) -> list[str]:
        if self.kind is ColumnType.SPARSE:
            return [f"f{index}" for index in range(self.width)]
        if self.kind is ColumnType.VECTOR:
            return [f"{self.name}_{index}" for index in range(self.width)]
        return [self.name]

    @property
    def feature_type(self) -> str:
        if self.categories is not None:
            return "category"
        return "time" if self.kind in TIME_UNITS else "number"


class CsvConventions(BaseModel):
    """How training's CSV files spelt their cells. A model keeps it, to read later ones alike."""

    null_values: list[str] = []
    date_format: str | None = None
    decimals: dict[str, str] = {}
    """The decimal mark, by the files' separator."""
    day_first: dict[str, bool] = {}
    """By column."""

    def applied_to(self, data: DataSpec) -> DataSpec:
        inherited = {
            "null_values": list(dict.fromkeys([*self.null_values, *data.csv.null_values])),
            "date_format": data.csv.date_format or self.date_format,
        }
        return data.model_copy(update={"csv": data.csv.model_copy(update=inherited)})


class Schema(BaseModel):
    features: list[Column]
    roles: dict[Role, list[Column]]
    infinite_as_missing: bool = False
    csv: CsvConventions = CsvConventions()

    @property
    def width(self) -> int:
        return sum(column.width for column in self.features)

    @property
    def is_sparse(self) -> bool:
        return self.features[0].kind is ColumnType.SPARSE

    @property
    def classes(self) -> list[str] | list[bool] | list[int] | None:
        return self.roles["label"][0].categories if "label" in self.roles else None

    def feature_names(self) -> list[str]:
        return [name for column in self.features for name in column.feature_names()]

    def column_of_each_feature(self) -> list[Column]:
        return [column for column in self.features for _ in range(column.width)]

    def columns(self) -> list[Column]:
        return [*self.features, *(column for role in self.roles.values() for column in role)]


class SourceFile(BaseModel):
    name: str
    """How messages name it."""
    uri: str
    """An upload keeps its `dataset://` URI, so that storage can move."""
    bytes: int
    modified_ns: int | None
    partition: dict[str, str | None] = {}
    """The `key=value` folders that it lies in."""

    @property
    def is_upload(self) -> bool:
        return self.uri.startswith(DATASET_SCHEME)

    @property
    def version(self) -> str:
        """It names the content: a changed file has another."""
        return f"{self.uri} {self.bytes} {self.modified_ns}"


class Part(BaseModel):
    """A run of rows: a Parquet file that ranks read in place, or a block of encoded rows."""

    rows: int
    file: SourceFile | None = None
    block: StoredObject | None = None
    group_rows: int = 0
    """Of the file's longest row group, which sets what a reader holds in memory."""


class Source(BaseModel):
    """The rows behind `data.train`, or behind one of `data.evals`."""

    files: list[SourceFile]
    parts: list[Part]
    layout: StoredObject | None
    """Each row's `Membership`, and where each query starts. None if all are `MAIN`, in no query."""
    member_rows: dict[int, int]
    """How many rows each `Membership` has, but for the dropped."""


class Membership(IntEnum):
    DROPPED = 0
    MAIN = 1
    FIRST_FOLD = 2
    """Later folds count on from here."""


class RowSet(BaseModel):
    source: str
    members: list[int]
    rows: int


class DataPlan(BaseModel):
    columns: Schema
    objective: str
    sources: dict[str, Source]
    sets: dict[str, RowSet] = {}

    def with_sets(self, data: DataSpec) -> "DataPlan":
        """The same sources, as the sets that this spec asks for."""

        def row_set(source: str, members: Iterable[int]) -> RowSet:
            counts = {each: self.sources[source].member_rows[each] for each in members}
            return RowSet(source=source, members=list(counts), rows=sum(counts.values()))

        sets = {name: row_set(name, each.member_rows) for name, each in self.sources.items()}
        if data.holds_out:
            held = Membership.FIRST_FOLD + (data.fold.number - 1 if data.fold else 0)
            kept = [member for member in sets[TRAIN_SET].members if member != held]
            sets |= {TRAIN_SET: row_set(TRAIN_SET, kept), HOLDOUT_SET: row_set(TRAIN_SET, [held])}
        return self.model_copy(update={"sets": sets})


class StoredPlan(BaseModel):
    format: int = PLAN_FORMAT
    seconds: float = 0
    """How long preparing took."""


class Plan(StoredPlan):
    data: DataPlan
    params: dict[str, Any]
    """XGBoost's parameters, with what the data decides filled in."""
    init_model: StoredObject | None
    bin_edges: StoredObject | None
    """For `hist`: the rows from which every rank takes the same edges."""
    outputs: int
    watched_metric: str | None


class SweepPlan(StoredPlan):
    """What all the jobs of a sweep share. Each makes its own `Plan` from it."""

    data: DataPlan
    sample: StoredObject
    init_model: StoredObject | None


class _Versioned(BaseModel):
    format: int


def check_format(stored_json: str | bytes, newest_known: int, what: str) -> None:
    found = _Versioned.model_validate_json(stored_json).format
    if found > newest_known:
        message = f"A newer Boostyard wrote this {what} (format {found}). Upgrade the workers."
        raise BoostyardError("format_newer", message)


def load_plan(kind: type[AnyPlan], content: bytes) -> AnyPlan:
    check_format(content, PLAN_FORMAT, "plan")
    return kind.model_validate_json(content)
