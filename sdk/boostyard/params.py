"""The names, aliases and bounds of XGBoost's parameters.

XGBoost only warns about a misspelt name, accepts `eta=nan` and stalls on `num_class=1e8`, so
Boostyard validates parameters before XGBoost sees them. A test compares this table with each
supported version of XGBoost.
"""

import functools
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError

from boostyard.scoring.objectives import BINARY_OBJECTIVES as BINARY_OBJECTIVES
from boostyard.scoring.objectives import MULTI_CLASS_OBJECTIVES as MULTI_CLASS_OBJECTIVES
from boostyard.spelling import suggest

MAX_CLASSES = 10_000

RANKING_OBJECTIVES = ("rank:ndcg", "rank:map", "rank:pairwise")
OBJECTIVES = (
    *RANKING_OBJECTIVES,
    *BINARY_OBJECTIVES,
    *MULTI_CLASS_OBJECTIVES,
    "reg:squarederror",
    "reg:squaredlogerror",
    "reg:logistic",
    "reg:pseudohubererror",
    "reg:absoluteerror",
    "reg:quantileerror",
    "reg:expectileerror",
    "reg:gamma",
    "reg:tweedie",
    "count:poisson",
    "survival:cox",
    "survival:aft",
)

RANKING_METRICS = ("ndcg", "map", "pre")
MAXIMIZED_METRICS = ("auc", "aucpr", "ams", "interval-regression-accuracy", *RANKING_METRICS)
METRICS = (
    *MAXIMIZED_METRICS,
    "rmse",
    "rmsle",
    "mae",
    "mape",
    "mphe",
    "logloss",
    "error",
    "merror",
    "mlogloss",
    "poisson-nloglik",
    "gamma-nloglik",
    "gamma-deviance",
    "tweedie-nloglik",
    "cox-nloglik",
    "aft-nloglik",
    "quantile",
    "expectile",
)
CLASS_METRICS = ("f1", "accuracy", "precision", "recall", "f1_binary", "f1_macro")
"""Classification metrics that Boostyard computes itself, because XGBoost lacks them."""
ERROR_METRICS = ("error", "merror")
"""XGBoost's names for the share of rows whose predicted class is wrong."""
THRESHOLD_METRICS = ("f1_binary", "f1_macro", "f1", "accuracy")
"""The metrics by which a train job can choose its threshold."""
BINARY_METRICS = ("logloss", "error", "ams")
MULTI_CLASS_METRICS = ("mlogloss", "merror")
CURVE_METRICS = ("auc", "aucpr")
"""The areas under curves, which take two classes or more."""
CLASSIFIER_METRICS = (*BINARY_METRICS, *MULTI_CLASS_METRICS, *CURVE_METRICS, *CLASS_METRICS)

ALIASES = {
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "reg_lambda": "lambda",
    "reg_alpha": "alpha",
    "random_state": "seed",
}

_SET_BY_SERVICE = "Boostyard sets it itself; leave it out."
REFUSED = {
    "nthread": "Set resources.cpus_per_rank instead.",
    "n_jobs": "Set resources.cpus_per_rank instead.",
    "gpu_id": "Set resources.gpus_per_rank instead.",
    "n_estimators": "Set num_boost_round, beside params, instead.",
    "num_round": "Set num_boost_round, beside params, instead.",
    "num_boost_round": "It goes beside params, not inside.",
    "early_stopping_rounds": "Set early_stopping.rounds, beside params, instead.",
    "enable_categorical": "Text columns are categories already; leave it out.",
    "missing": "Empty cells, nulls and NaN are missing. For CSV, set data.csv.null_values.",
    "process_type": "Refreshing the trees of an existing model is not supported.",
    "refresh_leaf": "Refreshing the trees of an existing model is not supported.",
    "disable_default_eval_metric": "Set eval_metric, or eval_train to false, instead.",
    "boost_from_average": "Set base_score to fix the intercept instead.",
    "seed_per_iteration": "Every round is seeded from its number already; leave it out.",
    "validate_parameters": _SET_BY_SERVICE,
    "fail_on_invalid_gpu_id": _SET_BY_SERVICE,
    "num_feature": _SET_BY_SERVICE,
    "num_target": _SET_BY_SERVICE,
}
"""Parameters that a spec may not set, each with the advice that its error message gives."""


def _number(**bounds: Any) -> Any:
    largest_float32 = 3.4e38
    limits: dict[str, Any] = {"ge": -largest_float32, "le": largest_float32} | bounds
    return Annotated[float, Field(allow_inf_nan=False, **limits)]


def _integer(lowest: int, highest: int = 2**31 - 1) -> Any:
    return Annotated[int, Field(ge=lowest, le=highest)]


def _one_of(*choices: str) -> Any:
    def check(value: str) -> str:
        if value not in choices:
            raise ValueError(f"{value!r} is not known. {suggest(value, choices)}")
        return value

    return Annotated[str, AfterValidator(check)]


