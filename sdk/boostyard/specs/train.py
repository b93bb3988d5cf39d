"""The request to train a model."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    field_validator,
    model_validator,
)

from boostyard import params as xgboost_params
from boostyard.specs.base import (
    MAX_ROUNDS,
    TRAIN_SET,
    FreeJson,
    JobSpec,
    ModelReference,
    ResourcesSpec,
    Seconds,
    Spec,
    Text,
    refuse,
)
from boostyard.specs.data import DataSpec
from boostyard.spelling import suggest


class EarlyStoppingSpec(Spec):
    """Stop training when a metric no longer improves, and truncate the model at its best round."""

    rounds: Annotated[int, Field(ge=1, le=MAX_ROUNDS)]
    """How many rounds without improvement to allow."""
    eval_set: str | None = None
    """The eval set to watch. Required if there are several."""
    metric: str | None = None
    """The metric to watch. By default the last one in `params.eval_metric`."""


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

    Give a job's id, `job_…@<round>` for a checkpoint, or the URI of an XGBoost model file.
    """
    early_stopping: EarlyStoppingSpec | None = None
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

        self.check_watched_set()
        metric, metrics = self.early_stopping.metric, params.get("eval_metric")
        if metric not in (None, self.plugins.metric) and metrics and metric not in metrics:
            hint = suggest(str(metric), metrics)
            refuse({"early_stopping.metric": f"{metric!r} is not in params.eval_metric. {hint}"})
        return self

    def check_watched_set(self) -> None:
        """Raise a validation error unless early stopping has exactly one scored set to watch."""
        assert self.early_stopping is not None
        evals = self.data.eval_names()
        chosen = self.early_stopping.eval_set
        if chosen is None and not evals:
            problem = "There is no set to watch. Give data.evals or data.validation_fraction."
            refuse({"early_stopping": problem})
        if chosen is None and len(evals) > 1:
            refuse({"early_stopping.eval_set": f"Say which set to watch: one of {evals}."})
        if chosen is not None and chosen not in self.scored_sets():
            hint = suggest(chosen, self.scored_sets())
            refuse({"early_stopping.eval_set": f"{chosen!r} is not a scored set. {hint}"})

    def submission_problems(self) -> dict[str, str]:
        problem = xgboost_params.gpu_problem(self.params) if self.resources.gpus_per_rank else None
        return {f"params.{problem[0]}": problem[1]} if problem else {}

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
