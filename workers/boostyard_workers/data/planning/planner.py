"""Making the `DataPlan`, which fixes everything about the data that all ranks must agree on.

`open_tables` opens the files, converting CSV and other formats to Parquet, and `find_schema` infers
the column types. `column_stats` then collects the categories and labels, which decide the
objective. Finally an `EncodingPass` validates every row of each source.
"""

from collections.abc import Collection, Mapping
from typing import Any

from boostyard.specs import HOLDOUT_SET, TRAIN_SET, DataSpec
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats.staging import label_needed
from boostyard_workers.data.formats.tables import Table, narrowed
from boostyard_workers.data.plan import DataPlan, Membership, Provenance, Schema
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.planning.encoding_pass import EncodingPass
from boostyard_workers.data.planning.opening import open_tables
from boostyard_workers.data.rows import Rows
from boostyard_workers.data.schema import (
    column_stats,
    label_warnings,
    labels,
    metric_checks,
    objectives,
)
from boostyard_workers.data.schema.inference import find_schema
from boostyard_workers.data.schema.model_schemas import (
    KnownColumns,
    check_choices,
    schema_for_model,
)
from boostyard_workers.data.splits.fold_assignment import is_held_out, split_for
from boostyard_workers.data.splits.queries import Queries
from boostyard_workers.data.splits.sampling import Sampler


def plan_data(
    data: DataSpec,
    params: Mapping[str, Any],
    context: PrepareContext,
    known: KnownColumns | None = None,
    deciding_metrics: Collection[str] = (),
) -> tuple[DataPlan, Rows]:
    """Read all of a job's data, and return its plan and a sample of the training source.

    The sample includes held-out rows, which `sampling.training_rows` removes. `known` describes the
    columns of `init_model`, if the job has one. `deciding_metrics` are the metrics that stop
    training or rank a sweep's trials, and so must not be undefined.
    """
    data = _without_split_columns(data)
    tables, provenance = open_tables(data, context, known)
    train = tables[TRAIN_SET]
    evals = [table for name in tables if name != TRAIN_SET for table in tables[name]]
    if known is None:
        schema = find_schema(data, train, evals, objectives.may_be_classes(params), context.warn)
    else:
        schema = schema_for_model(data, known, [*train, *evals], [], context.warn)
        if not schema.roles.keys() & {"label", "label_lower_bound"}:
            raise label_needed()
        check_choices(data, schema, train[0], context.warn)
    label_stats = column_stats.collect(schema, train, data.categorical, context.warn)
    objective = (
        params["objective"]
        if known
        else objectives.resolve_objective(schema, label_stats, data, params)
    )
    objectives.require_roles(schema, objective)
    metric_checks.check(schema, objective, params.get("eval_metric", []), context.warn)
    label_warnings.warn_of_doubtful_classes(schema, context.warn)
    if known is None:
        label_warnings.warn_of_doubtful_label(schema, label_stats, train, params, context.warn)

    class_sizes = [label_stats.values[label] for label in schema.classes or []]
    sampler = Sampler(schema, sum(table.rows for table in train))

    sources = {}
    for number, name in enumerate(tables):
        queries = Queries(tables[name], schema.roles["qid"][0]) if "qid" in schema.roles else None
        has_eval_rows = name != TRAIN_SET or data.holds_out
        checks = labels.RoleChecks(
            schema, objective, data, params, deciding_metrics if has_eval_rows else ()
        )
        if name == TRAIN_SET:
            split = split_for(data, train, class_sizes or [label_stats.labelled_rows], queries)
            encoding_pass = EncodingPass(train, schema, checks, queries, split, sampler)
        else:
            encoding_pass = EncodingPass(tables[name], schema, checks, queries)
        # The folder is numbered because a set's name is user input, which must stay out of keys.
        folder = f"source-{number}"
        sources[name] = encoding_pass.run(
            context.sources.store, f"{context.prefix}/{folder}", context.scratch / folder
        )
        encoding_pass.warn_of_changes(name, context.warn)
        checks.warn_of_undefined_metrics(name, context.warn)
        if name == TRAIN_SET:
            checks.warn_of_constant_labels(context.warn)
        for title, member in _required_sets(name, data).items():
            _check_set(title, member, encoding_pass, schema, context.warn)

    plan = DataPlan(columns=schema, objective=objective, sources=sources, provenance=provenance)
    return plan.with_sets(data), sampler.finish(context.warn)


def held_out_tables(
    data: DataSpec, context: PrepareContext, known: KnownColumns
) -> tuple[list[Table], Provenance]:
    """Open a train job's data again, and return tables of only the rows that it held out.

    `data` is that job's spec, which must hold rows out, and `known` describes its model. The rows
    are those of its set `valid` if the provenance has the job's fingerprint for `train`. The
    tables' selections are stored under `context.prefix`, so ranks can open the same rows.
    """
    data = _without_split_columns(data).model_copy(update={"evals": {}})
    tables, provenance = open_tables(data, context, known)
    train = tables[TRAIN_SET]
    schema = schema_for_model(data, known, train, [], lambda code, message: None)
    held_out = narrowed(train, is_held_out(data, train, schema))
    for number, table in enumerate(held_out):
        table.store_selection(f"{context.prefix}/held-out-{number}")
    return held_out, provenance


def _without_split_columns(data: DataSpec) -> DataSpec:
    """Exclude the time and group columns from the features, unless the spec lists them."""
    unnamed = [column for column in data.split_columns() if not data.names(column)]
    return data.model_copy(update={"exclude": [*data.exclude, *unnamed]})


def _required_sets(source: str, data: DataSpec) -> dict[str, int]:
    """Return the `Membership` of each subset of a source that must have rows, by display name."""
    if source == TRAIN_SET and data.fold:
        folds = range(data.fold.of)
        return {f"Fold {fold + 1} of {len(folds)}": Membership.FIRST_FOLD + fold for fold in folds}
    sets: dict[str, int] = {f"The set {source!r}": Membership.MAIN}
    if source == TRAIN_SET and data.validation_fraction:
        sets[f"The set {HOLDOUT_SET!r}"] = Membership.FIRST_FOLD
    return sets


def _check_set(
    title: str, member: int, encoding_pass: EncodingPass, schema: Schema, warn: Warn
) -> None:
    """Raise if a set has no rows or only zero weights, and warn if it has only one class."""
    if not encoding_pass.counts[member]:
        cause = "no row has a label"
        if encoding_pass.counts.total() > encoding_pass.counts[Membership.DROPPED]:
            cause = "there are too few rows or groups for data.validation_fraction, or the folds"
        raise DataError("empty_set", f"{title} is empty: {cause}.")
    if not encoding_pass.weighted_counts[member]:
        raise DataError("bad_weight", f"{title} has weight 0 in every row.")
    if schema.classes and len(encoding_pass.classes_seen[member]) == 1:
        warn("one_class", f"{title} has one class only, so some metrics are undefined.")
