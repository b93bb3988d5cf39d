"""Reading a job's input model, which Boostyard or stock XGBoost may have written."""

import codecs
import itertools
import json
import os
import re
import signal
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import xgboost
from pydantic import BaseModel, Field, ValidationError
from xgboost.core import XGBoostError

from boostyard import params as xgboost_params
from boostyard.errors import BoostyardError
from boostyard.views import Calibration
from boostyard_workers.data.plan import Column, ColumnType, CsvConventions, check_format
from boostyard_workers.data.schema.model_schemas import KnownColumns
from boostyard_workers.engine.models import file_kinds, model_files, stock_attributes
from boostyard_workers.engine.models.stock_attributes import StockAttributes

WRITTEN_BY_3_0_TO_3_2 = re.compile(rb'version(":\s*\[\s*3,\s*[012],|\[#L\0{7}\x03i\x03i[\0-\x02])')
"""Matches the version field of a JSON or UBJSON model that XGBoost 3.0, 3.1 or 3.2 wrote.

The file's bytes are searched because a loaded booster does not report which version saved it.
"""
WRITTEN_BEFORE_1_3 = re.compile(rb'version":\s*\[\s*1,\s*[012],')

TEST_LOAD_SECONDS = 100
"""How long the test load in `read_untrusted` may take before the model counts as damaged."""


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


class _DescribedColumn(BaseModel):
    name: str
    holds: ColumnType
    width: int


class _Description(BaseModel):
    """The fields that are read back from the `boostyard` attribute, which `model_files` writes."""

    columns: list[_DescribedColumn]
    roles: dict[str, list[str]]
    classes: list[Any] | None
    csv: CsvConventions
    missing: tuple[float, ...] = ()
    calibration: Calibration | None = None
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None

    def features(self) -> list[Column]:
        return [
            Column(name=column.name, kind=column.holds, width=column.width)
            for column in self.columns
        ]


def read_untrusted(content: bytes, name: str) -> InputModel:
    """Read a model file that a user supplied. `name` identifies the file in error messages.

    A damaged file can crash or hang XGBoost, so a forked process first loads the model and predicts
    with it. That process ignores exceptions, because loading the model again here reports them.
    """
    # Python warns about forking while other threads run, but the child does not use those threads.
    with warnings.catch_warnings(action="ignore"):
        child_pid = os.fork()
    if child_pid == 0:
        try:
            signal.alarm(TEST_LOAD_SECONDS)
            booster = read(content, name).booster
            booster.predict(xgboost.DMatrix(np.zeros((1, booster.num_features())), nthread=1))
        finally:
            os._exit(0)
    if os.waitpid(child_pid, 0)[1]:
        raise _unloadable_error(content, name)
    return read(content, name)


def read(content: bytes, name: str, *, ignore_estimator: bool = False) -> InputModel:
    """Read a model in this process. `name` identifies the model in error messages.

    Use `read_untrusted` for a user's file that has not been checked yet. With
    `ignore_estimator`, a scikit-learn estimator's file is read as if a `Booster` had saved it.
    """
    stock = _load(content, name)
    if ignore_estimator:
        stock.set_attr(**{stock_attributes.ATTRIBUTE: None})
    model_json = bytes(stock.save_raw("json"))
    learner = json.loads(stock.save_config())["learner"]
    description = _description(stock, name)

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
    alphas = json.loads(params.get("quantile_alpha", params.get("expectile_alpha", "[]")))
    alphas = [f"{alpha:.6g}" for alpha in (alphas if isinstance(alphas, list) else [alphas])]
    # The outputs are named after the first of these lists that has one entry for each output.
    candidate_names = (classes or [], alphas, roles.get("label", []), range(outputs))
    output_names = [
        str(output) for output in next(names for names in candidate_names if len(names) == outputs)
    ]

    columns = None
    if stock.feature_names:
        trust_non_ascii = bool(description) or not WRITTEN_BY_3_0_TO_3_2.search(content[-100:])
        columns = _columns(stock, model_json, description, name, trust_non_ascii)
    # A linear model's rounds are summed into one set of weights, so it cannot stop at any of them.
    rounds = 0 if params.get("booster") == "gblinear" else stock.num_boosted_rounds()
    best_round = recorded.best_round if (recorded.best_round or rounds) < rounds else None
    booster = model_files.from_exported(model_json)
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
        is_calibrated=bool(description and description.calibration),
        problems=problems,
    )


