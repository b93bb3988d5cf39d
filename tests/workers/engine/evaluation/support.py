"""Calling `compute` on arrays, and scoring the same arrays with XGBoost."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from boostyard_workers.engine.evaluation.inputs import Chunk, ScoredModel, Task
from boostyard_workers.engine.evaluation.statistics import compute
from boostyard_workers.engine.metrics.scoring import evaluate_margins, labels_only_matrix


def matrix(values):
    values = np.asarray(values, np.float32)
    return values[:, None] if values.ndim == 1 else values


def roles_of(label, weight):
    """`label` is an array, or a tuple of lower and upper bounds."""
    roles = {"label": label}
    if isinstance(label, tuple):
        roles = {"label_lower_bound": label[0], "label_upper_bound": label[1]}
    if weight is not None:
        roles["weight"] = weight
    return {name: matrix(values) for name, values in roles.items()}


def report(
    kind,
    params,
    label,
    margins,
    weight=None,
    *,
    other=None,
    other_params=None,
    threshold=None,
    queries=None,
    slices=None,
    chunk_rows=10**9,
    seed=0,
):
    params = {"objective": params} if isinstance(params, str) else params
    roles, margins, slices = roles_of(label, weight), matrix(margins), slices or {}
    classes = {"binary": ["no", "yes"], "multiclass": list(range(margins.shape[1]))}.get(kind)
    other_model = None if other is None else ScoredModel(other_params or params, threshold)
    task = Task(kind, classes, ScoredModel(params, threshold), other_model, list(slices))
    chunks = (
        Chunk(
            {name: values[rows] for name, values in roles.items()},
            margins[rows],
            None if other is None else matrix(other)[rows],
            None if queries is None else pa.chunked_array([queries[rows]]),
            {name: pa.chunked_array([values[rows]]) for name, values in slices.items()},
        )
        for rows in (slice(at, at + chunk_rows) for at in range(0, len(margins), chunk_rows))
    )
    with tempfile.TemporaryDirectory() as folder:
        result = compute(task, chunks, Path(folder), seed, lambda: None)
        assert not list(Path(folder).iterdir())
    return result


def values_of(metrics):
    return {name: estimate.value for name, estimate in metrics.items()}


def by_xgboost(params, names, label, margins, weight=None, query_sizes=None):
    params = {"objective": params} if isinstance(params, str) else params
    labels = labels_only_matrix(roles_of(label, weight), query_sizes)
    return evaluate_margins(labels, matrix(margins), {**params, "eval_metric": names})
