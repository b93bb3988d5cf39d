"""The request for a sweep, or for plain cross-validation."""

import itertools
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, ValidationError, model_validator

from boostyard import params as xgboost_params
from boostyard.specs.base import (
    HOLDOUT_SET,
    MAX_ROUNDS,
    Column,
    JobSpec,
    Seconds,
    Spec,
    Text,
    omitted_while,
    refuse,
)
from boostyard.specs.data import HOLD_OUT_FIELDS, TEST_ROWS_PROBLEM, CsvSpec, DataSpec, FoldCount
from boostyard.specs.presets import PRESET_TRIALS, TRAIN_DEFAULTS, Preset, unsupported_settings
from boostyard.specs.sources import Sources
from boostyard.specs.times import Duration
from boostyard.specs.train import TrainSpec
from boostyard.spelling import suggest

MAX_TRIALS = 2000
DEFAULT_TRIALS = 20
ROUNDS = "num_boost_round"
FIXED_FOR_A_SWEEP = ("objective", "eval_metric", "num_class", "device")
INHERITED_FIELDS = ("priority", "max_restarts", "queue_timeout_seconds", "metadata")
"""The fields that trials inherit from the sweep, unless `train` sets them."""

TrialCount = Annotated[int, Field(ge=1, le=MAX_TRIALS)]
Range = Annotated[list[float], Field(min_length=2, max_length=2)]
WholeRange = Annotated[list[int], Field(min_length=2, max_length=2)]
Choices = Annotated[list[JsonValue], Field(min_length=1, max_length=MAX_TRIALS)]


def _first_uri(sources: Sources) -> str:
    first = sources[0] if isinstance(sources, list) else sources
    return first if isinstance(first, str) else first.uri


class DimensionSpec(Spec):
    """The values that one parameter may take. Set exactly one field. Ranges include both ends."""

    choice: Choices | None = omitted_while(None)
    uniform: Range | None = omitted_while(None)
    loguniform: Range | None = omitted_while(None)
    int: WholeRange | None = omitted_while(None)

    @model_validator(mode="before")
    @classmethod
    def _explain_bare_values(cls, raw: Any) -> Any:
        if not isinstance(raw, dict | cls):
            raise ValueError('Say what the values are, as in {"choice": [3, 6]} or {"int": [3, 6]}')
        return raw

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        fields = self.model_dump()
        if len(fields) != 1:
            raise ValueError("Give one of choice, uniform, loguniform and int")
        ((field, values),) = fields.items()
        if field == "choice" and len(set(map(repr, values))) < len(values):
            refuse({field: "Give each value once."})
        if field != "choice" and values[0] >= values[1]:
            refuse({field: "Give the lowest value, then a higher one."})
        if field == "loguniform" and values[0] <= 0:
            refuse({field: "A logarithmic range lies above 0."})
        return self

    @property
    def size(self) -> float:
        """How many different values there are. A continuous range has infinitely many."""
        if self.int:
            return self.int[1] - self.int[0] + 1
        return len(self.choice) if self.choice else math.inf

    def telling_values(self) -> list[Any]:
        """Return a few values that are enough to validate the whole dimension.

        These are all the choices, or both ends of a range. A continuous range adds a fractional
        value between its ends, which a parameter that takes only integers rejects.
        """
        if ends := self.uniform or self.loguniform:
            return [*ends, ends[0] + (ends[1] - ends[0]) / math.pi]
        return list(self.choice or self.int or [])


class TrialSpec(TrainSpec):
    """The train spec to which each trial's parameter values are added."""

    def check_watched_set(self) -> None:
        """Skip the check, which runs on each trial's own spec instead.

        The set to watch may not exist until the sweep's `folds` add it.
        """


