"""Prepares an evaluate job: checks its models against its rows, and cuts the rows into pieces."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from boostyard.errors import BoostyardError
from boostyard.specs import EvaluateSpec
from boostyard.views import Notice
from boostyard_app.common.messages import Assignment, DataSize
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.planning import pieces
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.schema.column_types import column_type_of
from boostyard_workers.engine.diagnostics import drift
from boostyard_workers.engine.models.input_models import InputModel
from boostyard_workers.kinds import common, predict_roles
from boostyard_workers.kinds.evaluate import importance, models, opening, seen_rows
from boostyard_workers.kinds.evaluate.plan import EvaluatePlan, SecondModel

PART_VALUES = 1 << 22
"""The most values in one part, which rank 0 holds in memory while it reads that part."""


def prepare(assignment: Assignment, context: PrepareContext) -> common.Preparation:
    spec, store, warnings = assignment.spec, context.sources.store, list[Notice]()
    assert spec.kind == "evaluate"
    context = _recording(context, warnings)
    model, stored = common.load_model(spec.model, assignment.inputs.model, assignment, context)
    model, task = model.for_predicting(), models.task_of(model)
    if spec.threshold is not None and task != "binary":
        message = f"threshold needs two classes, but the model predicts {models.TASK_NAMES[task]}."
        raise BoostyardError("invalid_params", f"{message} Drop it.")

    opened = opening.open_rows(spec, model, assignment.inputs.trainings.get("model"), context)
    tables, schema = opened.tables, opened.schema
    unused_roles = {"qid"} if task != "ranking" else set()
    unused_roles |= {"weight"} if spec.data and spec.data.unweighted else set()
    schema.roles = {role: each for role, each in schema.roles.items() if role not in unused_roles}
    # The model forgets those roles too, or there would be a warning that the data lacks them.
    roles = {role: names for role, names in model.roles.items() if role not in unused_roles}
    model = replace(model, roles=roles)
    predict_roles.fit_to_model(model, schema, context.warn, metrics=[])
    if not predict_roles.check_values(opened.data, model, schema, tables, context.warn, metrics=[]):
        raise DataError("empty_set", f"No row of {tables[0].file.name} has a label to evaluate on.")
    seen_rows.warn_of_seen_rows(opened, assignment.inputs.trainings, context.warn)
    second = _second_model(assignment, spec, model, opened, context)

    copied = _copied_schema(spec, model, opened)
    row_values = len(model.output_names) * (2 if second else 1) + len(copied)
    row_values += sum(map(len, schema.roles.values()))
    plan = EvaluatePlan(
        model=stored,
        columns=schema,
        copied_schema=store.put(f"{context.prefix}/copied.arrow", copied.serialize().to_pybytes()),
        files=[table.file for table in tables],
        pieces=pieces.cut(
            tables, schema, copied, store, context.prefix, max(1, PART_VALUES // row_values)
        ),
        provenance=opened.provenance,
        task=task,
        second=second,
        importance_rows=importance.sample_size(model),
        drift=drift.measure(model, schema, tables, context.warn),
        warnings=[],
    )
    plan.warnings = warnings
    rows, schemas = (
        sum(table.rows for table in tables),
        [schema, *([second.columns] if second else [])],
    )
    size = DataSize(
        train_rows=rows,
        eval_rows=rows,
        features=schema.width,
        row_cells=sum(each.width for each in schemas),
        outputs=len(model.output_names),
        file_columns=max(len(each.features) for each in schemas),
        reader_rows=max(table.largest_stored_group for table in tables),
        model_bytes=stored.bytes + (second.model.bytes if second else 0),
    )
    return plan, size, None


def _recording(context: PrepareContext, warnings: list[Notice]) -> PrepareContext:
    """Return a context that also adds each warning to `warnings`."""

    def warn(code: str, message: str) -> None:
        if (notice := Notice(code=code, message=message)) not in warnings:
            warnings.append(notice)
            context.warn(code, message)

    return replace(context, warn=warn)


def _second_model(
    assignment: Assignment,
    spec: EvaluateSpec,
    model: InputModel,
    first: opening.Opened,
    context: PrepareContext,
) -> SecondModel | None:
    if spec.compare_to is None:
        return None
    own = replace(
        context,
        prefix=f"{context.prefix}/compare-to",
        warn=lambda code, message: context.warn(code, f"For compare_to: {message}"),
    )
    other, stored = common.load_model(
        spec.compare_to, assignment.inputs.compare_to, assignment, own
    )
    output_order, is_reversed = models.match_outputs(model, other)
    roles = first.schema.roles
    labels = [column.name for role in roles if role.startswith("label") for column in roles[role]]
    models.check_labels(labels, model, other, first.tables[0], context.warn)
    try:
        opened = opening.open_again(first, spec, other, own)
        predict_roles.fit_to_model(other, opened.schema, own.warn, metrics=None)
        predict_roles.check_values(opened.data, other, opened.schema, opened.tables, own.warn, [])
        cut = pieces.cut(opened.tables, opened.schema, pa.schema([]), own.sources.store, own.prefix)
    except DataError as error:
        raise DataError(error.code, f"For compare_to: {error.message}") from None
    return SecondModel(
        model=stored,
        columns=opened.schema,
        pieces=cut,
        output_order=output_order,
        is_reversed=is_reversed,
    )


def _copied_schema(spec: EvaluateSpec, model: InputModel, opened: opening.Opened) -> Any:
    """Return the Arrow schema of the slices and the query id, or raise for an unsuitable slice."""
    queries = [column.name for column in opened.schema.roles.get("qid", [])]
    parsed = opening.slice_types(
        opened, model, [name for name in spec.slices if name not in queries]
    )
    copied = pieces.copied_schema(
        opened.tables, list(dict.fromkeys([*spec.slices, *queries])), parsed
    )
    for field in copied:
        if pa.types.is_nested(field.type) or column_type_of(field.type) is None:
            message = f"The column {field.name!r} is of type {field.type}, so it has no slices."
            raise DataError("unusable_column", f"{message} {opening.SLICES_ADVICE}")
    return copied
