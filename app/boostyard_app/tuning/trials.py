"""The trials of a preset, and rungs: the rounds at which weak trials can be pruned."""

from collections.abc import Sequence

from boostyard.specs import TuneSpec
from boostyard_app.common import recipes
from boostyard_app.common.records import TrialRecord

ASHA_FACTOR = 4
"""The reduction factor of ASHA, the asynchronous successive halving pruner.

A quarter of the trials pass each rung, and each rung is at four times the rounds of the last.
"""
MEDIAN_RUNGS = 10
"""The median pruner compares trials after every tenth of the rounds."""


class PortfolioSearch:
    """The `sweeps.Search` of a preset. It tries its recipe's parameters in order.

    It prunes nothing, because which trials a pruner ends depends on which finish first.
    """

    def __init__(
        self, spec: TuneSpec, recipe: recipes.Recipe, trials: Sequence[TrialRecord]
    ) -> None:
        self._spec, self._recipe, self._trials = spec, recipe, trials

    def ask(self) -> TrialRecord:
        number, train = len(self._trials), self._spec.train
        trial = TrialRecord(number=number, params=self._recipe.portfolio[number], draw={})
        if number == recipes.DEFAULTS_TRIAL:
            keeps_params = recipes.with_default_params(self._spec).train.params == train.params
            trial.is_baseline = not keeps_params or train.num_boost_round < recipes.DEFAULT_ROUNDS
        return trial

    def should_prune(self, trial: TrialRecord) -> bool:
        return False


def max_parallel_trials(spec: TuneSpec) -> int:
    """Return how many trials may run at once.

    TPE learns from finished trials, so by default only a quarter of its trials do.
    """
    total = spec.trials or 0
    return min(
        total, spec.parallel_trials or (max(2, total // 4) if spec.search == "tpe" else total)
    )


def first_rung(spec: TuneSpec) -> int:
    """Return the first rung: `grace_rounds`, or else 1/32 (ASHA) or 1/10 (median) of the rounds."""
    divisor = ASHA_FACTOR**3 // 2 if spec.pruner == "asha" else MEDIAN_RUNGS
    return spec.grace_rounds or max(1, spec.most_rounds // divisor)


def rungs_of(spec: TuneSpec) -> list[int]:
    """Return the numbers of rounds after which a trial may be pruned, in ascending order.

    Only new rounds count, not the rounds inherited from an input model.
    """
    if spec.pruner == "none":
        return []
    if spec.pruner == "median":
        stride = max(1, spec.most_rounds // MEDIAN_RUNGS)
        return list(range(first_rung(spec), spec.most_rounds, stride))
    rungs = (first_rung(spec) * ASHA_FACTOR**level for level in range(10))
    return [rung for rung in rungs if rung < spec.most_rounds]
