"""Presets in `boostyard train`, `show` and `watch`, and their uploads in the SDK."""

import io
import json
import sys
from types import SimpleNamespace

import pytest
import xgboost
from rich.console import Console
from typer.testing import CliRunner

import boostyard
from boostyard.cli import create_app, following, presets
from boostyard.cli.job_commands import show, train
from boostyard.views import JobState, Validation
from boostyard_app.common import recipes
from tests.support.tables import mixed


def churn():
    return mixed().drop(columns="y").rename(columns={"label": "Churn"})


@pytest.fixture(scope="module")
def run(embedded, tmp_path_factory):
    """One small preset, run by `boostyard train` at 80 columns."""
    folder = tmp_path_factory.mktemp("preset")
    churn().to_csv(folder / "churn.csv", index=False)
    churn().head(200).to_csv(folder / "test.csv", index=False)
    options = (
        "churn.csv --label Churn --preset fast --rounds 8 --threshold f1_binary --calibrate "
        "--set trials=2 --set folds=2 --set metric=auc --set data.evals.test=test.csv"
    )
    environment = embedded.environment | {"BOOSTYARD_URL": embedded.url, "COLUMNS": "80"}
    done = embedded.run("train", *options.split(), cwd=folder, env=environment)
    assert done.returncode == 0, done.stderr
    job = embedded.client.job(done.stderr.split()[1])
    model = embedded.client.job(job.result.best.job_id).result
    return SimpleNamespace(done=done, job=job, model=model, folder=folder)


