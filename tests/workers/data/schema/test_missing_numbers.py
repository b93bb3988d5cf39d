"""`data.missing` and the numbers among `data.csv.null_values`, which are compared by value."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import xgboost

from tests.workers.data.schema.trained_models import Model, train

Y = [10.0, 20.5, 30.0]
SPARK_VECTORS = [
    {"type": 0, "size": 2, "indices": [1], "values": [5.0]},
    {"type": 1, "size": None, "indices": None, "values": [1.0, 7.0]},
    None,
]


@pytest.mark.parametrize(
    ("values", "missing", "expected"),
    [
        ([-999, 1, 2], -999.0, [None, 1, 2]),
        (pa.array([-999.9, 1, -999], pa.float32()), -999.9, [None, 1, -999]),
        (pa.array([0, 1e-30, 1], pa.float32()), 1e-60, [0, 1e-30, 1]),
        (pa.array(np.array([-99.9, 1, 2], np.float16)), -99.9, [None, 1, 2]),
        ([16777217, 16777216, 2], 16777217, [None, 16777216, 2]),
        ([16777217.0, 16777216.0, 2], 16777217, [None, 16777216, 2]),
        ([1e300, 1, 2], 1e300, [None, 1, 2]),
        ([Decimal("-999.90"), Decimal(1), None], -999.9, [None, 1, None]),
        ([False, True, None], 0, [None, 1, None]),
        (pa.array([7, -1, 8]).dictionary_encode(), -1, [7, None, 8]),
        (pa.array(["0.0", "000", "a"], pa.large_string()), 0, [None, "000", "a"]),
        (pa.array([0, 1, 2], pa.date32()), 0, [0, 1, 2]),
    ],
)
def test_a_number_is_missing_in_a_column_of_any_type(lake, values, missing, expected):
    assert lake.read({"a": values, "y": Y}, missing=[missing])["a"] == expected


def test_a_missing_number_is_no_category_and_is_not_unseen(lake):
    uri = lake.write("t", {"a": [7, -999.5, 8], "y": Y})
    prepared = lake.prepare(uri, missing=[-999.5], categorical=["a"])
    assert prepared.plan.columns.features[0].categories == [7, 8]
    assert (prepared.columns()["a"], prepared.warnings) == ([7, None, 8], {})


def test_a_number_is_missing_in_csv_and_folders_however_it_is_spelt(lake):
    lake.write("t/f=-999/1.csv", "a;y\n-999,0;1,5\n-9,99e2;2\n")
    lake.write("t/f=3/1.csv", "a;y\n-999,5;3\n")
    columns = lake.prepare(lake.uri("t"), missing=[-999]).columns()
    assert (columns["a"], columns["f"]) == ([None, None, -999.5], [None, None, 3])


@pytest.mark.parametrize(
    ("vectors", "missing"),
    [
        (SPARK_VECTORS, 0),
        (pa.array([[-9.9, 5], [1, 7], None], pa.list_(pa.float32())), -9.9),
    ],
)
def test_an_element_of_a_vector_is_missing(lake, vectors, missing):
    prepared = lake.prepare(lake.write("t", {"v": vectors, "y": Y}), missing=[missing])
    assert prepared.columns() == {"v_0": [None, 1, None], "v_1": [5, 7, None], "y": Y}
    assert not prepared.warnings


def test_a_libsvm_entry_is_missing_as_if_it_were_absent(lake):
    model = train(lake, "10 0:-999 1:1\n50 0:-1000 1:1\n90 0:3 1:1\n", label=None, missing=[-999])
    assert model.score("0 1:1\n0 0:-999 1:1\n0 0:-1000\n").predictions == [10, 10, 50]


def test_a_label_or_weight_with_a_missing_number_is_not_trained_on(lake):
    uri = lake.write("t", {"a": [1, 2, 3], "w": [1, 1, 9999], "y": [0, -999, 1]})
    options = {"missing": [-999, 9999], "drop_missing_labels": True}

    assert "missing_label: In t, data row 2" in lake.error_from(uri, missing=[-999])
    assert "bad_weight: In t, data row 3" in lake.error_from(uri, weight="w", **options)
    prepared = lake.prepare(uri, **options)
    assert (prepared.columns()["y"], prepared.plan.objective) == ([0, 1], "binary:logistic")


@pytest.mark.parametrize(
    ("labels", "missing"), [([0, 1, 0], 0), ([0, 2.5, 7], 0), ([-1, 1, -1], -1), ([0, 1, 1], 1)]
)
def test_zero_and_the_two_classes_stay_labels(lake, labels, missing):
    columns = lake.read({"a": [missing, 5, 6], "y": labels}, missing=[missing])
    assert columns == {"a": [None, 5, 6], "y": labels}


def test_minus_one_beside_two_classes_is_no_label(lake):
    columns = lake.read({"a": Y, "y": [0, -1, 1]}, missing=[-1], drop_missing_labels=True)
    assert columns["y"] == [0, 1]


def test_only_a_number_that_no_set_has_gets_a_warning(lake):
    evals = {"e": lake.write("e", "a,y\n-2,1\n")}
    uri = lake.write("t", {"a": [-1, 5, 6], "y": Y})
    warnings = lake.prepare(uri, evals=evals, missing=[-1, -2, -3]).warnings
    assert warnings["missing_not_found"].startswith("data.missing has -3, which")


def test_a_zero_that_only_the_label_has_gets_a_warning(lake):
    warnings = lake.prepare(lake.write("t", {"a": Y, "y": [0, 1.5, 2]}), missing=[0]).warnings
    assert "In a label, 0 and the classes are never missing" in warnings["missing_not_found"]


def test_the_model_remembers_its_missing_numbers(lake):
    model = train(lake, {"a": [None, -999, 1, 2], "y": [10, 10, 50, 90]}, missing=[-999])
    assert (model.description["format"], model.description["missing"]) == (2, [-999])

    for content in ({"a": [-999.0, 1, 77]}, "a\n-999.0\n1\n77\n"):
        scored = model.score(content, missing=[77])
        assert (scored.predictions, scored.warnings, scored.plan_format) == ([10, 50, 10], {}, 2)
    assert not model.score({"a": [1]}).warnings
    plan, sample = model.continued_on({"a": [-999, 1, 2], "y": Y})
    assert plan.columns.missing == [-999]
    assert np.isnan(sample.features[:, 0]).tolist() == [True, False, False]


def test_a_stock_model_scores_as_it_does_with_xgboosts_missing(lake):
    values = np.array([[0.0], [-1], [1]])
    matrix = xgboost.DMatrix(values, [10, 50, 90], missing=0, feature_names=["a"])
    booster = xgboost.train({"nthread": 1, "eta": 1, "lambda": 0}, matrix, 3)
    model = Model(lake, bytes(booster.save_raw("json")))
    assert model.score({"a": values[:, 0]}, missing=[0]).predictions == [10, 50, 90]


@pytest.mark.parametrize(
    ("content", "null_value", "expected"),
    [
        ("a,y\n-999.0,1.5\n-999.5,2\n", "-999", [None, -999.5]),
        ("a,y\n-999,1.5\n999,2\n", "-999.00", [None, 999]),
        ("a;y\n-99,90;1,5\n1;2\n", "-99,9", [None, 1]),
        ("a,y\n-999.0,1.5\nred,2\nblue,2\ngreen,2\n", "-999", [None, "red", "blue", "green"]),
        ("a,y\n0,1.5\n000,2\n", "000", [0, None]),
        ("a,y\n9.999,1.5\n9999,2\n", "9.999", [None, 9999]),
    ],
)
def test_a_null_value_that_is_a_number_matches_by_value(lake, content, null_value, expected):
    prepared = lake.prepare(lake.write("t", content), csv={"null_values": [null_value]})
    assert (prepared.columns()["a"], prepared.warnings) == (expected, {})


def test_null_values_match_a_label_by_value(lake):
    options = {"csv": {"null_values": ["-999"]}, "drop_missing_labels": True}
    assert lake.read("a,y\n1,-999.0\n2,0.5\n3,1.5\n", **options)["y"] == [0.5, 1.5]


def test_null_values_that_have_no_effect_get_a_warning(lake):
    csv, typed = lake.write("c", "a,y\n1,1.5\n"), lake.write("p", {"a": [-999], "y": [2.5]})
    options = {"csv": {"null_values": ["-999"]}}

    assert "'-999', which no cell" in lake.prepare(csv, **options).warnings["missing_not_found"]
    advice = lake.prepare([csv, typed], **options).warnings["null_values_not_applied"]
    assert "set data.missing to [-999]" in advice
    assert "null_values_not_applied" not in lake.prepare(typed, missing=[-999], **options).warnings


def test_a_model_of_the_first_release_matches_null_values_as_text(lake):
    model = train(lake, "a,y\n-999,10\n1,50\n2,90\n", csv={"null_values": ["-999"]})
    rows = "a\n-999\n-999.0\n"
    assert model.description["format"] == 2
    assert np.isnan(model.score(rows).rows.features[:, 0]).tolist() == [True, True]
    old = model.as_first_release_wrote_it().score(rows)
    assert np.isnan(old.rows.features[:, 0]).tolist() == [True, False]


def test_dense_zeros_for_a_libsvm_model_get_a_warning_whose_advice_works(lake):
    libsvm = "10 0:1\n50 1:1\n90 0:1 1:1\n"
    model = train(lake, libsvm, label=None)
    dense = {"f1": [0, 1, 1], "f0": [True, False, True]}

    assert model.score(libsvm).warnings == {}
    assert "data.missing to [0]" in model.score(dense).warnings["zeros_or_missing"]
    advised = model.score(dense, missing=[0])
    assert (advised.predictions, list(advised.warnings)) == ([10, 50, 90], ["matched_by_position"])
    assert "zeros_or_missing" not in model.score({"f0": [1, None], "f1": [1, 1]}).warnings


def test_libsvm_with_absent_entries_for_a_stock_model_gets_a_warning(lake):
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(np.eye(2), [1, 2]), 1)
    model = Model(lake, bytes(booster.save_raw("json")))
    assert "dense rows" in model.score("0 0:1\n0 1:1\n").warnings["zeros_or_missing"]
    assert model.score("0 0:1 1:0\n").warnings == {}
    assert model.score("0 0:1\n0 1:1\n", missing=[0]).warnings == {}
