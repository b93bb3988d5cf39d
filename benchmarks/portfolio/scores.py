"""Scores parameter sets on a table, alone and averaged."""

from collections.abc import Iterable
from functools import cache, cached_property

import numpy as np
from scipy.special import logsumexp
from scipy.stats import rankdata

from benchmarks.portfolio.candidates import Params
from benchmarks.portfolio.fits import Arrays, cross_validate, fold_numbers, refit
from benchmarks.portfolio.tables import BINARY, MULTICLASS, Table

# A refit sees more rows than a fold's fit did, so it can use more rounds.
REFIT_ROUNDS_FACTOR = 1.1


def loss(task: str, labels: np.ndarray, margins: np.ndarray) -> float:
    """Return logloss for classes, and RMSE for regression."""
    if task == BINARY:
        return float(np.mean(np.logaddexp(0, margins) - labels * margins))
    if task == MULTICLASS:
        of_true_class = margins[np.arange(len(labels)), labels.astype(int)]
        return float(np.mean(logsumexp(margins, axis=1) - of_true_class))
    return float(np.sqrt(np.mean((labels - margins) ** 2)))


def error(task: str, labels: np.ndarray, margins: np.ndarray) -> float:
    """Return 1 - AUC for two classes, and the loss otherwise."""
    if task != BINARY:
        return loss(task, labels, margins)
    positives, negatives = int((labels == 1).sum()), int((labels == 0).sum())
    ordered_pairs = rankdata(margins)[labels == 1].sum() - positives * (positives + 1) / 2
    return float(1 - ordered_pairs / (positives * negatives))


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


class Trial:
    """One parameter set, cross-validated on one table."""

    def __init__(self, table: Table, params: Params, folds: int, patience: int, max_rounds: int):
        self.table, self.params = table, params
        fits = cross_validate(table, params, folds, patience, max_rounds)
        self.out_of_fold, self.best_rounds = fits["out_of_fold"], fits["rounds"]
        self.seconds = float(fits["seconds"])
        self.labels = table.labels[table.train_rows][fold_numbers(table, folds) < folds]
        self.loss = loss(table.task, self.labels, self.out_of_fold)
        self.error = error(table.task, self.labels, self.out_of_fold)
        self.refit_rounds = round(REFIT_ROUNDS_FACTOR * self.best_rounds.mean())

    @cached_property
    def refitted(self) -> Arrays:
        return refit(self.table, self.params, self.refit_rounds)


def top(trials: Iterable[Trial], count: int, tolerance: float = np.inf) -> list[Trial]:
    """Return the best `count` trials, less those over `tolerance` above the lowest loss."""
    ranked = sorted(trials, key=lambda trial: trial.loss)[:count]
    return [trial for trial in ranked if trial.loss <= ranked[0].loss * (1 + tolerance)]


def test_error(table: Table, margins: np.ndarray) -> float:
    return error(table.task, table.labels[table.test_rows], margins)


@cache
def default_error(table: Table) -> float:
    return test_error(table, refit(table, {}, 100)["test"])


def relative_error(trials: list[Trial]) -> float:
    """Return the test error of the refits' mean margin, over that of XGBoost's defaults."""
    table = trials[0].table
    margins = np.mean([trial.refitted["test"] for trial in trials], axis=0)
    return test_error(table, margins) / default_error(table)
