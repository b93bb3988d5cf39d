"""Presets on the command line: the sweep that `--preset` submits, and the lines on its result."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import boostyard
from boostyard.cli import common, flags, scores, sources
from boostyard.errors import BoostyardError
from boostyard.spelling import counted, joined, suggest

if TYPE_CHECKING:
    from boostyard.views import BestTrial, Job, TrainResult, Trial, TuneResult

DEFAULTS_TRIAL = 1
"""The number of the trial with which a preset scores XGBoost's defaults."""
FLAGS = {"preset": "--preset", "budget_seconds": "--budget", "params": "-p"}
"""The flags by which a preset's messages name fields, besides those of any train job."""
DEFAULTS_LEFT_OUT = (
    "The defaults scored better, but could not be chosen, because they do not keep to the "
    "parameters or the limit on rounds that you set."
)


def sweep_of(request: dict[str, Any], preset: str, budget: float | None) -> dict[str, Any]:
    """Return the validated tune spec that runs `preset` on the train spec `request`.

    A field that a sweep has too, such as `folds` or `priority`, moves from `request` to the sweep.
    """
    moved = _sweep_fields()
    known = sorted(moved | boostyard.TrainSpec.model_fields.keys())
    # Either spec alone would suggest only its own fields.
    if unknown := next((name for name in request if name not in known), None):
        problem = f"{unknown!r} is not a field. {suggest(unknown, known)}"
        raise BoostyardError("invalid_spec", f"--set: {problem}")
    train = {name: value for name, value in request.items() if name not in moved}
    sweep = {"kind": "tune", **{name: request[name] for name in request if name in moved}}
    sources.add_field(sweep, "preset", preset)
    if budget is not None:
        sources.add_field(sweep, "budget_seconds", budget)
    # A preset refuses any `init_model`, but a spec can say so only if the model is named by a URI.
    sweep["train"] = sources.with_model_uris(train, "init_model")
    common.checked(boostyard.TuneSpec, sweep)
    return sweep


def wording(train_flags: dict[str, str], request: dict[str, Any]) -> flags.Wording:
    """Return the wording of a preset's messages, given the flags and the spec of its `train`."""
    return flags.Wording(boostyard.TrainSpec, train_flags | FLAGS, request, _sweep_fields())


def _sweep_fields() -> set[str]:
    return boostyard.TuneSpec.model_fields.keys() - {"kind", "train"}


def params_text(trial: Trial | BestTrial) -> str:
    """Return a trial's parameters as `-p` takes them. Those that tell trials apart come first."""
    if trial.number == DEFAULTS_TRIAL:
        return "XGBoost's defaults"
    pairs = sorted(trial.params.items(), key=lambda pair: ("sample" in pair[0], pair[0]))
    return " ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in pairs
    )


def describe(job: Job, result: TuneResult, model: TrainResult) -> list[str]:
    """Return the lines on a finished preset. `model` is the result of the job that trained it."""
    assert job.goal is not None
    metric, best = job.goal.metric, result.best
    lines = [f"Validated {metric}: {best.score:.5g}, {_validation(job, result)}."]
    if result.default_score is not None:
        lines.append(f"XGBoost's defaults: {result.default_score:.5g}, on the same rows.")
        sign = -1 if job.goal.direction == "maximize" else 1
        if sign * result.default_score < sign * best.score:
            lines.append(DEFAULTS_LEFT_OUT)
    lines += scores.fold_periods(result)
    lines.append(f"Trial {best.number} was best: {params_text(best)}")
    lines.append(f"The model has {counted(model.rounds, 'round')}, and {_origin(result)}.")
    for name, values in model.metrics.items():
        line = f"The model scores {common.describe({name: values})}."
        if name == job.spec["eval_set"] and name not in model.chosen_on:
            line += f" {name} chose the parameters, so that is a little too good."
        lines += [line] if values else []
    return lines


def _validation(job: Job, result: TuneResult) -> str:
    """Return words for the rows on which the best trial was scored."""
    assert result.validation is not None
    validation, data = result.validation, job.spec["train"]["data"]
    if validation.folds:
        (best,) = (trial for trial in result.trials if trial.number == result.best.number)
        # A budget can end the search before the best trial has run every fold.
        done = len(best.fold_scores or [])
        count = f"{done} of {validation.folds}" if done < validation.folds else validation.folds
        text = f"the mean of {count} {'backtest folds' if data.get('time') else 'folds'}"
    elif validation.fraction:
        share = f"{validation.fraction * 100:.4g}%"
        text = f"on {'the latest' if data.get('time') else 'a held-out'} {share} of the rows"
    elif data.get("validation_from") is not None:
        text = f"on the rows from {data['validation_from']} on"
    else:
        text = f"on the set {job.spec['eval_set']!r}"
    if group := job.spec.get("fold_by") or data.get("validation_by"):
        text += f", split by {group!r}"
    if validation.sample_rows:
        text += f", with trials on a sample of {counted(validation.sample_rows, 'row')}"
    return text


def _origin(result: TuneResult) -> str:
    """Return words for the trials from which a preset's model was made."""
    if any(result.best.job_id in trial.job_ids for trial in result.trials):
        return f"is that of trial {result.best.number}, which was not refitted"
    numbers = joined(result.averaged)
    if len(result.averaged) == 1:
        return f"is trial {numbers} refitted on all training rows"
    return f"averages trials {numbers}, each refitted on all training rows"
