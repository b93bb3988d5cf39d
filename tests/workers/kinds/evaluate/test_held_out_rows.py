"""Which rows an evaluate job reads, and its warnings about rows that a model has seen."""

import numpy as np
import pandas as pd
import pytest
from sqlalchemy import update

from boostyard import ApiError
from boostyard_app.db.tables import Job
from tests.support.jobs import failure_of, warnings_of
from tests.support.reservations import database_of
from tests.support.tables import mixed, numbers, put_frame, spec_for, tune_spec
from tests.workers.kinds.evaluate.conftest import evaluate_spec, report_of


def refusal(cluster, spec):
    with pytest.raises(ApiError) as refused:
        cluster.client.submit(spec)
    return refused.value


def assert_scores_as_in_training(report, model, name="valid"):
    assert (report.held_out, report.rows) == (name, model.result.rows[name])
    expected = model.result.metrics[name]["logloss"]
    assert report.metrics["logloss"].value == pytest.approx(expected, abs=1e-6)


def test_with_no_data_the_held_out_rows_are_used(embedded, churn):
    report = report_of(embedded, churn.job, slices=["y"], compare_to=churn.job.id)
    assert_scores_as_in_training(report, churn.job)
    assert warnings_of(report).keys() == {"optimistic_score"}
    assert "stopping round of the model" in warnings_of(report)["optimistic_score"]


def test_training_rows_draw_a_warning(embedded, churn):
    warning = warnings_of(report_of(embedded, churn.job, churn.uri))["eval_in_train"]
    assert warning.startswith("2,000 rows of 2,000")

    on_all = embedded.train(spec_for(churn.uri, ranks=1, data={"weight": "w"}))
    assert refusal(embedded, evaluate_spec(on_all)).code == "no_held_out_rows"
    warning = warnings_of(report_of(embedded, churn.job, compare_to=on_all.id))["eval_in_train"]
    assert "compare_to was trained on them" in warning


@pytest.mark.slow
def test_only_the_files_that_a_folder_had_at_training_count_as_seen(embedded):
    (folder := embedded.data_root / "growing").mkdir()
    numbers().to_parquet(folder / "a.parquet")
    data = {"validation_fraction": 0.2}
    model = embedded.train(spec_for(folder.as_uri(), ranks=1, data=data))
    numbers(500, seed=1).to_parquet(folder / "b.parquet")
    report = report_of(embedded, model, folder.as_uri())
    assert warnings_of(report)["eval_in_train"].startswith("2,000 rows of 2,500")
    assert report_of(embedded, model, f"{folder.as_uri()}/b.parquet").warnings == []
    assert failure_of(embedded, evaluate_spec(model)).error.code == "data_changed"


@pytest.mark.slow
def test_a_job_of_version_0_1_0_has_its_files_checked_by_their_times(embedded):
    numbers().to_csv(path := embedded.data_root / "old.csv", index=False)
    model = embedded.train(spec_for(path.as_uri(), ranks=1, data={"validation_fraction": 0.2}))
    result = model.result.model_dump(mode="json", exclude={"fingerprints", "sources", "chosen_on"})
    with database_of(embedded).write() as session:
        session.execute(update(Job).where(Job.id == model.id).values(result=result))
    assert_scores_as_in_training(report_of(embedded, model), model)
    numbers()[::-1].to_csv(path, index=False)
    assert failure_of(embedded, evaluate_spec(model)).error.code == "data_changed"


@pytest.mark.slow
def test_a_time_cut_of_a_table_is_read_at_the_version_that_was_trained_on(embedded):
    deltalake = pytest.importorskip("deltalake")
    frame = numbers().assign(day=pd.date_range("2024-01-01", periods=2000, freq="h", unit="us"))
    deltalake.write_deltalake(table := embedded.data_root / "evaluated_table", frame)
    data = {"time": "day", "validation_fraction": 0.2, "gap": "2d"}
    model = embedded.train(spec_for(table.as_uri(), ranks=1, data=data))
    deltalake.write_deltalake(table, frame[:100], mode="overwrite")
    job = embedded.train(evaluate_spec(model, slices=["day"]))
    assert_scores_as_in_training(embedded.client.report(job.id), model)
    assert (job.result.sources["input"][0].version, job.warnings) == ("0", [])


