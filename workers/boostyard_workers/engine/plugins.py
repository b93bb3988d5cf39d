"""Loading and calling the plugins that an operator has installed as entry points.

A plugin is an objective, a metric, a callback or a training loop. docs/reference/plugins.md
describes the interface of each.
"""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any, ClassVar

import xgboost

from boostyard.errors import BoostyardError
from boostyard.params import is_maximized
from boostyard.specs import PluginsSpec
from boostyard.spelling import listing
from boostyard_workers.engine.errors import is_from_group


@dataclass(frozen=True)
class Context:
    """The argument that a callback factory or a training loop receives, on every rank."""

    config: Any
    """The spec's `plugins.config`."""
    metadata: Any
    """The spec's `metadata`."""
    rank: int
    ranks: int
    params: Mapping[str, Any]
    num_boost_round: int
    """The total number of rounds, including those that `checkpoint` already has."""
    train: xgboost.DMatrix
    """This rank's share of the training set."""
    evals: Mapping[str, xgboost.DMatrix]
    """This rank's share of each evaluation set, by name."""
    checkpoint: xgboost.Booster | None
    """The model to continue from: the last checkpoint, or else `init_model`, or else None."""
    report: Callable[..., None]
    """A training loop must call this on every rank after every round.

    The signature is `report(booster, metrics=None, checkpoint=False)`.
    """


class Plugin:
    """One loaded entry point. Calling the plugin calls the entry point and wraps its errors."""

    has_loaded_any: ClassVar[bool] = False
    """Whether this process has run a plugin's code, whose state could then affect a later job."""

    def __init__(self, plugin_type: str, name: str) -> None:
        Plugin.has_loaded_any = True
        self.name = name
        self._title = f"The {plugin_type} plugin {name!r}"
        installed = entry_points(group=f"boostyard.{plugin_type}s")
        if name not in installed.names:
            hint = f"It has {listing(sorted(installed.names))}." if installed else "It has none."
            raise BoostyardError("unknown_plugin", f"{self._title} is not on this worker. {hint}")
        with self.wrapping_errors():
            self.target = installed[name].load()

    def __call__(self, *arguments: Any) -> Any:
        with self.wrapping_errors():
            return self.target(*arguments)

    @contextmanager
    def wrapping_errors(self) -> Iterator[None]:
        """Turn an exception raised by the plugin's code into a `plugin_failed` error.

        Boostyard's own errors, a lack of memory and a broken group pass through unchanged, so that
        they are reported with their real cause.
        """
        try:
            yield
        except (BoostyardError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, Exception) and is_from_group(error):
                raise
            traceback.print_exc()
            message = f"{self._title} raised {type(error).__name__}: {error}"
            raise BoostyardError("plugin_failed", message) from error


class Plugins:
    """All the plugins that one job names, and the state of its callbacks."""

    def __init__(self, spec: PluginsSpec) -> None:
        self.config = spec.config
        self.objective = Plugin("objective", spec.objective) if spec.objective else None
        self.metric = Plugin("metric", spec.metric) if spec.metric else None
        self.train_loop = Plugin("train_loop", spec.train_loop) if spec.train_loop else None
        self._factories = [Plugin("callback", name) for name in spec.callbacks]
        self._callbacks: list[tuple[Plugin, Any]] = []
        self._evals_log: dict[str, dict[str, list[float | None]]] = {}
        """The scores so far, by set and metric, as XGBoost's callbacks expect them."""

    @property
    def may_keep_state(self) -> bool:
        """Whether a callback or training loop is used, whose state a checkpoint would not hold."""
        return bool(self._factories or self.train_loop)

    def maximizes(self, metric: str) -> bool:
        """Return whether higher is better for `metric`, which may be built in or a plugin."""
        if self.metric and self.metric.name == metric:
            return bool(getattr(self.metric.target, "maximize", False))
        return is_maximized(metric)

    def start_callbacks(self, context: Context, booster: xgboost.Booster) -> None:
        self._callbacks = [(factory, factory(context)) for factory in self._factories]
        self._call_all("before_training", booster)

    def before_round(self, booster: xgboost.Booster, rounds_done: int) -> bool:
        """Call each callback's `before_iteration`, and return whether any asks to stop."""
        return any(self._call_all("before_iteration", booster, rounds_done, self._evals_log))

    def after_round(
        self, booster: xgboost.Booster, rounds_done: int, scores: Mapping[str, Any]
    ) -> bool:
        """Log `scores`, call each `after_iteration`, and return whether any asks to stop."""
        for name, metrics in scores.items() if self._callbacks else ():
            for metric, value in metrics.items():
                self._evals_log.setdefault(name, {}).setdefault(metric, []).append(value)
        return any(self._call_all("after_iteration", booster, rounds_done, self._evals_log))

    def finish_callbacks(self, booster: xgboost.Booster) -> None:
        self._call_all("after_training", booster)

    def _call_all(self, method: str, *arguments: Any) -> list[Any]:
        results = []
        for plugin, callback in self._callbacks:
            with plugin.wrapping_errors():
                results.append(getattr(callback, method)(*arguments))
        return results
