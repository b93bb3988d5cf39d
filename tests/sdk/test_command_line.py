"""The `boostyard train`, `predict` and `show` commands, as a person uses them in a terminal."""

import re
from importlib.metadata import version

import pandas as pd
import pytest
import xgboost

from tests.support.jobs import wait_for_reason
from tests.support.servers import free_port
from tests.support.tables import auc, mixed, predict


@pytest.fixture
def train(embedded, tmp_path):
    """A function that runs `boostyard train`, or another `command`, in a folder with churn.csv."""
    mixed().drop(columns="y").rename(columns={"label": "Churn"}).to_csv(
        tmp_path / "churn.csv", index=False
    )

    def run(*arguments, url=embedded.url, command="train"):
        environment = embedded.environment | {
            "BOOSTYARD_URL": url,
            "FORCE_COLOR": "1",
            "COLUMNS": "200",
        }
        return embedded.run(command, *arguments, cwd=tmp_path, env=environment)

    return run


def test_train_uploads_shows_progress_and_saves_the_model(train, tmp_path):
    done = train("churn.csv", "--label", "Churn")

    assert done.returncode == 0, done.stderr
    assert re.search(r"100/100.*train logloss 0\.", done.stderr)
    assert done.stdout.endswith("Saved the model to model.ubj\n")
    booster = xgboost.Booster(model_file=tmp_path / "model.ubj")
    assert auc(mixed().label == "Yes", predict(booster, mixed())) > 0.99


def test_options_reach_the_job(train, embedded, tmp_path):
    options = (
        "--validation-fraction 0.2 --early-stopping 3 --ranks 2 -p eval_metric=auc -p max_depth=2"
    )
    done = train(
        "churn.csv", "--label", "Churn", *options.split(), "--set", "priority=4", "-o", "m.json"
    )

    job = next(embedded.client.jobs())
    assert (job.resources.ranks, job.spec["priority"], job.spec["params"]["max_depth"]) == (2, 4, 2)
    assert f"Trained {job.result.best_round} rounds" in done.stdout
    assert xgboost.Booster(model_file=tmp_path / "m.json").num_boosted_rounds() == job.result.rounds


def test_evaluate_uses_the_test_rows_of_the_job_whose_id_train_printed(train, embedded):
    done = train("churn.csv", "--label", "Churn", "--test-fraction", "0.25", "--print-id")

    (job_id,) = done.stdout.splitlines()
    assert f"boostyard evaluate {job_id}\nSaved the model to model.ubj" in done.stderr
    test_rows = round(len(mixed()) * 0.25)
    assert embedded.client.job(job_id).result.rows["train"] == len(mixed()) - test_rows
    assert f"Evaluated on {test_rows:,} rows" in train(job_id, command="evaluate").stdout


def test_print_id_gives_the_id_of_a_job_that_fails_and_is_refused_with_json(train, embedded):
    failed = train("churn.csv", "--label", "absent", "--print-id")
    assert (failed.returncode, embedded.client.job(failed.stdout.strip()).state) == (1, "failed")

    refused = train("churn.csv", "--label", "Churn", "--print-id", "--json")
    assert (refused.returncode, refused.stdout) == (2, "")


def test_watch_gives_the_whole_reason_for_a_wait_in_a_narrow_terminal(embedded, tmp_path):
    spec = {"data": {"train": mixed(), "label": "label"}, "resources": {"ranks": 500}}
    job = wait_for_reason(embedded, embedded.client.submit(spec), "exceeds_cluster")
    environment = embedded.environment | {"COLUMNS": "80", "BOOSTYARD_URL": embedded.url}
    done = embedded.run("watch", job.id, "--timeout", "1", env=environment)
    embedded.client.cancel(job.id)

    bar, *reason, error = done.stderr.splitlines()
    assert bar.startswith("queued ") and len(reason) > 1
    assert " ".join(reason).split() == job.reason.message.split()
    assert error == f"Error: Job {job.id} is still queued. {job.reason.message}"


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["churn.csv", "--label", "Churn", "--test-fraction", "1"], "--test-fraction: "),
        (["churn.csv", "--label", "churn"], "Did you mean 'Churn'?"),
        (["churn.csv", "--label", "Churn", "-p", "etta=1"], "Did you mean 'eta'?"),
        (["churn.csv"], "Set --label to the column"),
        (["absent.csv", "--label", "Churn"], "absent.csv"),
        (["churn.csv", "--label", "Churn", "--ranks", "2", "--gpus-per-rank", "0.5"], "NCCL"),
    ],
)
def test_a_mistake_gets_one_clear_line(train, tmp_path, arguments, advice):
    failed = train(*arguments)
    assert failed.returncode == 1
    assert advice in failed.stderr.splitlines()[-1]
    assert "Traceback" not in failed.stderr
    assert not (tmp_path / "model.ubj").exists()


