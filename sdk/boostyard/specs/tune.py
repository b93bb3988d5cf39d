"""The request for a sweep, or for plain cross-validation."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, ValidationError, model_validator

from boostyard import params as xgboost_params
from boostyard.specs.base import HOLDOUT_SET, MAX_ROUNDS, Column, JobSpec, Spec, Text, refuse
from boostyard.specs.data import DataSpec, FoldCount
from boostyard.specs.train import TrainSpec
from boostyard.spelling import suggest

MAX_TRIALS = 2000
DEFAULT_TRIALS = 20
ROUNDS = "num_boost_round"
FIXED_FOR_A_SWEEP = ("objective", "eval_metric", "num_class", "device")
HANDED_DOWN = ("priority", "max_restarts", "queue_timeout_seconds", "metadata")

TrialCount = Annotated[int, Field(ge=1, le=MAX_TRIALS)]
Range = Annotated[list[float], Field(min_length=2, max_length=2)]
WholeRange = Annotated[list[int], Field(min_length=2, max_length=2)]
Choices = Annotated[list[JsonValue], Field(min_length=1, max_length=MAX_TRIALS)]


def _left_out_if_none() -> Any:
    return Field(None, exclude_if=lambda value: value is None)


class DimensionSpec(Spec):
    """The values that one parameter may take. Give one field. A range includes both ends."""

    choice: Choices | None = _left_out_if_none()
    uniform: Range | None = _left_out_if_none()
    loguniform: Range | None = _left_out_if_none()
    int: WholeRange | None = _left_out_if_none()

    @model_validator(mode="before")
    @classmethod
    def _explain_bare_values(cls, given: Any) -> Any:
        if not isinstance(given, dict | cls):
            raise ValueError('Say what the values are, as in {"choice": [3, 6]} or {"int": [3, 6]}')
        return given

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        given = self.model_dump()
        if len(given) != 1:
            raise ValueError("Give one of choice, uniform, loguniform and int")
        ((kind, values),) = given.items()
        if kind == "choice" and len(set(map(repr, values))) < len(values):
            refuse({kind: "Give each value once."})
        if kind != "choice" and values[0] >= values[1]:
            refuse({kind: "Give the lowest value, then a higher one."})
        if kind == "loguniform" and values[0] <= 0:
            refuse({kind: "A logarithmic range lies above 0."})
        return self

    @property
    def size(self) -> float:
        if self.int:
            return self.int[1] - self.int[0] + 1
        return len(self.choice) if self.choice else math.inf

    def telling_values(self) -> list[Any]:
        """Values that are all allowed only if every value is."""
        if ends := self.uniform or self.loguniform:
            return [*ends, ends[0] + (ends[1] - ends[0]) / math.pi]
        return list(self.choice or self.int or [])


class TrialSpec(TrainSpec):
    """A train spec that every trial starts from."""

    def check_watched_set(self) -> None:
        """The folds may bring the set, so each trial's own spec is checked instead."""


