"""What the attributes of a stock model say about how XGBoost's own estimator predicts with it.

The scikit-learn estimators save themselves in the attribute `scikit_learn`. XGBoost 1.0 to 1.7 put
all their fields there, and later versions only the type of estimator. A `Booster` ignores that
attribute, and the best round of early stopping too.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    Field,
    FiniteFloat,
    NonNegativeInt,
    StrictBool,
    StrictStr,
    TypeAdapter,
    ValidationError,
)

from ..spelling import listing
from .objectives import BINARY_OBJECTIVES, MULTI_CLASS_OBJECTIVES

ATTRIBUTE = "scikit_learn"

_CLASSES: TypeAdapter[Any] = TypeAdapter(
    list[StrictStr]
    | list[StrictBool]
    | list[Annotated[int, Field(strict=True, ge=-(2**63), lt=2**63)]]
    | list[Annotated[FiniteFloat, Field(strict=True)]]
)
_COUNT: TypeAdapter[int] = TypeAdapter(NonNegativeInt)
_NUMBER: TypeAdapter[float] = TypeAdapter(float)


class _Estimator(BaseModel):
    """The attribute's fields. They are checked one by one, so a bad one spoils no other."""

    kind: Any = Field("", validation_alias=AliasChoices("_estimator_type", "type"))
    """Such as "classifier", or before XGBoost 1.4 the name of the class."""
    classes_: Any = None
    encoder_classes: Any = Field(None, validation_alias=AliasPath("_le", "classes_"))
    missing: Any = None
    n_estimators: Any = None
    best_iteration: Any = None
    best_ntree_limit: Any = None


@dataclass
class StockAttributes:
    """What a stock model records beside its trees."""

    is_estimator: bool = False
    """Whether a scikit-learn estimator saved the model, and not a `Booster`."""
    classes: list[Any] | None = None
    """The classes in the order of their codes, or None if the model predicts numbers."""
    missing: tuple[float, ...] = ()
    """The number that the estimator took for a missing value, if it is finite."""
    best_round: int | None = None
    """How many rounds were best in early stopping, as `Booster.num_boosted_rounds` counts them."""
    problems: list[str] = field(default_factory=list)
    """For each record that could not be used, the words after the file's name in a warning."""

    @classmethod
    def read(
        cls, attributes: Mapping[str, Any], objective: str, outputs: int, parallel_trees: int
    ) -> Self:
        """Interpret a booster's `attributes`. `parallel_trees` is its `num_parallel_tree`."""
        self, estimator = cls(classes=_class_codes(objective, outputs)), _Estimator()
        if ATTRIBUTE in attributes:
            try:
                estimator = _Estimator.model_validate_json(attributes[ATTRIBUTE])
                self.is_estimator = True
            except ValidationError:
                self.problems.append(
                    f"has an attribute {ATTRIBUTE!r} that is not a JSON object, so any classes and "
                    "missing value that it records were not used. Save the estimator again."
                )
        self._read_classes(estimator, objective, outputs)
        missing = self._checked("missing", estimator.missing, _NUMBER, "Set data.missing.")
        if missing is not None and abs(missing) <= float(np.finfo(np.float32).max):
            self.missing = (missing,)
        self._read_best_round(attributes, estimator, parallel_trees)
        return self

    def _read_classes(self, estimator: _Estimator, objective: str, outputs: int) -> None:
        kind = str(estimator.kind).lower()
        recorded = [
            classes
            for classes in (estimator.encoder_classes, estimator.classes_)
            if classes is not None
        ]
        if outputs == 1 and objective == "reg:logistic" and (recorded or "classifier" in kind):
            self.classes = [0, 1]
        if "regressor" in kind and objective in BINARY_OBJECTIVES:
            self.classes = None
        if not recorded:
            return

        effect = "Predictions and labels are the model's own numbers."
        if self.classes:
            effect = f"Predictions and labels are the codes {listing(self.classes)}."
        classes = self._checked("classes_", recorded[0], _CLASSES, effect)
        if classes is None or (self.classes is None and classes == list(range(len(classes)))):
            return
        if recorded[0] != recorded[-1]:
            cause = "its fields 'classes_' and '_le' disagree"
        elif self.classes is None:
            cause = f"with {objective!r} it gives no probability for each"
        elif not len(set(classes)) == len(classes) == len(self.classes):
            cause = f"it predicts {len(self.classes):,} distinct classes"
        else:
            are_whole = all(
                isinstance(value, float) and value == math.floor(value) and abs(value) <= 2**53
                for value in classes
            )
            self.classes = [int(value) for value in classes] if are_whole else classes
            return
        self.problems.append(f"records the classes {listing(classes)}, but {cause}. {effect}")

    def _read_best_round(
        self, attributes: Mapping[str, Any], estimator: _Estimator, parallel_trees: int
    ) -> None:
        iteration, tree_limit = (
            self._checked(
                name, attributes.get(name, getattr(estimator, name)), _COUNT, "All rounds are used."
            )
            for name in ("best_iteration", "best_ntree_limit")
        )
        if iteration is not None:
            self.best_round = iteration + 1
        # A file from before XGBoost 1.6 does not store `num_parallel_tree`, so each tree of a
        # forest loads as a round of its own, and only the limit in trees is right. An estimator of
        # XGBoost 2.0 or later does not update the limit that an older model passed on to it.
        is_limit_stale = self.is_estimator and estimator.n_estimators is None and self.best_round
        if tree_limit and not is_limit_stale:
            self.best_round = math.ceil(tree_limit / parallel_trees)

    def _checked(self, name: str, value: Any, adapter: TypeAdapter[Any], effect: str) -> Any:
        """Return a recorded value as its type, or None if it is absent or invalid."""
        try:
            return None if value is None else adapter.validate_python(value)
        except ValidationError:
            self.problems.append(
                f"records {name} as {value!r:.60}, which cannot be read, so it was not used. "
                f"{effect}"
            )
            return None


def _class_codes(objective: str, outputs: int) -> list[int] | None:
    """Return the classes of a model that does not name them, or None if it is no classifier."""
    if objective in MULTI_CLASS_OBJECTIVES:
        return list(range(outputs))
    return [0, 1] if objective in BINARY_OBJECTIVES and outputs == 1 else None
