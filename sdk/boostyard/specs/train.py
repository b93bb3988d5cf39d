"""The request to train a model."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from boostyard import params as xgboost_params
from boostyard.specs.base import (
    HOLDOUT_SET,
    MAX_ROUNDS,
    TRAIN_SET,
    FreeJson,
    JobSpec,
    ModelReference,
    ResourcesSpec,
    Seconds,
    Spec,
    Text,
    expecting,
    omitted_while,
    refuse,
)
from boostyard.specs.data import DataSpec
from boostyard.spelling import suggest

MIN_SCALE, MAX_SCALE = 1e-3, 1e4
"""The bounds of a calibration's scale. A smaller one would round different margins to one value."""
MAX_SHIFT = 1e6


class EarlyStoppingSpec(Spec):
    """Stop training when a metric no longer improves, and truncate the model at its best round."""

    rounds: Annotated[int, Field(ge=1, le=MAX_ROUNDS)]
    """How many rounds without improvement to allow."""
    eval_set: str | None = None
    """The eval set to watch. Required if there are several."""
    metric: str | None = None
    """The metric to watch. By default the last one in `params.eval_metric`."""


class CalibrationSpec(Spec):
    """A known calibration, which turns each margin into `scale * margin + shift`."""

    scale: Annotated[float, Field(ge=MIN_SCALE, le=MAX_SCALE)]
    shift: Annotated[float, Field(ge=-MAX_SHIFT, le=MAX_SHIFT)] = 0.0
    """It must be 0 for three or more classes, whose probabilities a shift does not change."""


class CheckpointSpec(Spec):
    """When to save checkpoints during training. A checkpoint is always saved at the end."""

    every_rounds: Annotated[int, Field(ge=1, le=MAX_ROUNDS)] | None = None
    every_seconds: Seconds | None = 30
    keep: Annotated[int, Field(ge=1, le=1000)] = 3
    """How many of the newest checkpoints to keep."""


class PluginsSpec(Spec):
    """The plugins to use, by name. The operator must have installed them on the workers."""

    objective: Text | None = None
    metric: Text | None = None
    callbacks: list[Text] = []
    train_loop: Text | None = None
    config: FreeJson = None
    """Any JSON value. It is passed to each plugin."""

    @model_validator(mode="after")
    def _check_train_loop(self) -> Self:
        if self.train_loop and (self.objective or self.callbacks):
            refuse(
                {"train_loop": "It replaces the loop that would call an objective or callbacks."}
            )
        return self


