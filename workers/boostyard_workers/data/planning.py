"""Reads all of a job's data once, and fixes what every rank must agree on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boostyard.specs import HOLDOUT_SET, TRAIN_SET, CsvSpec, DataSpec
from boostyard.spelling import counted
from boostyard_workers.data import census, labels
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats import Stager, label_needed
from boostyard_workers.data.model_schemas import KnownColumns, check_choices, schema_for_model
from boostyard_workers.data.plan import DataPlan, Member, RowSet, Schema
from boostyard_workers.data.rows import Rows
from boostyard_workers.data.sampling import Sampler
from boostyard_workers.data.schemas import find_schema
from boostyard_workers.data.sources import Sources
from boostyard_workers.data.survey import Split, Survey
from boostyard_workers.data.tables import Table


@dataclass(frozen=True)
class Workplace:
    sources: Sources
    prefix: str
    scratch: Path
    warn: Warn


def plan_data(
    data: DataSpec, params: Mapping[str, Any], at: Workplace, known: KnownColumns | None = None
) -> tuple[DataPlan, Rows]:
    """Return the plan, and a sample of the training rows."""
    tables = open_tables(data, at, known.names() if known else [])
    train = tables[TRAIN_SET]
    evals = [table for name in tables if name != TRAIN_SET for table in tables[name]]
    if known is None:
        schema = find_schema(data, train, evals, labels.may_be_classes(params))
    else:
        schema = schema_for_model(data, known, [*train, *evals], [], at.warn)
        if not schema.roles.keys() & {"label", "label_lower_bound"}:
            raise label_needed()
        check_choices(data, schema, train[0], at.warn)
    label_census = census.take(schema, train, data.categorical, at.warn)
    objective = params["objective"] if known else labels.settle(schema, label_census, data, params)
    labels.require_roles(schema, objective)
    labels.warn_of_doubtful_classes(schema, at.warn)
    checks = labels.RoleChecks(schema, objective, data, params)

    split = None
    if data.validation_fraction:
        sizes = [label_census.values[each] for each in schema.classes or []]
        split = Split(data.validation_fraction, data.seed, sizes or [label_census.labelled_rows])
    sampler = Sampler(schema, sum(table.rows for table in train))

    store, sources, sets = at.sources.store, {}, {}
    for number, name in enumerate(tables):
        is_train = name == TRAIN_SET
        if is_train:
            survey = Survey(train, schema, checks, split, sampler)
        else:
            survey = Survey(tables[name], schema, checks)
        folder = f"source-{number}"  # A set's name is the user's text, so it stays out of keys.
        sources[name] = survey.run(store, f"{at.prefix}/{folder}", at.scratch / folder)
        survey.warn_of_changes(name, at.warn)
        members = {name: Member.MAIN} | (
            {HOLDOUT_SET: Member.HELD_OUT} if is_train and split else {}
        )
        for set_name, member in members.items():
            _check_set(set_name, member, survey, schema, at.warn)
            sets[set_name] = RowSet(source=name, member=member, rows=survey.counts[member])

    plan = DataPlan(columns=schema, objective=objective, sources=sources, sets=sets)
    return plan, sampler.finish(at.warn)


def open_tables(data: DataSpec, at: Workplace, expected: Sequence[str]) -> dict[str, list[Table]]:
    stager = Stager(at.sources, data, expected, at.scratch / "staged", at.warn)
    files = {name: at.sources.list_files(uris) for name, uris in data.uris().items()}
    tables = {}
    for name in files:
        opened = stager.open_all(files[name])
        for table in opened:
            print(f"{name}: {counted(table.rows, 'row')} in {table.file.name}")
        tables[name] = [table for table in opened if table.rows]
        if not tables[name]:
            raise DataError("empty_set", f"The set {name!r} has no rows, in {files[name][0].name}.")
    is_any_csv = any(table.is_csv for each in tables.values() for table in each)
    if data.csv != CsvSpec() and not is_any_csv:
        at.warn("unused_params", "data.csv has no effect, since no file is CSV.")
    return tables


def _check_set(name: str, member: Member, survey: Survey, schema: Schema, warn: Warn) -> None:
    if not survey.counts[member]:
        cause = "data.validation_fraction holds out no row" if member is Member.HELD_OUT else None
        raise DataError("empty_set", f"The set {name!r} is empty: {cause or 'no row has a label'}.")
    if not survey.weighted_counts[member]:
        raise DataError("bad_weight", f"Every row of the set {name!r} has weight 0.")
    if schema.classes and len(survey.classes_seen[member]) == 1:
        warn("one_class", f"The set {name!r} has one class only, so some metrics are undefined.")
