"""What a model's file says of its columns and classes.

The API reads this too, so the module imports neither NumPy nor XGBoost.
"""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from ..errors import BoostyardError
from .columns import Column, ColumnType, CsvConventions

MODEL_FORMAT = 3
"""The newest version of the JSON in the `boostyard` attribute.

Format 2 adds `missing`, `csv.null_numbers` and `csv.normalizes_text`. A model is written as format
1 unless a reader that ignores those would score the model's own training data differently.
Format 3 adds `threshold`, and only a model that has one is written so.
"""
ATTRIBUTE = "boostyard"
"""The name of the booster attribute that describes the model's columns and classes."""

CATEGORIES_PATTERN = re.compile(
    rb'"cats":\{"enc":\[.*?\],"feature_segments":\[[^]]*\],"sorted_idx":\[[^]]*\]\}'
)
"""Matches the `cats` block of a model's JSON, which holds the categories of every feature."""
_STRING = rb'"(?:[^"\\]|\\.)*+"'
_ATTRIBUTE_PATTERN = re.compile(rb'[{,]"%s":(%s)' % (ATTRIBUTE.encode(), _STRING))
_FEATURE_TYPES_PATTERN = re.compile(rb'"feature_types":(\[[^]]*\])')


class _Versioned(BaseModel):
    """Reads only the format version, since a newer format's other fields may not parse."""

    format: int


def check_format(
    stored_json: str | bytes, newest_known: int, description: str, reader: str = "the workers"
) -> None:
    """Raise `format_newer` if the JSON's `format` is newer than this release can read.

    `description` names the stored thing in the message, such as "plan" or "checkpoint".
    `reader` names what the user must upgrade.
    """
    stored_format = _Versioned.model_validate_json(stored_json).format
    if stored_format > newest_known:
        message = (
            f"A newer Boostyard wrote this {description} (format {stored_format}). "
            f"Upgrade {reader}."
        )
        raise BoostyardError("format_newer", message)


class DescribedColumn(BaseModel):
    name: str
    holds: ColumnType
    width: int


class Description(BaseModel):
    """The fields that are read back from the `boostyard` attribute, which a train job writes."""

    columns: list[DescribedColumn]
    roles: dict[str, list[str]]
    """The names of the columns that are not features, by role, such as "base_margin"."""
    classes: list[Any] | None
    csv: CsvConventions
    missing: tuple[float, ...] = ()
    infinite_as_missing: bool = False
    calibration: dict[str, float] | None = None
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None

    def features(self) -> list[Column]:
        """Return the feature columns without their categories, which the attribute lacks."""
        return [
            Column(name=column.name, kind=column.holds, width=column.width)
            for column in self.columns
        ]


def describe(model_json: bytes, name: str = "The model") -> tuple[Description, list[Column]]:
    """Return the description of a model that a job stored as JSON, and its feature columns.

    The columns have their categories. The trees are not parsed, so a large model is read quickly.
    """
    attribute = _ATTRIBUTE_PATTERN.search(model_json)
    types = _FEATURE_TYPES_PATTERN.search(model_json)
    if not (attribute and types):
        raise BoostyardError("bad_model", f"{name} is not a JSON model that Boostyard trained.")
    # XGBoost does not escape a backslash before `u`, so `json.loads` would misread the string.
    text = re.sub(rb'\\(["\\])', rb"\1", attribute[1][1:-1])
    description = parse(text.decode(), None, name, "Boostyard")
    columns = description.features()
    add_categories(columns, json.loads(types[1]), model_json, name, trust_non_ascii=True)
    return description, columns


def parse(
    attribute: str, feature_names: Sequence[str] | None, name: str, reader: str
) -> Description:
    """Parse the `boostyard` attribute of the model `name`. `reader` is as in `check_format`.

    Raise `bad_model` if the attribute is invalid, or does not match the model's feature names.
    """
    with suppress(ValidationError):
        check_format(attribute, MODEL_FORMAT, "model", reader)
        description = Description.model_validate_json(attribute)
        names = [feature for column in description.features() for feature in column.feature_names()]
        suits_classes = description.threshold is None or len(description.classes or []) == 2
        if feature_names in (None, names) and suits_classes:
            return description
    raise BoostyardError(
        "bad_model",
        f"{name} has an attribute 'boostyard' that no longer describes its features. To use it as "
        "a stock model, save it after booster.set_attr(boostyard=None).",
    )


def name_outputs(
    outputs: int, classes: Sequence[Any] | None, alphas: str, roles: Mapping[str, list[str]]
) -> list[str]:
    """Return a name for each of a model's outputs: its class, alpha, label column, or index.

    `alphas` is the model's `quantile_alpha` or `expectile_alpha` as XGBoost writes it, or "".
    """
    levels = [f"{float(alpha):.6g}" for alpha in re.findall(r"[^\s,()[\]]+", alphas)]
    # The outputs are named after the first of these lists that has one entry for each output.
    candidates = (classes or [], levels, roles.get("label", []), range(outputs))
    return [str(output) for output in next(names for names in candidates if len(names) == outputs)]


def add_categories(
    columns: Sequence[Column],
    feature_types: Sequence[str],
    model_json: bytes,
    name: str,
    trust_non_ascii: bool,
) -> None:
    """Give each of the model's categorical `columns` the categories that its JSON stores."""
    encodings = _encodings_in(model_json) or [{"values": []}] * len(feature_types)
    starts = itertools.accumulate((column.width for column in columns), initial=0)
    for column, start in zip(columns, starts, strict=False):
        if feature_types and feature_types[start] == "c":
            column.categories = _categories(encodings[start], name, trust_non_ascii)
            column.kind = ColumnType.TEXT if "offsets" in encodings[start] else ColumnType.INTEGER


def _encodings_in(model_json: bytes) -> list[dict[str, Any]]:
    """Return each feature's stored categories from a model's JSON, or [] if it stores none."""
    block = CATEGORIES_PATTERN.search(model_json)
    return list(json.loads(b"{%s}" % block[0])["cats"]["enc"]) if block else []


def _categories(encoding: dict[str, Any], name: str, trust_non_ascii: bool) -> list[Any]:
    """Decode one feature's categories from the model's JSON.

    Text categories are stored as concatenated signed bytes, with `offsets` at their boundaries.
    `trust_non_ascii` is false for a stock model from XGBoost 3.0 to 3.2, which may have stored
    non-ASCII text wrongly.
    """
    if not encoding["values"]:
        raise unnamed_categories_error(name)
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


def unnamed_categories_error(name: str) -> BoostyardError:
    return BoostyardError(
        "bad_model",
        f"{name} has categorical features but not their names, so new rows cannot be coded "
        "alike. Train it from a data frame, with XGBoost 3.1 or later.",
    )
