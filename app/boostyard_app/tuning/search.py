"""Optuna's samplers and pruners, on a study that is built anew from the recorded trials."""

import copy
import functools
import random
from collections.abc import Sequence
from typing import Any

import optuna
from optuna import distributions, pruners, samplers
from optuna.trial import TrialState

from boostyard.specs import DimensionSpec, TuneSpec
from boostyard_app.common.records import TrialRecord
from boostyard_app.tuning.trials import ASHA_FACTOR, first_rung

STATES = {
    "running": TrialState.RUNNING,
    "succeeded": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
}

optuna.logging.set_verbosity(optuna.logging.ERROR)


class OptunaSearch:
    def __init__(self, spec: TuneSpec, maximize: bool, trials: Sequence[TrialRecord]) -> None:
        self._spec = spec
        self._maximize = maximize
        self._trials = trials
        self._space = {name: _distribution(spec.space[name]) for name in sorted(spec.space)}

    def ask(self) -> TrialRecord:
        """The next trial."""
        number = len(self._study.get_trials(deepcopy=False))
        self._study.sampler = self._sampler(number)
        draw = self._study.ask(self._space).params
        choices = {name: self._spec.space[name].choice for name in draw}
        params = {name: each[draw[name]] if each else draw[name] for name, each in choices.items()}
        return TrialRecord(number=number, params=params, draw=draw)

    def prunes(self, trial: TrialRecord) -> bool:
        """Judge a trial at its newest rung. What the pruner notes for later is kept on it."""
        known = copy.copy(self._study.get_trials(deepcopy=False)[trial.number])
        known.intermediate_values = _curve(trial)
        verdict = self._study.pruner.prune(self._study, known)
        trial.pruner_notes = dict(self._study.get_trials(deepcopy=False)[trial.number].system_attrs)
        return bool(verdict)

    @functools.cached_property
    def _study(self) -> optuna.Study:
        pruner: pruners.BasePruner = pruners.MedianPruner()
        if self._spec.pruner == "asha":
            pruner = pruners.SuccessiveHalvingPruner(first_rung(self._spec), ASHA_FACTOR)
        direction: Any = "maximize" if self._maximize else "minimize"
        study = optuna.create_study(direction=direction, pruner=pruner)
        study.add_trials(
            optuna.trial.create_trial(
                state=STATES.get(trial.state, TrialState.FAIL),
                value=trial.score,
                params=trial.draw,
                distributions=self._space,
                intermediate_values=_curve(trial),
                system_attrs=dict(trial.pruner_notes),
            )
            for trial in self._trials
        )
        return study

    def _sampler(self, number: int) -> samplers.BaseSampler:
        """Seeded by the trial's number, so that it does not matter which process asks."""
        if self._spec.search == "grid":
            grid = {name: _points(each) for name, each in self._spec.space.items()}
            return samplers.GridSampler(grid, seed=self._spec.seed % 2**32)
        seed = random.Random(f"{self._spec.seed} {number}").getrandbits(32)
        if self._spec.search == "tpe":
            return samplers.TPESampler(seed=seed, constant_liar=True)
        return samplers.RandomSampler(seed=seed)


def _distribution(dimension: DimensionSpec) -> distributions.BaseDistribution:
    if dimension.choice:  # By their places, since a choice may be a list.
        return distributions.CategoricalDistribution(_points(dimension))
    if dimension.int:
        return distributions.IntDistribution(dimension.int[0], dimension.int[1])
    low, high = dimension.uniform or dimension.loguniform or []
    return distributions.FloatDistribution(low, high, log=dimension.loguniform is not None)


def _points(dimension: DimensionSpec) -> list[int]:
    first = dimension.int[0] if dimension.int else 0
    return list(range(first, first + int(dimension.size)))


def _curve(trial: TrialRecord) -> dict[int, float]:
    return {rung: float("nan") if value is None else value for rung, value in trial.rungs.items()}