class TrainSpec(JobSpec):
    """A request to train one model."""

    kind: Literal["train"] = "train"
    data: DataSpec
    params: dict[str, JsonValue] = {}
    """XGBoost's parameters. Aliases such as `learning_rate` are accepted."""
    num_boost_round: Annotated[int, Field(ge=1, le=MAX_ROUNDS)] = 100
    """The total number of rounds that the model should have, including those of `init_model`."""
    init_model: ModelReference | None = None
    """A model to continue training from.

    Give a job's id, `job_…@<round>` for a checkpoint, a `model://` URI, or a model file's URI.
    """
    early_stopping: EarlyStoppingSpec | None = None
    calibrate: Annotated[
        bool | CalibrationSpec,
        expecting(
            f'true, false or {{"scale": a, "shift": b}}, with a from {MIN_SCALE} to '
            f"{MAX_SCALE:,.0f} and b within {MAX_SHIFT:,.0f} of 0"
        ),
    ] = omitted_while(False)
    """Whether to calibrate a classifier's probabilities on held-out rows, or a known calibration.

    The calibration is folded into the model, so stock XGBoost gives the calibrated probabilities.
    """
    threshold: Annotated[float, Field(gt=0, lt=1)] | str | None = omitted_while(None)
    """For two classes, the probability above which a row is positive, in place of 0.5.

    Give a number, or a metric to maximise on held-out rows: `f1_binary`, `f1_macro`, `f1` or
    `accuracy`.
    """
    eval_train: bool = True
    """Whether to report metrics on the training set, under the name `train`."""
    checkpoint: CheckpointSpec = CheckpointSpec()
    resources: ResourcesSpec = ResourcesSpec()
    plugins: PluginsSpec = PluginsSpec()

    @field_validator("params")
    @classmethod
    def _check_params(cls, params: dict[str, JsonValue]) -> dict[str, JsonValue]:
        try:
            xgboost_params.canonical(params)
        except xgboost_params.BadParams as error:
            refuse(error.problems)
        return params

    @field_validator("threshold", mode="wrap")
    @classmethod
    def _check_threshold(cls, threshold: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        metrics = xgboost_params.THRESHOLD_METRICS
        if threshold in ("precision", "recall"):
            extreme = "almost no row" if threshold == "precision" else "every row"
            raise ValueError(
                f"{threshold!r} alone is highest when {extreme} is called positive. Use "
                "'f1_binary', which balances precision and recall, or give a number."
            )
        if isinstance(threshold, str) and threshold not in metrics:
            hint = suggest(threshold, metrics)
            raise ValueError(f"{threshold!r} is no number, and no metric to maximise. {hint}")
        try:
            return handler(threshold)
        except ValidationError:
            raise ValueError("Input should be a number above 0 and below 1, or a metric") from None

    @model_validator(mode="after")
    def _check_resources(self) -> Self:
        params = xgboost_params.canonical(self.params)
        if params.get("device") == "cpu" and self.resources.gpus_per_rank:
            refuse({"params.device": "'cpu' contradicts resources.gpus_per_rank; drop one."})
        if params.get("device") == "cuda" and not self.resources.gpus_per_rank:
            if "gpus_per_rank" in self.resources.model_fields_set:
                refuse({"params.device": "'cuda' contradicts resources.gpus_per_rank; drop one."})
            self.resources = self.resources.model_copy(update={"gpus_per_rank": 1})

        if self.resources.external_memory is True and not xgboost_params.can_page(params):
            problem = "External memory needs trees, with tree_method 'hist' or 'approx'."
            refuse({"resources.external_memory": problem})

        cause = self.single_rank_cause()
        if cause and (
            self.resources.ranks not in ("auto", 1) or (self.resources.min_ranks or 1) > 1
        ):
            problem = f"XGBoost cannot train rightly across ranks with {cause}. Use one rank."
            refuse({"resources.ranks": problem})
        return self

    @model_validator(mode="after")
    def _check_objective(self) -> Self:
        objective = self.params.get("objective")
        if objective and (objective == "survival:aft") != bool(self.data.label_lower_bound):
            problem = "'survival:aft' goes with data.label_lower_bound and data.label_upper_bound."
            refuse({"params.objective": problem})
        return self

    @model_validator(mode="after")
    def _check_early_stopping(self) -> Self:
        if self.early_stopping is None:
            return self
        params = xgboost_params.canonical(self.params)
        if xgboost_params.drops_trees(params) or params.get("booster") == "gblinear":
            problem = "A dart or linear model cannot be cut back to its best round. Use 'gbtree'."
            refuse({"early_stopping": problem})

        metric, metrics = self.early_stopping.metric, params.get("eval_metric")
        if metric not in (None, self.plugins.metric) and metrics and metric not in metrics:
            hint = suggest(str(metric), metrics)
            refuse({"early_stopping.metric": f"{metric!r} is not in params.eval_metric. {hint}"})
        return self

    @model_validator(mode="after")
    def _check_calibration(self) -> Self:
        if self.calibrate and self.data.base_margin:
            problem = (
                "A calibration is folded into the model, and so could not scale data.base_margin. "
                "Drop one, or make that column a feature."
            )
            refuse({"calibrate": problem})
        return self

    @model_validator(mode="after")
    def _check_sets(self) -> Self:
        self.check_watched_set()
        return self

    def check_watched_set(self) -> None:
        """Raise a validation error unless each setting that needs a set of rows has exactly one."""
        evals = self.data.eval_names()
        if (fitted := self.fitted_settings()) and self.held_out_set() is None:
            problem = "It needs held-out rows. Give data.evals or data.validation_fraction."
            if evals:
                problem = (
                    f"It needs one set of held-out rows, but there are {evals}. Name one of them "
                    f"{HOLDOUT_SET!r}, or watch one with early_stopping.eval_set."
                )
            refuse(dict.fromkeys(fitted, problem))
        if self.early_stopping is None:
            return
        chosen = self.early_stopping.eval_set
        if chosen is None and not evals:
            problem = "There is no set to watch. Give data.evals or data.validation_fraction."
            refuse({"early_stopping": problem})
        if chosen is None and len(evals) > 1:
            refuse({"early_stopping.eval_set": f"Say which set to watch: one of {evals}."})
        if chosen is not None and chosen not in self.scored_sets():
            hint = suggest(chosen, self.scored_sets())
            refuse({"early_stopping.eval_set": f"{chosen!r} is not a scored set. {hint}"})

    def makes_decisions(self) -> bool:
        """Return whether the trained model is calibrated or given a threshold."""
        return bool(self.calibrate or self.threshold)

    def fitted_settings(self) -> list[str]:
        """Return which of the fields `calibrate` and `threshold` ask for a fit to held-out rows."""
        asks = {"calibrate": self.calibrate is True, "threshold": isinstance(self.threshold, str)}
        return [field for field, is_fitted in asks.items() if is_fitted]

    def held_out_set(self) -> str | None:
        """Return the set to which a calibration or threshold is fitted, or None if none is clear.

        It is the eval set that early stopping watches, or else `valid`, or else the only eval set.
        """
        evals = self.data.eval_names()
        watched = self.early_stopping.eval_set if self.early_stopping else None
        only = evals[0] if len(evals) == 1 else None
        return next((name for name in (watched, HOLDOUT_SET, only) if name in evals), None)

    def chosen_on(self) -> dict[str, list[str]]:
        """Return what each set's rows choose: `rounds`, `calibration` or `threshold`."""
        chosen: dict[str, list[str]] = {}
        if self.early_stopping:
            chosen[self.early_stopping.eval_set or self.data.eval_names()[0]] = ["rounds"]
        for field in self.fitted_settings():
            choice = "calibration" if field == "calibrate" else field
            chosen.setdefault(str(self.held_out_set()), []).append(choice)
        return chosen

    def submission_problems(self) -> dict[str, str]:
        problem = xgboost_params.gpu_problem(self.params) if self.resources.gpus_per_rank else None
        unused = {f"data.{field}": text for field, text in self.data.unused_split_fields().items()}
        return unused | ({f"params.{problem[0]}": problem[1]} if problem else {})

    @property
    def model_reference(self) -> str | None:
        return self.init_model

    @property
    def data_spec(self) -> DataSpec:
        return self.data

    def shares_bins(self) -> bool:
        """Return whether all ranks train on data binned with edges fixed during preparing.

        A job with `init_model` cannot, because that model's trees split at other edges and so need
        the raw values.
        """
        params = xgboost_params.canonical(self.params)
        return self.init_model is None and xgboost_params.uses_shared_bins(params)

    def single_rank_cause(self) -> str | None:
        """Return the setting, if any, that XGBoost gets wrong or rejects on more than one rank."""
        if self.data.qid and self.data.weight:
            return "query weights"
        return xgboost_params.single_rank_cause(xgboost_params.canonical(self.params))

    def scored_sets(self) -> list[str]:
        """Return the names of the sets whose metrics are computed every round."""
        return [*([TRAIN_SET] if self.eval_train else []), *self.data.eval_names()]
