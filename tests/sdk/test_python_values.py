"""NumPy's and pandas' values in a spec, given in a dict or to a spec class."""

import json
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest

from boostyard import BoostyardError, DataSpec, DimensionSpec, SourceSpec, TrainSpec, TuneSpec
from tests.support.bare_api import DATA


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (np.float32(0.1), 0.1),
        (np.float16(0.1), 0.1),
        (np.float64(1) / 3, 1 / 3),
        (np.uint8(3), 3),
        (np.True_, True),
        (np.str_("a"), "a"),
        (np.array(2), 2),
        (Decimal("1.10"), 1.1),
        (np.array([[0.1], [0.7]], "float32"), [[0.1], [0.7]]),
        (pd.Series([0.1], dtype="float32"), [0.1]),
        (pd.Series([0.1], dtype="Float32"), [0.1]),
        (pd.Series({"age": 1, "debt": -1}), {"age": 1, "debt": -1}),
        (pd.Series(["b", "a", "b"], dtype="category").unique(), ["b", "a"]),
        (pd.Index(["a", "b"]), ["a", "b"]),
        (polars.Series([0.1], dtype=polars.Float32), [0.1]),
        (pa.chunked_array([[0.1]], pa.float32()), [0.1]),
        (pa.array(["a"]), ["a"]),
        ((1, range(2), {"b", "a"}), [1, [0, 1], ["a", "b"]]),
        ({np.str_("k"): np.int64(1)}, {"k": 1}),
        (date(2024, 1, 2), "2024-01-02"),
        (np.datetime64("2024-02"), "2024-02-01"),
        (np.datetime64("2024-01-02T03:04:05.000000000"), "2024-01-02T03:04:05"),
        (pd.Timestamp("2024-01-02 03:04", tz="UTC"), "2024-01-02T03:04:00+00:00"),
        (pd.Period("2024Q2"), "2024-04-01T00:00:00"),
        (pd.Interval(0, 18), "(0, 18]"),
        (Path("runs/a"), "runs/a"),
    ],
)
def test_a_value_becomes_its_json(given, expected):
    dumped = TrainSpec(data=DATA, metadata=given).model_dump(mode="json")["metadata"]
    assert json.dumps(dumped) == json.dumps(expected)


def test_an_index_of_columns_gives_the_names_that_its_frame_is_uploaded_with():
    levels = pd.MultiIndex.from_tuples([("price", 1)])
    data = DataSpec(**DATA, features=pd.RangeIndex(2), exclude=levels)
    assert (data.features, data.exclude) == (["0", "1"], ["('price', '1')"])


def test_dicts_and_classes_submit_the_same_sweep(api):
    source = {"uri": DATA["train"], "version": np.int64(7), "where": [("n", "in", np.arange(2))]}
    data = {"label": np.str_("y"), "features": pd.Index(["a", "b"]), "missing": np.array([-9])}
    train = {"params": {"eta": np.float32(0.1)}, "num_boost_round": np.int32(5)}
    depths = {"choice": np.arange(2, 4)}
    sweep = {"folds": np.int64(2), "refit": np.False_, "labels": {"run": Path("a")}}

    as_dict = {"kind": "tune", "train": {"data": {"train": source, **data}, **train}, **sweep}
    spec = api.client.submit(as_dict | {"space": {"max_depth": depths}}).spec
    data_spec = DataSpec(train=SourceSpec(**source), **data)
    space = {"max_depth": DimensionSpec(**depths)}
    as_class = TuneSpec(train={"data": data_spec, **train}, space=space, **sweep)
    mixed = as_dict | {"train": {"data": data_spec, **train}, "space": space}

    assert api.client.submit(as_class).spec == api.client.submit(mixed).spec == spec
    assert (spec["train"]["params"], spec["space"]) == (
        {"eta": 0.1},
        {"max_depth": {"choice": [2, 3]}},
    )
    stored = spec["train"]["data"]
    assert stored["train"] == {"uri": DATA["train"], "version": "7", "where": [["n", "in", [0, 1]]]}
    assert (stored["features"], stored["missing"]) == (["a", "b"], [-9])


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        (np.float32("nan"), "is a missing value"),
        (pd.NA, "is a missing value"),
        (pd.NaT, "is a missing value"),
        (np.float64("inf"), "Give a finite number"),
        (np.timedelta64(3, "m"), "number of seconds"),
        (Decimal("0.12345678901234567890123"), "Round it"),
        (1j, "type complex"),
        (pd.DataFrame({"a": [1]}), "type DataFrame"),
    ],
)
def test_a_value_with_no_json_is_refused_by_its_field(api, value, advice):
    spec = {"data": DATA, "plugins": {"config": {"train": [value]}}}
    for submit in (api.client.submit, lambda fields: TrainSpec(**fields)):
        with pytest.raises(BoostyardError, match=rf"^plugins\.config\.train\.0: .*{advice}"):
            submit(spec)


def test_pythons_own_nan_is_refused_by_its_field(api):
    with pytest.raises(BoostyardError, match=r"^data\.missing\.0: nan is a missing value"):
        api.client.submit({"data": DATA | {"missing": [np.nan]}})


def test_the_client_imports_no_data_library(api):
    program = f"""
import pathlib, sys, boostyard
spec = boostyard.TrainSpec(data={{"train": pathlib.Path({__file__!r}), "features": ("a",)}})
boostyard.Client({api.url!r}).submit(spec)
print({{"numpy", "pandas", "polars", "pyarrow"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
