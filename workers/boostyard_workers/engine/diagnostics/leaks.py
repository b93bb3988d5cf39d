"""Finding the features that alone predict the label almost perfectly.

The rows are sorted by a feature, and each row's label is predicted to be that of the next row. No
row helps to predict itself, so an id scores 0. Numbers, categories and missing values need no bins
or fitting, because equal values sort together, and so do missing ones.
"""

import numpy as np

from boostyard_workers.data.plan import Schema
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.data.splits.row_hashes import hash_numbers
from boostyard_workers.engine.diagnostics import samples

CLASS_LEAK, NUMBER_LEAK = 0.88, 0.97
"""The share of a label's variation that a feature must explain to be reported."""
CLASS_MARGIN = 0.8
"""`CLASS_LEAK` is raised by this over the root of the row count, as few rows separate by luck."""
ROWS = 4096
MIN_ROWS = 40
MIN_MINORITY_ROWS = 10
"""How many rows must differ from the commonest label for a score to mean anything."""
SCREEN_ROWS, SCREEN_SCORE, SCREEN_FEATURES = 256, 0.6, 50
"""Every feature is first scored on a few rows, and only the best are then scored on `ROWS`."""
MAX_FEATURES = 20_000
CHUNK_CELLS = 1 << 20
MAX_LABELS = 10


def find(sample: Rows, schema: Schema) -> list[int]:
    """Return the indices of the features that seem to leak a label, the strongest first."""
    shuffled = samples.shuffled_rows(sample)
    if "weight" in sample.roles:
        shuffled = shuffled[sample.roles["weight"][shuffled, 0] > 0]
    if len(shuffled) < MIN_ROWS:
        return []
    is_category = np.array([bool(each.categories) for each in schema.column_of_each_feature()])
    labels = sample.roles["label" if "label" in sample.roles else "label_lower_bound"]
    found: dict[int, float] = {}
    for label in labels.T[:MAX_LABELS]:
        has_classes = bool(schema.classes) or len(np.unique(label)) == 2
        scores = best_scores(sample, shuffled, label, has_classes, is_category)
        bound = min(0.99, CLASS_LEAK + CLASS_MARGIN / len(shuffled) ** 0.5)
        bound = bound if has_classes else NUMBER_LEAK
        found |= {feature: score for feature, score in scores.items() if score >= bound}
    return sorted(found, key=lambda feature: -found[feature])


def best_scores(
    sample: Rows, shuffled: Array, label: Array, has_classes: bool, is_category: Array
) -> dict[int, float]:
    """Return the share of the variation in `label` that each of the best features explains."""

    def take(count: int) -> tuple[Rows, Array]:
        numbers = _balanced(shuffled, label, count) if has_classes else shuffled[:count]
        return sample[numbers], label[numbers]

    def score(rows: Rows, targets: Array, features: Array) -> Array:
        chunks = np.array_split(features, 1 + len(features) * len(rows) // CHUNK_CELLS)
        targets = targets if has_classes else _ranks(targets)
        return np.concatenate(
            [
                _explained(_sort_keys(rows, chunk, is_category), targets, has_classes)
                for chunk in chunks
            ]
        )

    rows, targets = take(ROWS)
    if not _varies(targets):
        return {}
    features = samples.fullest_features(rows, MAX_FEATURES)
    few_rows, few_targets = take(SCREEN_ROWS)
    if _varies(few_targets):
        screened = score(few_rows, few_targets, features)
        best = np.argsort(-screened, kind="stable")[:SCREEN_FEATURES]
        features = features[best[screened[best] >= SCREEN_SCORE]]
    return dict(zip(features.tolist(), score(rows, targets, features).tolist(), strict=True))


def _varies(label: Array) -> bool:
    commonest = np.unique(label, return_counts=True)[1].max()
    return bool(len(label) - commonest >= MIN_MINORITY_ROWS)


def _balanced(shuffled: Array, label: Array, count: int) -> Array:
    """Return about `count` of the rows `shuffled`, with no class that outnumbers all the others.

    Otherwise a rare class might have no rows at all, and its few errors would decide the score.
    """
    _, classes, sizes = np.unique(label[shuffled], return_inverse=True, return_counts=True)
    second_largest = np.sort(sizes)[-2:][0]
    cap = max(MIN_MINORITY_ROWS, min(count // len(sizes), max(second_largest, SCREEN_ROWS // 2)))
    # A stable sort of small integers is a radix sort, which is quick on the largest sample.
    by_class = np.argsort(classes.astype(np.min_scalar_type(len(sizes))), kind="stable")
    place_in_class = np.arange(len(shuffled)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    chosen = shuffled[by_class[place_in_class < cap]]
    # Rows with equal values keep this order, so it must not depend on the class.
    mixed: Array = chosen[np.argsort(hash_numbers(chosen, 1))][:ROWS]
    return mixed


def _ranks(label: Array) -> Array:
    """Return the mean rank of each value, so that a few huge labels do not decide the score."""
    _, inverse, counts = np.unique(label, return_inverse=True, return_counts=True)
    ranks: Array = (np.cumsum(counts) - counts / 2)[inverse]
    return ranks


def _sort_keys(rows: Rows, features: Array, is_category: Array) -> Array:
    """Return what to sort the rows by, for each of `features`. Missing values come last."""
    keys = samples.by_feature(rows, features)
    # Codes follow the categories' names, whose order the model cannot use, so they are scrambled.
    codes = np.nan_to_num(keys[is_category[features]], nan=-1).astype(np.int64)
    keys[is_category[features]] = hash_numbers(codes, 0) >> np.uint64(40)
    keys[np.isnan(keys)] = np.inf
    return keys


def _explained(keys: Array, targets: Array, has_classes: bool) -> Array:
    """Return, for each row of `keys`, 1 minus the ratio of two mean errors.

    One is the error between neighbours in the order of those keys, and the other is that between
    random pairs. For a number, this estimates the R² of the best model of that feature alone.
    """
    order = np.argsort(keys, axis=1, kind="stable")
    keys, steps = np.take_along_axis(keys, order, axis=1), np.diff(targets[order], axis=1)
    # Where one run of equal values ends and another begins, both rows have better neighbours.
    is_tied = np.pad(keys[:, 1:] == keys[:, :-1], [(0, 0), (1, 1)])
    is_counted = is_tied[:, 1:-1] | ~(is_tied[:, :-2] & is_tied[:, 2:])
    if has_classes:
        shares = np.unique(targets, return_counts=True)[1] / len(targets)
        errors, by_chance = steps != 0, 1 - (shares**2).sum()
    else:
        errors, by_chance = steps**2, 2 * targets.var()
    explained: Array = 1 - (errors * is_counted).sum(axis=1) / is_counted.sum(axis=1) / by_chance
    return explained
