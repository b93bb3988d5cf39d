"""Computing a report's statistics from labels and margins, as docs/reference/metrics.md describes.

Memory does not grow with the rows, because they are kept on disk and read in blocks. Beyond the
caller's chunks, `compute` needs `MEMORY_BYTES`. The one exception is a ranking query, whose rows
are in memory together, at about 200 bytes each.

Scratch space does grow: by about 100 bytes for each row, 16 more for each of a row's margins, and
12 for each column to slice by.
"""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from boostyard.params import BINARY_OBJECTIVES
from boostyard.reports import Difference, Estimate, Slice, Statistics
from boostyard_workers.data.rows import Array
from boostyard_workers.engine.evaluation import classification, intervals, ranking
from boostyard_workers.engine.evaluation.inputs import Chunk, ScoredModel, Task
from boostyard_workers.engine.evaluation.regression import Regression
from boostyard_workers.engine.evaluation.slices import SliceColumn
from boostyard_workers.engine.evaluation.spill import Scratch, Table
from boostyard_workers.engine.evaluation.survival import Survival

MEMORY_BYTES = 256 << 20
SETTINGS_OF_METRICS = {
    "quantile": "quantile_alpha",
    "expectile": "expectile_alpha",
    "mphe": "huber_slope",
}
"""The metrics that mean the same for two models only if the models agree on a parameter."""


class Scores(Protocol):
    """One model's metrics on some rows."""

    measures: dict[str, intervals.Measure]
    main_metric: str
    notes: list[str]

    def details(self) -> dict[str, Any]:
        """Return the report's curves and tables, by their fields in `Statistics`."""


def compute(
    task: Task, chunks: Iterable[Chunk], scratch: Path, seed: int, on_progress: Callable[[], None]
) -> Statistics:
    """Read `chunks` once, and return their statistics. `on_progress` is called twice a second.

    The result depends on the rows and the seed, and not on how the rows are cut into chunks.
    """
    scratch.mkdir(parents=True, exist_ok=True)
    # Freeing a large array makes glibc keep that much freed memory. Otherwise it hands each block's
    # temporary arrays back to the kernel, and mapping them again takes a third of the time.
    np.empty(30 << 20, np.uint8)
    # An undefined value is NaN until it becomes null, so dividing by zero is no fault here.
    with tempfile.TemporaryDirectory(dir=scratch) as folder, np.errstate(all="ignore"):
        files = Scratch(Path(folder), on_progress)
        columns = {name: SliceColumn(name, files, seed) for name in task.slices}
        table, notes = _collect(task, chunks, files, columns)
        if not table.rows:
            return Statistics(
                rows=0, main_metric="", metrics={}, notes=[*notes, "No row was scored."]
            )
        scores = _score(task, task.model, table, seed)
        fields = scores.details()
        notes += scores.notes
        if task.other:
            fields["comparison"] = _compare(task, task.other, table, scores, seed, notes)
        main_metric, metrics = scores.main_metric, _estimates(scores)
        del scores
        rows = table.view(*(name for name in table.columns if name != "other_margins"))
        slices = {}
        for name, column in columns.items():
            found = [
                Slice(
                    value=value,
                    rows=part.rows,
                    metrics=_estimates(_score(task, task.model, part, seed)),
                )
                for value, part in column.split(rows)
            ]
            slices[name] = sorted(found, key=lambda found: _merit(found.metrics[main_metric]))
            notes += column.notes
        return Statistics(
            rows=table.rows,
            main_metric=main_metric,
            metrics=metrics,
            slices=slices,
            notes=notes,
            **fields,
        )


