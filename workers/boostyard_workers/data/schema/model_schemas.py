"""Building the schema of a job that has an input model.

A predict job, or a train job with `init_model`, must encode its data in the same way as the data
that the model was trained on. So the features, categories and classes come from the model.
"""

from collections.abc import Collection, Sequence

from boostyard.scoring.cells import DIGITS, as_whole_numbers
from boostyard.scoring.columns import KnownColumns as KnownColumns
from boostyard.specs import DataSpec
from boostyard.spelling import listing
from boostyard_workers.data.cells import arrays
from boostyard_workers.data.cells.cell_patterns import matches
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Column, ColumnType, Role, Schema
from boostyard_workers.data.schema import column_stats, inference, missing_values
from boostyard_workers.data.schema.column_types import NUMERIC, column_type_of
from boostyard_workers.data.schema.libsvm_schemas import is_libsvm, libsvm_schema

CLASS_COLUMN_TYPES = {str: ColumnType.TEXT, bool: ColumnType.BOOLEAN, int: ColumnType.INTEGER}
OTHER_COLUMNS_ADVICE = (
    "Name each column that is not a feature in data.keep when predicting, or in data.exclude when "
    "training."
)


def schema_for_model(
    data: DataSpec,
    known: KnownColumns,
    tables: Sequence[Table],
    non_features: Collection[str],
    warn: Warn,
    later: Collection[Table] = (),
) -> Schema:
    """Return the schema that encodes `tables` as the model expects, or raise on a mismatch.

    If the model's features have no names, the data's columns are matched to them by position, and
    the columns in `non_features` are skipped. `later` are those of `tables` that follow a cut by
    time, of which the schema must record nothing.
    """
    if any(map(is_libsvm, tables)):
        schema = libsvm_schema(data, tables)
        if known.features is not None:
            raise _mismatch(
                f"The model's features have names, and {tables[0].file.name} has none. Give the "
                "data as Parquet or CSV with those names, and with the zeros that LIBSVM omits."
            )
        schema.features[0].width = known.width
    else:
        schema = _named_schema(data, known, tables, non_features, warn, later)
    if known.classes and "label" in schema.roles:
        schema.roles["label"][0].categories = known.classes
    missing_values.apply(schema, data, known.missing, tables, warn)
    missing_values.warn_of_zeros(schema, known.is_sparse, tables, warn)
    _warn_of_categories_that_csv_lacks(schema, tables, warn)
    return schema


def _named_schema(
    data: DataSpec,
    known: KnownColumns,
    tables: Sequence[Table],
    non_features: Collection[str],
    warn: Warn,
    later: Collection[Table],
) -> Schema:
    """Return the schema for files that have named columns, which is every format except LIBSVM."""
    roles: dict[Role, list[str]] = data.roles()  # type: ignore[assignment]
    role_names = [name for names in roles.values() for name in names]
    if known.features is None:
        unwanted = {*role_names, *data.exclude, *non_features}
        names = [name for name in data.features or tables[0].names if name not in unwanted]
        # The features of LIBSVM data are reported as f0, f1 and so on, which gives their order.
        libsvm_names = [f"f{index}" for index in range(known.width)]
        if known.is_sparse and set(names) == set(libsvm_names):
            names = libsvm_names
        features = [Column(name=name, kind=ColumnType.NUMBER) for name in names]
    else:
        features = [
            feature for column in known.features for feature in _columns_in_table(column, tables[0])
        ]
    if conflicting := [feature.name for feature in features if feature.name in role_names]:
        raise _mismatch(
            f"{conflicting[0]!r} is one of the model's features, so it can have no other role."
        )

    needed = [*role_names, *(feature.name for feature in features)]
    remedy = OTHER_COLUMNS_ADVICE if known.features is None else "The model needs all its features."
    inferrer = inference.TypeInferrer(
        known.csv.applied_to(data), tables, needed, remedy, known.missing
    )
    earlier = [table for table in tables if table not in later]
    inferred = inferrer.infer_types(earlier, roles.get("qid", []), [])
    for column in features:
        if column.categories is None and column.kind in (*NUMERIC, ColumnType.EMPTY):
            allowed_types = (*NUMERIC, *([ColumnType.VECTOR] if known.features is None else []))
            if inferred[column.name] in allowed_types:
                column.kind = inferred[column.name]
            # Booleans keep their type, so that an error asks for booleans. So does a feature that
            # had no values in training, since it may have been a column of empty text.
            elif column.kind is ColumnType.INTEGER or inferred[column.name] is ColumnType.EMPTY:
                column.kind = ColumnType.NUMBER
    role_columns = {
        role: [_role_column(role, name, inferred[name], known) for name in names]
        for role, names in roles.items()
    }
    schema = Schema(
        features=features, roles=role_columns, infinite_as_missing=data.infinite_as_missing
    )
    convertible = {
        (table, column.name) for column in features for table in _convertible_tables(column, tables)
    }
    schema.respells_text = any(table not in later for table, _ in convertible)
    schema.csv = inferrer.resolve_formats(
        {column.name: column.kind for column in schema.columns()},
        known.csv,
        is_convertible=lambda table, name: (table, name) in convertible,
        later=later,
    )

    if known.features is None:
        for column in features:
            column.width = (
                column_stats.width_of(column, tables) if column.kind is ColumnType.VECTOR else 1
            )
        message_start = f"The model has {known.width} features with no names"
        if schema.width != known.width:
            advice = "Every feature needs a column, even if it has no values."
            if schema.width > known.width:
                advice = OTHER_COLUMNS_ADVICE
            elif known.is_sparse:
                advice += " LIBSVM's index 0 is the first, also where the indices began at 1."
            raise _mismatch(
                f"{message_start}, but the data has {schema.width}: {listing(names)}. {advice}"
            )
        warn(
            "matched_by_position",
            f"{message_start}, so they were taken to be {listing(names)}, in order.",
        )
    return schema


