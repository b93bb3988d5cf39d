"""Warning that a model has seen the rows that it is evaluated on, so that its scores flatter it."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from boostyard.specs import HOLDOUT_SET, TRAIN_SET, DataSpec, SourceSpec
from boostyard.spelling import counted
from boostyard_app.common.messages import Training
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.plan import SourceFile
from boostyard_workers.kinds.evaluate.opening import Opened, data_of

SPLIT_FIELDS = {
    *("validation_fraction", "validation_from", "validation_by", "fold", "time", "seed"),
    *("label", "positive_class", "qid"),
}
"""The fields of `DataSpec` that decide which rows of the training files are held out."""
CHOICES = {"rounds": "stopping round"}


def warn_of_seen_rows(opened: Opened, trainings: Mapping[str, Training], warn: Warn) -> None:
    """Warn of each model that was trained on the rows, or had something chosen on them."""
    first = trainings.get("model")
    held_out = first.held_out if first else None
    is_split = bool(first and held_out and held_out not in data_of(first).evals)
    total = sum(table.rows for table in opened.tables)
    for field, training in trainings.items():
        data = data_of(training)
        seen = {
            name: _rows_read(opened, training, name, each) for name, each in data.sources().items()
        }
        if first and held_out and field == "model":
            seen[held_out] = total
        if first and is_split and _holds_out_the_same(first, training):
            seen |= {HOLDOUT_SET: total, TRAIN_SET: 0}
        elif first and is_split and _was_trained_earlier(training, first):
            seen[TRAIN_SET] = 0
        if seen[TRAIN_SET]:
            warn("eval_in_train", _trained_on(field, training, data, seen[TRAIN_SET], total))
        for name, choices in training.chosen_on.items():
            if seen.get(name):
                chosen = " and ".join(CHOICES.get(choice, choice) for choice in choices)
                warn(
                    "optimistic_score",
                    f"These rows, the set {name!r} of {training.job_id}, chose the {chosen} of "
                    f"{field}, so its scores are a little better than new data's would be. For "
                    "unbiased scores, give data.input, with rows that played no part in training.",
                )


def _trained_on(field: str, training: Training, data: DataSpec, rows: int, total: int) -> str:
    extent = "all but the held-out ones" if data.holds_out else "them"
    advice = "Give data.input, with rows that it was not trained on."
    if field == "model" and data.holds_out:
        advice = "To evaluate on the held-out rows alone, leave out data."
    return (
        f"{counted(rows, 'row')} of {total:,} came from data.train of {training.job_id}, so "
        f"{field} was trained on {extent}. Its scores are better than new data's would be. {advice}"
    )


def _rows_read(opened: Opened, training: Training, name: str, sources: Sequence[SourceSpec]) -> int:
    """Return how many of the opened rows the train job evidently read as its set `name`."""
    filters = [source.where for source in opened.data.sources()[TRAIN_SET]]
    versions = {source.version for source in opened.provenance.sources["input"]}
    # Another filter may well choose other rows, as may any filter on another version of a table.
    sources = [
        source
        for source in sources
        if all(where == source.where for where in filters)
        or (not source.where and (source.version is None or versions == {source.version}))
    ]
    if sources and training.fingerprints.get(name) == opened.provenance.fingerprints["input"]:
        return sum(table.rows for table in opened.tables)
    return sum(table.rows for table in opened.tables if _was_read(table.file, training, sources))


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


def _holds_out_the_same(first: Training, other: Training) -> bool:
    """Return whether two jobs split the same rows in the same way."""

    def split(training: Training) -> object:
        data = data_of(training)
        filters = [source.where for source in data.sources()[TRAIN_SET]]
        files = training.fingerprints.get(TRAIN_SET) or data.uris()[TRAIN_SET]
        return files, filters, data.model_dump(include=SPLIT_FIELDS)

    return split(first) == split(other)


def _was_trained_earlier(other: Training, first: Training) -> bool:
    """Return whether all of one job's training rows precede the rows that `first` held out."""
    trained, held_out = other.periods.get(TRAIN_SET), first.periods.get(HOLDOUT_SET)
    if not (trained and held_out and other.data.get("time") == first.data.get("time")):
        return False
    last, start = trained.to, held_out.from_
    if isinstance(last, str) or isinstance(start, str):
        return str(last) < str(start)
    return last < start