@pytest.fixture
def invoke(api, tmp_path, monkeypatch):
    """A function that runs `boostyard train` in this process, as far as submitting its job."""
    (tmp_path / "rows.csv").write_text("x,y\n1,0\n2,1\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(following, "follow_submitted", lambda *_, **__: sys.exit(0))

    def invoke(options):
        arguments = ["train", "rows.csv", "--label", "y", "--url", api.url, *options.split()]
        return CliRunner().invoke(create_app(), arguments)

    return invoke


def test_train_saves_the_model_and_says_what_its_score_means(run):
    result = run.job.result
    lines = run.done.stdout.replace(f"{presets.DEFAULTS_LEFT_OUT}\n", "").splitlines()

    assert lines[:2] == [
        f"Validated auc: {result.best.score:.5g}, the mean of 2 folds.",
        f"XGBoost's defaults: {result.default_score:.5g}, on the same rows.",
    ]
    heading, _, params = lines[2].partition(": ")
    assert heading == "Trial 0 was best"
    assert dict(pair.split("=") for pair in params.split()) == {
        name: str(value) for name, value in result.best.params.items()
    }
    assert lines[3] == "The model has 8 rounds, and is trial 0 refitted on all training rows."
    assert lines[4] == f"The model scores test auc {run.model.metrics['test']['auc']:.5g}."
    assert lines[5].startswith("Calibrated: ")
    assert lines[6:] == [
        f"Threshold: 'Yes' above a probability of {result.threshold:.5g}.",
        "Saved the model to model.ubj",
    ]
    assert "--preset" not in run.done.stderr
    assert xgboost.Booster(model_file=run.folder / "model.ubj").num_boosted_rounds() == 8


def test_the_leaderboard_holds_every_parameter_within_80_columns(run):
    board = run.done.stderr.partition("Warning")[0]

    assert max(map(len, board.splitlines())) <= 80
    for name, value in run.job.result.best.params.items():
        assert f"{name}={value}" in board.split()
    (defaults,) = (line for line in board.splitlines() if "XGBoost's defaults" in line)
    assert defaults.split()[:2] == [
        str(recipes.DEFAULTS_TRIAL),
        f"{run.job.result.default_score:.5g}",
    ]


@pytest.mark.parametrize("command", ["show", "watch"])
def test_show_and_watch_print_what_train_did(run, embedded, command):
    shown = CliRunner().invoke(create_app(), [command, run.job.id, "--url", embedded.url])

    assert run.done.stdout.removesuffix("Saved the model to model.ubj\n") in shown.stdout
    assert "Top features:" in shown.stdout


def test_a_running_preset_shows_its_refit_and_its_leader(run, embedded):
    job = run.job.model_copy(update={"state": JobState.RUNNING, "result": None})
    trials = [trial.model_copy() for trial in run.job.result.trials]
    trials[presets.DEFAULTS_TRIAL].score = 2
    children = list(embedded.client.jobs(parent_id=job.id))
    client = SimpleNamespace(trials=lambda id: trials, jobs=lambda **filters: children)

    assert following.refit_lines(client, job, trials) == ["Refitting on all rows: 8 of 8 rounds"]
    assert show.summary_of(client, job)[1].endswith("valid auc 2: XGBoost's defaults")

    trials[0] = trials[0].model_copy(update={"state": "running", "score": None, "spread": None})
    assert following.refit_lines(client, job, trials) == []
    console = Console(file=io.StringIO(), width=80)
    console.print(following.leaderboard(job, trials))
    assert ["0", "running"] in [line.split()[:2] for line in console.file.getvalue().splitlines()]


@pytest.mark.parametrize(
    ("validation", "data", "expected"),
    [
        ({"folds": 5}, {}, "the mean of 2 of 5 folds."),
        ({"folds": 2}, {"time": "day"}, "the mean of 2 backtest folds."),
        ({"folds": 2}, {"validation_by": "id"}, "the mean of 2 folds, split by 'id'."),
        ({"fraction": 0.2}, {"time": "day"}, "on the latest 20% of the rows."),
        (
            {"fraction": 0.2, "sample_rows": 200_000},
            {},
            "on a held-out 20% of the rows, with trials on a sample of 200,000 rows.",
        ),
        ({}, {"time": "day", "validation_from": 0}, "on the rows from 0 on."),
        ({}, {}, "on the set 'valid'."),
    ],
)
def test_each_kind_of_validation_is_named(run, validation, data, expected):
    job = run.job.model_copy(deep=True)
    job.result.validation = Validation(**dict.fromkeys(Validation.model_fields) | validation)
    job.spec["train"]["data"] |= data

    assert presets.describe(job, job.result, run.model)[0].partition(", ")[2] == expected


def test_the_models_origin_and_a_flattering_set_are_named(run):
    job = run.job.model_copy(deep=True)
    model = run.model.model_copy(update={"metrics": {"valid": {"auc": 0.9}}})
    job.result.averaged = [0, 3, 2]
    *_, origin, score = presets.describe(job, job.result, model)
    assert "averages trials 0, 3 and 2, each refitted" in origin
    assert "valid auc 0.9. valid chose the parameters" in score

    job.result.best.job_id = job.result.trials[0].job_ids[-1]
    assert "which was not refitted" in presets.describe(job, job.result, model)[-2]


@pytest.mark.parametrize(("lead", "is_explained"), [(0.01, True), (0, False), (-0.01, False)])
def test_defaults_that_scored_better_but_lost_are_explained(run, lead, is_explained):
    result = run.job.result.model_copy(update={"default_score": run.job.result.best.score + lead})
    lines = presets.describe(run.job, result, run.model)
    assert (presets.DEFAULTS_LEFT_OUT in lines) == is_explained


def test_options_reach_the_sweep_and_its_train_spec(invoke, api):
    done = invoke(
        "--preset best --budget 30 --valid rows.csv -p max_depth=3 --ranks 2 --exclude x "
        "--set metric=auc --set priority=4 --set data.seed=5 --set seed=6"
    )

    assert done.exit_code == 0, done.exception
    (job,) = api.client.jobs()
    expected = {"preset": "best", "budget_seconds": 30, "metric": "auc", "priority": 4, "seed": 6}
    assert expected.items() <= job.spec.items()
    spec = job.spec["train"]
    assert (job.name, spec["name"], job.spec["eval_set"]) == ("rows.csv", None, "valid")
    assert (spec["params"], spec["resources"]["ranks"]) == ({"max_depth": 3}, 2)
    assert (spec["data"]["seed"], spec["data"]["exclude"]) == (5, ["x"])
    assert spec["data"]["evals"]["valid"].startswith("dataset://")
    assert spec["num_boost_round"] == 10_000


def test_without_a_preset_a_train_job_of_100_rounds_is_sent(invoke, monkeypatch):
    sent = []
    monkeypatch.setattr(boostyard.Client, "submit", lambda self, spec: sent.append(spec))
    invoke("")

    assert list(sent[0].pop("data")) == ["label", "exclude", "validation_fraction", "train"]
    assert sent == [{"name": "rows.csv", "num_boost_round": 100, "resources": {"ranks": "auto"}}]


def test_without_a_preset_train_mentions_presets_except_in_json(run, embedded):
    arguments = [str(run.folder / "test.csv"), "--label", "Churn", "--rounds", "1"]
    arguments += ["--url", embedded.url, "-o", str(run.folder / "plain.ubj")]

    plain = CliRunner().invoke(create_app(), ["train", *arguments])
    assert "--preset" in plain.output.splitlines()[-1]
    as_json = CliRunner().invoke(create_app(), ["train", *arguments, "--json"])
    assert json.loads(as_json.stdout)["kind"] == "train"
    assert "--preset" not in as_json.output


def test_a_budget_needs_a_preset(invoke):
    done = invoke("--budget 30")
    assert done.exit_code == 2
    assert "--budget: It needs --preset" in done.stderr


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ("--preset quick", "--preset: Input should be 'fast' or 'best'"),
        ("--preset fast --budget 0", "--budget: "),
        ("--preset fast --rounds 0", "--rounds: "),
        ("--preset fast --threshold 3", "--threshold: "),
        ("--preset fast --init-model rows.csv", "--init-model: A preset trains a new model."),
        ("--preset fast -p booster=gblinear", "-p booster: A preset stops early"),
        ("--preset fast --set trials=99", "--set trials: The preset 'fast' has only"),
        ("--preset fast --set fold=3", "--set: 'fold' is not a field. Did you mean 'folds'"),
        ("--preset fast --set data.lable=y", "data.lable: "),
    ],
)
def test_a_mistake_names_its_flag_before_any_upload(invoke, api, options, start):
    assert invoke(options).exception.message.startswith(start)
    assert not list(api.client.datasets())


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Raise budget_seconds.", "Raise --budget."),
        ("Set train.data.time to 'day'.", "Use --time 'day'."),
        ("Set data.time to 'day'.", "Use --time 'day'."),
        ("Set train.data.csv.skip_footer to 2.", "Use --set data.csv.skip_footer=2."),
        ("train.csv has no column 'train.data.x'.", "train.csv has no column 'train.data.x'."),
    ],
)
def test_a_presets_messages_name_flags(message, expected):
    assert presets.wording(train.FLAGS, {}).reword(message) == expected


@pytest.mark.parametrize("as_spec", [dict, boostyard.TuneSpec.model_validate])
def test_the_sdk_uploads_the_files_and_tables_of_a_preset(api, tmp_path, as_spec):
    churn().to_csv(tmp_path / "test.csv", index=False)
    data = {"train": churn(), "evals": {"test": tmp_path / "test.csv"}, "label": "Churn"}

    job = api.client.submit(as_spec({"kind": "tune", "preset": "fast", "train": {"data": data}}))

    sent = job.spec["train"]["data"]
    assert {sent["train"], sent["evals"]["test"]} == {each.uri for each in api.client.datasets()}
    assert sent["train"] != sent["evals"]["test"]
