"""Measures how often the 95% intervals of an evaluation report hold the true value.

Each scenario draws many samples from one seeded population, with the margins of two models. The
truth is the metric on a far larger draw, and the tests check such values against scikit-learn and
XGBoost. The tables give the percentage of samples whose interval held the truth.
"""

import argparse
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import special

from boostyard_workers.engine.evaluation.inputs import Chunk, ScoredModel, Task
from boostyard_workers.engine.evaluation.statistics import compute

TRUTH_SIZE = 500_000
ROWS_PER_QUERY = 12
CLASS_INTERCEPTS = np.array([1.0, 0.5, 0.0, -2.0])
"""The last class has about 4% of the rows."""


def noisy(random, signal):
    """Return the margins of a good model, and those of a worse one."""
    return [signal + random.normal(0, noise, signal.shape) for noise in (0.3, 0.6)]


def binary(intercept, random, size):
    signal = random.normal(intercept, 1.8, size)
    return {"label": random.random(size) < special.expit(signal)}, noisy(random, signal)


def multiclass(random, size):
    signal = random.normal(CLASS_INTERCEPTS, 1.5, (size, len(CLASS_INTERCEPTS)))
    label = (signal + random.gumbel(size=signal.shape)).argmax(axis=1)
    return {"label": label}, noisy(random, signal)


def regression(is_skewed, random, size):
    signal = random.normal(20, 2, size)
    errors = random.exponential(size=size) - 1 if is_skewed else random.normal(size=size)
    return {"label": signal + errors}, noisy(random, signal)


def counts(random, size):
    signal = random.normal(0.5, 0.6, size)
    return {"label": random.poisson(np.exp(signal))}, noisy(random, signal)


def ranking(random, size):
    signal = random.normal(size=size * ROWS_PER_QUERY)
    label = np.digitize(signal + random.normal(size=len(signal)), [0.7, 1.8])
    return {"label": label}, noisy(random, signal)


def survival(random, size):
    signal = random.normal(size=size)
    time, censored_at = np.exp(signal + random.normal(size=size)), random.exponential(3, size)
    roles = {
        "label_lower_bound": np.minimum(time, censored_at),
        "label_upper_bound": np.where(time <= censored_at, time, np.inf),
    }
    return roles, noisy(random, signal)


def objective(name, **params):
    return {"objective": name, **params}


SCENARIOS = {
    "two classes": ("binary", objective("binary:logistic"), partial(binary, -0.5)),
    "a class of 5%": ("binary", objective("binary:logistic"), partial(binary, -4.2)),
    "four classes": ("multiclass", objective("multi:softprob"), multiclass),
    "normal errors": ("regression", objective("reg:squarederror"), partial(regression, False)),
    "skewed errors": ("regression", objective("reg:squarederror"), partial(regression, True)),
    "counts": ("regression", objective("count:poisson"), counts),
    "a quantile": (
        "regression",
        objective("reg:quantileerror", quantile_alpha="0.5"),
        partial(regression, True),
    ),
    "ranking": ("ranking", objective("rank:ndcg"), ranking),
    "survival": ("survival", objective("survival:aft"), survival),
}
"""Each scenario's kind of task, its parameters, and a function that draws labels and margins."""


def evaluate(scenario, random, size, is_weighted):
    """Draw `size` rows, or queries for ranking, and return their statistics."""
    kind, params, draw = SCENARIOS[scenario]
    roles, margins = draw(random, size)
    repeats = ROWS_PER_QUERY if kind == "ranking" else 1
    if is_weighted:
        roles["weight"] = np.repeat(random.gamma(2, size=size), repeats)
    roles = {name: values.reshape(size * repeats, -1) for name, values in roles.items()}
    margins = [values.reshape(size * repeats, -1) for values in margins]
    chunk = Chunk(roles, *margins, pa.chunked_array([np.repeat(np.arange(size), repeats)]))
    task = Task(kind, None, ScoredModel(params), ScoredModel(params))
    with tempfile.TemporaryDirectory() as folder:
        return compute(task, [chunk], Path(folder), 0, lambda: None)


def intervals(statistics):
    """Return the value and bounds of each metric and difference, by name and then by type."""
    metrics, differences = statistics.metrics.items(), statistics.comparison.items()
    return {(name, "metric"): (e.value, e.low, e.high) for name, e in metrics} | {
        (name, "difference"): (e.difference, e.low, e.high) for name, e in differences
    }


def truth_of(scenario, size=TRUTH_SIZE):
    """Weights are drawn apart from everything else, so they do not change the truth."""
    size //= 4 if scenario == "ranking" else 1
    found = intervals(evaluate(scenario, np.random.default_rng(0), size, False))
    return {key: value for key, (value, _, _) in found.items() if value is not None}


def coverage(scenario, truth, size, is_weighted, samples):
    """Return the share of the intervals that hold the truth, for each key of `truth`."""
    random, held, given = np.random.default_rng([1, size, is_weighted]), Counter(), Counter()
    for _ in range(samples):
        found = intervals(evaluate(scenario, random, size, is_weighted))
        for key, value in truth.items():
            _, low, high = found[key]
            if low is not None:
                given[key] += 1
                held[key] += low <= value <= high
    return {key: held[key] / given[key] for key in given}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--sizes", type=int, nargs="+", default=[300, 3000])
    arguments = parser.parse_args()
    cases = [(size, is_weighted) for size in arguments.sizes for is_weighted in (False, True)]
    titles = [f"{size:,}{', weighted' * is_weighted}" for size, is_weighted in cases]
    print("Each cell has the coverage of the metric, and then that of the paired difference.\n")
    print("| Data | Metric |", " | ".join(titles), "|")
    print("|---" * (len(cases) + 2) + "|")
    for scenario in arguments.scenarios:
        truth = truth_of(scenario)
        results = [coverage(scenario, truth, *case, arguments.samples) for case in cases]
        for name in dict.fromkeys(name for name, _ in truth):
            cells = [
                " / ".join(f"{100 * share:.1f}" for key, share in result.items() if key[0] == name)
                for result in results
            ]
            print(f"| {scenario} | `{name}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