def test_predict_saves_scores_and_show_prints_metrics_and_top_features(train, embedded, tmp_path):
    train("churn.csv", "--label", "Churn", "--rounds", "20")
    job = next(embedded.client.jobs())

    for model in (job.id, "model.ubj"):
        options = ["-o", "scores.csv", "--keep", "region", "--label", "Churn"]
        done = train(model, "churn.csv", *options, command="predict")
        assert re.search(r"input logloss .* auc 0\.9.*\nSaved 2,000 rows", done.stdout), done.stderr
        assert "2000/2000" in done.stderr
        scores = pd.read_csv(tmp_path / "scores.csv")
        assert list(scores) == ["region", "prediction", "probability_No", "probability_Yes"]
        assert (scores.prediction == mixed().label).mean() > 0.9

    embedded.client.predict(job.id, mixed(), tmp_path / "scores.parquet")
    chances = pd.read_parquet(tmp_path / "scores.parquet").probability_Yes
    assert list(chances) == pytest.approx(list(scores.probability_Yes), abs=1e-6)
    shown = train(job.id, command="show").stdout
    assert re.search(r"train logloss 0\.\d+\ntrain is a training score", shown)
    assert re.search(r"\nTop features:\n +\d+\.\d%  region\n", shown)


def test_libsvm_needs_no_label(train, tmp_path):
    (tmp_path / "rows.txt").write_text("0 1:0.5\n1 2:3\n" * 20)
    done = train("rows.txt", "--rounds", "2")
    assert done.stdout.startswith("Trained 2 rounds"), done.stderr


def test_the_version_option_prints_the_version(train):
    assert train(command="--version").stdout == f"{version('boostyard')}\n"


def test_an_unreachable_service_gets_advice_on_starting_one(train):
    failed = train("churn.csv", "--label", "Churn", url=f"http://127.0.0.1:{free_port()}")
    assert "boostyard serve" in failed.stderr


def test_training_continues_from_a_local_model_file(train, tmp_path):
    train("churn.csv", "--label", "Churn", "--rounds", "3", "-o", "old.ubj")

    done = train("churn.csv", "--label", "Churn", "--rounds", "5", "--init-model", "old.ubj")

    assert done.returncode == 0, done.stderr
    old, new = (xgboost.Booster(model_file=tmp_path / name) for name in ("old.ubj", "model.ubj"))
    assert (new.get_dump()[:3], new.num_boosted_rounds()) == (old.get_dump(), 5)


def test_an_unsupported_output_extension_is_refused_before_any_request(train):
    nowhere = f"http://127.0.0.1:{free_port()}"

    model = train("churn.csv", "--label", "Churn", "-o", "model.pkl", url=nowhere)
    scores = train("job_1", "churn.csv", "-o", "scores.xlsx", command="predict", url=nowhere)

    assert "saved as .ubj or .json" in model.stderr
    assert "saved as .csv or .parquet" in scores.stderr


def test_warnings_and_errors_name_flags_but_submit_names_fields(train, tmp_path):
    frame = mixed().drop(columns="y").assign(**{"data.label": lambda rows: rows.label == "Yes"})
    frame.to_csv(tmp_path / "leak.csv", index=False)
    done = train("leak.csv", "--label", "label", "--rounds", "2")
    assert "use --validation-fraction 0.2, or give --valid." in done.stderr
    assert re.search(r"Column 'data.label' predicts .* with --exclude\.", done.stderr)
    assert "train is a training score" in done.stdout

    failed = train("leak.csv", "--label", "label", "--early-stopping", "3")
    assert "--early-stopping: There is no set to watch. Give --valid or" in failed.stderr
    (tmp_path / "job.yaml").write_text("data: {train: leak.csv}\nearly_stopping: {rounds: 3}")
    assert "Give data.evals or" in train("job.yaml", command="submit").stderr


@pytest.mark.slow
def test_the_flags_for_times_and_decisions_reach_the_job(train, embedded, tmp_path):
    days = pd.date_range("2024-01-01", periods=200).repeat(10)
    mixed().drop(columns="y").assign(day=days).to_csv(tmp_path / "days.csv", index=False)
    options = "--time day --validation-from 2024-06-01 --gap 7d --calibrate --threshold f1_binary"
    done = train("days.csv", "--label", "label", "--rounds", "5", *options.split())

    assert "valid: from 2024-06-01" in done.stdout, done.stderr
    assert "The gap left out 70 rows.\nCalibrated: " in done.stdout
    assert "Threshold: 'Yes' above a probability of 0." in done.stdout
    assert "valid chose the calibration and the threshold" in done.stdout

    options = "--validation-by region --validation-fraction 0.3 --threshold 0.25 --rounds 2"
    mixed().drop(columns="y").dropna().to_csv(tmp_path / "regions.csv", index=False)
    done = train("regions.csv", "--label", "label", *options.split())
    assert "above a probability of 0.25." in done.stdout, done.stderr
    assert next(embedded.client.jobs()).spec["data"]["validation_by"] == "region"


@pytest.mark.slow
def test_sort_quantiles_reaches_the_job(train, embedded, tmp_path):
    mixed().drop(columns="label").to_csv(tmp_path / "rows.csv", index=False)
    options = "-p objective=reg:quantileerror -p quantile_alpha=[0.49,0.51] --rounds 10"
    train("rows.csv", "--label", "y", *options.split())
    done = train("model.ubj", "rows.csv", "--sort-quantiles", command="predict")
    assert done.returncode == 0, done.stderr
    low, high = pd.read_csv(tmp_path / "predictions.csv").to_numpy().T
    assert (low <= high).all()
