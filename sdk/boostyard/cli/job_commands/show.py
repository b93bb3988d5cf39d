"""`boostyard show`: prints a summary of a job."""

import json
from typing import TYPE_CHECKING

import boostyard
from boostyard.cli import common, presets, scores, sources
from boostyard.cli.job_commands import evaluate, inspect
from boostyard.spelling import counted

if TYPE_CHECKING:
    from boostyard.views import Goal

TOP_FEATURES = 10


def show(job_id: common.JobId, as_json: common.AsJson = False, url: common.Url = None) -> None:
    """Print a job's state, scores, warnings and top features."""
    with boostyard.Client(url) as client:
        job = client.job(job_id)
        if as_json:
            common.say_json(job)
        else:
            common.say(*summary_of(client, job))


def summary_of(client: "boostyard.Client", job: "boostyard.Job") -> list[str]:
    """Return the lines that summarize a job. For a finished sweep they cover its best model too."""
    progress, result = job.progress, job.result
    progress_text = f"{progress.done:,} of {progress.total:,} {progress.unit}"
    lines = [f"{job.id}: {job.kind}, {job.state}, {progress_text}"]
    for title, notice in (("Waiting", job.reason), ("Error", job.error)):
        lines += [f"{title}: {notice.message}"] if notice else []
    if isinstance(result, boostyard.PredictResult):
        lines += [common.describe({"input": result.metrics})] if result.metrics else []
        lines += sources.describe(result)
    if isinstance(result, boostyard.EvaluateResult):
        lines += [*sources.describe(result), *evaluate.describe(client.report(job.id))]
    if isinstance(result, boostyard.InspectResult):
        lines += inspect.describe(result)
    if isinstance(result, boostyard.TuneResult) and job.goal:
        lines.append(", ".join(f"{count} {state}" for state, count in result.trial_states.items()))
        lines += [] if job.spec.get("preset") else _best_trial(job, job.goal, result)
        result = client.job(result.best.job_id).result
    elif job.goal:
        lines += _best_so_far(client, job, job.goal)
    if isinstance(result, boostyard.TrainResult):
        lines += sources.describe(result)
        if isinstance(job.result, boostyard.TuneResult) and job.spec.get("preset"):
            lines += presets.describe(job, job.result, result)
        else:
            lines.append(f"The model has {result.rounds} rounds ({result.stop_reason}).")
            lines += [common.describe({name: values}) for name, values in result.metrics.items()]
        lines += scores.describe(result)
        ranked = sorted(result.importance.items(), key=lambda pair: -pair[1])[:TOP_FEATURES]
        lines += ["Top features:", *(f"{share:7.1%}  {name}" for name, share in ranked if share)]
    return lines + [f"Warning: {warning.message}" for warning in job.warnings]


def _best_trial(job: "boostyard.Job", goal: "Goal", result: "boostyard.TuneResult") -> list[str]:
    """Return the lines on a finished sweep's best trial, and on the periods of its folds."""
    best = result.best
    score = common.describe({job.spec["eval_set"]: {goal.metric: best.score}})
    if job.spec["space"]:
        line = f"Trial {best.number} was best, with {score}: {json.dumps(best.params)}"
    else:
        line = _only_trial(score, result.trials[0])
    return [line, *scores.fold_periods(result)]


def _only_trial(score: str, trial: "boostyard.Trial") -> str:
    """Return the line on a plain cross-validation, whose one trial has no rival to beat."""
    folds = [format(each, ".5g") for each in trial.fold_scores or [] if each is not None]
    return f"Scored {score}, the mean of {counted(len(folds), 'fold')}: {', '.join(folds)}"


def _best_so_far(client: "boostyard.Client", job: "boostyard.Job", goal: "Goal") -> list[str]:
    """Return a line about the leading trial of a sweep that has no result, if any has a score."""
    scored = [trial for trial in client.trials(job.id) if trial.score is not None]
    if not scored:
        return []
    pick = max if goal.direction == "maximize" else min
    best = pick(scored, key=lambda trial: trial.score or 0)
    score = common.describe({job.spec["eval_set"]: {goal.metric: best.score}})
    if not job.spec["space"] and not job.spec.get("preset"):
        return [_only_trial(score, best)]
    params = presets.params_text(best) if job.spec.get("preset") else json.dumps(best.params)
    return [f"Trial {best.number} ({best.job_ids[0]}) leads, with {score}: {params}"]
