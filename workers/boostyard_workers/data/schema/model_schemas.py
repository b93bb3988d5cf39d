"""The schema for data that must be coded as an existing model's was."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from boostyard.specs import DataSpec
from boostyard.spelling import listing
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Column, ColumnType, CsvConventions, Role, Schema
from boostyard_workers.data.schema import column_stats, inference
from boostyard_workers.data.schema.column_types import NUMERIC

CLASS_KINDS = {str: ColumnType.TEXT, bool: ColumnType.BOOLEAN, int: ColumnType.INTEGER}


@dataclass(frozen=True)
class KnownColumns:
    features: list[Column] | None
    """None for a model whose features have no names."""
    width: int
    classes: list[Any] | None
    csv: CsvConventions

    def names(self) -> list[str]:
        return [
            name for each in self.features or [] for name in (each.name, *each.feature_names()[:1])
        ]


def schema_for_model(
    data: DataSpec, known: KnownColumns, tables: Sequence[Table], spare: Collection[str], warn: Warn
) -> Schema:
    """`spare` columns are never features of a model that has no names."""
    if any(map(inference.is_libsvm, tables)):
        schema = inference.libsvm_schema(data, tables)
        if known.features is not None:
            raise _mismatch(f"The model's features have names, and {tables[0].file.name} has none.")
        schema.features[0].width = known.width
    else:
        schema = _named_schema(data, known, tables, spare, warn)
    if known.classes and "label" in schema.roles:
        schema.roles["label"][0].categories = known.classes
    return schema


def _named_schema(
    data: DataSpec, known: KnownColumns, tables: Sequence[Table], spare: Collection[str], warn: Warn
) -> Schema:
    roles: dict[Role, list[str]] = data.roles()  # type: ignore[assignment]
    role_names = [name for names in roles.values() for name in names]
    if known.features is None:
        unwanted = {*role_names, *data.exclude, *spare}
        names = [name for name in data.features or tables[0].names if name not in unwanted]
        features = [Column(name=name, kind=ColumnType.NUMBER) for name in names]
    else:
        features = [each for column in known.features for each in _as_held(column, tables[0])]
    if taken := [each.name for each in features if each.name in role_names]:
        raise _mismatch(
            f"{taken[0]!r} is one of the model's features, so it can have no other role."
        )

    needed = [*role_names, *(each.name for each in features)]
    inferrer = inference.TypeInferrer(
        known.csv.applied_to(data), tables, needed, remedy="The model needs all its features."
    )
    found = inferrer.kinds(tables, roles.get("qid", []), [])
    for column in features:
        if column.categories is None and column.kind in (*NUMERIC, ColumnType.EMPTY):
            kinds = (*NUMERIC, *([ColumnType.VECTOR] if known.features is None else []))
            column.kind = found[column.name] if found[column.name] in kinds else ColumnType.NUMBER
    role_columns = {
        role: [_role_column(role, name, found[name], known) for name in names]
        for role, names in roles.items()
    }
    schema = Schema(
        features=features, roles=role_columns, infinite_as_missing=data.infinite_as_missing
    )
    schema.csv = inferrer.fit_files_to(
        {each.name: each.kind for each in schema.columns()}, known.csv
    )
    if known.csv.null_values and (typed := [table for table in tables if not table.is_csv]):
        warn(
            "null_values_not_applied",
            f"The model took {listing(known.csv.null_values)} in CSV for missing. "
            f"{typed[0].file.name} is not CSV, so only its nulls are.",
        )

    if known.features is None:
        for column in features:
            column.width = (
                column_stats.width_of(column, tables) if column.kind is ColumnType.VECTOR else 1
            )
        what = f"The model has {known.width} features with no names"
        if schema.width != known.width:
            raise _mismatch(f"{what}, but the data has {schema.width}: {listing(names)}.")
        warn("matched_by_position", f"{what}, so they were taken to be {listing(names)}, in order.")
    return schema


def _as_held(column: Column, table: Table) -> list[Column]:
    """A vector may also come as one column for each element, as it must in CSV."""
    if column.kind is ColumnType.VECTOR and not table.has(column.name):
        return [Column(name=name, kind=ColumnType.NUMBER) for name in column.feature_names()]
    return [column.model_copy()]


def _role_column(role: Role, name: str, found: ColumnType, known: KnownColumns) -> Column:
    if role != "label" or not known.classes:
        return Column(
            name=name, kind=found if role == "qid" or found in NUMERIC else ColumnType.NUMBER
        )
    kind = CLASS_KINDS[type(known.classes[0])]
    if found is ColumnType.TEXT and kind is ColumnType.INTEGER:
        raise _mismatch(
            f"The label {name!r} holds text, but the model's classes are "
            f"{listing(known.classes)}. Write the labels as it was trained on them."
        )
    return Column(name=name, kind=kind)


def check_choices(data: DataSpec, schema: Schema, table: Table, warn: Warn) -> None:
    """The model has decided these already, so a training spec may only agree with it."""
    names = {column.name for column in schema.features}
    categories = {column.name for column in schema.features if column.categories}
    disagreements = {
        "features": set(data.features or names) ^ names,
        "exclude": set(data.exclude) & names,
        "categorical": set(data.categorical) - categories - set(data.exclude),
    }
    for field, columns in disagreements.items():
        if columns:
            raise _mismatch(
                f"data.{field} disagrees with init_model on {listing(sorted(columns))}."
            )
    positive = schema.classes[-1] if schema.classes else None
    if data.positive_class is not None and str(data.positive_class) != str(positive):
        raise _mismatch(f"The positive class of init_model is {positive!r}.")
    used = {column.name for column in schema.columns()} | set(data.exclude)
    if not data.features and (unused := [name for name in table.names if name not in used]):
        warn(
            "unused_columns", f"init_model has no feature {listing(unused)}, so they were not read."
        )


def _mismatch(message: str) -> DataError:
    return DataError("model_mismatch", message)