@pytest.mark.slow
def test_named_eval_sets_and_their_uploads(embedded):
    client = embedded.client
    train, first, second = (client.upload(mixed(600, seed)) for seed in range(3))
    evals = {"first": first.uri, "second": second.uri}
    model = embedded.train(spec_for(train.uri, ranks=1, data={"evals": evals}))
    assert "several eval sets" in refusal(embedded, evaluate_spec(model)).message
    assert "'second'" in refusal(embedded, evaluate_spec(model, eval_set="secnd")).message
    copy = client.upload(mixed(600, 0))
    assert "eval_in_train" in warnings_of(report_of(embedded, model, copy.uri))

    spec = evaluate_spec(model, eval_set="second")
    waiting = client.submit(spec | {"resources": {"ranks": 100}})
    with pytest.raises(ApiError) as in_use:
        client.delete_dataset(second.id)
    assert in_use.value.code == "dataset_in_use"
    client.cancel(waiting.id)
    client.delete_dataset(train.id)
    assert_scores_as_in_training(client.report(embedded.train(spec).id), model, "second")
    client.delete_dataset(second.id)
    assert refusal(embedded, spec).code == "dataset_not_found"


@pytest.mark.slow
def test_a_sweep_is_never_scored_on_the_rows_of_its_refit(embedded):
    train = spec_for(put_frame(embedded, numbers()), ranks=1, rounds=3)
    sweep = embedded.train(tune_spec(train, trials=2, folds=2, refit=True))
    refused = refusal(embedded, evaluate_spec(sweep))
    trial = embedded.client.job(sweep.result.trials[sweep.result.best.number].job_ids[0])
    assert refused.code == "no_held_out_rows"
    assert trial.id in refused.message
    report = report_of(embedded, trial)
    assert_scores_as_in_training(report, trial)
    assert "chose the parameters" in warnings_of(report)["optimistic_score"]

    sweep = embedded.train(tune_spec(train, trials=2, folds=2, refit=False))
    winner = embedded.client.job(sweep.result.best.job_id)
    assert_scores_as_in_training(report_of(embedded, sweep), winner)


@pytest.mark.slow
def test_slices_may_come_from_folders_and_from_json_lines(embedded):
    for seed, shop in enumerate("ab"):
        (folder := embedded.data_root / "shops" / f"shop={shop}").mkdir(parents=True)
        frame = numbers(300, seed=seed).assign(size=np.resize(["S", "L"], 300))
        frame.to_json(folder / "rows.jsonl", orient="records", lines=True)
    uris = [path.as_uri().replace("%3D", "=") for path in sorted(folder.parent.iterdir())]
    data = {"features": ["x2", "x3"], "validation_fraction": 0.5}
    model = embedded.train(spec_for(uris, ranks=1, data=data))
    for source in (None, uris):
        slices = report_of(embedded, model, source, slices=["shop", "size"]).slices
        values = {name: {each.value for each in found} for name, found in slices.items()}
        assert values == {"shop": {"a", "b"}, "size": {"S", "L"}}


def test_only_rows_within_a_jobs_where_and_period_count_as_seen(embedded):
    frame = numbers(400).assign(step=range(400))
    frame.to_csv(path := embedded.data_root / "steps.csv", index=False)

    def rows(*where):
        return {"uri": path.as_uri(), "where": [["step", *each] for each in where]}

    data = {"time": "step", "validation_from": 200, "window": 150}
    model = embedded.train(spec_for(rows(("<", 300)), ranks=1, data=data, calibrate=True))
    found = warnings_of(report_of(embedded, model, path.as_uri()))
    assert found["eval_in_train"].startswith("150 rows of 400")
    assert "was trained on them" in found["eval_in_train"]
    found = warnings_of(report_of(embedded, model, rows((">=", 250))))
    assert found.keys() == {"optimistic_score"}


@pytest.mark.slow
def test_a_jobs_where_is_applied_to_folders_and_to_rows(embedded):
    frame = numbers(400).assign(step=range(400), part=np.arange(400) // 100)
    frame.to_parquet(folder := embedded.data_root / "seen_parts", partition_cols=["part"])
    source = {"uri": folder.as_uri(), "where": [["part", ">", 0], ["step", "<", 250]]}
    model = embedded.train(spec_for(source, ranks=1, data={"exclude": ["step", "part"]}))
    found = warnings_of(report_of(embedded, model, folder.as_uri()))
    assert found["eval_in_train"].startswith("150 rows of 400")
    later = {"uri": folder.as_uri(), "where": [["step", ">=", 250]]}
    assert "eval_in_train" not in warnings_of(report_of(embedded, model, later))


@pytest.mark.slow
def test_a_refitted_backtest_points_to_its_latest_fold(embedded):
    uri = put_frame(embedded, numbers(300).assign(step=range(300)))
    train = spec_for(uri, ranks=1, rounds=2, data={"time": "step"})
    sweep = embedded.train(tune_spec(train, trials=1, folds=2, refit=True))
    assert sweep.result.trials[0].job_ids[1] in refusal(embedded, evaluate_spec(sweep)).message
