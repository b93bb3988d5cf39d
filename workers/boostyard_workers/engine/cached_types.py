"""XGBoost's matrices and booster, changed only in that they read their feature types once.

Every `update` and `eval_set` reads the types of both the matrix and the booster, and XGBoost builds
a new Python string for each feature on each read. With 2,000 features that costs 2 ms a round.
"""

from typing import Any

import xgboost

_CACHE = "_cached_feature_types"


def _cached(original: Any) -> Any:
    """Return a property like `original`, whose value is read again only after it has been set."""

    def read(self: object) -> Any:
        if vars(self).get(_CACHE) is None:
            vars(self)[_CACHE] = original.fget(self)
        return vars(self)[_CACHE]

    def write(self: object, types: Any) -> None:
        vars(self)[_CACHE] = None
        original.fset(self, types)

    return property(read, write)


class DMatrix(xgboost.DMatrix):
    feature_types = _cached(xgboost.DMatrix.feature_types)


class QuantileDMatrix(xgboost.QuantileDMatrix):
    feature_types = DMatrix.feature_types


class ExtMemQuantileDMatrix(xgboost.ExtMemQuantileDMatrix):
    feature_types = DMatrix.feature_types


class Booster(xgboost.Booster):
    feature_types = _cached(xgboost.Booster.feature_types)

    def load_model(self, fname: Any) -> None:
        super().load_model(fname)
        vars(self)[_CACHE] = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a stock booster, so that what a plugin saves opens without Boostyard."""
        state = self.__getstate__()
        state.pop(_CACHE, None)
        return xgboost.Booster, (), state
