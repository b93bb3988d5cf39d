"""Between the booster that ranks train and the file that stock XGBoost loads.

Ranks train on category codes and nameless features, since dictionaries that differ between
batches give a wrong model with no error. The names go in when the model is written.
"""

import itertools
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost

from boostyard_app.common.messages import ModelFormat
from boostyard_workers.data.plan import TIME_UNITS, Column, ColumnType, Schema
from boostyard_workers.engine.matrices import feature_types

MODEL_FORMAT = 1
ATTRIBUTE = "boostyard"
INT64_TYPE_CODE = 15
FORMATS: tuple[ModelFormat, ...] = ("ubj", "json")

_CATEGORIES = re.compile(
    rb'"cats":\{"enc":\[.*?\],"feature_segments":\[[^]]*\],"sorted_idx":\[[^]]*\]\}'
)
_NO_CATEGORIES = b'"cats":{"enc":[],"feature_segments":[],"sorted_idx":[]}'


def load(content: bytes | bytearray) -> xgboost.Booster:
    return xgboost.Booster({"nthread": 1}, model_file=bytearray(content))


def to_exported(
    trained: xgboost.Booster, schema: Schema, metadata: Any, attributes: Mapping[str, str]
) -> dict[ModelFormat, bytes]:
    """`trained` is changed, so pass a copy."""
    booster = trained
    if any(column.categories for column in schema.features):
        booster = load(_with_categories(trained.save_raw("json"), _categories_block(schema)))
    if not schema.is_sparse:  # LIBSVM has no names, and stock XGBoost would demand them.
        booster.feature_names = schema.feature_names()
        booster.feature_types = feature_types(schema)
    booster.set_attr(**{ATTRIBUTE: json.dumps(_description(schema, metadata))}, **attributes)
    return {format: bytes(booster.save_raw(format)) for format in FORMATS}


def from_exported(model_json: bytes) -> xgboost.Booster:
    booster = load(_CATEGORIES.sub(_NO_CATEGORIES, model_json, count=1))
    booster.feature_names = booster.feature_types = None
    return booster


def encodings_in(model_json: bytes) -> list[dict[str, Any]]:
    block = _CATEGORIES.search(model_json)
    return list(json.loads(b"{%s}" % block[0])["cats"]["enc"]) if block else []


def importance(
    booster: xgboost.Booster, schema: Schema, params: Mapping[str, Any]
) -> dict[str, float]:
    has_gain = (
        params.get("booster") != "gblinear" and params.get("multi_strategy") != "multi_output_tree"
    )
    found = booster.get_score(importance_type="total_gain" if has_gain else "weight")
    names = schema.feature_names()
    sizes = np.array([np.abs(found.get(f"f{at}", 0)).sum() for at in range(len(names))], float)
    sizes = np.nan_to_num(sizes, posinf=1e38)
    return dict(zip(names, (sizes / (sizes.sum() or 1)).round(6).tolist(), strict=True))


def _with_categories(model_json: bytes | bytearray, block: bytes) -> bytes:
    spliced, count = _CATEGORIES.subn(lambda _: block, bytes(model_json), count=1)
    assert count == 1, "This XGBoost stores categories in a form that is not known"
    return spliced


def _categories_block(schema: Schema) -> bytes:
    columns = schema.column_of_each_feature()
    counts = [len(column.categories or []) for column in columns]
    block = {
        "enc": [_encoding(column) for column in columns],
        "feature_segments": [0, *itertools.accumulate(counts)],
        "sorted_idx": [code for column in columns for code in _search_order(column)],
    }
    return b'"cats":' + json.dumps(block, separators=(",", ":")).encode()


def _encoding(column: Column) -> dict[str, Any]:
    if not column.categories:
        return {"offsets": [], "values": []}
    if column.kind is not ColumnType.TEXT:
        return {"type": INT64_TYPE_CODE, "values": column.categories}
    spelt = [_signed_bytes(category) for category in column.categories]
    offsets = [0, *itertools.accumulate(map(len, spelt))]
    return {"offsets": offsets, "values": list(itertools.chain.from_iterable(spelt))}


def _search_order(column: Column) -> list[int]:
    keys: list[Any] = list(column.categories or [])
    if column.kind is ColumnType.TEXT:
        keys = [_signed_bytes(key) for key in keys]
    return sorted(range(len(keys)), key=keys.__getitem__)


def _signed_bytes(text: object) -> list[int]:
    """XGBoost stores and compares text as signed bytes."""
    return memoryview(str(text).encode()).cast("b").tolist()


def _description(schema: Schema, metadata: Any) -> dict[str, Any]:
    def described(column: Column) -> dict[str, Any]:
        unit = {"unit": TIME_UNITS[column.kind]} if column.kind in TIME_UNITS else {}
        return {"name": column.name, "holds": column.kind, "width": column.width, **unit}

    return {
        "format": MODEL_FORMAT,
        "columns": [described(column) for column in schema.features],
        "roles": {role: [each.name for each in columns] for role, columns in schema.roles.items()},
        "classes": schema.classes,
        "infinite_as_missing": schema.infinite_as_missing,
        "csv": schema.csv.model_dump(),
        "metadata": metadata,
    }
