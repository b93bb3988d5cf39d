"""Chooses the columns, and gives each one kind for every file of the job."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from boostyard.specs import DataSpec
from boostyard.spelling import listing, nearest, suggest
from boostyard_workers.data.cells.cell_patterns import CellPattern, Profile
from boostyard_workers.data.cells.cell_values import CellFormat
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.formats import libsvm_files
from boostyard_workers.data.formats.staging import label_needed
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Column, ColumnType, CsvConventions, Role, Schema
from boostyard_workers.data.schema import ambiguous_formats
from boostyard_workers.data.schema.column_types import NUMERIC, column_type_of, unify

CATEGORY_KINDS = (ColumnType.TEXT, ColumnType.INTEGER, ColumnType.NUMBER)
EXCLUDE = "To train without a feature, name it in data.exclude."
CONVERSIONS = {
    ColumnType.DATETIME: "Convert it, as pandas.to_datetime does.",
    ColumnType.TEXT: "Read it as text, as pandas does with dtype=str, so that leading zeros stay.",
}


def find_schema(
    data: DataSpec, train: Sequence[Table], evals: Sequence[Table], label_may_be_class: bool
) -> Schema:
    """Category columns come back with empty `categories`, and vectors with no width yet."""
    tables = [*train, *evals]
    if any(map(is_libsvm, tables)):
        return libsvm_schema(data, tables)
    roles: Mapping[Role, list[str]] = data.roles()  # type: ignore[assignment]
    if not roles.keys() & {"label", "label_lower_bound"}:
        raise label_needed()
    role_names = [name for names in roles.values() for name in names]
    present = list(dict.fromkeys(name for table in train for name in table.names))
    for name in [*role_names, *(data.features or []), *data.exclude, *data.categorical]:
        if name not in present:
            message = f"{train[0].file.name} has no column {name!r}. {suggest(name, present)}"
            raise DataError("column_not_found", message)

    if both := sorted(set(data.features or []) & set(data.exclude)):
        raise DataError("no_features", f"{both[0]!r} is in both data.features and data.exclude.")
    unwanted = {*role_names, *data.exclude}
    features = [name for name in data.features or present if name not in unwanted]
    features = [name for name in features if not _is_padding(name, train)]
    if not features:
        raise DataError("no_features", f"{train[0].file.name} has no column left to learn from.")
    categorical = {
        *data.categorical,
        *(name for each in train for name in _marked_categories(each)),
    }

    inferrer = TypeInferrer(data, tables, list(dict.fromkeys([*role_names, *features])))
    identifiers = {*categorical, *roles.get("qid", [])}
    classes = roles.get("label", []) if label_may_be_class else []
    kinds = inferrer.kinds(train, identifiers, classes)
    habits = inferrer.fit_files_to(kinds, CsvConventions())
    return Schema(
        features=[_feature(name, kinds[name], name in categorical) for name in features],
        roles={
            role: [_role_column(role, name, kinds[name]) for name in names]
            for role, names in roles.items()
        },
        infinite_as_missing=data.infinite_as_missing,
        csv=habits,
    )


class TypeInferrer:
    def __init__(
        self, data: DataSpec, tables: Sequence[Table], names: Sequence[str], remedy: str = EXCLUDE
    ) -> None:
        """`remedy` is the advice for a column that is absent, or of another kind."""
        self._options = data.csv
        self._names = names
        self._remedy = remedy
        for table in tables:
            require_columns(table, names, remedy)
        self._profiles = {table: self._profile(table) for table in tables}

    def kinds(
        self, train: Sequence[Table], identifiers: Collection[str], classes: Collection[str]
    ) -> dict[str, ColumnType]:
        """The training files decide. `identifiers` and `classes` keep their spelling."""
        kinds = {}
        for name in self._names:
            kind = _common_kind(name, [table for table in train if not table.is_untyped(name)])
            if kind is ColumnType.EMPTY:
                profile = self._pooled(name, train)
                kind = profile.kind()
                is_spelt = (kind is ColumnType.BOOLEAN and profile.spells_two_classes()) or (
                    CellPattern.ZERO_PADDED in profile.examples
                    and profile.examples.keys() <= {CellPattern.ZERO_PADDED, CellPattern.INTEGER}
                )
                is_identifier = name in identifiers and kind not in (
                    ColumnType.INTEGER,
                    ColumnType.EMPTY,
                )
                if is_identifier or (name in classes and is_spelt):
                    kind = ColumnType.TEXT
            kinds[name] = kind
        return kinds

    def fit_files_to(
        self, kinds: Mapping[str, ColumnType], usual: CsvConventions
    ) -> CsvConventions:
        """Refuse a file that holds another kind, and settle how each spells its cells.

        What is `usual` decides where the files do not. The result adds what they agree on.
        """
        decimals: dict[str, set[str]] = defaultdict(set)
        orders: dict[str, set[bool]] = defaultdict(set)
        dates = [name for name in self._names if kinds[name] is ColumnType.DATETIME]
        pooled_dates = {name: self._pooled(name, self._profiles) for name in dates}
        pooled_numbers = {
            name: self._pooled(name, self._profiles)
            for name in self._names
            if kinds[name] in NUMERIC
        }
        for table, profiles in self._profiles.items():
            for name in self._names:
                _require_kind(table, name, kinds[name], self._remedy)
            decimal = None
            if table.is_csv:
                delimiter = ambiguous_formats.delimiter_of(table)
                numbers = {name: each for name, each in profiles.items() if name in pooled_numbers}
                decimal = ambiguous_formats.decimal_of(
                    table, numbers, pooled_numbers, self._options, usual.decimals.get(delimiter)
                )
                decimals[delimiter].update(decimal or "")
            for name, profile in profiles.items():
                day_first = None
                if name in pooled_dates:
                    pooled = pooled_dates[name]
                    day_first = ambiguous_formats.day_first_of(
                        name, profile, pooled, table.file.name, usual.day_first.get(name)
                    )
                if day_first is not None:
                    orders[name].add(day_first)
                mark = "." if name in table.file.partition else decimal or "."
                table.spellings[name] = CellFormat(mark, day_first, self._options.date_format)
        return CsvConventions(
            null_values=self._options.null_values,
            date_format=self._options.date_format,
            decimals=usual.decimals | _unanimous(decimals),
            day_first=usual.day_first | _unanimous(orders),
        )

    def _profile(self, table: Table) -> dict[str, Profile]:
        profiles: dict[str, Profile] = defaultdict(Profile)
        if untyped := [name for name in self._names if table.is_untyped(name)]:
            for batch in table.raw(untyped, stop=None if table.is_csv else 1):
                for name, cells in batch.arrays.items():
                    profiles[name].add(cells, self._options.date_format)
        return dict(profiles)

    def _pooled(self, name: str, tables: Iterable[Table]) -> Profile:
        pooled = Profile()
        for table in tables:
            if name in self._profiles[table]:
                pooled.merge(self._profiles[table][name])
        return pooled


def _unanimous(votes: Mapping[str, set[Any]]) -> dict[str, Any]:
    return {key: min(values) for key, values in votes.items() if len(values) == 1}


def require_columns(table: Table, names: Sequence[str], remedy: str) -> None:
    if absent := [name for name in names if not table.has(name)]:
        spare = nearest(absent[0], [each for each in table.names if each not in names])
        hint = f"Did you mean {spare!r}? " if spare else ""
        raise DataError(
            "column_not_found",
            f"{table.file.name} has no column {listing(absent)}. {hint}Every file needs every "
            f"column that the job uses. {remedy}",
        )


def _kind_in(table: Table, name: str) -> ColumnType:
    kind = column_type_of(table.arrow_type(name))
    if kind is None:
        raise DataError(
            "unusable_column",
            f"In {table.file.name}, column {name!r} is of type {table.arrow_type(name)}, which "
            "cannot be a feature. Leave it out with data.exclude.",
        )
    return kind


def _common_kind(name: str, tables: Sequence[Table]) -> ColumnType:
    kinds = {table: _kind_in(table, name) for table in tables}
    if len(set(kinds.values()) - {ColumnType.EMPTY}) > 1:
        # pandas types a column with no values as float, whatever it holds in other files.
        kinds = {table: kind for table, kind in kinds.items() if not table.is_all_null(name)}
    common = ColumnType.EMPTY
    for kind in kinds.values():
        common = unify(common, kind) or common  # `_require_kind` names the file that differs.
    return common


def _require_kind(table: Table, name: str, kind: ColumnType, remedy: str) -> None:
    if not table.is_untyped(name):
        found = _kind_in(table, name)
    else:
        found = ColumnType.TEXT if kind in (ColumnType.VECTOR, ColumnType.DURATION) else kind
    if unify(kind, found) is None and not table.is_all_null(name):
        raise DataError(
            "type_conflict",
            f"Column {name!r} holds {found} in {table.file.name}, but {kind} in the training "
            f"data. {CONVERSIONS.get(kind, 'Write it one way.')} {remedy}",
        )


def _feature(name: str, kind: ColumnType, is_categorical: bool) -> Column:
    if is_categorical and kind not in (*CATEGORY_KINDS, ColumnType.BOOLEAN, ColumnType.EMPTY):
        message = f"Column {name!r} holds {kind}, so it cannot be in data.categorical."
        raise DataError("unusable_column", message)
    if kind is ColumnType.TEXT or (is_categorical and kind in CATEGORY_KINDS):
        return Column(
            name=name, kind=kind if kind is ColumnType.TEXT else ColumnType.INTEGER, categories=[]
        )
    return Column(name=name, kind=kind, width=0 if kind is ColumnType.VECTOR else 1)


def _role_column(role: Role, name: str, kind: ColumnType) -> Column:
    allowed = (*NUMERIC, ColumnType.EMPTY, *([ColumnType.TEXT] if role in ("label", "qid") else []))
    if kind not in allowed:
        raise DataError("unusable_column", f"data.{role} is {name!r}, which holds {kind}.")
    return Column(name=name, kind=kind)


def _is_padding(name: str, tables: Sequence[Table]) -> bool:
    """A separator at the end of every line makes a column with no heading and no cells."""
    holders = (table for table in tables if table.has(name))
    return name.startswith("Unnamed: ") and all(table.is_all_null(name) for table in holders)


def _marked_categories(table: Table) -> list[str]:
    """Columns that their writer marked as categories, whatever their values are."""
    described = (table.schema.pandas_metadata or {}).get("columns", [])
    names = [each["field_name"] for each in described if each["pandas_type"] == "categorical"]
    names += [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
    usable = [name for name in names if name in table.schema.names]
    return [name for name in usable if column_type_of(table.arrow_type(name)) in CATEGORY_KINDS]


def is_libsvm(table: Table) -> bool:
    return any(column_type_of(field.type) is ColumnType.SPARSE for field in table.schema)


def libsvm_schema(data: DataSpec, tables: Sequence[Table]) -> Schema:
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
