"""A model that a job was given: one of Boostyard's, or any that stock XGBoost wrote."""

import itertools
import json
import os
import re
import signal
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost
from pydantic import BaseModel, ValidationError
from xgboost.core import XGBoostError

from boostyard import params as xgboost_params
from boostyard.errors import BoostyardError
from boostyard_workers.data.plan import Column, ColumnType, CsvConventions, check_format
from boostyard_workers.data.schema.model_schemas import KnownColumns
from boostyard_workers.engine.models import model_files

WRITTEN_BY_3_2 = re.compile(rb'version(":\[3,[012],|\[#L\0{7}\x03i\x03i[\0-\x02])')
"""Or by 3.1 or 3.0, in JSON or UBJSON. A loaded booster no longer says who wrote it."""

ADVICE = "Save it with booster.save_model('model.ubj'), or as JSON."
TRIAL_SECONDS = 100


@dataclass(frozen=True)
class InputModel:
    booster: xgboost.Booster
    """With no names or categories, as ranks use it."""
    known: KnownColumns
    params: dict[str, Any]
    """The objective and its settings, which belong to the model."""
    output_names: list[str]
    roles: dict[str, list[str]]
    best_round: int | None
    """Where stock XGBoost's early stopping found its best. It keeps the later rounds too."""


class _DescribedColumn(BaseModel):
    name: str
    holds: ColumnType
    width: int


class _Description(BaseModel):
    """What is read back from the attribute that `model_files` writes."""

    columns: list[_DescribedColumn]
    roles: dict[str, list[str]]
    classes: list[Any] | None
    csv: CsvConventions

    def features(self) -> list[Column]:
        return [Column(name=each.name, kind=each.holds, width=each.width) for each in self.columns]


def read_untrusted(content: bytes, name: str) -> InputModel:
    """A damaged file can crash or hang XGBoost, so a disposable process tries it first."""
    with warnings.catch_warnings(action="ignore"):  # Of other threads, which it does not use.
        trial = os.fork()
    if trial == 0:
        try:
            signal.alarm(TRIAL_SECONDS)
            booster = read(content, name).booster
            booster.predict(xgboost.DMatrix(np.zeros((1, booster.num_features())), nthread=1))
        finally:
            os._exit(0)
    if os.waitpid(trial, 0)[1]:
        raise _damaged(name)
    return read(content, name)


def read(content: bytes, name: str) -> InputModel:
    stock = _load(content, name)
    model_json = bytes(stock.save_raw("json"))
    learner = json.loads(stock.save_config())["learner"]
    description = _description(stock, name)

    params = _own_params(learner)
    sizes = learner["learner_model_param"]
    outputs = max(int(sizes["num_class"]), int(sizes["num_target"]))
    classes = description.classes if description else None
    if not description and params["objective"] in xgboost_params.MULTI_CLASS_OBJECTIVES:
        classes = list(range(outputs))
    elif not description and params["objective"] in xgboost_params.BINARY_OBJECTIVES:
        classes = [0, 1] if outputs == 1 else None

    roles = description.roles if description else {}
    alphas = json.loads(params.get("quantile_alpha", params.get("expectile_alpha", "[]")))
    alphas = [f"{each:.6g}" for each in (alphas if isinstance(alphas, list) else [alphas])]
    choices = (classes or [], alphas, roles.get("label", []), range(outputs))
    output_names = [str(each) for each in next(one for one in choices if len(one) == outputs)]

    columns = None
    if stock.feature_names:
        is_trusted = bool(description) or not WRITTEN_BY_3_2.search(content[-100:])
        columns = _columns(stock, model_json, description, name, is_trusted)
    best_round = int(stock.attr("best_iteration") or -1) + 1 or None
    booster = model_files.from_exported(model_json)
    booster.set_attr(**dict.fromkeys(booster.attributes()))
    habits = description.csv if description else CsvConventions()
    known = KnownColumns(columns, stock.num_features(), classes, habits)
    return InputModel(booster, known, params, output_names, roles, best_round)


def _description(stock: xgboost.Booster, name: str) -> _Description | None:
    attribute = stock.attr(model_files.ATTRIBUTE)
    if not attribute:
        return None
    with suppress(ValidationError):
        check_format(attribute, model_files.MODEL_FORMAT, "model")
        description = _Description.model_validate_json(attribute)
        names = [each for column in description.features() for each in column.feature_names()]
        if stock.feature_names in (None, names):
            return description
    raise BoostyardError(
        "bad_model",
        f"{name} has an attribute 'boostyard' that no longer describes its features. To use it as "
        "a stock model, save it after booster.set_attr(boostyard=None).",
    )


def _load(content: bytes, name: str) -> xgboost.Booster:
    if content.startswith(b"\x80"):
        raise BoostyardError("bad_model", f"{name} is a pickle, which could run code. {ADVICE}")
    try:
        if content.startswith(b"{") and content.rstrip().endswith(b"}"):
            booster = model_files.load(content)
            if "c" in (booster.feature_types or []) and not booster.feature_names:
                raise _nameless_categories(name)
            return booster
    except (XGBoostError, UnicodeError):
        pass
    raise _damaged(name)


def _damaged(name: str) -> BoostyardError:
    return BoostyardError("bad_model", f"{name} is damaged, or not an XGBoost model. {ADVICE}")


def _own_params(learner: dict[str, Any]) -> dict[str, Any]:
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
    is_trusted: bool,
) -> list[Column]:
    names = list(stock.feature_names or [])
    encodings = model_files.encodings_in(model_json) or [{"values": []}] * len(names)
    columns = [Column(name=each, kind=ColumnType.NUMBER) for each in names]
    if description:
        columns = description.features()
    starts = itertools.accumulate((column.width for column in columns), initial=0)
    for column, at in zip(columns, starts, strict=False):
        if stock.feature_types and stock.feature_types[at] == "c":
            column.categories = _categories(encodings[at], name, is_trusted)
            column.kind = ColumnType.TEXT if "offsets" in encodings[at] else ColumnType.INTEGER
    return columns


def _categories(encoding: dict[str, Any], name: str, is_trusted: bool) -> list[Any]:
    if not encoding["values"]:
        raise _nameless_categories(name)
    if "offsets" not in encoding:
        return list(encoding["values"])
    spelt = bytes(value % 256 for value in encoding["values"])
    with suppress(UnicodeError):
        if spelt.isascii() or is_trusted:
            return [spelt[at:end].decode() for at, end in itertools.pairwise(encoding["offsets"])]
    raise BoostyardError(
        "bad_model",
        f"{name} has non-ASCII categories from XGBoost 3.2 or earlier, which stores those of a "
        "pandas frame wrongly. Train it with a later XGBoost, or in Boostyard.",
    )


def _nameless_categories(name: str) -> BoostyardError:
    return BoostyardError(
        "bad_model",
        f"{name} has categorical features but not their names, so new rows cannot be coded "
        "alike. Train it from a data frame, with XGBoost 3.1 or later.",
    )
