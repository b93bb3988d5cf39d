"""Warning that a model has seen the rows that it is evaluated on, so that its scores flatter it."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from boostyard.specs import HOLDOUT_SET, TRAIN_SET, DataSpec, SourceSpec
from boostyard.specs.data import TEST_SET
from boostyard.spelling import counted, joined
from boostyard_app.common.messages import Training
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.filters.row_filter import RowFilter
from boostyard_workers.data.formats.tables import Table, narrowed
from boostyard_workers.data.plan import CsvConventions, SourceFile
from boostyard_workers.data.rows import Array
from boostyard_workers.data.splits.time_column import read_times
from boostyard_workers.kinds.evaluate.opening import Opened, data_of, row_count

SPLIT_FIELDS = {
    *("validation_fraction", "validation_from", "validation_by", "fold", "time", "seed"),
    *("label", "positive_class", "qid", "sample_rows", "test_fraction"),
}
"""The fields of `DataSpec` that decide which rows of the training files are held out."""
TEST_FIELDS = {"test_fraction", "time"}
"""Those that decide which rows are set aside as the set `test`."""
CHOICES = {"rounds": "stopping round"}


def warn_of_seen_rows(opened: Opened, trainings: Mapping[str, Training], warn: Warn) -> None:
    """Warn of each model that was trained on the rows, or had something chosen on them."""
    first = trainings.get("model")
    held_out = first.held_out if first else None
    is_split = bool(first and held_out and held_out not in data_of(first).evals)
    deciding = TEST_FIELDS if held_out == TEST_SET else SPLIT_FIELDS
    total = row_count(opened.tables)
    for field, training in trainings.items():
        data = data_of(training)
        seen = {
            name: row_count(_tables_read(opened, training, name))
            for name in data.evals
            if name in training.chosen_on
        }
        if first and held_out and field == "model":
            seen[held_out] = total
        if first and is_split and _splits_alike(first, training, deciding):
            # Nothing is ever chosen on the test rows.
            seen |= {} if held_out == TEST_SET else {HOLDOUT_SET: total}
        elif tables := _tables_read(opened, training, TRAIN_SET):
            by_set = _rows_by_period(tables, training, opened.schema.csv)
            seen = by_set | seen
            if rows := by_set.get(TRAIN_SET, row_count(tables)):
                has_held_out = _keeps_rows_back(data) and not by_set
                warn("eval_in_train", _trained_on(field, training, rows, total, has_held_out))
        for name, choices in training.chosen_on.items():
            if seen.get(name):
                warn("optimistic_score", _chosen_on(field, training, name, choices))


def _keeps_rows_back(data: DataSpec) -> bool:
    return data.holds_out or bool(data.test_fraction)


def _trained_on(field: str, training: Training, rows: int, total: int, has_held_out: bool) -> str:
    extent = "all but the held-out ones" if has_held_out else "them"
    advice = "Give data.input, with rows that it was not trained on."
    if field == "model" and _keeps_rows_back(data_of(training)) and not training.held_out:
        advice = "To evaluate on the held-out rows alone, leave out data."
    return (
        f"{counted(rows, 'row')} of {total:,} came from data.train of {training.job_id}, so "
        f"{field} was trained on {extent}. Its scores are better than new data's would be. {advice}"
    )


def _chosen_on(field: str, training: Training, name: str, choices: Sequence[str]) -> str:
    chosen = joined(CHOICES.get(choice, choice) for choice in choices)
    model = "the model" if field == "model" else "the other model"
    return (
        f"These rows, the set {name!r} of {training.job_id}, chose the {chosen} of {model}. So "
        "they flatter that model a little. For unbiased scores, give data.input, with rows that "
        "played no part in training."
    )


def _tables_read(opened: Opened, training: Training, name: str) -> list[Table]:
    """Return those of the opened rows that the train job evidently read from its source `name`."""
    data = data_of(training)
    filters = [source.where for source in opened.data.sources()[TRAIN_SET]]
    versions = {source.version for source in opened.provenance.sources["input"]}
    has_same_files = training.fingerprints.get(name) == opened.provenance.fingerprints["input"]
    sources = data.sources()[name]
    # The sources whose `where`, if they have one, every opened row meets.
    unfiltered: list[SourceSpec] = []
    masks: dict[int, Array] = {}
    for source in sources:
        if all(where == source.where for where in filters):
            unfiltered.append(source)
        elif source.version is not None and versions != {source.version}:
            continue  # Another version of a table may well have other rows in the same folder.
        elif not source.where:
            unfiltered.append(source)
        else:
            found = {
                number: table
                for number, table in enumerate(opened.tables)
                if _was_read(table.file, training, [source])
            }
            for number, mask in _meeting_where(found, source, data, opened.schema.csv).items():
                masks[number] = masks.get(number, False) | mask
    is_all_read = has_same_files and len(unfiltered) == len(sources)
    read = []
    for number, table in enumerate(opened.tables):
        if is_all_read or _was_read(table.file, training, unfiltered):
            read.append(table)
        elif number in masks:
            read += narrowed([table], masks[number])
    return read


def _meeting_where(
    tables: Mapping[int, Table], source: SourceSpec, data: DataSpec, conventions: CsvConventions
) -> dict[int, Array]:
    """Return a mask of each table's rows that meet the `where` of a train job's source."""
    copies = {number: table.copy() for number, table in tables.items()}
    row_filter = RowFilter(source.conditions(), data.missing, data.csv, conventions)
    try:
        row_filter.test_folders([table.file for table in copies.values()], source.uri)
        row_filter.apply(list(copies.values()))
    except DataError:
        # These rows alone may not show how a column is written, and a warning must not fail a job.
        return {}
    return {number: copies[number].stored_mask()[tables[number].stored_mask()] for number in tables}


def _rows_by_period(
    tables: Sequence[Table], training: Training, conventions: CsvConventions
) -> dict[str, int]:
    """Return how many rows lie in the period of each set that the train job cut by time.

    The result is empty if the job has no `data.time`, or if these rows' times cannot be read.
    """
    data = data_of(training)
    if not (data.time and training.periods):
        return {}
    counts = {}
    try:
        times = read_times(data, tables, conventions)
        for name in training.periods.keys() - data.evals.keys():
            period = training.periods[name]
            first, last = times.moment("time", period.from_), times.moment("time", period.to)
            counts[name] = int((~times.before(first) & ~times.after(last)).sum())
    except DataError:
        return {}
    return counts


def _was_read(file: SourceFile, training: Training, sources: Sequence[SourceSpec]) -> bool:
    if (file.modified_ns or 0) > training.read_at.timestamp() * 1e9:
        return False
    uris = [file.uri, *(training.copies.get(file.uri, []) if file.is_upload else [file.name])]
    same_sheet = (source for source in sources if source.sheet == file.sheet)
    return any(_is_within(uri, source.uri) for source in same_sheet for uri in uris)


def _is_within(uri: str, source: str) -> bool:
    """Return whether listing `source`, a file, folder or glob, would find the file `uri`."""
    path = PurePosixPath(uri)
    if not path.is_relative_to(source):
        return path.match(source)
    return not any(part.startswith(("_", ".")) for part in path.relative_to(source).parts)


def _splits_alike(first: Training, other: Training, fields: set[str]) -> bool:
    """Return whether two jobs read the same rows, and agree on the `fields` that split them."""

    def split(training: Training) -> object:
        data = data_of(training)
        parts = [(source.sheet, source.where) for source in data.sources()[TRAIN_SET]]
        return parts, data.model_dump(include=fields)

    return split(first) == split(other) and _read_same_files(first, other)


def _read_same_files(first: Training, other: Training) -> bool:
    """Return whether two jobs with equally many sources read the same files, or copies of them."""
    uris, other_uris = (data_of(each).uris()[TRAIN_SET] for each in (first, other))
    if all(copy in other.copies.get(uri, []) for uri, copy in zip(uris, other_uris, strict=True)):
        return True
    files = first.fingerprints.get(TRAIN_SET) or uris
    return files == (other.fingerprints.get(TRAIN_SET) or other_uris)