def _convertible_tables(column: Column, tables: Sequence[Table]) -> list[Table]:
    """Return the tables that store a feature's whole numbers as text, or its codes as numbers.

    One table is often saved both ways, as 00501 and as 501, and the two mean the same.
    """
    stored = {
        table: column_type_of(table.arrow_type(column.name))
        for table in tables
        if not table.is_untyped(column.name)
    }
    numbers = (ColumnType.INTEGER, ColumnType.NUMBER)
    if column.kind in numbers:
        as_text = (table for table in stored if stored[table] is ColumnType.TEXT)
        return [table for table in as_text if _holds_only_digits(table, column.name)]
    if column.kind is ColumnType.TEXT and as_whole_numbers(column.categories or []):
        return [table for table in stored if stored[table] in numbers]
    return []


def _holds_only_digits(table: Table, name: str) -> bool:
    for batch in table.raw([name]):
        with batch.locating_errors(name):
            texts = arrays.trimmed(arrays.as_values(batch.arrays[name], ColumnType.TEXT))
        if matches(texts, DIGITS).false_count:
            return False
    return True


def _warn_of_categories_that_csv_lacks(schema: Schema, tables: Sequence[Table], warn: Warn) -> None:
    """Warn if a model has empty or padded text as a category, which no CSV cell is read as."""
    table = next((table for table in tables if table.is_csv), None)
    affected = {
        column.name: category
        for column in (schema.columns() if table else [])
        for category in column.categories or []
        if isinstance(category, str) and (not category or category != category.strip())
    }
    if table and affected:
        warn(
            "untrimmed_categories",
            f"The model has categories such as {next(iter(affected.values()))!r}, in "
            f"{listing(affected)}. In CSV an empty cell is missing and spaces around a cell are "
            f"dropped, so such rows of {table.file.name} score differently. Give the data as "
            "Parquet, or train a new model.",
        )


def _columns_in_table(column: Column, table: Table) -> list[Column]:
    """Return the columns of `table` that supply one of the model's feature columns.

    A vector may be stored as one column for each element, which is the only way in CSV.
    """
    if column.kind is ColumnType.VECTOR and not table.has(column.name):
        return [Column(name=name, kind=ColumnType.NUMBER) for name in column.feature_names()]
    return [column.model_copy()]


def _role_column(role: Role, name: str, inferred: ColumnType, known: KnownColumns) -> Column:
    """Return a role's `Column`. A classifier's label takes the type of the model's classes."""
    if role != "label" or not known.classes:
        return Column(
            name=name, kind=inferred if role == "qid" or inferred in NUMERIC else ColumnType.NUMBER
        )
    class_type = CLASS_COLUMN_TYPES[type(known.classes[0])]
    if inferred is ColumnType.TEXT and class_type is ColumnType.INTEGER:
        raise _mismatch(
            f"The label {name!r} holds text, but the model's classes are "
            f"{listing(known.classes)}. Write the labels as it was trained on them."
        )
    return Column(name=name, kind=class_type)


def check_choices(data: DataSpec, schema: Schema, table: Table, warn: Warn) -> None:
    """Raise if the spec's choice of features, categories or positive class contradicts the model.

    `init_model` has already fixed those choices. Also warn if `table` has columns that the model
    does not use.
    """
    names = {column.name for column in schema.features}
    # `data.categorical` may name a column of booleans, or an empty one, and has no effect on it.
    categorical = {
        column.name
        for column in schema.features
        if column.categories or column.kind in (ColumnType.BOOLEAN, ColumnType.EMPTY)
    }
    disagreements = {
        "features": set(data.features or names) ^ names,
        "exclude": set(data.exclude) & names,
        "categorical": set(data.categorical) - categorical - set(data.exclude),
    }
    for field, columns in disagreements.items():
        if columns:
            raise _mismatch(
                f"data.{field} disagrees with init_model on {listing(sorted(columns))}. Drop "
                f"data.{field}, or train a new model without init_model."
            )
    positive = schema.classes[-1] if schema.classes else None
    if data.positive_class is not None and str(data.positive_class) != str(positive):
        raise _mismatch(
            f"The positive class of init_model is {positive!r}. Drop data.positive_class."
        )
    used = {column.name for column in schema.columns() if column.kind is not ColumnType.EMPTY}
    used |= set(data.exclude)
    if not data.features and (unused := [name for name in table.names if name not in used]):
        warn(
            "unused_columns", f"init_model has no feature {listing(unused)}, so they were not read."
        )


def _mismatch(message: str) -> DataError:
    return DataError("model_mismatch", message)
