"""Choosing and pruning trials with Optuna's samplers and pruners.

The database is the only record of a sweep, so the Optuna study is rebuilt in memory from the
recorded trials at each step.
"""

import copy
import functools
import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna import distributions, pruners, samplers
from optuna.trial import TrialState

from boostyard.specs import DimensionSpec, TuneSpec
from boostyard_app.common.records import TrialRecord
from boostyard_app.tuning.trials import ASHA_FACTOR, first_rung

OPTUNA_STATES = {
    "running": TrialState.RUNNING,
    "succeeded": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
}

optuna.logging.set_verbosity(optuna.logging.ERROR)


class OptunaSearch:
    """The implementation of `sweeps.Search`. The study is built from `trials` on first use."""

    def __init__(self, spec: TuneSpec, maximize: bool, trials: Sequence[TrialRecord]) -> None:
        self._spec = spec
        self._maximize = maximize
        self._trials = trials
        self._space = {name: _distribution(spec.space[name]) for name in sorted(spec.space)}

    def ask(self) -> TrialRecord:
        """Sample the next trial's parameters, and return the new trial.

        Optuna's samplers may repeat a point of a finite space, which would train the same model
        again. So no point is repeated until every point has been tried.
        """
        number = len(self._study.get_trials(deepcopy=False))
        self._study.sampler = self._sampler(number)
        draw = self._among_least_tried(self._study.ask(self._space).params, number)
        self._times_tried[self._point(draw)] += 1
        # For a `choice` dimension Optuna draws an index, which is mapped back to the value here.
        choices = {name: self._spec.space[name].choice for name in draw}
        params = {
            name: values[draw[name]] if values else draw[name] for name, values in choices.items()
        }
        return TrialRecord(number=number, params=params, draw=draw)

    def should_prune(self, trial: TrialRecord) -> bool:
        """Return whether to prune the trial, given its scores up to its latest rung.

        The pruner keeps its state in the Optuna trial's system attributes. They are copied to
        `trial.pruner_notes`, so that the study can be rebuilt with them at the next step.
        """
        optuna_trial = copy.copy(self._study.get_trials(deepcopy=False)[trial.number])
        optuna_trial.intermediate_values = _intermediate_values(trial)
        decision = self._study.pruner.prune(self._study, optuna_trial)
        trial.pruner_notes = dict(self._study.get_trials(deepcopy=False)[trial.number].system_attrs)
        return bool(decision)

    def _among_least_tried(self, draw: dict[str, Any], number: int) -> dict[str, Any]:
        """Return `draw`, or a random replacement if some other point has been tried less often."""
        points = math.prod(dimension.size for dimension in self._spec.space.values())
        if points == math.inf:
            return draw
        fewest = min(self._times_tried.values()) if len(self._times_tried) >= points else 0
        generator = random.Random(f"{self._spec.seed} {number} again")
        while self._times_tried[self._point(draw)] > fewest:
            draw = {name: _random_value(self._spec.space[name], generator) for name in self._space}
        return draw

    def _point(self, draw: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(draw[name] for name in self._space)

    @functools.cached_property
    def _times_tried(self) -> Counter[tuple[Any, ...]]:
        return Counter(self._point(trial.draw) for trial in self._trials)

    @functools.cached_property
    def _study(self) -> optuna.Study:
        pruner: pruners.BasePruner = pruners.MedianPruner()
        if self._spec.pruner == "asha":
            pruner = pruners.SuccessiveHalvingPruner(first_rung(self._spec), ASHA_FACTOR)
        direction: Any = "maximize" if self._maximize else "minimize"
        study = optuna.create_study(direction=direction, pruner=pruner)
        study.add_trials(
            optuna.trial.create_trial(
                state=OPTUNA_STATES.get(trial.state, TrialState.FAIL),
                value=trial.score,
                params=trial.draw,
                distributions=self._space,
                intermediate_values=_intermediate_values(trial),
                system_attrs=dict(trial.pruner_notes),
            )
            for trial in self._trials
        )
        return study

    def _sampler(self, number: int) -> samplers.BaseSampler:
        """Return the sampler for the trial with this number.

        Its seed depends only on the spec's seed and the trial's number, so it does not matter which
        replica samples the trial.
        """
        if self._spec.search == "grid":
            grid = {
                name: _discrete_values(dimension) for name, dimension in self._spec.space.items()
            }
            return samplers.GridSampler(grid, seed=self._spec.seed % 2**32)
        seed = random.Random(f"{self._spec.seed} {number}").getrandbits(32)
        if self._spec.search == "tpe":
            return samplers.TPESampler(seed=seed, constant_liar=True)
        return samplers.RandomSampler(seed=seed)


def _distribution(dimension: DimensionSpec) -> distributions.BaseDistribution:
    if dimension.choice:
        # Optuna is given the choices' indexes, because a choice may be a list, not only a scalar.
        return distributions.CategoricalDistribution(_discrete_values(dimension))
    if dimension.int:
        return distributions.IntDistribution(dimension.int[0], dimension.int[1])
    low, high = dimension.uniform or dimension.loguniform or []
    return distributions.FloatDistribution(low, high, log=dimension.loguniform is not None)


def _discrete_values(dimension: DimensionSpec) -> list[int]:
    """Return every value of an `int` dimension, or every index of a `choice` dimension."""
    first = dimension.int[0] if dimension.int else 0
    return list(range(first, first + int(dimension.size)))


def _random_value(dimension: DimensionSpec, generator: random.Random) -> int:
    """Return one of the `_discrete_values` without listing them, because there may be billions."""
    first = dimension.int[0] if dimension.int else 0
    return first + generator.randrange(int(dimension.size))


def _intermediate_values(trial: TrialRecord) -> dict[int, float]:
    """Return the trial's score at each rung as Optuna takes it, with NaN for a missing score."""
    return {rung: float("nan") if value is None else value for rung, value in trial.rungs.items()}