class TuneSpec(JobSpec):
    """A request for a sweep, which searches for the best parameters, cross-validates, or both."""

    kind: Literal["tune"] = "tune"
    train: TrialSpec
    preset: Preset | None = omitted_while(None)
    """Let Boostyard choose the parameters, validation and number of rounds, in place of `space`."""
    budget_seconds: Seconds | None = omitted_while(None)
    """With a preset, deliver the best model that can be trained in this time."""
    space: dict[Text, DimensionSpec] = {}
    """The values to search, by the name of an XGBoost parameter or `num_boost_round`.

    With an empty space, the job is plain cross-validation.
    """
    search: Literal["grid", "random", "tpe"] = "random"
    trials: TrialCount | None = None
    """How many trials to run. By default the whole grid for a grid search, and otherwise 20."""
    metric: Text | None = None
    """The metric that ranks the trials: any that `eval_metric` takes, or the plugin's metric.

    By default the last metric that a trial reports.
    """
    direction: Literal["minimize", "maximize"] | None = None
    """Whether a lower or a higher score is better. By default inferred from the metric."""
    eval_set: str | None = None
    """The eval set on which trials are scored. Required if there are several."""
    folds: FoldCount | None = None
    """How many cross-validation folds to score each trial on.

    With `train.data.time` they form a rolling backtest: each fold trains only on its past.
    """
    window: Duration | None = omitted_while(None)
    """Train each fold, and the refit, only on this length of its latest time, such as `90d`."""
    fold_by: Column | None = None
    """A grouping column: rows with the same value stay in the same fold."""
    refit: bool | None = None
    """Whether to retrain on all rows with the best parameters. By default true with `folds`."""
    pruner: Literal["none", "median", "asha"] = "none"
    grace_rounds: Annotated[int, Field(ge=1, le=MAX_ROUNDS)] | None = None
    """The first round at which a trial may be pruned."""
    parallel_trials: TrialCount | None = None
    """How many trials may run at once.

    By default as many as the free resources allow, but for `tpe` at most a quarter of the trials
    (or two, if that is more).
    """
    share_gpus: bool = omitted_while(True)
    """Whether small trials that ask for a whole GPU may run side by side on one."""
    max_failed_trials: Annotated[int, Field(ge=0, le=MAX_TRIALS)] | None = None
    """How many trials may fail before the next failure fails the sweep.

    By default the sweep fails only if no trial succeeds.
    """
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The random seed of the search. Its sum with `train.data.seed` seeds the folds."""

    @model_validator(mode="after")
    def _inherit_sweep_fields(self) -> Self:
        set_in_train = self.train.model_fields_set
        if "priority" in set_in_train and self.train.priority != self.priority:
            refuse({"train.priority": "Trials have the sweep's priority. Set it beside train."})
        inherited = {
            name: getattr(self, name) for name in INHERITED_FIELDS if name not in set_in_train
        }
        self.train = self.train.model_copy(update=inherited)
        return self

    @model_validator(mode="after")
    def _check_preset(self) -> Self:
        if self.preset is None:
            if self.budget_seconds:
                refuse({"budget_seconds": "It needs a preset. Or set timeout_seconds."})
            return self
        is_set = {
            "space": bool(self.space),
            "search": self.search != "random",
            "pruner": self.pruner != "none",
            "refit": self.refit is False,
        }
        problem = "A preset decides this itself. To fix a parameter, set it in train.params."
        problems = {field: problem for field in is_set if is_set[field]}
        if (self.trials or 0) > (most := PRESET_TRIALS[self.preset]):
            problems["trials"] = f"The preset {self.preset!r} has only {most} trials."
        if problems := problems | unsupported_settings(self.train):
            refuse(problems)
        self.trials, self.refit = self.trials or most, True
        unset = TRAIN_DEFAULTS.keys() - self.train.model_fields_set
        self.train = self.train.model_copy(update={name: TRAIN_DEFAULTS[name] for name in unset})
        # Any other eval set may be a test set, so a preset chooses on it only when told to.
        self.eval_set = self.eval_set or HOLDOUT_SET
        return self

    @model_validator(mode="after")
    def _check_scoring(self) -> Self:
        data = self.train.data
        if data.fold:
            refuse({"train.data.fold": "Set folds, beside train, instead."})
        if self.fold_by and not (self.folds or self.leaves_validation_open):
            refuse({"fold_by": "It needs folds."})
        if self.fold_by and data.validation_by not in (None, self.fold_by):
            refuse({"fold_by": "train.data.validation_by is another column. Name only one."})
        if self.fold_by and data.test_fraction:
            refuse({"train.data.test_fraction": TEST_ROWS_PROBLEM})
        if self.window and not data.time:
            refuse({"window": "It needs train.data.time, the column with each row's time."})
        if self.window and data.window not in (None, self.window):
            refuse({"window": "It is in train.data too. Drop one."})
        if self.folds and data.validation_from is not None:
            refuse({"folds": "They make the set 'valid'. Drop validation_from, or folds."})
        if self.folds and (data.validation_fraction or HOLDOUT_SET in data.evals):
            refuse({"folds": "They make the set 'valid'. Drop validation_fraction, or that set."})
        sets = [HOLDOUT_SET] if self.folds or self.leaves_validation_open else data.eval_names()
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
        if not (self.space or self.folds or self.preset):
            refuse({"space": "Give a preset, a space to search, or folds to cross-validate."})
        if self.grace_rounds and self.pruner == "none":
            refuse({"grace_rounds": "It needs a pruner."})
        if self.preset:
            return self
        points = math.prod(dimension.size for dimension in self.space.values())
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
        outline = self._outline()
        tried: dict[str, Any] = {}
        for name, dimension in sorted(self.space.items()):
            for value in dimension.telling_values():
                outline._check_trial(tried | {name: value}, blamed=name)
            tried[name] = dimension.telling_values()[0]
        return self

    def _outline(self) -> Self:
        """Return a copy without the long lists and free JSON, on which no searched value depends.

        A stored spec is parsed again inside transactions, and validating thousands of files once
        for each choice would take longer than PostgreSQL lets a transaction stay idle.
        """
        train = self.train
        evals = {name: _first_uri(sources) for name, sources in train.data.evals.items()}
        sets = {"train": _first_uri(train.data.train), "evals": evals}
        columns: dict[str, Any] = {
            "features": None,
            "exclude": [],
            "categorical": [],
            "csv": CsvSpec(),
        }
        short_fields = {
            "data": train.data.model_copy(update=sets | columns),
            "plugins": train.plugins.model_copy(update={"config": None}),
            "metadata": None,
        }
        return self.model_copy(update={"train": train.model_copy(update=short_fields)})

    def _check_trial(self, values: Mapping[str, Any], blamed: str | None) -> None:
        """Validate the spec of a trial with `values`.

        An error is reported under the dimension `blamed`, or under `train` if `blamed` is None.
        """
        try:
            self.trial(values)
        except ValidationError as error:
            first = error.errors()[0]
            field, cause = ".".join(map(str, first["loc"])), first["msg"]
            if blamed is None:
                refuse({f"train.{field}": cause})
            refuse({f"space.{blamed}": f"With {values[blamed]!r}, {field} is refused: {cause}"})

    def submission_problems(self) -> dict[str, str]:
        """Refuse split settings that have no effect, and values that could not use a GPU."""
        makes_split = self.folds or self.leaves_validation_open
        if not makes_split and (unused := self.train.data.unused_split_fields()):
            return {f"train.data.{field}": problem for field, problem in unused.items()}
        if not self.train.resources.gpus_per_rank:
            return {}
        searched = [name for name in xgboost_params.GPU_DECIDING if name in self.space]
        for values in itertools.product(*(self.space[name].telling_values() for name in searched)):
            params = self.train.params | dict(zip(searched, values, strict=True))
            if problem := xgboost_params.gpu_problem(params):
                name, message = problem
                return {f"space.{name}" if name in searched else f"train.params.{name}": message}
        return {}

    @property
    def model_reference(self) -> str | None:
        return self.train.init_model

    @property
    def data_spec(self) -> DataSpec:
        return self.train.data

    @property
    def leaves_validation_open(self) -> bool:
        """Whether the spec names no rows to score on, and leaves that choice to its preset."""
        is_given = self.folds or self.eval_set in self.train.data.eval_names()
        return bool(self.preset) and not is_given

    @property
    def split_seed(self) -> int:
        """The seed of the folds, or of the hold-out that a preset makes in their place."""
        return (self.train.data.seed + self.seed) % 2**63

    @property
    def most_rounds(self) -> int:
        """The largest `num_boost_round` that any trial can have."""
        rounds = self.space.get(ROUNDS)
        return max(rounds.telling_values()) if rounds else self.train.num_boost_round

    def trial(
        self, values: Mapping[str, Any], fold: int = 1, usual_metric: str | None = None
    ) -> TrainSpec:
        """Return the train spec of the trial with these values, or of one of its folds.

        `usual_metric` is the objective's default metric, which is known only after the data has
        been read.
        """
        spec = self._spec_dict_with(values, self._named_watched_metric() or usual_metric)
        # Until a preset has chosen the validation, two folds stand in for it.
        if folds := self.folds or (2 if self.leaves_validation_open else None):
            spec["data"]["fold"] = {"number": fold, "of": folds, "by": self.fold_by}
            spec["data"]["seed"] = self.split_seed
            if stopping := spec["early_stopping"]:
                stopping["eval_set"] = stopping["eval_set"] or HOLDOUT_SET
        return TrainSpec.model_validate(spec)

    def refitting(
        self, values: Mapping[str, Any], rounds: int, decisions: Mapping[str, Any] | None = None
    ) -> TrainSpec:
        """Return the spec that retrains on all rows with these values, without early stopping.

        `decisions` has values for `calibrate` and `threshold`, because a refit holds out no rows to
        fit them to.
        """
        spec = self._spec_dict_with({**values, ROUNDS: rounds}) | dict(decisions or {})
        spec["early_stopping"] = None
        spec["data"] |= dict.fromkeys(HOLD_OUT_FIELDS)
        group = self.fold_by or self.train.data.validation_by
        if group and not self.train.data.names(group):
            spec["data"]["exclude"].append(group)
        return TrainSpec.model_validate(spec)

    def stops_on_usual_metric(self) -> bool:
        """Return whether early stopping watches the objective's default metric.

        This is true only if the sweep adds its own `metric`. Adding that to `eval_metric` turns
        XGBoost's default metric off, so each trial must then name the default as well.
        """
        train = self.train
        if train.early_stopping is None or self.metric in (None, train.plugins.metric):
            return False
        named = train.early_stopping.metric, train.plugins.metric, train.params.get("eval_metric")
        return not any(named)

    def _named_watched_metric(self) -> str | None:
        """Return the metric that `early_stopping` names, unless it is the plugin's metric."""
        metric = self.train.early_stopping.metric if self.train.early_stopping else None
        return None if metric == self.train.plugins.metric else metric

    def _spec_dict_with(
        self, values: Mapping[str, Any], watched: str | None = None
    ) -> dict[str, Any]:
        """Return `train` as a dict, with a trial's values and the sweep's metric added.

        `watched` is the metric for early stopping, in case `train` has no `eval_metric`.
        """
        spec = self.train.model_dump(mode="json")
        spec["params"] |= values
        spec["data"] |= {"window": self.window} if self.window else {}
        spec[ROUNDS] = spec["params"].pop(ROUNDS, spec[ROUNDS])
        metrics = xgboost_params.canonical(self.train.params).get("eval_metric", [])
        if self.metric not in (None, self.train.plugins.metric, *metrics):
            # Early stopping watches the last metric by default, so the sweep's metric goes first.
            others = metrics or ([watched] if watched not in (None, self.metric) else [])
            spec["params"]["eval_metric"] = [self.metric, *others]
        return spec