def _collect(
    task: Task, chunks: Iterable[Chunk], files: Scratch, columns: dict[str, SliceColumn]
) -> tuple[Table, list[str]]:
    """Store the chunks' rows in a table and in `columns`. Return the table, and any notes."""
    table, unscored = Table(files), 0
    for chunk in chunks:
        files.report_progress()
        if not len(chunk.margins):
            continue
        arrays, slices = _arrays(task, chunk), dict(chunk.slices)
        margins = [arrays[name] for name in ("margins", "other_margins") if name in arrays]
        if any(np.isnan(values).any() for values in margins):
            kept = ~np.isnan(np.hstack(margins)).any(axis=1)
            unscored += len(kept) - int(kept.sum())
            arrays = {name: values[kept] for name, values in arrays.items()}
            slices = {name: values.filter(pa.array(kept)) for name, values in slices.items()}
        table.append(**arrays)
        for name, column in columns.items():
            column.add(slices[name])
    note = f"{unscored:,} of the rows are left out, because a model's prediction for them is NaN."
    return table, [note] if unscored else []


def _arrays(task: Task, chunk: Chunk) -> dict[str, Array]:
    """Return a chunk's columns, with the names and types that the metrics read."""
    roles = {name: np.asarray(values, np.float32) for name, values in chunk.roles.items()}
    arrays = {"margins": np.asarray(chunk.margins, np.float32)}
    if task.other:
        arrays["other_margins"] = np.asarray(chunk.other_margins, np.float32)
    if "weight" in roles:
        arrays["weight"] = roles["weight"][:, 0]
    if task.kind == "ranking":
        arrays["query"] = ranking.query_numbers(chunk.query_ids)
    if "label_lower_bound" in roles:
        lower, upper = (roles[f"label_{side}_bound"][:, 0] for side in ("lower", "upper"))
        return arrays | {"lower": lower, "upper": upper}
    label = roles["label"]
    if task.kind == "survival":
        # A Cox label is the time of an event, or minus the time at which the row was censored.
        time = label[:, 0]
        return arrays | {"lower": np.abs(time), "upper": np.where(time > 0, time, np.inf)}
    if task.kind in ("binary", "multiclass") and label.shape[1] == 1:
        label = label[:, 0].astype(np.int32)
    return arrays | {"label": label}


def _score(task: Task, model: ScoredModel, table: Table, seed: int) -> Scores:
    if task.kind == "survival":
        return Survival(table, model, seed)
    if task.kind == "ranking":
        # Both models are scored with the first one's gain, so that their ndcg can be compared.
        gain = str(task.model.params.get("ndcg_exp_gain", "1"))
        return ranking.Ranking(table, has_exponential_gain=gain.lower() not in ("0", "false"))
    is_classifier = task.kind != "regression"
    if table.columns["label"].width > 1:
        if is_classifier or task.model.params.get("objective") in BINARY_OBJECTIVES:
            return classification.Multilabel(table, model)
    elif task.kind == "binary":
        return classification.Binary(table, model, task.classes or [0, 1])
    elif task.kind == "multiclass":
        classes = task.classes or list(range(table.columns["margins"].width))
        return classification.Multiclass(table, model, classes)
    return Regression(table, model)


def _estimates(scores: Scores) -> dict[str, Estimate]:
    return {name: measure.estimate() for name, measure in scores.measures.items()}


def _merit(estimate: Estimate) -> float:
    """Return a key that sorts the worst score first, and an undefined score last."""
    if estimate.value is None:
        return np.inf
    return estimate.value if estimate.higher_is_better else -estimate.value


def _compare(
    task: Task, other: ScoredModel, table: Table, scores: Scores, seed: int, notes: list[str]
) -> dict[str, Difference]:
    """Return the difference in each metric that both models have, and note those they lack."""
    theirs = scores
    pairs = table.blocks("margins", "other_margins")
    if other != task.model or not all(np.array_equal(left, right) for left, right in pairs):
        rows = table.view(*table.columns, margins=table.columns["other_margins"])
        theirs = _score(task, other, rows, seed)
    comparison, missing = {}, []
    for name, measure in scores.measures.items():
        setting = SETTINGS_OF_METRICS.get(name, "")
        if not measure.influence:
            continue
        if name in theirs.measures and task.model.params.get(setting) == other.params.get(setting):
            comparison[name] = intervals.difference(measure, theirs.measures[name])
        else:
            missing.append(name)
    if missing:
        notes.append(
            f"The comparison leaves out {', '.join(missing)}, because the other model has a "
            "different objective."
        )
    return comparison
