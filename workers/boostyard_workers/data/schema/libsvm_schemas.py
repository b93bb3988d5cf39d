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
    """Return the schema for LIBSVM files: a label, one sparse feature column, and any query id.

    At least one table must be LIBSVM. The sparse column has width 0, for the caller to fill in.
    """
    first = next(filter(is_libsvm, tables))
    for table in tables:
        if table.names != first.names:
            raise DataError(
                "type_conflict",
                f"{first.file.name} is LIBSVM, and {table.file.name} differs from it. A job's "
                "files must all be LIBSVM, and all have queries or none.",
            )
    if data.roles() or data.features or data.exclude or data.categorical or first.file.partition:
        raise DataError(
            "column_not_found",
            f"{first.file.name} is LIBSVM, which brings its own label and has no named columns. "
            "Drop data.label and the other column settings, and use no key=value folders.",
        )
    roles: dict[Role, list[Column]] = {
        "label": [Column(name=libsvm_files.LABEL, kind=ColumnType.NUMBER)]
    }
    if first.has(libsvm_files.QID):
        roles["qid"] = [Column(name=libsvm_files.QID, kind=ColumnType.TEXT)]
    features = [Column(name=libsvm_files.FEATURES, kind=ColumnType.SPARSE, width=0)]
    return Schema(features=features, roles=roles, infinite_as_missing=data.infinite_as_missing)
