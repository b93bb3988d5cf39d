"""Choosing a job's columns, and inferring one type for each column across all the job's files."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from boostyard.scoring.columns import CONVERSION_ADVICE
from boostyard.specs import DataSpec
from boostyard.spelling import listing, nearest, suggest
from boostyard_workers.data.cells import cell_values, missing_numbers
from boostyard_workers.data.cells.cell_patterns import NUMBERS, CellPattern, Profile, matches
from boostyard_workers.data.cells.cell_values import CellFormat
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats.staging import label_needed
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Column, ColumnType, CsvConventions, Role, Schema
from boostyard_workers.data.schema import ambiguous_formats, missing_values, zero_padded
from boostyard_workers.data.schema.column_types import (
    NOT_WRITTEN_AS_NUMBERS,
    NUMERIC,
    column_type_of,
    unify,
)
from boostyard_workers.data.schema.libsvm_schemas import is_libsvm, libsvm_schema

CATEGORY_TYPES = (ColumnType.TEXT, ColumnType.INTEGER, ColumnType.NUMBER)
"""The column types that can be encoded as categories."""
DECIMAL_MARKS = frozenset([CellPattern.POINT, CellPattern.COMMA])
EXCLUDE_ADVICE = "To train without a feature, name it in data.exclude."


def find_schema(
    data: DataSpec,
    train: Sequence[Table],
    evals: Sequence[Table],
    label_may_be_class: bool,
    warn: Warn,
    later: Collection[Table] = (),
) -> Schema:
    """Return the schema of a job that has no input model.

    `later` are those of `evals` that follow a cut by time, of which the schema must record nothing.

    The schema is incomplete: categorical columns have an empty `categories` list, and vector and
    sparse columns have width 0. `column_stats.collect` fills those in.
    """
    tables = [*train, *evals]
    if any(map(is_libsvm, tables)):
        schema = libsvm_schema(data, tables)
    else:
        schema = _named_schema(data, train, tables, label_may_be_class, warn, later)
    missing_values.apply(schema, data, [], tables, warn)
    return schema


def _named_schema(
    data: DataSpec,
    train: Sequence[Table],
    tables: Sequence[Table],
    label_may_be_class: bool,
    warn: Warn,
    later: Collection[Table],
) -> Schema:
    """Return the schema for files with named columns. `tables` are `train` and the eval sets."""
    roles: Mapping[Role, list[str]] = data.roles()  # type: ignore[assignment]
    if not roles.keys() & {"label", "label_lower_bound"}:
        raise label_needed()
    role_names = [name for names in roles.values() for name in names]
    present = list(dict.fromkeys(name for table in train for name in table.names))
    for name in [*role_names, *(data.features or []), *data.exclude, *data.categorical]:
        if name not in present:
            message = f"{train[0].file.name} has no column {name!r}. {suggest(name, present)}"
            raise DataError("column_not_found", message)

    if conflicting := sorted(set(data.features or []) & set(data.exclude)):
        raise DataError(
            "no_features", f"{conflicting[0]!r} is in both data.features and data.exclude."
        )
    unwanted = {*role_names, *data.exclude}
    features = [name for name in data.features or present if name not in unwanted]
    features = [name for name in features if not _is_trailing_delimiter_column(name, train)]
    if not features:
        raise DataError("no_features", f"{train[0].file.name} has no column left to learn from.")
    categorical = {
        *data.categorical,
        *(name for table in train for name in _marked_categorical(table)),
    }

    inferrer = TypeInferrer(data, tables, list(dict.fromkeys([*role_names, *features])))
    identifiers = {*categorical, *roles.get("qid", [])}
    class_columns = roles.get("label", []) if label_may_be_class else []
    column_types = inferrer.infer_types(train, identifiers, class_columns)
    for name in features:
        if name in categorical and inferrer.holds_booleans(name, train):
            column_types[name] = ColumnType.BOOLEAN
        elif column_types[name] is ColumnType.NUMBER and inferrer.holds_codes(name, train, warn):
            column_types[name] = ColumnType.TEXT
    conventions = inferrer.resolve_formats(
        column_types,
        CsvConventions(normalizes_text=True),
        may_be_categorical=set(features),
        later=later,
    )
    return Schema(
        features=[
            _feature_column(name, column_types[name], name in categorical) for name in features
        ],
        roles={
            role: [_role_column(role, name, column_types[name]) for name in names]
            for role, names in roles.items()
        },
        infinite_as_missing=data.infinite_as_missing,
        csv=conventions,
    )


class TypeInferrer:
    """Infers the types of the columns in `names`, and how each file writes its numbers and dates.

    Construction checks that every table has the columns, and profiles the untyped ones. `remedy` is
    the advice that ends the error for a column that is absent or has the wrong type.
    `inherited_missing` are the numbers that the input model takes for missing.
    """

    def __init__(
        self,
        data: DataSpec,
        tables: Sequence[Table],
        names: Sequence[str],
        remedy: str = EXCLUDE_ADVICE,
        inherited_missing: Sequence[float] = (),
    ) -> None:
        self._missing = [*data.missing, *inherited_missing]
        self._options = data.csv
        self._names = names
        self._remedy = remedy
        for table in tables:
            require_columns(table, names, remedy)
        self._profiles = {table: self._profile(table) for table in tables}

    def infer_types(
        self, train: Sequence[Table], identifiers: Collection[str], class_columns: Collection[str]
    ) -> dict[str, ColumnType]:
        """Return the type of each column, judging by the training files alone.

        Types stored in files take precedence. Without one, the type is inferred from the text of
        the cells. Two groups of columns then stay text, so that their values keep their spelling:
        `identifiers` (categories and query ids) unless they are plain integers, and `class_columns`
        if they hold zero-padded integers or consistently spelt booleans.
        """
        column_types = {}
        for name in self._names:
            column_type = _common_type(
                name, [table for table in train if not table.is_untyped(name)], self._remedy
            )
            if column_type is ColumnType.EMPTY:
                profile = self._merged_profile(name, train)
                column_type = self._kind_without_gaps(name, train) or profile.kind()
                spelling_matters = (
                    column_type is ColumnType.BOOLEAN and profile.spells_two_classes()
                ) or (
                    CellPattern.ZERO_PADDED in profile.examples
                    and profile.examples.keys() <= {CellPattern.ZERO_PADDED, CellPattern.INTEGER}
                )
                is_identifier = name in identifiers and column_type not in (
                    ColumnType.INTEGER,
                    ColumnType.EMPTY,
                )
                if is_identifier and self._spells_integers_two_ways(name, train):
                    column_type = ColumnType.INTEGER
                elif is_identifier or (name in class_columns and spelling_matters):
                    column_type = ColumnType.TEXT
            column_types[name] = column_type
        return column_types

    def _kind_without_gaps(self, name: str, train: Sequence[Table]) -> ColumnType | None:
        """Return the type of dates, times or booleans that have missing numbers among them."""
        options = self._options
        gaps = [
            *self._missing,
            *missing_numbers.numbers_among(options.null_values, options.decimal),
        ]
        patterns = self._merged_profile(name, train).examples.keys()
        if not (gaps and patterns & NUMBERS and patterns - NUMBERS - {CellPattern.OTHER}):
            return None
        profile = Profile()
        for table in train:
            for batch in table.raw([name]) if table.is_untyped(name) else ():
                profile.add(missing_numbers.without(batch.arrays[name], gaps), options.date_format)
        return profile.kind() if profile.kind() in NOT_WRITTEN_AS_NUMBERS else None

    def _spells_integers_two_ways(self, name: str, train: Sequence[Table]) -> bool:
        """Return whether some files write a column's whole numbers as 7, and the others as 7.0.

        pandas does that, depending on whether the file has a gap in the column.
        """
        profiles = [self._profiles[table].get(name, Profile()) for table in train]
        styles = {frozenset(profile.examples) for profile in profiles if profile.examples}
        if styles != {frozenset([CellPattern.INTEGER]), frozenset([CellPattern.POINT])}:
            return False
        return not any(
            matches(batch.arrays[name], r"-?(0|[1-9]\d{0,14})(\.0)?").false_count
            for table in train
            if table.is_untyped(name)
            for batch in table.raw([name])
        )

    def holds_booleans(self, name: str, train: Sequence[Table]) -> bool:
        """Return whether a column is untyped in every file, and holds only true and false."""
        is_untyped = all(table.is_untyped(name) for table in self._profiles)
        return is_untyped and self._merged_profile(name, train).kind() is ColumnType.BOOLEAN

    def holds_codes(self, name: str, train: Sequence[Table], warn: Warn) -> bool:
        """Return whether a column holds zero-padded codes. No file may store it as numbers."""
        profile = self._merged_profile(name, train)
        if CellPattern.ZERO_PADDED not in profile.examples:
            return False
        typed = [table for table in self._profiles if not table.is_untyped(name)]
        if _common_type(name, typed, self._remedy) in NUMERIC:
            return False
        untyped = [table for table in train if table.is_untyped(name)]
        return zero_padded.holds_codes(name, profile, untyped, warn)

    def resolve_formats(
        self,
        column_types: Mapping[str, ColumnType],
        inherited: CsvConventions,
        *,
        may_be_categorical: Collection[str] = (),
        is_convertible: Callable[[Table, str], bool] = lambda table, name: False,
        later: Collection[Table] = (),
    ) -> CsvConventions:
        """Check every file against `column_types`, and decide how to parse its untyped cells.

        Each table's `cell_formats` is filled in. `inherited` holds the input model's conventions,
        which apply where the files are ambiguous. Return those conventions, updated with every
        decimal mark and date order on which the files agree.

        `may_be_categorical` are the columns that `data.categorical` could name. `is_convertible`
        says whether a column that a file stores with the wrong type can be used all the same.
        The tables in `later` are checked too, but add nothing to the conventions.
        """
        given = [text for text in self._options.null_values if text not in inherited.null_values]
        numbers = missing_numbers.numbers_among(given, self._options.decimal)
        null_numbers = sorted({*inherited.null_numbers, *numbers})
        decimals: dict[str, set[str]] = defaultdict(set)
        orders: dict[str, set[bool]] = defaultdict(set)
        date_columns = [name for name in self._names if column_types[name] is ColumnType.DATETIME]
        date_profiles = {name: self._merged_profile(name, self._profiles) for name in date_columns}
        # Only CSV shows a decimal mark: a workbook's numbers and a folder's always have a point.
        csv_tables = [table for table in self._profiles if table.is_csv]
        number_profiles = {
            name: self._merged_profile(name, csv_tables)
            for name in self._names
            if column_types[name] in NUMERIC
        }
        later = set(later)
        earlier_csv = [table for table in csv_tables if table not in later]
        is_mark_from_later = not self._options.decimal and not any(
            self._merged_profile(name, earlier_csv).examples.keys() & DECIMAL_MARKS
            for name in number_profiles
        )
        for table, profiles in self._profiles.items():
            for name in self._names:
                if not is_convertible(table, name):
                    _require_type(table, name, column_types[name], self._remedy)
            decimal = None
            if table.is_csv:
                delimiter = ambiguous_formats.delimiter_of(table)
                file_number_profiles = {
                    name: profile for name, profile in profiles.items() if name in number_profiles
                }
                decimal = ambiguous_formats.decimal_of(
                    table,
                    file_number_profiles,
                    number_profiles,
                    self._options,
                    inherited.decimals.get(delimiter),
                )
                if table not in later and not (later and is_mark_from_later):
                    decimals[delimiter].update(decimal or "")
            for name, profile in profiles.items():
                day_first = None
                if name in date_profiles:
                    merged = date_profiles[name]
                    day_first = ambiguous_formats.day_first_of(
                        name, profile, merged, table.file.name, inherited.day_first.get(name)
                    )
                if day_first is not None and table not in later:
                    orders[name].add(day_first)
                # A value from a `key=value` folder always uses a point, whatever the file uses.
                mark = "." if name in table.file.partition else decimal or "."
                has_null_values = table.is_untyped(name) and not table.is_from_folder(name)
                remedies = [
                    cell_values.NULL_VALUES_ADVICE if has_null_values else "Correct the value.",
                    *([cell_values.CATEGORICAL_ADVICE] if name in may_be_categorical else []),
                ]
                gaps = null_numbers if has_null_values else []
                if column_types[name] in NOT_WRITTEN_AS_NUMBERS:
                    gaps = [*gaps, *self._missing]
                table.cell_formats[name] = CellFormat(
                    mark,
                    day_first,
                    self._options.date_format,
                    tuple(gaps),
                    " ".join(remedies),
                )
        return CsvConventions(
            null_values=self._options.null_values,
            null_numbers=null_numbers,
            date_format=self._options.date_format,
            decimals=inherited.decimals | _unanimous(decimals),
            day_first=inherited.day_first | _unanimous(orders),
            normalizes_text=inherited.normalizes_text,
        )

    def _profile(self, table: Table) -> dict[str, Profile]:
        """Return a profile of each untyped column of `table`, by name."""
        profiles: dict[str, Profile] = defaultdict(Profile)
        names = [name for name in self._names if table.is_untyped(name)]
        known = {
            name: not self._options.date_format and table.known_profile(name) for name in names
        }
        if untyped := [name for name in names if not known[name]]:
            # A `key=value` folder's column holds one value, so reading one row is enough.
            stop = 1 if all(map(table.is_from_folder, names)) else None
            for batch in table.raw(untyped, stop=stop, width=len(names)):
                for name, cells in batch.arrays.items():
                    profiles[name].add(cells, self._options.date_format)
        return {name: known[name] or profiles[name] for name in names if table.rows}

    def _merged_profile(self, name: str, tables: Iterable[Table]) -> Profile:
        merged = Profile()
        for table in tables:
            if name in self._profiles[table]:
                merged.merge(self._profiles[table][name])
        return merged


def _unanimous(votes: Mapping[str, set[Any]]) -> dict[str, Any]:
    """Return the single value of each key that has exactly one, and omit the other keys."""
    return {key: min(values) for key, values in votes.items() if len(values) == 1}


def require_columns(table: Table, names: Sequence[str], remedy: str) -> None:
    """Raise `column_not_found`, with `remedy` as its advice, if `table` lacks any of `names`."""
    if absent := [name for name in names if not table.has(name)]:
        similar = nearest(absent[0], [name for name in table.names if name not in names])
        hint = f"Did you mean {similar!r}? " if similar else ""
        raise DataError(
            "column_not_found",
            f"{table.file.name} has no column {listing(absent)}. {hint}Every file needs every "
            f"column that the job uses. {remedy}",
        )


def _type_in(table: Table, name: str, remedy: str) -> ColumnType:
    """Return the stored type of a column in one file, or raise if the job cannot use that type."""
    column_type = column_type_of(table.arrow_type(name))
    if column_type is None:
        raise DataError(
            "unusable_column",
            f"In {table.file.name}, column {name!r} is of type {table.arrow_type(name)}, which "
            f"cannot be a feature. {remedy}",
        )
    return column_type


def _common_type(name: str, tables: Sequence[Table], remedy: str) -> ColumnType:
    """Return the type that suits column `name` in all of `tables`, ignoring any conflict."""
    column_types = {table: _type_in(table, name, remedy) for table in tables}
    if len(set(column_types.values()) - {ColumnType.EMPTY}) > 1:
        # Ignore files in which the column is all null: pandas stores such a column as float,
        # whatever the column holds in other files.
        column_types = {
            table: column_type
            for table, column_type in column_types.items()
            if not table.is_all_null(name)
        }
    common = ColumnType.EMPTY
    for column_type in column_types.values():
        # A conflict is left for `_require_type`, whose error names the file that differs.
        common = unify(common, column_type) or common
    return common


def _require_type(table: Table, name: str, expected: ColumnType, remedy: str) -> None:
    """Raise `type_conflict` if the column's values in `table` cannot be read as `expected`."""
    if not table.is_untyped(name):
        actual = _type_in(table, name, remedy)
    else:
        # Untyped text is accepted for any type except vectors and durations.
        actual = (
            ColumnType.TEXT if expected in (ColumnType.VECTOR, ColumnType.DURATION) else expected
        )
    if unify(expected, actual) is None and not table.is_all_null(name):
        raise DataError(
            "type_conflict",
            f"Column {name!r} holds {actual} in {table.file.name}, but {expected} in the training "
            f"data. {CONVERSION_ADVICE.get(expected, 'Write it one way.')} {remedy}",
        )


