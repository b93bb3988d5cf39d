"""How the command line words the service's messages, and what it says of a model's scores."""

from pathlib import Path

import pytest
import typer

import boostyard
from boostyard.cli import create_app, flags, scores
from boostyard.cli.job_commands import evaluate, predict, train
from boostyard.views import Calibration, Period, TrainResult


def for_train(message, file="rows.csv"):
    request = {"data": {"train": Path(file)}}
    return flags.Wording(boostyard.TrainSpec, train.FLAGS, request).reword(message)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Set data.validation_fraction to 0.2.", "Use --validation-fraction 0.2."),
        ("Or set data.time to 'day', too.", "Or use --time 'day', too."),
        ("Set data.label to the column.", "Set --label to the column."),
        ("The model's id is in data.exclude.", "The model's id is in --exclude."),
        ("So set data.missing to [0, -9.5].", "So use --missing 0 --missing -9.5."),
        ("Set data.csv.skip_footer to 2.", "Use --set data.csv.skip_footer=2."),
        ("Then set data.weight instead.", "Then use --set data.weight=… instead."),
        ("data.csv.null_values has 'x'.", "--set data.csv.null_values has 'x'."),
        ("Set params.objective to 'rank:map'.", "Use -p objective='rank:map'."),
        ("Give a fold or validation_fraction.", "Give a fold or --validation-fraction."),
        ("threshold: No threshold fits.", "--threshold: No threshold fits."),
        ("data.exclude.0: Too long.", "--exclude: Too long."),
        ("Set calibrate to true.", "Use --calibrate."),
        ("It is undone. Set threshold again.", "It is undone. Use --threshold again."),
        ("init_model has 3 rounds.", "--init-model has 3 rounds."),
    ],
)
def test_a_field_becomes_what_the_user_would_type(message, expected):
    assert for_train(message) == expected


@pytest.mark.parametrize(
    "message",
    [
        "Column 'data.label' is empty.",
        "The model's column 'set data.time to 3' is empty.",
        'Column "it\'s data.label" is empty.',
        "Column 'a\\' \" data.label' is empty.",
        "In s3://lake/data.train, data row 3 is bad.",
        "In s3://lake/init_model=3/data.label/a.csv, the name is bad.",
        "In data.csv, and in data.label.csv, the threshold is set to 3.",
        "In my-data.label, data.unknown is bad.",
    ],
)
def test_users_text_and_ordinary_words_are_left_alone(message):
    assert for_train(message) == message


@pytest.mark.parametrize("name", ["data.train", "params.json", "my init_model rows.csv"])
def test_a_file_that_is_named_like_a_field_keeps_its_name(name):
    reworded = for_train(f"In {name}, check data.label.", f"folder/{name}")
    assert reworded == f"In {name}, check --label."


def test_advice_about_a_field_of_one_word_names_its_flag():
    wording = flags.Wording(boostyard.EvaluateSpec, evaluate.FLAGS, {})
    reworded = wording.reword("It has no slices. Check slices, or leave out data.")
    assert reworded == "It has no slices. Check --slice, or leave out DATA."


def test_each_command_names_only_its_own_fields():
    wording = flags.Wording(boostyard.PredictSpec, predict.FLAGS, {})
    reworded = wording.reword("Use data.keep or eval_metric. In training, use data.exclude.")
    assert reworded == "Use --keep or --set eval_metric=…. In training, use data.exclude."


@pytest.mark.parametrize(("name", "module"), [("train", train), ("predict", predict)])
def test_every_flag_that_a_message_may_name_exists(name, module):
    command = typer.main.get_command(create_app()).commands[name]
    known = {option for each in command.params for option in (*each.opts, each.name.upper())}
    assert set(module.FLAGS.values()) <= known


def test_the_lines_on_scores_say_which_ones_flatter():
    result = TrainResult.model_construct(
        metrics={"train": {"auc": 1.0}, "valid": {"auc": 0.8}, "test": {"auc": 0.7}},
        classes=["No", "Yes"],
        periods={"valid": Period(from_="2024-03-01", to="2024-03-31")},
        gap_rows=1200,
        calibration=Calibration(scale=0.5, shift=-2.25),
        threshold=0.3,
        chosen_on={"valid": ["rounds", "calibration", "threshold"]},
    )
    assert scores.describe(result) == [
        "valid: from 2024-03-01 to 2024-03-31",
        "The gap left out 1,200 rows.",
        "Calibrated: each margin became 0.5 * margin - 2.25.",
        "Threshold: 'Yes' above a probability of 0.3.",
        "train is a training score: expect worse on new data.",
        "valid chose the stopping round, the calibration and the threshold, so its scores are a "
        "little too good.",
    ]
    assert scores.describe(TrainResult.model_construct(metrics={"valid": {"auc": 0.8}})) == []
