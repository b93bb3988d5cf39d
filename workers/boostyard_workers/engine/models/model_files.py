"""Converting between the booster that ranks train and the model file that stock XGBoost loads.

Ranks train on category codes and unnamed features, because category dictionaries that differ
between batches give a wrong model with no error. The names of the features and categories are added
when the model is written, and removed when it is read back.
"""

import itertools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost

from boostyard.scoring.description import ATTRIBUTE as ATTRIBUTE
from boostyard.scoring.loading import from_exported as from_exported
from boostyard.scoring.loading import load as load
from boostyard.views import Calibration
from boostyard_app.common.messages import ModelFormat
from boostyard_workers.data.plan import TIME_UNITS, Column, ColumnType, Schema
from boostyard_workers.engine.matrices import feature_types
from boostyard_workers.engine.models import ubjson

INT64_TYPE_CODE = 15
"""The code by which XGBoost's model JSON marks categories as 64-bit integers."""
FORMATS: tuple[ModelFormat, ...] = ("ubj", "json")
TREES_START: dict[ModelFormat, bytes] = {
    "ubj": ubjson.object_start("gbtree_model_param"),
    "json": b'"gbtree_model_param":{',
}
"""In a model's file, the attributes, names and categories come before this, and the trees after."""

ModelFiles = dict[ModelFormat, bytes]


def to_exported(
    trained: xgboost.Booster,
    schema: Schema,
    metadata: Any,
    attributes: Mapping[str, str],
    calibration: Calibration | None = None,
    threshold: float | None = None,
    earlier: ModelFiles | None = None,
) -> ModelFiles:
    """Return the model's file in each format, with its names, its description and `attributes`.

    `calibration` is only recorded: it must already be folded into `trained`. If the files `earlier`
    have the same trees, their JSON is reused. Call this outside the rabit group.
    """
    description = _description(schema, metadata)
    if calibration:
        description["calibration"] = calibration.model_dump()
    if threshold is not None:
        description |= {"format": 3, "threshold": threshold}
    added = {ATTRIBUTE: json.dumps(description), **attributes}

    content = trained.save_raw("ubj")
    if TREES_START["ubj"] not in content:  # A linear model has no trees.
        return _with_names(load(content), schema, added)
    trees = {"ubj": _split(content, "ubj")[1]}
    if earlier and _split(earlier["ubj"], "ubj")[1] == trees["ubj"]:
        trees["json"] = _split(earlier["json"], "json")[1]
    else:
        trees["json"] = _split(trained.save_raw("json"), "json")[1]
    # Loading a copy of the whole model takes longer than saving it in both formats. So only a copy
    # of its first round is given the names, and the start of that file is joined to all the trees.
    first_round = _with_names(trained[:1], schema, trained.attributes() | added)
    return {
        format: b"".join([_split(first_round[format], format)[0], trees[format]])
        for format in FORMATS
    }


def _split(content: bytes | bytearray, format: ModelFormat) -> tuple[memoryview, memoryview]:
    """Return the parts of a model's file before and from `TREES_START`, without copying them."""
    start, view = content.index(TREES_START[format]), memoryview(content)
    return view[:start], view[start:]


def _with_names(
    booster: xgboost.Booster, schema: Schema, attributes: Mapping[str, str | None]
) -> ModelFiles:
    """Return the files of `booster` with names, categories and `attributes`. This modifies it."""
    if any(column.categories for column in schema.features):
        content = booster.save_raw("ubj")
        ubjson.replace_object(content, "cats", _categories_block(schema))
        # A new booster would load on all the machine's threads, rather than on the rank's own.
        booster.load_model(content)
    # LIBSVM data has no feature names. If the model had names, stock XGBoost would require them of
    # the data that it predicts on.
    if not schema.is_sparse:
        booster.feature_names = schema.feature_names()
        booster.feature_types = feature_types(schema)
    booster.set_attr(**attributes)
    return {format: bytes(booster.save_raw(format)) for format in FORMATS}


def importance(
    booster: xgboost.Booster, schema: Schema, params: Mapping[str, Any]
) -> dict[str, float]:
    """Return each feature's share of the model's total gain, by feature name.

    XGBoost reports no gain for linear models or multi-output trees, so those use its `weight`
    importance instead.
    """
    has_gain = (
        params.get("booster") != "gblinear" and params.get("multi_strategy") != "multi_output_tree"
    )
    scores = booster.get_score(importance_type="total_gain" if has_gain else "weight")
    names = schema.feature_names()
    magnitudes = np.array(
        [np.abs(scores.get(f"f{index}", 0)).sum() for index in range(len(names))], float
    )
    magnitudes = np.nan_to_num(magnitudes, posinf=1e38)
    return dict(zip(names, (magnitudes / (magnitudes.sum() or 1)).round(6).tolist(), strict=True))


def _categories_block(schema: Schema) -> dict[str, Any]:
    """Return the `cats` block that XGBoost would have stored for the schema's categories."""
    columns = schema.column_of_each_feature()
    counts = [len(column.categories or []) for column in columns]
    return {
        "enc": [_encoding(column) for column in columns],
        "feature_segments": np.array([0, *itertools.accumulate(counts)], ">i4"),
        "sorted_idx": np.array([code for each in columns for code in _search_order(each)], ">i4"),
    }


def _encoding(column: Column) -> dict[str, Any]:
    """Return one feature's entry in the `enc` list of the `cats` block."""
    if column.categories and column.kind is not ColumnType.TEXT:
        return {"type": INT64_TYPE_CODE, "values": np.array(column.categories, ">i8")}
    encoded = [_signed_bytes(category) for category in column.categories or []]
    offsets = [0, *itertools.accumulate(map(len, encoded))] if encoded else []
    values = list(itertools.chain.from_iterable(encoded))
    return {"offsets": np.array(offsets, ">i4"), "values": np.array(values, "i1")}


def _search_order(column: Column) -> list[int]:
    """Return the column's category codes, sorted as XGBoost compares the categories."""
    keys: list[Any] = list(column.categories or [])
    if column.kind is ColumnType.TEXT:
        keys = [_signed_bytes(key) for key in keys]
    return sorted(range(len(keys)), key=keys.__getitem__)


def _signed_bytes(text: object) -> list[int]:
    """Return the text as signed UTF-8 bytes, the form in which XGBoost stores and compares it."""
    return memoryview(str(text).encode()).cast("b").tolist()


def _description(schema: Schema, metadata: Any) -> dict[str, Any]:
    """Return the `boostyard` attribute's content, which later jobs use to encode their data."""

    def described(column: Column) -> dict[str, Any]:
        unit = {"unit": TIME_UNITS[column.kind]} if column.kind in TIME_UNITS else {}
        return {"name": column.name, "holds": column.kind, "width": column.width, **unit}

    needs_format_2 = schema.missing or schema.csv.null_numbers or schema.respells_text
    return {
        "format": 2 if needs_format_2 else 1,
        "columns": [described(column) for column in schema.features],
        "roles": {
            role: [column.name for column in columns] for role, columns in schema.roles.items()
        },
        "classes": schema.classes,
        "infinite_as_missing": schema.infinite_as_missing,
        "missing": schema.missing,
        "csv": schema.csv.model_dump(),
        "metadata": metadata,
    }
