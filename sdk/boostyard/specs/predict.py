"""The request to score rows with a model."""

from typing import Literal, Self

from pydantic import field_validator, model_validator

from boostyard import params as xgboost_params
from boostyard.specs.base import (
    Column,
    ColumnList,
    Columns,
    JobSpec,
    ModelReference,
    ResourcesSpec,
    Spec,
    omitted_while,
    refuse,
)
from boostyard.specs.data import CsvSpec, DataSpec, FileFormat, MissingNumbers
from boostyard.specs.sources import Sources


class PredictDataSpec(Spec):
    """The rows to score. Columns are matched to the model's features by name."""

    input: Sources
    """The URI of an upload, file, folder, glob or table, an object with a `uri`, or a list."""
    keep: ColumnList = []
    """Columns to copy to the output, such as an id."""
    label: Columns | None = None
    """The column or columns with the true values. If given, the job also reports metrics."""
    label_lower_bound: Column | None = omitted_while(None)
    """For a survival model's metrics, instead of `label`: the event's earliest time."""
    label_upper_bound: Column | None = omitted_while(None)
    """The column with the event's latest time, which is infinite if the event was not observed."""
    weight: Column | None = None
    """The column with each row's weight in the metrics. With `qid`, the weight is per query."""
    qid: Column | None = None
    """The column with each row's query id, for ranking metrics."""
    base_margin: Columns | None = None
    infinite_as_missing: bool = False
    missing: MissingNumbers = omitted_while([])
    """Numbers that mean a missing value, in addition to those that the model was trained with."""
    format: FileFormat | None = None
    csv: CsvSpec = CsvSpec()

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if len(set(self.keep)) < len(self.keep):
            refuse({"keep": "Name each column once."})
        for field in ("qid", "weight"):
            if getattr(self, field) and not self.has_labels:
                refuse({field: "It serves the metrics alone, so it needs data.label or bounds."})
        self.as_data_spec()  # Building a DataSpec runs its checks of the columns' roles.
        return self

    @property
    def has_labels(self) -> bool:
        """Whether the spec gives a label or label bounds, and so asks for metrics."""
        return bool(self.label or self.label_lower_bound or self.label_upper_bound)

    def as_data_spec(self) -> DataSpec:
        """Return the equivalent `DataSpec`, with the input in place of the training set."""
        return DataSpec(train=self.input, **self.model_dump(exclude={"input", "keep"}))


class PredictSpec(JobSpec):
    """A request to score rows with a model."""

    kind: Literal["predict"] = "predict"
    model: ModelReference
    """A job's id, `job_…@<round>` for a checkpoint, a `model://` URI, or a model file's URI."""
    data: PredictDataSpec
    output: Literal["prediction", "margin", "contributions", "leaf"] = "prediction"
    eval_metric: list[str] | None = None
    """The metrics to report, given labels. By default the usual ones for the objective."""
    sort_quantiles: bool = omitted_while(False)
    """Whether to sort each row's quantiles, so that a higher one is never below a lower one."""
    resources: ResourcesSpec = ResourcesSpec()

    @field_validator("eval_metric")
    @classmethod
    def _check_metrics(cls, metrics: list[str] | None) -> list[str] | None:
        try:
            xgboost_params.canonical({"eval_metric": metrics})
        except xgboost_params.BadParams as error:
            raise ValueError(error.problems["eval_metric"]) from None
        return metrics

    @model_validator(mode="after")
    def _check_unused(self) -> Self:
        if self.eval_metric and not self.data.has_labels:
            refuse({"eval_metric": "Metrics need data.label, or label bounds."})
        if self.sort_quantiles and self.output != "prediction":
            refuse({"sort_quantiles": f"It sorts the output 'prediction', not {self.output!r}."})
        if self.resources.external_memory is True:
            refuse({"resources.external_memory": "Predicting always streams; leave it out."})
        return self

    @property
    def model_reference(self) -> str:
        return self.model

    @property
    def data_spec(self) -> DataSpec:
        return self.data.as_data_spec()
