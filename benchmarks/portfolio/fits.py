"""Fits one parameter set to one table, and keeps each result on disk."""

import hashlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import xgboost as xgb

from benchmarks.portfolio.candidates import Params
from benchmarks.portfolio.tables import BINARY, MULTICLASS, Table

Arrays = dict[str, np.ndarray]
CACHE = Path(os.environ.get("PORTFOLIO_CACHE_DIR", ".portfolio_cache"))


def cache_path(table: Table, *settings: object) -> Path:
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
    return CACHE / table.name / f"{digest}.npz"


def cached(path: Path, compute: Callable[[], Arrays]) -> Arrays:
    """Return the arrays stored at `path`. If there are none, compute and time them."""
    if not path.exists():
        start = time.process_time()
        arrays = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.npz")
        np.savez(partial, seconds=time.process_time() - start, **arrays)
        partial.rename(path)
    with np.load(path) as stored:
        return dict(stored)


def with_objective(table: Table, params: Params) -> Params:
    objective: Params = {"objective": "reg:squarederror"}
    if table.task == BINARY:
        objective = {"objective": "binary:logistic"}
    elif table.task == MULTICLASS:
        objective = {"objective": "multi:softprob", "num_class": int(table.labels.max()) + 1}
    elif "reg_alpha" in params:
        # The gradients of squared error are in the label's unit, so `alpha` must be too.
        params = {
            **params,
            "reg_alpha": params["reg_alpha"] * table.labels[table.train_rows].std() / 2,
        }
    return {"tree_method": "hist", "nthread": 1, **objective, **params}


def matrix(table: Table, rows: np.ndarray) -> xgb.DMatrix:
    return xgb.DMatrix(
        table.features[rows],
        table.labels[rows],
        feature_types=table.feature_types,
        enable_categorical=True,
        nthread=1,
    )


def fold_numbers(table: Table, folds: int) -> np.ndarray:
    """Assign each training row to a fold. With one fold, fold 0 is a fifth of the rows."""
    return np.random.default_rng(0).permutation(len(table.train_rows)) % (folds if folds > 1 else 5)


def stop_early(
    params: Params, train: xgb.DMatrix, valid: xgb.DMatrix, patience: int, max_rounds: int
) -> tuple[xgb.Booster, int]:
    """Return a booster and its best number of rounds. `xgb.train` costs much more per round."""
    booster = xgb.Booster(params, [train, valid])
    sign = -1 if params.get("eval_metric") == "auc" else 1
    best_loss, best_rounds = np.inf, 0
    for rounds in range(1, max_rounds + 1):
        booster.update(train, rounds - 1)
        loss = sign * float(booster.eval(valid).rpartition(":")[2])
        if loss < best_loss:
            best_loss, best_rounds = loss, rounds
        elif rounds - best_rounds >= patience:
            break
    return booster, best_rounds


def cross_validate(
    table: Table, params: Params, folds: int, patience: int, max_rounds: int
) -> Arrays:
    """Return the out-of-fold margins, and each fold's test margins and best number of rounds."""

    def compute() -> Arrays:
        rows, numbers = table.train_rows, fold_numbers(table, folds)
        test = matrix(table, table.test_rows)
        full_params = with_objective(table, params)
        held_out, tested, rounds = [], [], []
        for fold in range(folds):
            train = matrix(table, rows[numbers != fold])
            valid = matrix(table, rows[numbers == fold])
            booster, best = stop_early(full_params, train, valid, patience, max_rounds)
            held_out.append(booster.predict(valid, output_margin=True, iteration_range=(0, best)))
            tested.append(booster.predict(test, output_margin=True, iteration_range=(0, best)))
            rounds.append(best)
        row_order = np.argsort(np.argsort(numbers[numbers < folds], kind="stable"))
        out_of_fold = np.concatenate(held_out)[row_order]
        return {"out_of_fold": out_of_fold, "test": np.array(tested), "rounds": np.array(rounds)}

    return cached(cache_path(table, params, folds, patience, max_rounds), compute)


def refit(table: Table, params: Params, rounds: int) -> Arrays:
    """Return the test margins of a fit on all the training rows."""

    def compute() -> Arrays:
        booster = xgb.train(with_objective(table, params), matrix(table, table.train_rows), rounds)
        return {"test": booster.predict(matrix(table, table.test_rows), output_margin=True)}

    return cached(cache_path(table, params, rounds), compute)