def _check_objective(name: str) -> str:
    if name == "reg:linear":
        raise ValueError("'reg:linear' is now named 'reg:squarederror'.")
    if name not in OBJECTIVES:
        raise ValueError(f"{name!r} is not an objective. {suggest(name, OBJECTIVES)}")
    return name


def _check_metrics(metrics: str | list[str]) -> list[str]:
    names = [metrics] if isinstance(metrics, str) else metrics
    if not names or len(set(names)) < len(names):
        raise ValueError("Name at least one metric, and each once.")
    for name in names:
        if re.fullmatch(r"(ndcg|map|pre)(@[1-9]\d{0,8})?-?", name):
            continue
        family, at_sign, argument = name.partition("@")
        if family in RANKING_METRICS:
            raise ValueError(f"{name!r} needs a count of rows after '@'.")
        if family not in (known := (*METRICS, *CLASS_METRICS)):
            raise ValueError(f"{name!r} is not a metric. {suggest(family, known)}")
        if at_sign and family not in ("error", "tweedie-nloglik", "ams"):
            raise ValueError(f"{family!r} takes no argument after '@'.")
        if at_sign and not re.fullmatch(r"\d*\.?\d+", argument):
            raise ValueError(f"{name!r} needs a number after '@'.")
    return names


def _check_device(device: str) -> str:
    if device not in ("cpu", "cuda", "gpu"):
        raise ValueError("Use 'cpu' or 'cuda'. The scheduler picks each rank's GPU.")
    return "cpu" if device == "cpu" else "cuda"


_FRACTION = _number(gt=0, le=1)
_PROBABILITY = _number(ge=0, le=1)
_PROBABILITIES = _PROBABILITY | Annotated[list[_PROBABILITY], Field(min_length=1, max_length=1000)]  # type: ignore[valid-type]
_NOT_NEGATIVE = _number(ge=0)
_DIRECTION = _integer(-1, 1)

TYPES: dict[str, Any] = {
    "objective": Annotated[str, AfterValidator(_check_objective)],
    "eval_metric": Annotated[str | list[str], AfterValidator(_check_metrics)],
    "device": Annotated[str, AfterValidator(_check_device)],
    "booster": _one_of("gbtree", "dart", "gblinear"),
    "tree_method": _one_of("auto", "hist", "approx", "exact"),
    "verbosity": _integer(0, 3),
    "seed": _integer(-(2**63), 2**63 - 1),
    "base_score": _number() | list[_number()],  # type: ignore[misc]
    "num_class": _integer(2, MAX_CLASSES),
    # Trees
    "eta": _NOT_NEGATIVE,
    "gamma": _NOT_NEGATIVE,
    "lambda": _NOT_NEGATIVE,
    "alpha": _NOT_NEGATIVE,
    "max_depth": _integer(0, 1024),
    "max_leaves": _integer(0),
    "max_bin": _integer(2, 65_536),
    "min_child_weight": _NOT_NEGATIVE,
    "max_delta_step": _NOT_NEGATIVE,
    "subsample": _FRACTION,
    "colsample_bytree": _FRACTION,
    "colsample_bylevel": _FRACTION,
    "colsample_bynode": _FRACTION,
    "sampling_method": _one_of("uniform", "gradient_based"),
    "grow_policy": _one_of("depthwise", "lossguide"),
    "num_parallel_tree": _integer(1, 10_000),
    "multi_strategy": _one_of("one_output_per_tree", "multi_output_tree"),
    "max_cat_to_onehot": _integer(1),
    "max_cat_threshold": _integer(1),
    "max_cached_hist_node": _integer(1),
    "sparse_threshold": _PROBABILITY,
    "default_direction": _one_of("learn", "left", "right"),
    "opt_dense_col": _PROBABILITY,
    "monotone_constraints": dict[str, _DIRECTION] | list[_DIRECTION] | str,  # type: ignore[valid-type]
    "interaction_constraints": list[list[int | str]] | str,
    # Dart
    "sample_type": _one_of("uniform", "weighted"),
    "normalize_type": _one_of("tree", "forest"),
    "rate_drop": _PROBABILITY,
    "skip_drop": _PROBABILITY,
    "one_drop": bool,
    # Linear
    "updater": _one_of("shotgun", "coord_descent"),
    "feature_selector": _one_of("cyclic", "shuffle", "random", "greedy", "thrifty"),
    "top_k": _integer(0),
    "tolerance": _NOT_NEGATIVE,
    # Objectives
    "scale_pos_weight": _NOT_NEGATIVE,
    "huber_slope": _number(gt=0),
    "tweedie_variance_power": _number(ge=1, lt=2),
    "quantile_alpha": _PROBABILITIES,
    "expectile_alpha": _PROBABILITIES,
    "aft_loss_distribution": _one_of("normal", "logistic", "extreme"),
    "aft_loss_distribution_scale": _number(gt=0),
    "lambdarank_pair_method": _one_of("topk", "mean"),
    "lambdarank_num_pair_per_sample": _integer(1, 1_000_000),
    "lambdarank_normalization": bool,
    "lambdarank_score_normalization": bool,
    "lambdarank_unbiased": bool,
    "lambdarank_bias_norm": _NOT_NEGATIVE,
    "ndcg_exp_gain": bool,
}


