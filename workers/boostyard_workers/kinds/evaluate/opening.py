"""Opening the rows to evaluate on: the spec's own data, or a set that the model's job held out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from boostyard.errors import BoostyardError
from boostyard.specs import TRAIN_SET, DataSpec, EvaluateDataSpec, EvaluateSpec
from boostyard.specs.data import HOLD_OUT_FIELDS
from boostyard.spelling import counted, listing
from boostyard_app.common.messages import Training
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import ColumnType, Provenance, Schema
from boostyard_workers.data.planning import opening, planner
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.schema import inference
from boostyard_workers.data.schema.libsvm_schemas import is_libsvm
from boostyard_workers.data.schema.model_schemas import KnownColumns, schema_for_model
from boostyard_workers.engine.models.input_models import InputModel
from boostyard_workers.kinds.evaluate import models

SLICES_ADVICE = "Check slices."
NO_SPLIT: dict[str, Any] = {
    "evals": {},
    **dict.fromkeys([*HOLD_OUT_FIELDS, "test_fraction", "time", "window"]),
}


@dataclass(frozen=True)
class Opened:
    """The rows to evaluate on, as one model reads them."""

    data: DataSpec
    """The settings that they were read with. Its training set holds the rows, and perhaps more."""
    tables: list[Table]
    schema: Schema
    provenance: Provenance


def data_of(training: Training) -> DataSpec:
    try:
        return DataSpec.model_validate(training.data)
    except ValidationError:
        message = f"A newer Boostyard ran {training.job_id}. Upgrade the workers."
        raise BoostyardError("format_newer", message) from None


def open_rows(
    spec: EvaluateSpec, model: InputModel, training: Training | None, context: PrepareContext
) -> Opened:
    if spec.data:
        _check_settings(spec.data, model)
        data = _with_recorded_roles(spec.data, model)
        tables, provenance = _open(data, model, spec.slices, context)
        _require_recorded_columns(spec.data, data, tables)
    else:
        assert training is not None
        data, tables, provenance = _open_held_out(training, model, spec.slices, context)
    for table in tables:
        inference.require_columns(table, spec.slices, SLICES_ADVICE)
    schema = _schema(data, model, tables, spec.slices, context.warn)
    if not schema.roles.keys() & {"label", "label_lower_bound"}:
        message = "The model does not record which column it predicts. Set data.label."
        raise DataError("label_needed", message)
    return Opened(data, tables, schema, provenance)


def open_again(
    first: Opened, spec: EvaluateSpec, other: InputModel, context: PrepareContext
) -> Opened:
    """Return the rows of `first` as the model of `compare_to` reads them.

    The files are opened again, because each model has its own way to read text and missing values.
    The schema has no labels, since those of `first` are used.
    """
    context = replace(
        context, prefix=f"{context.prefix}/second", scratch=context.scratch / "second"
    )
    roles: dict[str, Any] = dict.fromkeys(["weight", "qid", "base_margin"])
    given_margin = spec.data.base_margin if spec.data else None
    if "base_margin" in other.roles or not other.roles:
        roles["base_margin"] = given_margin or other.roles.get("base_margin")
    unused = [name for role in roles for name in first.data.roles().get(role, [])]
    data = first.data.model_copy(update=roles | {"exclude": [*first.data.exclude, *unused]})
    if first.schema.is_sparse:
        data = first.data
    tables, _ = _open(data, other, [], replace(context, warn=lambda code, message: None))
    tables = _same_rows(first.tables, tables, context.prefix)
    schema = _schema(data, other, tables, spec.slices, context.warn)
    schema.roles = {role: schema.roles[role] for role in schema.roles if role == "base_margin"}
    return Opened(data, tables, schema, first.provenance)


def slice_types(opened: Opened, model: InputModel, names: Sequence[str]) -> dict[str, ColumnType]:
    """Return the type of each of the columns `names` that some file holds as unparsed text."""
    tables = opened.tables
    untyped = [name for name in names if any(table.is_untyped(name) for table in tables)]
    types = {column.name: column.kind for column in opened.schema.columns()}
    if unknown := [name for name in untyped if name not in types]:
        data = model.known.csv.applied_to(opened.data)
        inferrer = inference.TypeInferrer(data, tables, unknown, SLICES_ADVICE, model.known.missing)
        types |= inferrer.infer_types(tables, [], class_columns=unknown)
        inferrer.resolve_formats(types, model.known.csv)
    return {name: types[name] for name in untyped}


def _check_settings(given: EvaluateDataSpec, model: InputModel) -> None:
    if given.qid and models.task_of(model) != "ranking":
        message = f"data.qid is for ranking models, and this one is {model.params['objective']!r}."
        raise BoostyardError("invalid_params", f"{message} Drop it.")
    if features := sorted(set(given.exclude) & set(model.known.names())):
        message = f"The model needs {listing(features)}, so take that out of data.exclude."
        raise BoostyardError("model_mismatch", message)


def _with_recorded_roles(given: EvaluateDataSpec, model: InputModel) -> DataSpec:
    """Return the spec's data, with the model's column for each role that the spec leaves out."""
    data = given.as_data_spec()
    # The roles of LIBSVM data are parts of its lines, and not columns that another file could have.
    recorded = {} if model.known.is_sparse else dict(model.roles)
    if data.label or data.label_lower_bound:
        recorded = {role: recorded[role] for role in recorded if not role.startswith("label")}
    if given.unweighted:
        recorded.pop("weight", None)
    if models.task_of(model) != "ranking":
        recorded.pop("qid", None)
    defaults = {
        role: names if role in ("label", "base_margin") else names[0]
        for role, names in recorded.items()
        if not getattr(data, role)
    }
    return data.model_copy(update=defaults)


def _require_recorded_columns(
    given: EvaluateDataSpec, data: DataSpec, tables: Sequence[Table]
) -> None:
    """Raise for a missing column that the model named, and say which field can replace it."""
    for role, names in data.roles().items():
        if not getattr(given, role):
            advice = f"The model was trained with it as data.{role}. Name another in that field"
            advice += ", or set data.unweighted." if role == "weight" else "."
            for table in tables:
                inference.require_columns(table, names, advice)


def _reading(data: DataSpec, model: InputModel, slices: Sequence[str]) -> DataSpec:
    """Return `data` such that the readers of files keep the columns `slices` too."""
    if not slices:
        return data
    # For a model whose features have no names, `features` would choose them. Every column is read
    # then, except one from a folder of the URI, for which it is enough that some field names it.
    field = "features" if model.known.features else "categorical"
    return data.model_copy(update={field: [*(getattr(data, field) or []), *slices]})


def _open(
    data: DataSpec, model: InputModel, slices: Sequence[str], context: PrepareContext
) -> tuple[list[Table], Provenance]:
    tables, provenance = opening.open_tables(
        _reading(data, model, slices), context, model.known, []
    )
    return tables[TRAIN_SET], provenance


def _open_held_out(
    training: Training, model: InputModel, slices: Sequence[str], context: PrepareContext
) -> tuple[DataSpec, list[Table], Provenance]:
    """Open the held-out set. The returned spec reads its source, with no rows held out."""
    trained, name = data_of(training), str(training.held_out)
    source = name if name in trained.evals else TRAIN_SET
    choices: dict[str, Any] = {
        "exclude": [*trained.exclude, *trained.split_columns()],
        "categorical": [],
    }
    if model.known.features:
        choices |= {"features": None, "exclude": []}
    train = trained.evals.get(name, trained.train)
    data = trained.model_copy(update=NO_SPLIT | choices | {"train": train})
    if source == TRAIN_SET:
        reading = _reading(trained, model, slices)
        tables, found = planner.held_out_tables(reading, context, model.known, name)
    else:
        tables, found = _open(data, model, slices, context)
    (title,) = found.sources
    provenance = Provenance(
        sources={"input": found.sources[title]},
        left_out={"input": found.left_out[title]} if found.left_out else {},
        fingerprints={"input": found.fingerprints[title]},
    )
    _check_unchanged(training, source, provenance.fingerprints["input"], tables)
    print(f"The set {name!r} of {training.job_id} has {counted(row_count(tables), 'row')}")
    return data, tables, provenance


def _check_unchanged(
    training: Training, source: str, fingerprint: str, tables: Sequence[Table]
) -> None:
    """Raise `data_changed` unless the held-out rows come from the files that the train job read."""
    if source in training.fingerprints:
        has_changed = fingerprint != training.fingerprints[source]
    else:
        # Version 0.1.0 recorded no fingerprints. An eval set's rows with no label were not counted.
        rows = training.rows[str(training.held_out)]
        may_be_more = source != TRAIN_SET and training.data.get("drop_missing_labels")
        read_at_ns = training.read_at.timestamp() * 1e9
        has_changed = (
            row_count(tables) < rows if may_be_more else row_count(tables) != rows
        ) or any((table.file.modified_ns or 0) > read_at_ns for table in tables)
    if has_changed:
        raise DataError(
            "data_changed",
            f"The files that {training.job_id} read have changed, so the rows that it held out "
            "cannot be found again. Give data.input, with rows that it was not trained on.",
        )


def _schema(
    data: DataSpec, model: InputModel, tables: Sequence[Table], slices: Sequence[str], warn: Warn
) -> Schema:
    if is_libsvm(tables[0]):
        data = data.model_copy(update=dict.fromkeys(["label", "qid"]))
    # If features are matched by position, a slice is one of them unless that would make too many.
    unwanted = {*data.exclude, *(name for names in data.roles().values() for name in names)}
    has_spare_columns = len(set(tables[0].names) - unwanted) > model.known.width
    known = _with_classes_as_written(data, model.known, tables)
    return schema_for_model(data, known, tables, slices if has_spare_columns else [], warn)


def _with_classes_as_written(
    data: DataSpec, known: KnownColumns, tables: Sequence[Table]
) -> KnownColumns:
    """Return `known` with the classes 0 and 1 as booleans, or the reverse, if the label has those.

    Stock XGBoost records no classes, so its model has 0 and 1 even if it was fitted to booleans.
    """
    labels = data.roles().get("label", [])
    if len(labels) != 1 or not known.classes or set(known.classes) != {0, 1}:
        return known
    if not all(table.has(labels[0]) for table in tables):
        return known
    reading, advice = known.csv.applied_to(data), "It is data.label."
    inferrer = inference.TypeInferrer(reading, tables, labels, advice, known.missing)
    kind = inferrer.infer_types(tables, [], [])[labels[0]]
    if kind is ColumnType.BOOLEAN:
        return replace(known, classes=[bool(each) for each in known.classes])
    if kind is ColumnType.INTEGER:
        return replace(known, classes=[int(each) for each in known.classes])
    return known


def _same_rows(wanted: Sequence[Table], opened: Sequence[Table], prefix: str) -> list[Table]:
    """Return a table from `opened` for each of `wanted`, with exactly the same rows."""
    by_file = defaultdict(list)
    for table in opened:
        by_file[table.file.version, table.file.sheet, table.stored_rows].append(table)
    tables = []
    for number, table in enumerate(wanted):
        mask = table.stored_mask()
        same_file = by_file[table.file.version, table.file.sheet, table.stored_rows]
        same = next((each for each in same_file if each.stored_mask()[mask].all()), None)
        if same is None:
            raise DataError(
                "model_mismatch",
                f"The two models find different rows in {table.file.name}. Either it has just "
                "changed, or they take different values for missing in a column of where.",
            )
        tables.append(same.copy())
        tables[-1].keep(mask[same.stored_mask()])
        tables[-1].store_selection(f"{prefix}/same-rows-{number}")
    return tables


def row_count(tables: Sequence[Table]) -> int:
    return sum(table.rows for table in tables)
