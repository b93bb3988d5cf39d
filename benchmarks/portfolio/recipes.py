"""The recipes that the study recommends for the presets `fast` and `best`."""

from dataclasses import dataclass

from benchmarks.portfolio.candidates import CANDIDATES, Params
from benchmarks.portfolio.scores import Trial, geometric_mean, relative_error, top
from benchmarks.portfolio.tables import Table

PORTFOLIO = [
    "leaves8",  # The best single set: small trees, and one category at a time.
    "A",  # Interactions, and columns whose many categories matter.
    "depth2",  # Small or noisy tables.
    "depth7_small_groups",  # Noisy columns with many categories.
    "depth10",  # Deep interactions.
    "depth5_fine",  # Precise numbers, such as coordinates.
    "stumps",  # Effects that only add up.
]

# The final model averages at most this many refits, whose loss is within TOLERANCE of the lowest.
AVERAGED, TOLERANCE = 3, 0.04
MAX_ETA = 0.3


@dataclass(frozen=True)
class Recipe:
    """How a preset runs its parameter sets.

    Above `large_rows` rows, the learning rate rises with the square root of the row count, to bound
    the cost. `folds` maps a least row count to a number of folds. One fold is a 20% hold-out.
    """

    sets: list[str]
    eta_factor: float
    large_rows: int
    patience: int
    max_rounds: int
    folds: dict[int, int]

    def params(self, name: str, rows: int) -> Params:
        eta = CANDIDATES[name]["eta"] * self.eta_factor * max(1, rows / self.large_rows) ** 0.5
        return {**CANDIDATES[name], "eta": min(eta, MAX_ETA)}

    def trials(self, table: Table) -> list[Trial]:
        rows = len(table.train_rows)
        folds = self.folds[max(least for least in self.folds if least <= rows)]
        return [
            Trial(table, self.params(name, rows), folds, self.patience, self.max_rounds)
            for name in self.sets
        ]


# From 40,000 rows on, both recipes have the same learning rates.
FAST = Recipe(
    PORTFOLIO[:3],
    eta_factor=1,
    large_rows=40_000,
    patience=25,
    max_rounds=1000,
    folds={0: 3, 10_000: 1},
)
BEST = Recipe(
    PORTFOLIO,
    eta_factor=0.5,
    large_rows=10_000,
    patience=50,
    max_rounds=2000,
    folds={0: 5, 5000: 3, 100_000: 1},
)


def report(title: str, recipe: Recipe, tables: list[Table]) -> None:
    print(f"\n{title}: error over that of the defaults, and CPU seconds of the fits")
    errors = []
    for table in tables:
        trials = recipe.trials(table)
        averaged = top(trials, AVERAGED, TOLERANCE)
        errors.append(relative_error(averaged))
        seconds = sum(t.seconds for t in trials) + sum(t.refitted["seconds"] for t in averaged)
        names = ", ".join(recipe.sets[trials.index(trial)] for trial in averaged)
        print(f"{table.name:24}{errors[-1]:.3f}{seconds:7.1f}  {names}", flush=True)
    print(f"Score {geometric_mean(errors):.3f}, worst table {max(errors):.3f}")
