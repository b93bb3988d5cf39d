"""Repeats the fits of a finished sweep in a plain `xgboost.train` loop, and times them.

The loop reads the table once, trains on two threads, and builds each fold's matrices only once. Its
folds have the sweep's sizes but other rows, so early stopping would end them in other rounds. So
each fit watches its metric as the sweep's job did, but trains for exactly as many rounds.
"""

import functools
import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xgboost

from boostyard import TrainSpec
from boostyard.specs import HOLDOUT_SET, TRAIN_SET

THREADS = 2


@dataclass(frozen=True)
class Fit:
    """One child job of a sweep: a trial's fold, or a refit."""

    spec: TrainSpec
    rounds: int
    """The rounds that were trained, including those that early stopping then cut off."""
    rows: dict[str, int]
    classes: int


def fits_of(client, sweep):
    return [
        Fit(
            TrainSpec.model_validate(job.spec),
            client.metrics(job.id).rounds[-1],
            job.result.rows,
            len(job.result.classes or []),
        )
        for job in client.jobs(parent_id=sweep.id)
    ]


def time_fits(uri, label, fits):
    """Return the seconds that it takes to read the Parquet file at `uri` and train `fits` on it."""
    started = time.perf_counter()
    features = pd.read_parquet(uri)
    labels = features.pop(label)
    labels = pd.factorize(labels, sort=True)[0] if fits[0].classes else labels.to_numpy()
    texts = features.select_dtypes(exclude=["number", "bool"]).columns
    features = features.astype(dict.fromkeys(texts, "category"))
    shuffled = np.random.default_rng(0).permutation(len(labels))

    @functools.cache
    def matrices(fold, train_rows, held_rows, max_bin):
        order = np.roll(shuffled, -fold * held_rows)
        parts = {TRAIN_SET: order[held_rows:][:train_rows], HOLDOUT_SET: order[:held_rows]}
        train, held = ((features.iloc[rows], labels[rows]) for rows in parts.values())
        options = {"enable_categorical": True, "nthread": THREADS}
        return {
            TRAIN_SET: xgboost.QuantileDMatrix(*train, max_bin=max_bin, **options),
            HOLDOUT_SET: xgboost.DMatrix(*held, **options) if held_rows else None,
        }

    for fit in fits:
        spec = fit.spec
        params = {"nthread": THREADS, "max_bin": 256} | _objective(fit.classes) | spec.params
        fold = spec.data.fold.number - 1 if spec.data.fold else 0
        sets = matrices(fold, fit.rows[TRAIN_SET], fit.rows.get(HOLDOUT_SET, 0), params["max_bin"])
        xgboost.train(
            params,
            sets[TRAIN_SET],
            fit.rounds,
            evals=[(sets[name], name) for name in spec.scored_sets()],
            early_stopping_rounds=fit.rounds if spec.early_stopping else None,
            verbose_eval=False,
        )
    return time.perf_counter() - started


def _objective(classes):
    if classes > 2:
        return {"objective": "multi:softprob", "num_class": classes}
    return {"objective": "binary:logistic" if classes else "reg:squarederror"}
