"""The average of several models is one booster, whose margin is the mean of theirs."""

import numpy as np
import pytest
import xgboost

from boostyard.errors import BoostyardError
from boostyard_workers.engine.models import averaging, model_files, ubjson

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = 200
OBJECTIVES = [
    {"objective": "binary:logistic"},
    {"objective": "multi:softprob", "num_class": 3},
    {"objective": "reg:squarederror", "num_target": 2},
    {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
    {"objective": "count:poisson"},
    {"objective": "rank:ndcg"},
    {"objective": "survival:aft"},
    {"objective": "survival:cox"},
]
MEMBERS = [
    ({"max_depth": 2, "base_score": 0.3}, 5),
    ({"max_depth": 4, "eta": 0.1, "max_bin": 16, "base_score": 0.6}, 8),
    ({"max_leaves": 5, "grow_policy": "lossguide"}, 3),
]


def matrix_for(params, **options):
    random = np.random.default_rng(0)
    features = np.column_stack([random.normal(size=(ROWS, 2)), random.integers(0, 9, ROWS)])
    signal = features[:, 0] + features[:, 2] % 2 + random.normal(size=ROWS)
    labels = np.digitize(signal, [0, 1][: params.get("num_class", 2) - 1]).astype(float)
    features[random.random(features.shape) < 0.1] = np.nan
    if "num_target" in params:
        labels = np.column_stack([signal, 50 - signal])
    if params.get("booster") != "gblinear" and "multi_strategy" not in params:
        options |= {"feature_types": ["q", "q", "c"], "enable_categorical": True}
    if params["objective"] == "rank:ndcg":
        options["qid"] = np.arange(ROWS) // 10
    if params["objective"].startswith("survival"):
        labels = np.exp(signal)
        options |= {"label_lower_bound": labels, "label_upper_bound": labels}
    return xgboost.DMatrix(features, labels, nthread=1, **options)


def members_for(params, forests=(1, 1, 1), **options):
    return [
        xgboost.train(
            {"nthread": 1, "num_parallel_tree": trees} | params | own,
            matrix_for(params, **options),
            rounds,
        )
        for (own, rounds), trees in zip(MEMBERS, forests, strict=True)
    ]


def average_of(members, **options):
    return averaging.averaged([member.save_raw("ubj") for member in members], **options)


def assert_is_mean(average, members, matrix):
    expected = np.mean([member.predict(matrix, output_margin=True) for member in members], axis=0)
    for format in model_files.FORMATS:
        reloaded = model_files.load(average.save_raw(format))
        np.testing.assert_allclose(
            reloaded.predict(matrix, output_margin=True), expected, atol=5e-5
        )
    return expected.reshape(ROWS, -1)


@pytest.mark.parametrize("params", OBJECTIVES, ids=lambda params: params["objective"])
def test_the_margins_and_their_contributions_are_the_mean(params):
    members, matrix = members_for(params), matrix_for(params)

    average = average_of(members)

    expected = assert_is_mean(average, members, matrix)
    contributions = average.predict(matrix, pred_contribs=True, strict_shape=True)
    np.testing.assert_allclose(contributions.sum(axis=2), expected, atol=1e-4)
    assert average.num_boosted_rounds() == 16


@pytest.mark.parametrize("params", OBJECTIVES[:2], ids=lambda params: params["objective"])
@pytest.mark.parametrize(
    ("settings", "forests", "rounds"),
    [
        ({"subsample": 0.7}, (2, 2, 2), 16),
        ({"subsample": 0.7}, (3, 1, 2), 29),
        ({"booster": "dart", "rate_drop": 0.4}, (1, 1, 1), 16),
        ({"rate_drop": 0.4}, (1, 2, 1), 24),
        ({"multi_strategy": "multi_output_tree"}, (1, 2, 1), 24),
        ({"booster": "gblinear"}, (1, 1, 1), 5),
    ],
    ids=str,
)
def test_every_kind_of_booster_is_averaged(params, settings, forests, rounds):
    members = members_for(params | settings, forests)
    average = average_of(members)
    assert_is_mean(average, members, matrix_for(params | settings))
    assert average.num_boosted_rounds() == rounds


def test_a_base_margin_replaces_every_intercept():
    params, options = OBJECTIVES[0], {"base_margin": np.linspace(-1, 1, ROWS)}
    members = members_for(params, **options)
    average = average_of(members, has_base_margin=True)
    assert_is_mean(average, members, matrix_for(params, **options))


def test_models_of_different_objectives_are_refused():
    with pytest.raises(BoostyardError, match="differ in their objective"):
        average_of([members_for(OBJECTIVES[0])[0], members_for(OBJECTIVES[4])[0]])


def test_rewriting_a_model_as_ubjson_changes_nothing():
    booster = members_for(OBJECTIVES[1])[1]
    booster.set_attr(note="naïve ✓")
    rewritten = ubjson.dumps(ubjson.loads(booster.save_raw("ubj")))
    assert model_files.load(rewritten).save_raw("ubj") == booster.save_raw("ubj")
