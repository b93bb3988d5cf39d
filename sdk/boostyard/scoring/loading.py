"""Reading a model's file, which Boostyard or stock XGBoost may have written."""

import codecs
import json
import re
from dataclasses import dataclass, replace
from typing import Any

import xgboost
from xgboost.core import XGBoostError

from ..errors import BoostyardError
from . import file_kinds, stock_attributes
from .columns import Column, ColumnType, CsvConventions, KnownColumns
from .description import (
    ATTRIBUTE,
    CATEGORIES_PATTERN,
    add_categories,
    name_outputs,
    parse,
    unnamed_categories_error,
)
from .stock_attributes import StockAttributes

WRITTEN_BY_3_0_TO_3_2 = re.compile(rb'version(":\s*\[\s*3,\s*[012],|\[#L\0{7}\x03i\x03i[\0-\x02])')
"""Matches the version field of a JSON or UBJSON model that XGBoost 3.0, 3.1 or 3.2 wrote.

The file's bytes are searched because a loaded booster does not report which version saved it.
"""
WRITTEN_BEFORE_1_3 = re.compile(rb'version":\s*\[\s*1,\s*[012],')

_NO_CATEGORIES = b'"cats":{"enc":[],"feature_segments":[],"sorted_idx":[]}'


@dataclass(frozen=True)
class InputModel:
    """A loaded input model, with what its file records about its data and its objective."""

    booster: xgboost.Booster
    """The booster as ranks use it, without feature names, category names or attributes."""
    known: KnownColumns
    params: dict[str, Any]
    """The parameters that the model fixes: the objective, its settings and the booster type."""
    output_names: list[str]
    """A name for each output: its class, quantile or expectile, label column, or index."""
    roles: dict[str, list[str]]
    """The names of the training data's columns by role. Empty for a stock model."""
    best_round: int | None
    """The best round that stock XGBoost's early stopping recorded, counting from 1, or None.

    Stock XGBoost keeps the later rounds in the model too. It is None if there are none.
    """
    is_estimator: bool
    """Whether one of stock XGBoost's scikit-learn estimators saved the model."""
    classes: list[Any] | None
    """The classes in the order of their codes, or None if the model has no classes.

    `known.classes` is the same, except that it is None if they are fractions. A schema cannot hold
    those, so such a label is read as plain numbers.
    """
    attributes: dict[str, str]
    """The attributes in the model's file."""
    threshold: float | None
    """For two classes, the stored probability above which a row is positive, if there is one."""
    infinite_as_missing: bool
    """Whether the model was trained with `data.infinite_as_missing`."""
    is_calibrated: bool
    """Whether a train job folded a calibration into the model."""
    problems: list[str]
    """A warning's text for each thing that the file records, but that could not be used."""

    def for_predicting(self) -> "InputModel":
        """Return the model without the rounds after its best one, if an estimator saved it.

        An estimator's `predict` stops at the best round, whereas `Booster.predict` does not.
        """
        if not (self.is_estimator and self.best_round):
            return self
        return replace(self, booster=self.booster[: self.best_round], best_round=None)


def load(content: bytes | bytearray) -> xgboost.Booster:
    return xgboost.Booster({"nthread": 1}, model_file=bytearray(content))


def from_exported(model_json: bytes) -> xgboost.Booster:
    """Load a model's JSON as ranks use it, without feature names, feature types or categories."""
    booster = load(CATEGORIES_PATTERN.sub(_NO_CATEGORIES, model_json, count=1))
    booster.feature_names = booster.feature_types = None
    return booster


