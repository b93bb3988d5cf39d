"""The request to evaluate a model on labelled rows."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from boostyard.specs.base import (
    Column,
    ColumnList,
    Columns,
    JobSpec,
    ModelReference,
    ResourcesSpec,
    Spec,
    is_stored_model,
    refuse,
)
from boostyard.specs.data import CsvSpec, DataSpec, FileFormat, MissingNumbers, SetName
from boostyard.specs.sources import Sources

MAX_SLICE_COLUMNS = 32


class EvaluateDataSpec(Spec):
    """The labelled rows to evaluate on. Columns are matched to the model's features by name.

    The label, bounds, weight, query id and base margin default to the columns that the model was
    trained with.
    """

    input: Sources
    """The URI of an upload, file, folder, glob or table, an object with a `uri`, or a list."""
    label: Columns | None = None
    """The column or columns with the true values."""
    label_lower_bound: Column | None = None
    """For a survival model, instead of `label`: the column with the event's earliest time."""
    label_upper_bound: Column | None = None
    """The column with the event's latest time, which is infinite if the event was not observed."""
    weight: Column | None = None
    """The column with each row's weight. With `qid`, the weight is that of the row's query."""
    unweighted: bool = False
    """Count every row once, although the model was trained with weights."""
    qid: Column | None = None
    """For a ranking model, the column with each row's query id."""
    base_margin: Columns | None = None
    exclude: ColumnList = []
    """For a model whose features have no names, the other columns that are not features."""
    infinite_as_missing: bool = False
    missing: MissingNumbers = []
    """Numbers that mean a missing value, in addition to those that the model was trained with."""
    format: FileFormat | None = None
    csv: CsvSpec = CsvSpec()

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if self.weight and self.unweighted:
            refuse({"unweighted": "Give a weight or unweighted, not both."})
        self.as_data_spec()  # Building a DataSpec runs its checks of the columns' roles.
        return self

    def as_data_spec(self) -> DataSpec:
        """Return the equivalent `DataSpec`, with the input in place of the training set."""
        return DataSpec(train=self.input, **self.model_dump(exclude={"input", "unweighted"}))


class EvaluateSpec(JobSpec):
    """A request to report how good a model is, with intervals, curves, slices and drift."""

    kind: Literal["evaluate"] = "evaluate"
    model: ModelReference
    """A job's id, `job_…@<round>` for a checkpoint, a `model://` URI, or a model file's URI."""
    compare_to: ModelReference | None = None
    """A second model, given as `model` is, to score on the same rows."""
    data: EvaluateDataSpec | None = None
    """By default, the rows that the model's job held out."""
    eval_set: SetName | None = None
    """With no `data`, which eval set of the model's job to use.

    By default its set `test` if it has a `test_fraction`, and otherwise the rows it held out.
    """
    slices: Annotated[list[Column], Field(max_length=MAX_SLICE_COLUMNS)] = []
    """Columns, whether features or not, for each of whose values the metrics are also reported."""
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    """For two classes, the probability above which `model` calls a row positive.

    By default the threshold that the model stores, or else 0.5.
    """
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The random seed of the samples that give importance, concordance and slices' edges."""
    resources: ResourcesSpec = ResourcesSpec()

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        if len(set(self.slices)) < len(self.slices):
            refuse({"slices": "Name each column once."})
        if self.data is None and not is_stored_model(self.model):
            refuse({"data": "A model file has no held-out rows, so give data.input."})
        if self.data and self.eval_set:
            refuse({"eval_set": "Give data or an eval set of the model's job, not both."})
        if self.resources.external_memory is True:
            refuse({"resources.external_memory": "Evaluating always streams; leave it out."})
        return self

    @property
    def model_reference(self) -> str:
        return self.model

    @property
    def data_spec(self) -> DataSpec | None:
        """The spec's data, or None if the job reads the rows that the model's job held out."""
        return self.data.as_data_spec() if self.data else None
