"""What a stock model's file records about itself, and what other files are called."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import re
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pandas as pd
import pytest
import xgboost

from boostyard.errors import BoostyardError
from boostyard_workers.data.plan import Column, Schema
from boostyard_workers.data.rows import Rows
from boostyard_workers.engine.models import input_models, predicting

X = np.random.default_rng(0).random((90, 2), np.float32)
CODES = (X[:, 0] * 3).astype(int)
BINARY = {"objective": "binary:logistic"}
MULTI = {"objective": "multi:softprob", "num_class": 3}


def trained(params=None, labels=CODES, rounds=6):
    return xgboost.train({"nthread": 1, **(params or {})}, xgboost.DMatrix(X, labels), rounds)


def saved(booster, estimator=None, format="json", **attributes):
    """Return the booster's file. `estimator` holds the fields that an estimator would save."""
    booster = booster.copy()
    text = json.dumps(estimator) if isinstance(estimator, dict) else estimator
    booster.set_attr(scikit_learn=text, **attributes)
    return bytes(booster.save_raw(format))


def read(content):
    return input_models.read(content, "m").for_predicting()


def output_of(model, output="prediction"):
    schema = Schema(features=[Column(name=name, kind="numbers") for name in "ab"], roles={})
    columns = predicting.Predictor(model, schema, output, 1, False).columns(Rows(X, {}))
    return {name: np.array(values).tolist() for name, values in columns.items()}


@pytest.mark.parametrize("format", ["json", "ubj"])
@pytest.mark.parametrize(
    ("params", "classes"),
    [
        (MULTI, [1, 2, 3]),
        (MULTI, ["a", "b", "é"]),
        (MULTI, [0.5, 1.0, 1.5]),
        (MULTI | {"objective": "multi:softmax"}, [-1, 0, 1]),
        (BINARY, [False, True]),
        (BINARY, ["01", "1"]),
        ({"objective": "reg:logistic"}, [2, 4]),
    ],
)
def test_an_estimator_predicts_its_own_classes(params, classes, format):
    codes = CODES.clip(max=len(classes) - 1)
    fields = {"classes_": classes, "_le": {"classes_": classes}, "missing": float("nan")}
    model = read(saved(trained(params, codes), fields, format))
    output = output_of(model)
    assert repr(output["prediction"]) == repr([classes[code] for code in codes])
    assert list(output)[1:] == [f"probability_{name}" for name in classes]
    assert (model.problems, model.known.missing) == ([], ())


def test_whole_floats_are_whole_numbers_as_in_training():
    model = read(saved(trained(MULTI), {"classes_": [1.0, 2.0, 5.0]}))
    assert repr(model.known.classes) == "[1, 2, 5]"


def test_a_regressor_with_a_logistic_objective_predicts_the_probability():
    booster = trained(BINARY, X[:, 0])
    output = output_of(read(saved(booster, {"_estimator_type": "regressor"})))
    assert output == {"prediction": booster.inplace_predict(X).tolist()}


def test_a_classifier_of_several_labels_has_no_classes_and_no_problem():
    model = read(saved(trained(BINARY, X > 0.5), {"classes_": [0, 1]}))
    assert (model.classes, model.problems) == (None, [])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ("{'classes_'", "not a JSON object"),
        ("[1]", "not a JSON object"),
        ({"classes_": [1, 2]}, "predicts 3 distinct"),
        ({"classes_": [1, 1, 2]}, "predicts 3 distinct"),
        ({"classes_": []}, "predicts 3 distinct"),
        ({"classes_": [1, 2, 3], "_le": {"classes_": [3, 2, 1]}}, "disagree"),
        ({"classes_": [1, "2", None]}, "cannot be read"),
        ({"classes_": [1.0, 2.0, float("nan")]}, "cannot be read"),
        ({"classes_": "abc"}, "cannot be read"),
        ({"missing": "?"}, "data.missing"),
        ({"best_iteration": "soon"}, "All rounds"),
        ({"best_iteration": -4}, "All rounds"),
    ],
)
def test_a_record_that_cannot_be_used_is_reported(fields, words):
    model = read(saved(trained(MULTI), fields))
    (problem,) = model.problems
    assert words in problem
    assert output_of(model)["prediction"] == CODES.tolist()


def test_classes_of_an_objective_without_probabilities_are_reported():
    assert "no probability" in read(saved(trained(), {"classes_": [1, 2, 3]})).problems[0]


@pytest.mark.parametrize(
    ("missing", "expected"), [(-999, (-999,)), (0.0, (0,)), (None, ()), (float("inf"), ())]
)
def test_the_missing_value_is_read(missing, expected):
    model = read(saved(trained(), {"missing": missing}))
    assert (model.known.missing, model.problems) == (expected, [])


@pytest.mark.parametrize("params", [{}, {"booster": "dart"}, {"num_parallel_tree": 3}])
def test_only_an_estimator_stops_at_its_best_round(params):
    booster = trained(params)
    limit = str(2 * params.get("num_parallel_tree", 1))
    best = booster.inplace_predict(X, iteration_range=(0, 2)).tolist()
    for fields, attributes in [
        ({}, {"best_iteration": "1"}),
        ({}, {"best_iteration": "1", "best_ntree_limit": "4"}),
        ({"n_estimators": 6}, {"best_iteration": "1", "best_ntree_limit": limit}),
        ({"n_estimators": 6, "best_ntree_limit": int(limit)}, {}),
    ]:
        assert output_of(read(saved(booster, fields, **attributes)))["prediction"] == best
    plain = read(saved(booster, best_iteration="1"))
    assert output_of(plain)["prediction"] == booster.inplace_predict(X).tolist()
    assert plain.best_round == 2


