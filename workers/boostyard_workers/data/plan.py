"""What preparing finds, as it is stored. A change to these models needs a new `PLAN_FORMAT`."""

from enum import IntEnum, StrEnum
from typing import Any, Literal

from pydantic import BaseModel

from boostyard.errors import BoostyardError
from boostyard_app.locations import DATASET_SCHEME
from boostyard_app.messages import StoredObject

PLAN_FORMAT = 1

Role = Literal["label", "weight", "qid", "base_margin", "label_lower_bound", "label_upper_bound"]


class Kind(StrEnum):
    """What a column holds. The values read well after "holds" in a message."""

    EMPTY = "nothing"
    BOOLEAN = "booleans"
    INTEGER = "whole numbers"
    NUMBER = "numbers"
    TEXT = "text"
    INSTANT = "dates"
    CLOCK = "times of day"
    DURATION = "durations"
    VECTOR = "vectors"
    SPARSE = "sparse rows"


TIME_UNITS = {
    Kind.INSTANT: "days since 1970-01-01 UTC",
    Kind.CLOCK: "seconds since midnight",
    Kind.DURATION: "seconds",
}


class Column(BaseModel):
    name: str
    kind: Kind
    width: int = 1
    categories: list[str] | list[bool] | list[int] | None = None
    """A value's code is its place here. For a label, these are the classes."""

    def feature_names(self) -> list[str]:
        if self.kind is Kind.SPARSE:
            return [f"f{index}" for index in range(self.width)]
        if self.kind is Kind.VECTOR:
            return [f"{self.name}_{index}" for index in range(self.width)]
        return [self.name]

    @property
    def feature_type(self) -> str:
        if self.categories is not None:
            return "category"
        return "time" if self.kind in TIME_UNITS else "number"


class Schema(BaseModel):
    features: list[Column]
    roles: dict[Role, list[Column]]
    infinite_as_missing: bool = False

    @property
    def width(self) -> int:
        return sum(column.width for column in self.features)

    @property
    def is_sparse(self) -> bool:
        return self.features[0].kind is Kind.SPARSE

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


class Part(BaseModel):
    """A run of rows: a Parquet file that ranks read in place, or a block of encoded rows."""

    rows: int
    file: SourceFile | None = None
    block: StoredObject | None = None


class Source(BaseModel):
    """The rows behind `data.train`, or behind one of `data.evals`."""

    files: list[SourceFile]
    parts: list[Part]
    layout: StoredObject | None
    """Each row's `Member`, and where each query starts. None when all rows are plain members."""


class Member(IntEnum):
    DROPPED = 0
    MAIN = 1
    HELD_OUT = 2


class RowSet(BaseModel):
    source: str
    member: Member
    rows: int


class DataPlan(BaseModel):
    columns: Schema
    objective: str
    sources: dict[str, Source]
    sets: dict[str, RowSet]


class Plan(BaseModel):
    format: int = PLAN_FORMAT
    data: DataPlan
    params: dict[str, Any]
    """XGBoost's parameters, with what the data decides filled in."""
    init_model: StoredObject | None
    bin_edges: StoredObject | None
    """For `hist`: the rows from which every rank takes the same edges."""
    outputs: int
    watched_metric: str | None
    seconds: float


class _Versioned(BaseModel):
    format: int


def check_format(stored_json: str | bytes, newest_known: int, what: str) -> None:
    found = _Versioned.model_validate_json(stored_json).format
    if found > newest_known:
        message = f"A newer Boostyard wrote this {what} (format {found}). Upgrade the workers."
        raise BoostyardError("format_newer", message)


def load_plan(content: bytes) -> Plan:
    check_format(content, PLAN_FORMAT, "plan")
    return Plan.model_validate_json(content)
