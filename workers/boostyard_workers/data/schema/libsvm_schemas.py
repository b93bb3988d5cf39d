"""The schema of a job whose files are LIBSVM, which has no named columns."""

from collections.abc import Sequence

from boostyard.specs import DataSpec
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.formats import libsvm_files
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Column, ColumnType, Role, Schema
from boostyard_workers.data.schema.column_types import column_type_of


def is_libsvm(table: Table) -> bool:
    return any(column_type_of(field.type) is ColumnType.SPARSE for field in table.schema)


def libsvm_schema(data: DataSpec, tables: Sequence[Table]) -> Schema:
    """Return the schema for LIBSVM files: a label, sparse features, and any query id and weight.

    At least one table must be LIBSVM. The sparse column has width 0, for the caller to fill in.
    """
    first = next(filter(is_libsvm, tables))
    for table in tables:
        differences = (set(table.names) ^ set(first.names)) - {libsvm_files.WEIGHT}
        if differences or not is_libsvm(table):
            raise DataError(
                "type_conflict",
                f"{first.file.name} is LIBSVM, and {table.file.name} differs from it. A job's "
                "files must all be LIBSVM, and all have queries or none.",
            )
    has_folders = any(table.file.partition for table in tables)
    if data.roles() or data.features or data.exclude or data.categorical or has_folders:
        raise DataError(
            "column_not_found",
            f"{first.file.name} is LIBSVM, which brings its own label and has no named columns. "
            "Drop data.label and the other column settings, such as an evaluate job's slices, and "
            "use no key=value folders.",
        )
    roles: dict[Role, list[Column]] = {
        "label": [Column(name=libsvm_files.LABEL, kind=ColumnType.NUMBER)]
    }
    if first.has(libsvm_files.QID):
        roles["qid"] = [Column(name=libsvm_files.QID, kind=ColumnType.TEXT)]
    if any(table.has(libsvm_files.WEIGHT) for table in tables):
        roles["weight"] = [Column(name=libsvm_files.WEIGHT, kind=ColumnType.NUMBER)]
        for table in tables:
            if not table.has(libsvm_files.WEIGHT):
                # A file with no weights gets a column that has the value 1 throughout.
                table.file = table.file.model_copy(update={"partition": {libsvm_files.WEIGHT: "1"}})
    features = [Column(name=libsvm_files.FEATURES, kind=ColumnType.SPARSE, width=0)]
    return Schema(features=features, roles=roles, infinite_as_missing=data.infinite_as_missing)
