"""Continuing training (`init_model`) from a job, a checkpoint or a stock XGBoost model."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.support.faults import assert_matches_reference, kill, run_until_write_blocks
from tests.support.jobs import failure_of, warnings_of
from tests.support.tables import (
    booster_of,
    mixed,
    predict,
    predictions_from,
    put_frame,
    put_model,
    spec_for,
)

OLD, NEW = mixed(), mixed(seed=7)


@pytest.fixture(scope="module")
def first(embedded):
    """A finished job of five rounds, with a checkpoint at round 3, for tests to continue from."""
    checkpoint = {"every_rounds": 3}
    return embedded.train(spec_for(put_frame(embedded, OLD), rounds=5, checkpoint=checkpoint))


def stock_matrix(frame, label="label"):
    features = frame.drop(columns=["y", "label"]).astype({"region": "category"})
    labels = frame.label == "Yes" if label == "label" else frame.y
    return xgboost.DMatrix(features, labels, enable_categorical=True)


@pytest.mark.parametrize(("reference", "inherited"), [("", 5), ("@3", 3)])
def test_num_boost_round_includes_the_inherited_rounds(embedded, first, reference, inherited):
    job = embedded.train(
        spec_for(put_frame(embedded, NEW), rounds=10, init_model=first.id + reference)
    )

    booster, earlier = booster_of(embedded, job), booster_of(embedded, first)
    assert booster.num_boosted_rounds() == job.result.rounds == 10
    assert job.attempts[0].start_round == inherited
    assert embedded.client.metrics(job.id).rounds == list(range(inherited + 1, 11))
    kept = {"iteration_range": (0, inherited)}
    assert (predict(booster, NEW, **kept) == predict(earlier, NEW, **kept)).all()
    assert job.result.classes == ["No", "Yes"]


def test_a_model_that_already_has_enough_rounds_is_refused(embedded, first):
    job = failure_of(embedded, spec_for(put_frame(embedded, NEW), rounds=5, init_model=first.id))
    assert (job.error.code, job.attempts) == ("target_met", [])
    assert "has 5 rounds" in job.error.message


@pytest.mark.parametrize(
    ("ending", "label", "params"),
    [
        ("json", "label", {"objective": "binary:logistic"}),
        ("ubj", "y", {"objective": "reg:pseudohubererror", "huber_slope": 3}),
    ],
)
def test_a_stock_model_continues_as_it_would_in_stock_xgboost(embedded, ending, label, params):
    start = xgboost.train(params | {"nthread": 1}, stock_matrix(OLD, label), 5)
    frame = NEW.assign(label=(NEW.label == "Yes").astype(int))
    spec = spec_for(
        put_frame(embedded, frame), label, 1, init_model=put_model(embedded, start, ending)
    )
    booster = booster_of(embedded, embedded.train(spec))

    stock = xgboost.train(params | {"nthread": 1}, stock_matrix(NEW, label), 5, xgb_model=start)
    assert predict(booster, NEW) == pytest.approx(predict(stock, NEW), abs=1e-6)


def test_another_category_encoding_changes_nothing(embedded, device, ranks):
    def outcome(order):
        coded = {"region": pd.CategoricalDtype(order)}
        old, new = (put_frame(embedded, frame.astype(coded)) for frame in (OLD, NEW))
        options = {"ranks": ranks, "params": {"device": device}, "data": {"evals": {"new": new}}}
        job = embedded.train(spec_for(old, rounds=5, **options))
        later = embedded.train(spec_for(new, init_model=start or job.id, **options))
        histories = [embedded.client.metrics(each.id).metrics for each in (job, later)]
        return job.id, (
            histories,
            later.result.model.sha256,
            predictions_from(embedded, later, old).to_dict(),
        )

    regions, start = sorted(OLD.region.dropna().unique()), None
    start, plain = outcome(regions)
    assert outcome(regions[::-1])[1] == plain


def test_new_data_is_encoded_with_the_initial_models_categories(embedded, first):
    """The new data lacks the first category and one class, and adds a category that sorts first."""
    frame = NEW[(NEW.label == "Yes") & (NEW.region != "<none>")]
    frame = frame.assign(region=frame.region.replace("west", "!new"), extra=1)
    blank = frame.assign(region=frame.region.where(frame.region != "!new"))
    job, reference = (
        embedded.train(spec_for(put_frame(embedded, each[each.columns[::-1]]), init_model=first.id))
        for each in (frame, blank)
    )

    assert job.result.model.sha256 == reference.result.model.sha256
    assert job.result.features == first.result.features
    assert f"{(frame.region == '!new').sum()} values" in warnings_of(job)["unseen_category"]
    assert "'extra'" in warnings_of(job)["unused_columns"]
    before, after = (predict(booster_of(embedded, each), blank) for each in (first, job))
    assert after.mean() > before.mean()


def test_early_stopping_cuts_within_the_new_rounds(embedded, first):
    options = {"data": {"validation_fraction": 0.5}, "early_stopping": {"rounds": 3}}
    job = embedded.train(
        spec_for(put_frame(embedded, NEW), rounds=300, init_model=first.id, **options)
    )
    history = embedded.client.metrics(job.id)
    best = history.rounds[np.argmin(history.metrics["valid"]["logloss"])]
    assert job.result.best_round == booster_of(embedded, job).num_boosted_rounds() == best > 5


def test_a_killed_job_ends_with_the_same_model(embedded, first):
    options = {"params": {"subsample": 0.7}, "checkpoint": {"every_rounds": 5}}
    spec = spec_for(put_frame(embedded, NEW), rounds=22, init_model=first.id, **options)
    reference = embedded.train(spec)
    job = run_until_write_blocks(embedded, spec, "round-15", last_checkpoint=10)
    kill(job.attempts[0].ranks[0].pid)
    assert_matches_reference(embedded, job, reference, ["rank_lost", "succeeded"])


@pytest.mark.parametrize(
    ("frame", "options", "code", "advice"),
    [
        (NEW.drop(columns="x2"), {}, "column_not_found", "'x2'"),
        (NEW.assign(label="Maybe"), {}, "unknown_class", "'Maybe'"),
        (NEW, {"params": {"objective": "binary:hinge"}}, "model_mismatch", "binary:logistic"),
        (NEW, {"data": {"exclude": ["y", "x1"]}}, "model_mismatch", "'x1'"),
        (NEW, {"data": {"positive_class": "No"}}, "model_mismatch", "'Yes'"),
    ],
)
def test_data_or_parameters_that_contradict_the_initial_model_are_refused(
    embedded, first, frame, options, code, advice
):
    job = failure_of(embedded, spec_for(put_frame(embedded, frame), init_model=first.id, **options))
    assert job.error.code == code
    assert advice in job.error.message


def with_a_tree_that_crashes(booster):
    return booster.save_raw("json").replace(b'"left_children":[1,', b'"left_children":[2000000000,')


def with_features_renamed(booster):
    booster.feature_names = booster.feature_names[::-1]
    return booster.save_raw()


def with_another_attribute(booster):
    booster.set_attr(boostyard="hello")
    return booster.save_raw()


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (pickle.dumps, "is a pickle"),
        (lambda booster: booster.save_raw()[:-99], "is damaged"),
        (lambda booster: booster.save_raw()[:900] + b"}", "is damaged"),
        (lambda booster: booster.save_raw("json")[:900] + b"}", "is damaged"),
        (with_a_tree_that_crashes, "is damaged"),
        (with_features_renamed, "no longer describes its features"),
        (with_another_attribute, "no longer describes its features"),
        (lambda booster: b'{"a": 1}', "not an XGBoost model"),
        (lambda booster: b"a,b\n1,2\n", "not an XGBoost model"),
    ],
)
def test_a_pickle_or_a_damaged_file_is_refused_by_name(embedded, first, tmp_path, spoil, advice):
    (tmp_path / "old.bin").write_bytes(spoil(booster_of(embedded, first)))
    model = embedded.client.upload(tmp_path / "old.bin").uri
    job = failure_of(embedded, spec_for(put_frame(embedded, NEW), init_model=model))
    assert job.error.code == "bad_model"
    assert job.error.message.startswith("old.bin")
    assert advice in job.error.message
