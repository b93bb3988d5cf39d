"""What the statistics of a report are computed from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pyarrow as pa

from boostyard.views import ClassName
from boostyard_workers.data.rows import Array

TaskKind = Literal["binary", "multiclass", "regression", "ranking", "survival"]


@dataclass(frozen=True)
class ScoredModel:
    """How to read one model's margins."""

    params: Mapping[str, Any]
    """The objective and its parameters, as in `InputModel.params`."""
    threshold: float | None = None
    """For two classes, the probability above which a row is positive. None means 0.5."""


@dataclass(frozen=True)
class Task:
    """What the model predicts, and which figures the report needs."""

    kind: TaskKind
    classes: list[ClassName] | None
    model: ScoredModel
    other: ScoredModel | None = None
    """The model of `compare_to`."""
    slices: list[str] = field(default_factory=list)
    """The names of the columns in each `Chunk.slices`."""


@dataclass(frozen=True)
class Chunk:
    """Some rows, all of which have a label. Each array has two dimensions, and one row for each."""

    roles: Mapping[str, Array]
    """`label` (class codes for a classifier) or both label bounds, and `weight` if there is one."""
    margins: Array
    other_margins: Array | None = None
    """The margins of `Task.other`, in the order of the classes of `Task.classes`."""
    query_ids: pa.ChunkedArray | None = None
    """For ranking, each row's query id. A query may span chunks, in any order."""
    slices: Mapping[str, pa.ChunkedArray] = field(default_factory=dict)
    """The columns to slice by, with their Arrow types: text, numbers, booleans, dates or times."""
