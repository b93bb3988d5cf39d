"""What a preset decides by itself, and so what a spec with a preset cannot set."""

from typing import Literal

from boostyard import params as xgboost_params
from boostyard.specs.train import TrainSpec

Preset = Literal["fast", "best"]
PRESET_TRIALS: dict[Preset, int] = {"fast": 4, "best": 8}
"""How many trials each preset runs. One of them scores XGBoost's defaults."""
TRAIN_DEFAULTS = {"num_boost_round": 10_000, "eval_train": False}
"""The defaults that differ under a preset. The number of rounds is then only an upper limit."""


def unsupported_settings(train: TrainSpec) -> dict[str, str]:
    """Return a message for each field of `train` with which a preset cannot work."""
    params = xgboost_params.canonical(train.params)
    causes = {
        "init_model": train.init_model and "A preset trains a new model.",
        "plugins.train_loop": train.plugins.train_loop
        and "A preset needs the built-in loop, to set the parameters and stop early.",
        "params.booster": params.get("booster", "gbtree") != "gbtree"
        and "A preset stops early, which only 'gbtree' can.",
        "params.rate_drop": xgboost_params.drops_trees(params)
        and "A preset stops early, which a model with dropout cannot.",
        "params.tree_method": params.get("tree_method") == "exact"
        and "A preset tries bins and leaf-wise growth, which 'exact' lacks.",
        "params.updater": "updater" in params and "A preset's parameters need the usual updater.",
    }
    advice = "Drop this setting, or search a space of your own without a preset."
    return {f"train.{field}": f"{cause} {advice}" for field, cause in causes.items() if cause}
