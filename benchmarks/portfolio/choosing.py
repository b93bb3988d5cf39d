"""Orders the candidates, and compares the rules for averaging them, on the choosing tables."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.portfolio.candidates import CANDIDATES
from benchmarks.portfolio.fits import fold_numbers
from benchmarks.portfolio.scores import Trial, geometric_mean, loss, relative_error, top
from benchmarks.portfolio.tables import CHOOSING
from boostyard_app.tuning.steps import AVERAGING_TOLERANCE

PORTFOLIO = ["leaves8", "A", "depth2", "depth7_small_groups", "depth10", "depth5_fine", "stumps"]
"""The candidates that the presets try, in their order."""

FOLDS, PATIENCE, MAX_ROUNDS = 3, 25, 1000
TrialsByName = dict[str, Trial]
Rule = Callable[[list[Trial]], list[Trial]]


def greedy_ensemble(trials: list[Trial], size: int = 6) -> list[Trial]:
    """Keep adding the trial that most lowers the out-of-fold loss. A trial may be added again."""
    chosen: list[Trial] = []

    def loss_with(trial: Trial) -> float:
        margins = np.mean([member.out_of_fold for member in (*chosen, trial)], axis=0)
        return loss(trial.table.task, trial.labels, margins)

    for _ in range(size):
        chosen.append(min(trials, key=loss_with))
    return chosen


def race(trials: list[Trial]) -> list[Trial]:
    """Drop the worse half of the trials after the first fold."""
    table = trials[0].table
    first = fold_numbers(table, FOLDS) == 0
    ranked = sorted(trials, key=lambda t: loss(table.task, t.labels[first], t.out_of_fold[first]))
    return top(ranked[: (len(ranked) + 1) // 2], 3, AVERAGING_TOLERANCE)


CHOSEN_RULE: Rule = partial(top, count=3, tolerance=AVERAGING_TOLERANCE)
RULES: dict[str, Rule] = {
    **{f"top {count}": partial(top, count=count) for count in (1, 2, 3, 4)},
    "top 2 within tolerance": partial(top, count=2, tolerance=AVERAGING_TOLERANCE),
    "top 3 within tolerance": CHOSEN_RULE,
    "top 3, by AUC for two classes": lambda trials: sorted(trials, key=lambda t: t.error)[:3],
    "race, then top 3 within tolerance": race,
    "greedy ensemble": greedy_ensemble,
}


def score(tables: list[TrialsByName], names: list[str], rule: Rule = CHOSEN_RULE) -> float:
    return geometric_mean(relative_error(rule([trials[n] for n in names])) for trials in tables)


def greedy_order(tables: list[TrialsByName], length: int) -> list[str]:
    """Keep adding the candidate that most lowers the score, so that every prefix is good."""
    order: list[str] = []
    for _ in range(length):
        others = [name for name in CANDIDATES if name not in order]
        order.append(min(others, key=lambda name: score(tables, [*order, name])))
    return order


def print_prefixes(title: str, tables: list[TrialsByName], order: list[str]) -> None:
    print(f"\n{title}, with the score of each prefix")
    for length, name in enumerate(order, 1):
        print(f"{name:36}{score(tables, order[:length]):.3f}")


def report() -> None:
    tables = [
        {name: Trial(table, p, FOLDS, PATIENCE, MAX_ROUNDS) for name, p in CANDIDATES.items()}
        for table in (source.load() for source in CHOOSING)
    ]
    print("Each candidate alone: score, and mean CPU seconds of its folds")
    for name in CANDIDATES:
        seconds = np.mean([trials[name].seconds for trials in tables])
        print(f"{name:36}{score(tables, [name]):.3f}{seconds:6.1f}")
    print_prefixes("The greedy order", tables, greedy_order(tables, len(PORTFOLIO)))
    print_prefixes("The portfolio", tables, PORTFOLIO)
    print("\nRules for choosing what to average, on the portfolio")
    for title, rule in RULES.items():
        print(f"{title:36}{score(tables, PORTFOLIO, rule):.3f}")
