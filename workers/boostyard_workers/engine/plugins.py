"""Code that the operator has installed through entry points. docs/plugins.md is the contract."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

import xgboost

from boostyard.errors import BoostyardError
from boostyard.params import is_maximized
from boostyard.specs import PluginsSpec
from boostyard.spelling import listing
from boostyard_workers.engine.errors import is_from_group


@dataclass(frozen=True)
class Context:
    """What a callback's factory or a training loop is handed, on every rank."""

    config: Any
    metadata: Any
    rank: int
    ranks: int
    params: Mapping[str, Any]
    num_boost_round: int
    train: xgboost.DMatrix
    evals: Mapping[str, xgboost.DMatrix]
    checkpoint: xgboost.Booster | None
    """The model to go on from: the last checkpoint, or else `init_model`."""
    report: Callable[..., None]
    """`report(booster, metrics=None, checkpoint=False)`: every rank calls it after every round."""


class Plugin:
    def __init__(self, kind: str, name: str) -> None:
        self.name = name
        self._title = f"The {kind} plugin {name!r}"
        installed = entry_points(group=f"boostyard.{kind}s")
        if name not in installed.names:
            known = f"It has {listing(sorted(installed.names))}." if installed else "It has none."
            raise BoostyardError("unknown_plugin", f"{self._title} is not on this worker. {known}")
        with self.wrapping_errors():
            self.target = installed[name].load()

    def __call__(self, *arguments: Any) -> Any:
        with self.wrapping_errors():
            return self.target(*arguments)

    @contextmanager
    def wrapping_errors(self) -> Iterator[None]:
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
    def __init__(self, spec: PluginsSpec) -> None:
        self.config = spec.config
        self.objective = Plugin("objective", spec.objective) if spec.objective else None
        self.metric = Plugin("metric", spec.metric) if spec.metric else None
        self.train_loop = Plugin("train_loop", spec.train_loop) if spec.train_loop else None
        self._factories = [Plugin("callback", name) for name in spec.callbacks]
        self._callbacks: list[tuple[Plugin, Any]] = []
        self._log: dict[str, dict[str, list[float | None]]] = {}

    @property
    def may_keep_state(self) -> bool:
        return bool(self._factories or self.train_loop)

    def maximizes(self, metric: str) -> bool:
        if self.metric and self.metric.name == metric:
            return bool(getattr(self.metric.target, "maximize", False))
        return is_maximized(metric)

    def start_callbacks(self, context: Context, booster: xgboost.Booster) -> None:
        self._callbacks = [(factory, factory(context)) for factory in self._factories]
        self._call_all("before_training", booster)

    def before_round(self, booster: xgboost.Booster, done: int) -> bool:
        """Whether a callback wants training to stop."""
        return any(self._call_all("before_iteration", booster, done, self._log))

    def after_round(self, booster: xgboost.Booster, done: int, scores: Mapping[str, Any]) -> bool:
        for name, metrics in scores.items() if self._callbacks else ():
            for metric, value in metrics.items():
                self._log.setdefault(name, {}).setdefault(metric, []).append(value)
        return any(self._call_all("after_iteration", booster, done, self._log))

    def finish_callbacks(self, booster: xgboost.Booster) -> None:
        self._call_all("after_training", booster)

    def _call_all(self, method: str, *arguments: Any) -> list[Any]:
        answers = []
        for plugin, callback in self._callbacks:
            with plugin.wrapping_errors():
                answers.append(getattr(callback, method)(*arguments))
        return answers