class TuneSpec(JobSpec):
    """A request to search for the best parameters."""

    kind: Literal["tune"] = "tune"
    train: TrialSpec
    space: dict[Text, DimensionSpec] = {}
    """XGBoost's parameters, and `num_boost_round`. With none, this is plain cross-validation."""
    search: Literal["grid", "random", "tpe"] = "random"
    trials: TrialCount | None = None
    """By default the whole grid, or else 20."""
    metric: Text | None = None
    """One of XGBoost's, `f1` or `accuracy`. By default the last that a trial reports."""
    direction: Literal["minimize", "maximize"] | None = None
    """By default the way in which the metric improves."""
    eval_set: str | None = None
    """The set to score on. Needed where there are several."""
    folds: FoldCount | None = None
    fold_by: Column | None = None
    """A column whose equal values stay in one fold."""
    refit: bool | None = None
    """Train the best parameters on all rows. By default, with folds."""
    pruner: Literal["none", "median", "asha"] = "none"
    grace_rounds: Annotated[int, Field(ge=1, le=MAX_ROUNDS)] | None = None
    """The first round at which a trial may be pruned."""
    parallel_trials: TrialCount | None = None
    """By default as many as there is room for; for `tpe`, at most a quarter of them."""
    max_failed_trials: Annotated[int, Field(ge=0, le=MAX_TRIALS)] | None = None
    """One more fails the sweep. By default it fails only if no trial succeeds."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seeds the search. Added to `train.data.seed`, it also seeds the folds."""

    @model_validator(mode="after")
    def _hand_down(self) -> Self:
        own = self.train.model_fields_set
        if "priority" in own and self.train.priority != self.priority:
            refuse({"train.priority": "Trials have the sweep's priority. Set it beside train."})
        inherited = {name: getattr(self, name) for name in HANDED_DOWN if name not in own}
        self.train = self.train.model_copy(update=inherited)
        return self

    @model_validator(mode="after")
    def _check_scoring(self) -> Self:
        data = self.train.data
        if data.fold:
            refuse({"train.data.fold": "Set folds, beside train, instead."})
        if self.fold_by and not self.folds:
            refuse({"fold_by": "It needs folds."})
        if self.folds and (data.validation_fraction or HOLDOUT_SET in data.evals):
            refuse({"folds": "They make the set 'valid'. Drop validation_fraction, or that set."})
        sets = [HOLDOUT_SET] if self.folds else data.eval_names()
        if not sets:
            advice = "Give folds, train.data.evals or train.data.validation_fraction."
            refuse({"train.data": f"There is nothing to score trials on. {advice}"})
        if self.eval_set is None and len(sets) > 1:
            refuse({"eval_set": f"Say which set to score on: one of {sets}."})
        self.eval_set = self.eval_set or sets[0]
        if self.eval_set not in sets:
            refuse({"eval_set": f"It is not a set to score on. {suggest(self.eval_set, sets)}"})
        if self.metric not in (None, self.train.plugins.metric):
            try:
                xgboost_params.canonical({"eval_metric": self.metric})
            except xgboost_params.BadParams as error:
                refuse({"metric": error.problems["eval_metric"]})
        self.refit = bool(self.folds) if self.refit is None else self.refit
        return self

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        if not self.space and not self.folds:
            refuse({"space": "Give a space to search, or folds to cross-validate."})
        if self.grace_rounds and self.pruner == "none":
            refuse({"grace_rounds": "It needs a pruner."})
        points = math.prod(each.size for each in self.space.values())
        if self.search != "grid" and self.space:
            self.trials = self.trials or DEFAULT_TRIALS
        elif points > MAX_TRIALS:
            problem = f"A grid is made of choice and int, with at most {MAX_TRIALS:,} points."
            refuse({"space": f"{problem} Narrow it, or use another search."})
        elif (self.trials or 0) > points:
            refuse({"trials": f"The space has only {points:,} different trials."})
        else:
            self.trials = self.trials or int(points)
        return self

    @model_validator(mode="after")
    def _check_space(self) -> Self:
        def main_name(name: str) -> str:
            return xgboost_params.ALIASES.get(name, name)

        for name in self.space:
            if main_name(name) in FIXED_FOR_A_SWEEP:
                refuse({f"space.{name}": "All trials share it. Run one sweep for each value."})
            if main_name(name) in map(main_name, self.train.params):
                refuse({f"space.{name}": "It is in train.params too. Drop one."})
        self._check_trial({}, blamed=None)
        tried: dict[str, Any] = {}
        for name, dimension in sorted(self.space.items()):
            for value in dimension.telling_values():
                self._check_trial(tried | {name: value}, blamed=name)
            tried[name] = dimension.telling_values()[0]
        return self

    def _check_trial(self, values: Mapping[str, Any], blamed: str | None) -> None:
        try:
            self.trial(values)
        except ValidationError as error:
            first = error.errors()[0]
            field, cause = ".".join(map(str, first["loc"])), first["msg"]
            if blamed is None:
                refuse({f"train.{field}": cause})
            refuse({f"space.{blamed}": f"With {values[blamed]!r}, {field} is refused: {cause}"})

    @property
    def model_reference(self) -> str | None:
        return self.train.init_model

    @property
    def data_spec(self) -> DataSpec:
        return self.train.data

    @property
    def most_rounds(self) -> int:
        rounds = self.space.get(ROUNDS)
        return max(rounds.telling_values()) if rounds else self.train.num_boost_round

    def trial(
        self, values: Mapping[str, Any], fold: int = 1, usual_metric: str | None = None
    ) -> TrainSpec:
        """The spec of a trial with these values, or of one of its folds.

        `usual_metric` is the objective's own, which is known once the data has been read.
        """
        spec = self._with(values, self._named_watched_metric() or usual_metric)
        if self.folds:
            spec["data"]["fold"] = {"number": fold, "of": self.folds, "by": self.fold_by}
            spec["data"]["seed"] = (self.train.data.seed + self.seed) % 2**63
            if stopping := spec["early_stopping"]:
                stopping["eval_set"] = stopping["eval_set"] or HOLDOUT_SET
        return TrainSpec.model_validate(spec)

    def refitting(self, values: Mapping[str, Any], rounds: int) -> TrainSpec:
        spec = self._with({**values, ROUNDS: rounds})
        spec["early_stopping"] = spec["data"]["validation_fraction"] = None
        if self.fold_by and not self.train.data.names(self.fold_by):
            spec["data"]["exclude"].append(self.fold_by)
        return TrainSpec.model_validate(spec)

    def stops_on_usual_metric(self) -> bool:
        """Whether early stopping watches the objective's own metric, beside that of the sweep."""
        train = self.train
        if train.early_stopping is None or self.metric in (None, train.plugins.metric):
            return False
        named = train.early_stopping.metric, train.plugins.metric, train.params.get("eval_metric")
        return not any(named)

    def _named_watched_metric(self) -> str | None:
        metric = self.train.early_stopping.metric if self.train.early_stopping else None
        return None if metric == self.train.plugins.metric else metric

    def _with(self, values: Mapping[str, Any], watched: str | None = None) -> dict[str, Any]:
        spec = self.train.model_dump(mode="json")
        spec["params"] |= values
        spec[ROUNDS] = spec["params"].pop(ROUNDS, spec[ROUNDS])
        metrics = xgboost_params.canonical(self.train.params).get("eval_metric", [])
        if self.metric not in (None, self.train.plugins.metric, *metrics):
            # First, so that early stopping still watches the metric that it would have.
            others = metrics or ([watched] if watched not in (None, self.metric) else [])
            spec["params"]["eval_metric"] = [self.metric, *others]
        return spec
