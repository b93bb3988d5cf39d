"""`boostyard show`: what became of a job."""

import json

import boostyard
from boostyard.cli import common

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
    progress, result = job.progress, job.result
    how_far = f"{progress.done:,} of {progress.total:,} {progress.unit}"
    lines = [f"{job.id}: {job.kind}, {job.state}, {how_far}"]
    for title, notice in (("Waiting", job.reason), ("Error", job.error)):
        lines += [f"{title}: {notice.message}"] if notice else []
    if isinstance(result, boostyard.PredictResult):
        lines += [common.describe({"input": result.metrics})] if result.metrics else []
    if isinstance(result, boostyard.TuneResult) and job.goal:
        best = result.best
        score = common.describe({job.spec["eval_set"]: {job.goal.metric: best.score}})
        lines.append(", ".join(f"{count} {state}" for state, count in result.trial_states.items()))
        lines.append(f"Trial {best.number} was best, with {score}: {json.dumps(best.params)}")
        result = client.job(best.job_id).result
    if isinstance(result, boostyard.TrainResult):
        lines.append(f"The model has {result.rounds} rounds ({result.stop_reason}).")
        lines += [common.describe({name: scores}) for name, scores in result.metrics.items()]
        ranked = sorted(result.importance.items(), key=lambda pair: -pair[1])[:TOP_FEATURES]
        lines += ["Top features:", *(f"{share:7.1%}  {name}" for name, share in ranked if share)]
    return lines + [f"Warning: {warning.message}" for warning in job.warnings]
