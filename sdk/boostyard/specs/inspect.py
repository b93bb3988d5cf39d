"""The request to list the columns of some data."""

from typing import Literal, Self

from pydantic import model_validator

from boostyard.specs.base import ColumnList, JobSpec, ResourcesSpec, Spec, refuse
from boostyard.specs.data import CsvSpec, DataSpec, FileFormat, MissingNumbers
from boostyard.specs.sources import Sources


class InspectDataSpec(Spec):
    """The data to inspect. Each field means what it means in a train job."""

    input: Sources
    """The URI of an upload, file, folder, glob or table, an object with a `uri`, or a list."""
    exclude: ColumnList = []
    """Columns to leave out, so that a fault in one of them does not fail the job."""
    missing: MissingNumbers = []
    format: FileFormat | None = None
    csv: CsvSpec = CsvSpec()

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        self.as_data_spec()  # Building a DataSpec runs its checks of the columns.
        return self

    def as_data_spec(self) -> DataSpec:
        """Return the equivalent `DataSpec`, with the input in place of the training set."""
        return DataSpec(train=self.input, **self.model_dump(exclude={"input"}))


class InspectSpec(JobSpec):
    """A request for the columns and types that a train job would find in some data."""

    kind: Literal["inspect"] = "inspect"
    data: InspectDataSpec
    resources: ResourcesSpec = ResourcesSpec()
    """Only `pool` applies, because the job ends once it has been prepared."""

    @model_validator(mode="after")
    def _check_resources(self) -> Self:
        for field in self.resources.model_dump(exclude_defaults=True, exclude={"pool"}):
            refuse({f"resources.{field}": "An inspect job has no ranks, so only pool applies."})
        return self

    @property
    def model_reference(self) -> None:
        return None

    @property
    def data_spec(self) -> DataSpec:
        return self.data.as_data_spec()