def test_a_forest_from_before_num_parallel_tree_was_stored_keeps_all_its_trees():
    booster = trained({"num_parallel_tree": 5, "subsample": 0.6}, rounds=1)
    content = saved(booster, {"n_estimators": 5}, best_iteration="0", best_ntree_limit="5")
    content = re.sub(rb'"num_parallel_tree":"5",|"iteration_indptr":\[0,5\],', b"", content)
    model = read(content)
    assert model.booster.num_boosted_rounds() == 5
    assert output_of(model)["prediction"] == booster.inplace_predict(X).tolist()


def test_a_linear_model_has_no_best_round():
    booster = trained({"booster": "gblinear"})
    model = read(saved(booster, {}, best_iteration="1"))
    assert output_of(model)["prediction"] == booster.predict(xgboost.DMatrix(X)).tolist()


@pytest.mark.filterwarnings("ignore:.*saved before XGBoost 1.6")
def test_an_old_raw_logistic_model_is_reported_with_advice_that_works():
    booster = trained({"objective": "binary:logitraw", "base_score": 0.5}, CODES > 0)
    old = re.sub(rb'"version":\[.*?\]', b'"version":[1,2,1]', saved(booster))
    assert "0 in place of 0.5" in read(old).problems[0]
    assert not read(saved(booster)).problems
    mended = old.replace(b'"base_score":"[5E-1]"', b'"base_score":"0"')
    margins = output_of(read(mended), "margin")["margin"]
    assert margins == pytest.approx(booster.inplace_predict(X) - 0.5, abs=1e-5)


@pytest.mark.parametrize(
    "categories",
    [["b", "a", "c"], np.int8([-100, 3, 7]), np.uint8([1, 200, 7]), np.int64([1, 2**40, 7])],
)
@pytest.mark.parametrize("format", ["json", "ubj"])
def test_stored_categories_keep_their_order_and_values(categories, format):
    frame = pd.DataFrame({"a": pd.Categorical.from_codes(CODES, categories), "b": X[:, 1] > 0.5})
    matrix = xgboost.DMatrix(frame, CODES, enable_categorical=True)
    content = saved(xgboost.train({"nthread": 1}, matrix, 2), format=format)
    found = [column.categories for column in read(content).known.features]
    assert found == [list(categories), None]


def test_a_json_model_that_an_editor_saved_is_read():
    booster = trained()
    content = b"\xef\xbb\xbf\n" + json.dumps(json.loads(saved(booster)), indent=2).encode() + b"\n"
    assert output_of(read(content))["prediction"] == booster.inplace_predict(X).tolist()


def old_binary(base_score):
    names = b"".join(struct.pack("<Q", len(name)) + name for name in (b"reg:linear", b"gbtree"))
    return base_score.ljust(136, b"\0") + names + bytes(200)


def as_tar(content):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("xgboost-model")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def as_zip(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("model.json", content)
    return buffer.getvalue()


def dumped(booster, format):
    booster.dump_model(text := io.StringIO(), dump_format=format)
    return text.getvalue().encode()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda _: b"binf" + old_binary(b"\0\0\0?"), "XGBoost 3.0 or earlier"),
        (lambda _: old_binary(b"\0\0\0?"), "old binary format"),
        (lambda _: old_binary(b"\x80\x04\0?"), "old binary format"),
        (lambda booster: gzip.compress(as_tar(saved(booster))), "a tar.gz archive"),
        (lambda booster: as_tar(saved(booster)), "a tar archive"),
        (lambda booster: gzip.compress(saved(booster)), "gzip"),
        (lambda booster: gzip.compress(saved(booster))[:12] + bytes(50), "gzip"),
        (lambda booster: bz2.compress(saved(booster)), "bzip2"),
        (lambda booster: lzma.compress(saved(booster)), "xz"),
        (lambda booster: as_zip(saved(booster)), "a zip archive"),
        (lambda booster: dumped(booster, "json"), "JSON dump"),
        (lambda booster: json.dumps(booster.get_dump(dump_format="json")).encode(), "JSON dump"),
        (lambda booster: dumped(booster, "text"), "text dump"),
        (lambda booster: booster.get_dump()[0].encode(), "text dump"),
        (lambda booster: booster.save_config().encode(), "save_config"),
        (lambda booster: bytes(booster.__getstate__()["handle"]), "snapshot"),
        (pickle.dumps, "pickle"),
        (lambda booster: pickle.dumps(booster, 0), "pickle"),
        (lambda booster: zlib.compress(pickle.dumps(booster)), "joblib"),
        (lambda _: gzip.compress(b"X\n\0\0\0\x03\0\x04"), ".rds"),
        (lambda _: b"tree\nversion=v4\nnum_class=1\n", "LightGBM"),
        (lambda _: b"CBM1\x10\0\0\0", "CatBoost"),
        (lambda _: b"\x08\x08\x12\x0bOnnxMLTools", "ONNX"),
        (lambda _: b'<?xml version="1.0"?>\n<PMML version="4.4">', "PMML"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (lambda _: b"", "is empty"),
        (lambda booster: saved(booster)[:-200], "cut short"),
        (lambda booster: saved(booster, format="ubj")[:-200], "cut short"),
        (lambda _: b"a,b\n1,2\n", "not an XGBoost model"),
    ],
)
def test_a_file_that_is_no_model_is_called_what_it_is(make, words):
    with pytest.raises(BoostyardError) as refused:
        read(make(trained()))
    assert refused.value.code == "bad_model"
    assert words in refused.value.message
