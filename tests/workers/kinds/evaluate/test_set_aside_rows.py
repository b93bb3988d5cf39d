"""`data.test_fraction`: rows that no part of training reads, and that an evaluate job scores."""

import secrets

import numpy as np
import pandas as pd
import pytest

from boostyard import ApiError, JobFailed
from boostyard_workers.data.splits.row_hashes import is_picked
from tests.support.jobs import ENDLESS
from tests.support.lakehouses import Delta
from tests.support.tables import booster_of, numbers, predict, put_frame, rmse, spec_for, tune_spec
from tests.support.waiting import until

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


@pytest.mark.parametrize(
    ("extension", "time", "is_test"),
    [
        ("csv", {}, AT_RANDOM),
        pytest.param("parquet", {"time": "day"}, LATEST, marks=pytest.mark.slow),
    ],
)
def test_a_class_of_the_test_rows_alone_is_left_out_with_a_warning(
    embedded, extension, time, is_test
):
    frame = FRAME.assign(label=FRAME["label"].map({0: "no", 1: "yes"}))
    frame.loc[np.flatnonzero(is_test)[[3, 50]], "label"] = "maybe"
    uri = put_frame(embedded, frame, extension)
    job = embedded.train(spec_for(uri, ranks=1, rounds=2, data={"test_fraction": 0.2, **time}))

    report = evaluated(embedded, job, compare_to=job.id)

    (warning,) = (each.message for each in report.warnings if each.code == "labels_dropped")
    assert "2 of 100 test rows had a class that no training row has: 'maybe'" in warning
    scored = frame[is_test & (frame["label"] != "maybe")]
    chances, is_yes = predict(booster_of(embedded, job), scored), scored["label"] == "yes"
    assert report.rows == 98
    expected = -np.log(np.where(is_yes, chances, 1 - chances)).mean()
    assert report.metrics["logloss"].value == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_a_report_fails_if_every_test_row_has_a_new_class(embedded):
    uri = put_frame(embedded, FRAME.assign(label=np.where(LATEST, 2, FRAME["label"])))
    job = embedded.train(spec_for(uri, ranks=1, data={"test_fraction": 0.2, "time": "day"}))
    with pytest.raises(JobFailed, match=r"100 of 100 test rows .* no row is left"):
        evaluated(embedded, job)


@pytest.mark.slow
def test_libsvm_rows_can_be_set_aside(embedded):
    path = embedded.data_root / f"{secrets.token_hex(6)}.svm"
    path.write_text("".join(f"{row.label} 1:{row.x0}\n" for row in FRAME.itertuples()))
    job = embedded.train({"data": {"train": path.as_uri(), "test_fraction": 0.2}})
    assert (job.result.rows, evaluated(embedded, job).rows) == ({"train": 400}, 100)


def test_a_model_of_another_upload_of_the_same_file_is_recognised(embedded):
    def trained(**data):
        upload = embedded.client.upload(FRAME)
        return embedded.train(spec_for(upload.uri, ranks=1, rounds=2, data=data))

    on_all_rows, alike, job = trained(), trained(test_fraction=0.2), trained(test_fraction=0.2)

    assert codes(evaluated(embedded, job, compare_to=on_all_rows.id)) == {"eval_in_train"}
    assert codes(evaluated(embedded, job, compare_to=alike.id)) == set()


def in_a_glob(cluster, frame):
    folder = cluster.data_root / secrets.token_hex(6)
    folder.mkdir()
    for number, part in enumerate([frame[:2], frame[2:300], frame[300:]]):
        part.to_parquet(folder / f"{number}.parquet", index=False)
    return f"{folder.as_uri()}/*.parquet"


def behind_a_where(cluster, frame):
    mixed = pd.concat([frame, frame.assign(day=-1)]).sort_index()
    return {"uri": put_frame(cluster, mixed, "csv"), "where": [["day", ">=", 0]]}


def in_a_delta_table(cluster, frame):
    return Delta(cluster.data_root / secrets.token_hex(6)).write(frame.to_dict("list")).uri


@pytest.mark.slow
@pytest.mark.parametrize("stored", [in_a_glob, behind_a_where, in_a_delta_table])
def test_any_source_gives_the_same_test_rows_even_once_the_job_is_deleted(embedded, stored):
    frame = FRAME.assign(y=FRAME["y"].mask(FRAME.index % 7 == 0))

    def trained(source, **data):
        data = {"drop_missing_labels": True, "validation_fraction": 0.2, **data}
        train = spec_for(source, label="y", ranks=2, data=data)
        return embedded.train(tune_spec(train, trials=1, seed=1, refit=True))

    job = trained(stored(embedded, frame), test_fraction=0.2)
    predictions = predict(booster_of(embedded, job), frame)
    other = trained(put_frame(embedded, frame[~AT_RANDOM]))
    np.testing.assert_allclose(predictions, predict(booster_of(embedded, other), frame), atol=1e-5)

    name = f"m{secrets.token_hex(4)}"
    embedded.client.register_model(name, job.id)
    embedded.client.delete(job.id)
    evaluation = embedded.train({"kind": "evaluate", "model": f"model://{name}/1"})
    scored = AT_RANDOM & frame["y"].notna().to_numpy()
    expected = rmse(frame["y"][scored], predictions[scored])
    assert evaluation.result.metrics["rmse"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_a_resumed_job_keeps_its_test_rows_until_the_file_changes(embedded):
    uri = put_frame(embedded, FRAME)
    spec = spec_for(uri, label="y", ranks=1, rounds=ENDLESS, data={"test_fraction": 0.2})
    first = embedded.client.submit(spec | {"checkpoint": {"every_rounds": 2}})
    until(lambda: list(embedded.client.checkpoints(first.id)), "a checkpoint")
    embedded.client.cancel(first.id)
    job = embedded.client.resume(first.id)
    until(lambda: embedded.client.job(job.id).state == "running", "the job to run")
    embedded.client.stop(job.id)
    job = embedded.client.wait(job.id)

    assert job.result.rows == {"train": 400}
    expected = rmse(FRAME["y"][AT_RANDOM], predict(booster_of(embedded, job), FRAME)[AT_RANDOM])
    assert evaluated(embedded, job).metrics["rmse"].value == pytest.approx(expected, rel=1e-5)
    FRAME[::-1].to_parquet(embedded.data_root / uri.rpartition("/")[2], index=False)
    with pytest.raises(JobFailed, match="have changed"):
        evaluated(embedded, job)