def _feature_column(name: str, column_type: ColumnType, is_categorical: bool) -> Column:
    """Return a feature's `Column`, with its categories or vector width still to be filled in."""
    if is_categorical and column_type not in (
        *CATEGORY_TYPES,
        ColumnType.BOOLEAN,
        ColumnType.EMPTY,
    ):
        message = f"Column {name!r} holds {column_type}, so it cannot be in data.categorical."
        message += " Take it out of that list, or save the column as text."
        raise DataError("unusable_column", message)
    if column_type is ColumnType.TEXT or (is_categorical and column_type in CATEGORY_TYPES):
        return Column(
            name=name,
            kind=column_type if column_type is ColumnType.TEXT else ColumnType.INTEGER,
            categories=[],
        )
    return Column(name=name, kind=column_type, width=0 if column_type is ColumnType.VECTOR else 1)


def _role_column(role: Role, name: str, column_type: ColumnType) -> Column:
    """Return the `Column` for a role, which must be numeric. A label or query id may be text."""
    allowed = (*NUMERIC, ColumnType.EMPTY, *([ColumnType.TEXT] if role in ("label", "qid") else []))
    if column_type not in allowed:
        raise DataError("unusable_column", f"data.{role} is {name!r}, which holds {column_type}.")
    return Column(name=name, kind=column_type)


def _is_trailing_delimiter_column(name: str, tables: Sequence[Table]) -> bool:
    """Return whether the column has no heading and no values, as when lines end in a delimiter."""
    tables_with_column = (table for table in tables if table.has(name))
    return name.startswith("Unnamed: ") and all(
        table.is_all_null(name) for table in tables_with_column
    )


def _marked_categorical(table: Table) -> list[str]:
    """Return the columns that the file marks as categorical, by pandas metadata or Arrow type."""
    pandas_columns = (table.schema.pandas_metadata or {}).get("columns", [])
    names = [
        column["field_name"] for column in pandas_columns if column["pandas_type"] == "categorical"
    ]
    names += [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
    usable = [name for name in names if name in table.schema.names]
    return [name for name in usable if column_type_of(table.arrow_type(name)) in CATEGORY_TYPES]