def _description(stock: xgboost.Booster, name: str) -> _Description | None:
    """Return the model's parsed `boostyard` attribute, or None for a stock model.

    Raise `bad_model` if the attribute is invalid, or does not match the model's feature names.
    """
    attribute = stock.attr(model_files.ATTRIBUTE)
    if not attribute:
        return None
    with suppress(ValidationError):
        check_format(attribute, model_files.MODEL_FORMAT, "model")
        description = _Description.model_validate_json(attribute)
        names = [feature for column in description.features() for feature in column.feature_names()]
        suits_classes = description.threshold is None or len(description.classes or []) == 2
        if stock.feature_names in (None, names) and suits_classes:
            return description
    raise BoostyardError(
        "bad_model",
        f"{name} has an attribute 'boostyard' that no longer describes its features. To use it as "
        "a stock model, save it after booster.set_attr(boostyard=None).",
    )


def _load(content: bytes, name: str) -> xgboost.Booster:
    """Load a JSON or UBJSON model. For any other file, raise `bad_model` and say what it is."""
    # An editor or a shell may have added a byte order mark or blank lines to a JSON model.
    content = content.removeprefix(codecs.BOM_UTF8)
    trimmed = content.strip()
    try:
        if trimmed.startswith(b"{") and trimmed.endswith(b"}"):
            booster = model_files.load(trimmed)
            if "c" in (booster.feature_types or []) and not booster.feature_names:
                raise _unnamed_categories_error(name)
            return booster
    except (XGBoostError, UnicodeError):
        pass
    raise _unloadable_error(content, name)


def _unloadable_error(content: bytes, name: str) -> BoostyardError:
    return BoostyardError("bad_model", f"{name} {file_kinds.describe(content)}")


def _model_params(learner: dict[str, Any]) -> dict[str, Any]:
    """Return the objective, its settings and any non-default booster from a booster's config."""
    params = {"objective": learner["objective"]["name"]}
    for settings in learner["objective"].values():
        if isinstance(settings, dict):
            params |= {
                name: value for name, value in settings.items() if name in xgboost_params.TYPES
            }
    if learner["gradient_booster"]["name"] != "gbtree":
        params["booster"] = learner["gradient_booster"]["name"]
    return {name: str(value).replace("(", "[").replace(")", "]") for name, value in params.items()}


def _columns(
    stock: xgboost.Booster,
    model_json: bytes,
    description: _Description | None,
    name: str,
    trust_non_ascii: bool,
) -> list[Column]:
    """Return the feature columns of a model that has feature names, with their categories."""
    names = list(stock.feature_names or [])
    encodings = model_files.encodings_in(model_json) or [{"values": []}] * len(names)
    columns = [Column(name=feature, kind=ColumnType.NUMBER) for feature in names]
    if description:
        columns = description.features()
    starts = itertools.accumulate((column.width for column in columns), initial=0)
    for column, start in zip(columns, starts, strict=False):
        if stock.feature_types and stock.feature_types[start] == "c":
            column.categories = _categories(encodings[start], name, trust_non_ascii)
            column.kind = ColumnType.TEXT if "offsets" in encodings[start] else ColumnType.INTEGER
    return columns


def _categories(encoding: dict[str, Any], name: str, trust_non_ascii: bool) -> list[Any]:
    """Decode one feature's categories from the model's JSON.

    Text categories are stored as concatenated signed bytes, with `offsets` at their boundaries.
    `trust_non_ascii` is false for a stock model from XGBoost 3.0 to 3.2, which may have stored
    non-ASCII text wrongly.
    """
    if not encoding["values"]:
        raise _unnamed_categories_error(name)
    if "offsets" not in encoding:
        return list(encoding["values"])
    utf8 = bytes(value % 256 for value in encoding["values"])
    with suppress(UnicodeError):
        if utf8.isascii() or trust_non_ascii:
            return [
                utf8[start:end].decode() for start, end in itertools.pairwise(encoding["offsets"])
            ]
    raise BoostyardError(
        "bad_model",
        f"{name} has non-ASCII categories from XGBoost 3.2 or earlier, which stores those of a "
        "pandas frame wrongly. Train it with a later XGBoost, or in Boostyard.",
    )


def _unnamed_categories_error(name: str) -> BoostyardError:
    return BoostyardError(
        "bad_model",
        f"{name} has categorical features but not their names, so new rows cannot be coded "
        "alike. Train it from a data frame, with XGBoost 3.1 or later.",
    )