def read(
    content: bytes, name: str, *, ignore_estimator: bool = False, reader: str = "the workers"
) -> InputModel:
    """Read a model's file. In messages, `name` is the file, and `reader` what may need an upgrade.

    With `ignore_estimator`, a scikit-learn estimator's file is read as if a `Booster` had saved it.
    """
    stock = _load(content, name)
    if ignore_estimator:
        stock.set_attr(**{stock_attributes.ATTRIBUTE: None})
    model_json = bytes(stock.save_raw("json"))
    learner = json.loads(stock.save_config())["learner"]
    attribute = stock.attr(ATTRIBUTE)
    description = parse(attribute, stock.feature_names, name, reader) if attribute else None

    params = _model_params(learner)
    sizes = learner["learner_model_param"]
    outputs = max(int(sizes["num_class"]), int(sizes["num_target"]))
    forest = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])
    parallel_trees = int(forest.get("gbtree_model_param", {}).get("num_parallel_tree", 1))
    recorded = StockAttributes.read(
        stock.attributes(), params["objective"], outputs, parallel_trees
    )
    classes = description.classes if description else recorded.classes

    roles = description.roles if description else {}
    alphas = params.get("quantile_alpha", params.get("expectile_alpha", ""))
    output_names = name_outputs(outputs, classes, alphas, roles)

    columns = None
    if stock.feature_names:
        trust_non_ascii = bool(description) or not WRITTEN_BY_3_0_TO_3_2.search(content[-100:])
        columns = [Column(name=feature, kind=ColumnType.NUMBER) for feature in stock.feature_names]
        if description:
            columns = description.features()
        add_categories(columns, stock.feature_types or [], model_json, name, trust_non_ascii)
    # A linear model's rounds are summed into one set of weights, so it cannot stop at any of them.
    rounds = 0 if params.get("booster") == "gblinear" else stock.num_boosted_rounds()
    best_round = recorded.best_round if (recorded.best_round or rounds) < rounds else None
    booster = from_exported(model_json)
    booster.set_attr(**dict.fromkeys(booster.attributes()))
    has_fractions = any(isinstance(value, float) for value in classes or [])
    known = KnownColumns(
        columns,
        stock.num_features(),
        None if has_fractions else classes,
        CsvConventions(),
        recorded.missing,
    )
    if description:
        is_sparse = any(column.holds is ColumnType.SPARSE for column in description.columns)
        known = replace(
            known, csv=description.csv, missing=description.missing, is_sparse=is_sparse
        )
    problems = [f"{name} {problem}" for problem in recorded.problems]
    if params["objective"] == "binary:logitraw" and WRITTEN_BEFORE_1_3.search(content[-100:]):
        problems.append(
            f"{name} is from before XGBoost 1.3, which took the base_score of 'binary:logitraw' "
            "for a probability. It is now a margin, so every margin is shifted. To undo that, "
            "write the logit of base_score in the file: 0 in place of 0.5."
        )
    return InputModel(
        booster=booster,
        known=known,
        params=params,
        output_names=output_names,
        roles=roles,
        best_round=best_round,
        is_estimator=recorded.is_estimator,
        classes=classes,
        attributes={key: text for key, text in stock.attributes().items() if text is not None},
        threshold=description.threshold if description else None,
        infinite_as_missing=bool(description and description.infinite_as_missing),
        is_calibrated=bool(description and description.calibration),
        problems=problems,
    )


def _load(content: bytes, name: str) -> xgboost.Booster:
    """Load a JSON or UBJSON model. For any other file, raise `bad_model` and say what it is."""
    # An editor or a shell may have added a byte order mark or blank lines to a JSON model.
    content = content.removeprefix(codecs.BOM_UTF8)
    trimmed = content.strip()
    try:
        if trimmed.startswith(b"{") and trimmed.endswith(b"}"):
            booster = load(trimmed)
            if "c" in (booster.feature_types or []) and not booster.feature_names:
                raise unnamed_categories_error(name)
            return booster
    except (XGBoostError, UnicodeError):
        pass
    raise unloadable_error(content, name)


def unloadable_error(content: bytes, name: str) -> BoostyardError:
    return BoostyardError("bad_model", f"{name} {file_kinds.describe(content)}")


def _model_params(learner: dict[str, Any]) -> dict[str, Any]:
    """Return the objective, its settings and any non-default booster from a booster's config."""
    params = {"objective": learner["objective"]["name"]}
    for settings in learner["objective"].values():
        if isinstance(settings, dict):
            params |= settings
    if learner["gradient_booster"]["name"] != "gbtree":
        params["booster"] = learner["gradient_booster"]["name"]
    return {name: str(value).replace("(", "[").replace(")", "]") for name, value in params.items()}
