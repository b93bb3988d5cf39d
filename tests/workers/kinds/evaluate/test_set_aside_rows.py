"""`data.test_fraction`: rows that no part of training reads, and that an evaluate job scores."""

import numpy as np
import pytest

from boostyard import ApiError, JobFailed
from boostyard_workers.data.splits.row_hashes import is_picked
from tests.support.tables import booster_of, numbers, predict, put_frame, rmse, spec_for

ROWS = 500
FRAME = numbers(ROWS).assign(day=np.random.default_rng(0).permutation(ROWS))
# The seed is written out, because stored models rely on this choice never changing.
AT_RANDOM = is_picked(np.arange(ROWS), ROWS, 100, 0x7E57)
LATEST = (FRAME["day"] >= 400).to_numpy()


def preset(uri, **data):
    train = spec_for(uri, label="y", ranks=1, rounds=8, data=data)
    return {"kind": "tune", "preset": "fast", "trials": 1, "seed": 5, "train": train}


def evaluated(cluster, model, **more):
    job = cluster.train({"kind": "evaluate", "model": model.id, **more})
    return cluster.client.report(job.id)


def codes(report):
    return {warning.code for warning in report.warnings} & {"eval_in_train", "optimistic_score"}


@pytest.mark.parametrize(
    ("extension", "time", "is_test"),
    [
        ("parquet", {}, AT_RANDOM),
        ("csv", {"time": "day"}, LATEST),
        pytest.param("csv", {}, AT_RANDOM, marks=pytest.mark.slow),
        pytest.param("parquet", {"time": "day"}, LATEST, marks=pytest.mark.slow),
    ],
)
def test_a_preset_never_reads_the_rows_of_its_report(embedded, extension, time, is_test):
    whole, rest = (put_frame(embedded, frame, extension) for frame in (FRAME, FRAME[~is_test]))
    job = embedded.train(preset(whole, test_fraction=0.2, **time))

    predictions = predict(booster_of(embedded, job), FRAME)
    without_those_rows = booster_of(embedded, embedded.train(preset(rest, **time)))
    np.testing.assert_array_equal(predictions, predict(without_those_rows, FRAME))

    report = evaluated(embedded, job)
    assert (report.rows, report.held_out, codes(report)) == (100, "test", set())
    assert report.model_sha256 == job.result.model.sha256
    expected = rmse(FRAME["y"][is_test], predictions[is_test])
    assert report.metrics["rmse"].value == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_only_rows_that_a_model_has_seen_are_warned_of(embedded):
    uri = put_frame(embedded, FRAME)

    def trained(**data):
        data = {"validation_fraction": 0.25, **data}
        return embedded.train(spec_for(uri, label="y", data=data, early_stopping={"rounds": 3}))

    job, other_seed, larger_test, no_test = (
        trained(test_fraction=0.2),
        trained(test_fraction=0.2, seed=1),
        trained(test_fraction=0.3),
        trained(),
    )

    assert job.result.rows == {"train": 300, "valid": 100}
    assert codes(evaluated(embedded, job, compare_to=other_seed.id)) == set()
    for other in (larger_test, no_test):
        assert "eval_in_train" in codes(evaluated(embedded, job, compare_to=other.id))
    assert "eval_in_train" in codes(evaluated(embedded, job, data={"input": uri}))
    on_valid = evaluated(embedded, job, eval_set="valid")
    assert codes(on_valid) == {"optimistic_score"}
    assert on_valid.metrics["rmse"].value == pytest.approx(job.result.metrics["valid"]["rmse"])


def test_splits_that_the_test_rows_would_break_are_refused(embedded):
    uri = put_frame(embedded, FRAME)
    for spec in (
        preset(uri, test_fraction=0.2, validation_by="day"),
        preset(uri, test_fraction=0.2, qid="day"),
        preset(uri, test_fraction=0.2, time="day", gap=3),
        preset(uri, test_fraction=0.2) | {"fold_by": "day"},
    ):
        with pytest.raises(ApiError, match=r"train\.data\.test_fraction: The test rows would not"):
            embedded.client.submit(spec)
    with pytest.raises(ApiError, match="choose another name"):
        embedded.client.submit(preset(uri, test_fraction=0.2, evals={"test": uri}))
    with pytest.raises(JobFailed, match="leaves no row to test on"):
        embedded.train(preset(uri, test_fraction=0.0001))
    (embedded.data_root / "queries.svm").write_text("1 qid:1 1:2\n0 qid:1 1:3\n" * 9)
    queries = {"train": (embedded.data_root / "queries.svm").as_uri(), "test_fraction": 0.2}
    with pytest.raises(JobFailed, match="has queries"):
        embedded.train({"data": queries})