class BadParams(ValueError):
    """Some parameters are invalid. `problems` maps each such parameter's name to a message."""

    def __init__(self, problems: dict[str, str]) -> None:
        super().__init__(" ".join(f"{name}: {text}" for name, text in problems.items()))
        self.problems = problems


def canonical(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters validated, sorted and with aliases resolved, or raise `BadParams`."""
    checked: dict[str, Any] = {}
    problems: dict[str, str] = {}
    for given_name, value in sorted(params.items()):
        name = ALIASES.get(given_name, given_name)
        if given_name != name and name in params:
            problems[given_name] = f"{given_name!r} and {name!r} are the same parameter; give one."
        elif name in REFUSED:
            problems[given_name] = f"{given_name!r} cannot be set. {REFUSED[name]}"
        elif name not in TYPES:
            hint = suggest(given_name, [*TYPES, *ALIASES])
            problems[given_name] = (
                f"{given_name!r} is not an XGBoost parameter that Boostyard takes. {hint}"
            )
        elif isinstance(value, bool) and TYPES[name] is not bool:
            problems[given_name] = "Input should not be true or false."
        elif value is not None:  # As in XGBoost, null means the default value.
            try:
                checked[name] = _adapter(name).validate_python(value)
            except ValidationError as error:
                problems[given_name] = error.errors()[0]["msg"].removeprefix("Value error, ")
    if "updater" in checked and checked.get("booster") != "gblinear":
        problems["updater"] = "Only 'gblinear' takes an updater. For trees, set tree_method."
    if problems:
        raise BadParams(problems)
    return dict(sorted(checked.items()))


@functools.cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(TYPES[name])


def drops_trees(params: Mapping[str, Any]) -> bool:
    """Return whether dropout is on, so that each round reweights earlier trees.

    From XGBoost 3.4, `gbtree` supports dropout as well as `dart`.
    """
    return bool(
        params.get("booster") == "dart" or params.get("rate_drop") or params.get("one_drop")
    )


def single_rank_cause(params: Mapping[str, Any]) -> str | None:
    """Return the setting, if any, that XGBoost gets wrong or rejects on more than one rank."""
    if params.get("tree_method") == "exact":
        return "tree_method 'exact'"
    if params.get("booster") == "gblinear":
        return "booster 'gblinear'"
    if params.get("objective") in ("survival:cox", "reg:quantileerror", "reg:absoluteerror"):
        return f"objective {params['objective']!r}"
    if params.get("lambdarank_unbiased"):
        return "lambdarank_unbiased"
    for metric in params.get("eval_metric", []):
        if family_of(metric) in ("ams", "cox-nloglik"):
            return f"metric {metric!r}"
    return None


GPU_DECIDING = ("booster", "tree_method", "updater")
"""The parameters that `gpu_problem` reads."""


def gpu_problem(params: Mapping[str, Any]) -> tuple[str, str] | None:
    """Return the parameter, if any, that keeps XGBoost from training on a GPU, and a message."""
    if params.get("booster") == "gblinear":
        if params.get("updater") == "coord_descent":
            return None
        return "booster", (
            "'gblinear' with the updater 'shotgun', its default, would hold a GPU and train on the "
            "CPU. Set updater to 'coord_descent', or ask for no GPU."
        )
    if params.get("tree_method") == "exact":
        return (
            "tree_method",
            "'exact' cannot run on a GPU. Use 'hist' or 'approx', or ask for no GPU.",
        )
    return None


def family_of(metric: str) -> str:
    """Return a metric's name without its argument or trailing minus: `ndcg` for `ndcg@5-`."""
    return metric.partition("@")[0].removesuffix("-")


def is_maximized(metric: str) -> bool:
    return family_of(metric) in (*MAXIMIZED_METRICS, *CLASS_METRICS)


def can_page(params: Mapping[str, Any]) -> bool:
    """Return whether XGBoost can train with these parameters from external memory."""
    return params.get("booster") != "gblinear" and params.get("tree_method") != "exact"


def uses_shared_bins(params: Mapping[str, Any]) -> bool:
    """Return whether the tree method is `hist`, which fixes its bin edges before training."""
    is_tree = params.get("booster") != "gblinear"
    return is_tree and params.get("tree_method", "auto") in ("auto", "hist")
