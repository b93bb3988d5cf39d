"""Making the `DataPlan`, which fixes everything about the data that all ranks must agree on.

`open_tables` opens the files, converting CSV and other formats to Parquet, and `find_schema` infers
the column types. `column_stats` then collects the categories and labels, which decide the
objective. Finally an `EncodingPass` validates every row of each source. With `data.time`,
the rows are cut into past and future right after they are opened. `data.sample_rows` narrows them
only once the schema is known, so a sample has the types, categories and classes of all the rows.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from boostyard.specs import HOLDOUT_SET, TRAIN_SET, DataSpec
from boostyard.specs.data import TEST_SET
from boostyard.spelling import counted
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats.staging import label_needed
from boostyard_workers.data.formats.tables import Table, narrowed
from boostyard_workers.data.plan import CsvConventions, DataPlan, Membership, Provenance, Schema
from boostyard_workers.data.planning import set_aside
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.planning.encoding_pass import EncodingPass
from boostyard_workers.data.planning.opening import open_tables
from boostyard_workers.data.planning.time_sets import TimeSets
from boostyard_workers.data.rows import Rows
from boostyard_workers.data.schema import (
    column_stats,
    label_warnings,
    labels,
    metric_checks,
    objectives,
)
from boostyard_workers.data.schema.column_stats import LabelStats
from boostyard_workers.data.schema.inference import find_schema
from boostyard_workers.data.schema.model_schemas import (
    KnownColumns,
    check_choices,
    schema_for_model,
)
from boostyard_workers.data.splits.fold_assignment import (
    count_classes,
    encoded_labels,
    is_held_out,
    split_for,
)
from boostyard_workers.data.splits.queries import Queries
from boostyard_workers.data.splits.row_samples import RowSample
from boostyard_workers.data.splits.sampling import Sampler
from boostyard_workers.data.splits.time_cuts import Timeline

MAX_COPIED_RATE = 0.5
"""A sample of up to this share is stored as blocks, so that ranks do not decode all the rows."""


class Planner:
    """Opens a job's data once, and plans it for one or more splits.

    `known` describes the columns of `init_model`, if the job has one. `deciding_metrics` are the
    metrics that stop training or rank a sweep's trials, and so must not be undefined.
    """

    def __init__(
        self,
        data: DataSpec,
        params: Mapping[str, Any],
        context: PrepareContext,
        known: KnownColumns | None = None,
        deciding_metrics: Collection[str] = (),
    ) -> None:
        for field, problem in data.unused_split_fields().items():
            raise DataError("bad_split", f"data.{field} would have no effect. {problem}")
        self._params, self._known, self._deciding_metrics = params, known, deciding_metrics
        self._data = data = _without_split_columns(data, known)
        self._tables, self._provenance = open_tables(data, context, known)
        self._conventions = known.csv if known else CsvConventions()
        if data.test_fraction:
            self._tables[TRAIN_SET] = set_aside.without_test_rows(
                data, self._tables[TRAIN_SET], self._conventions, context
            )
        self._timeline = None
        if data.time:
            self._timeline = Timeline(data, self._tables[TRAIN_SET], self._conventions)

    @property
    def rows(self) -> int:
        """How many rows the training source has, including any that will be held out."""
        return sum(table.rows for table in self._tables[TRAIN_SET])

    def plan(self, split: DataSpec, context: PrepareContext) -> tuple[DataPlan, Rows]:
        """Return the plan, and a sample of the training source.

        `split` may have another hold-out or `sample_rows` than the spec that was opened. With
        `data.time`, the training source is only the rows before the cut, and `valid` is a source of
        its own, so nothing is learnt from later rows. Otherwise the sample includes held-out
        rows, which `sampling.training_rows` removes.
        """
        if self._timeline is None:
            # Planning records in each table how to parse it, so every plan has its own copies.
            tables = {name: [table.copy() for table in each] for name, each in self._tables.items()}
            data = _without_split_columns(split, self._known)
            return self._plan(data, tables, RowSample.of(split, self.rows), context)
        sets = TimeSets(split, self._tables, self._timeline, self._conventions, context)
        rows = sum(table.rows for table in [*sets.tables[TRAIN_SET], *sets.held_out])
        with sets.explaining_errors():
            data = self._data.without_hold_out()
            plan, sample = self._plan(data, sets.tables, RowSample.of(split, rows), context, sets)
        sets.warn_of_early_evals(context.warn)
        found = {"periods": sets.periods(), "gap_rows": sets.gap_rows}
        plan.provenance = plan.provenance.model_copy(update=found)
        return plan, sample

    def _plan(
        self,
        data: DataSpec,
        tables: Mapping[str, Sequence[Table]],
        row_sample: RowSample | None,
        context: PrepareContext,
        time_sets: TimeSets | None = None,
    ) -> tuple[DataPlan, Rows]:
        params = self._params
        later: Sequence[Table] = time_sets.held_out if time_sets else []
        schema, label_stats, objective = self._describe(data, tables, later, context.warn)
        class_sizes = [label_stats.values[label] for label in schema.classes or []]
        sampled = [TRAIN_SET, *([HOLDOUT_SET] if later else [])] if row_sample else []
        if row_sample:
            tables = dict(tables)
            for name in sampled:
                tables[name] = _sampled(name, tables[name], row_sample, schema, context, time_sets)
            class_sizes = count_classes(tables[TRAIN_SET], schema)
            later = later and tables[HOLDOUT_SET]
        copied = sampled if row_sample and row_sample.rate <= MAX_COPIED_RATE else []
        train = tables[TRAIN_SET]
        sampler = Sampler(schema, sum(table.rows for table in train))

        sources = {}
        for number, (name, of_set) in enumerate(tables.items()):
            queries = Queries(of_set, schema.roles["qid"][0]) if "qid" in schema.roles else None
            deciding = self._deciding_metrics if name != TRAIN_SET or data.holds_out else ()
            checks = labels.RoleChecks(schema, objective, data, params, deciding)
            if name == TRAIN_SET:
                split = split_for(data, train, class_sizes or [label_stats.labelled_rows], queries)
                encoding_pass = EncodingPass(train, schema, checks, queries, split, sampler)
            else:
                encoding_pass = EncodingPass(of_set, schema, checks, queries)
            # The folder is numbered because a set's name is user input, and so stays out of keys.
            folder = f"source-{number}"
            sources[name] = encoding_pass.run(
                context.sources.store,
                f"{context.prefix}/{folder}",
                context.scratch / folder,
                as_blocks=name in copied,
                threads=context.threads,
            )
            # The model records this flag, and rows after a cut must leave no trace in the model.
            schema.respells_text |= encoding_pass.has_respelt and of_set is not later
            encoding_pass.warn_of_changes(name, context.warn)
            checks.warn_of_undefined_metrics(name, context.warn)
            if name == TRAIN_SET:
                checks.warn_of_constant_labels(context.warn)
            for title, member in _required_sets(name, data).items():
                _check_set(title, member, encoding_pass, schema, context.warn)
            if time_sets:
                time_sets.keep_rows(name, encoding_pass.is_labelled())

        plan = DataPlan(
            columns=schema, objective=objective, sources=sources, provenance=self._provenance
        )
        return plan.with_sets(data), sampler.finish(context.warn)

    def _describe(
        self,
        data: DataSpec,
        tables: Mapping[str, Sequence[Table]],
        later: Sequence[Table],
        warn: Warn,
    ) -> tuple[Schema, LabelStats, str]:
        """Return the schema, label counts and objective. `later` are the tables after a cut."""
        params, known, train = self._params, self._known, tables[TRAIN_SET]
        evals = [table for name in tables if name != TRAIN_SET for table in tables[name]]
        if known is None:
            schema = find_schema(data, train, evals, objectives.may_be_classes(params), warn, later)
        else:
            schema = schema_for_model(data, known, [*train, *evals], [], warn, later)
            if not schema.roles.keys() & {"label", "label_lower_bound"}:
                raise label_needed()
            check_choices(data, schema, train[0], warn)
        label_stats = column_stats.collect(schema, train, data.categorical, warn)
        objective = (
            params["objective"]
            if known
            else objectives.resolve_objective(schema, label_stats, data, params)
        )
        objectives.require_roles(schema, objective)
        metric_checks.check(schema, objective, params.get("eval_metric", []), warn)
        label_warnings.warn_of_doubtful_classes(schema, warn)
        if known is None:
            label_warnings.warn_of_doubtful_label(schema, label_stats, train, params, warn)
        return schema, label_stats, objective


def _sampled(
    name: str,
    tables: Sequence[Table],
    row_sample: RowSample,
    schema: Schema,
    context: PrepareContext,
    time_sets: TimeSets | None,
) -> list[Table]:
    """Return the tables of the source `name`, narrowed to the rows that are in the sample."""
    mask = row_sample.mask(tables, schema, context.warn)
    print(f"{name}: sampled {counted(int(mask.sum()), 'row')} of {len(mask):,}")
    if time_sets:
        time_sets.keep_rows(name, mask)
    kept = narrowed(tables, mask)
    for number, table in enumerate(kept):
        table.store_selection(f"{context.prefix}/sample-{name}-{number}")
    return kept


def held_out_tables(
    data: DataSpec, context: PrepareContext, known: KnownColumns, name: str = HOLDOUT_SET
) -> tuple[list[Table], Provenance]:
    """Open a train job's data again, and return tables of only the rows that it held out.

    `data` is that job's spec, which must hold rows out, and `known` describes its model. The rows
    are those of its set `name`, which is `valid` or `test`, if the provenance has the job's
    fingerprint for `train`. The tables' selections are stored under `context.prefix`, so ranks can
    open the same rows.
    """
    data = _without_split_columns(data, known).model_copy(update={"evals": {}})
    tables, provenance = open_tables(data, context, known)
    rows = tables[TRAIN_SET]
    if name == TEST_SET:
        return set_aside.only_test_rows(data, rows, known, context), provenance
    if data.test_fraction:
        rows = set_aside.without_test_rows(data, rows, known.csv, context)
    row_sample = RowSample.of(data, sum(table.rows for table in rows))
    if data.time:
        cut = Timeline(data, rows, known.csv).cut(data, context.warn)
        assert cut.valid is not None
        rows = narrowed(rows, cut.valid)
        row_sample = RowSample.of(data, int(cut.train.sum() + cut.valid.sum()))
    schema = schema_for_model(data, known, rows, [], lambda code, message: None)
    if row_sample:
        rows = narrowed(rows, row_sample.mask(rows, schema, context.warn))
    mask = ~np.isnan(encoded_labels(rows, schema)) if data.time else is_held_out(data, rows, schema)
    held_out = narrowed(rows, mask)
    for number, table in enumerate(held_out):
        table.store_selection(f"{context.prefix}/held-out-{number}")
    return held_out, provenance


def _without_split_columns(data: DataSpec, known: KnownColumns | None) -> DataSpec:
    """Exclude the time and group columns, unless the spec or the model has them as features."""
    features = known.names() if known else []
    unnamed = [name for name in data.split_columns() if not (data.names(name) or name in features)]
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
