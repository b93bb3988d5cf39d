"""`boostyard show`: what became of a job."""

import json

from boostyard.cli import common
from boostyard.client import Client
from boostyard.views import Job, PredictResult, TrainResult, TuneResult

TOP_FEATURES = 10


def show(job_id: common.JobId, url: common.Url = None) -> None:
    """Print a job's state, scores, warnings and top features."""
    with Client(url) as client:
        common.say(*summary_of(client, client.job(job_id)))


def summary_of(client: Client, job: Job) -> list[str]:
    progress, result = job.progress, job.result
    how_far = f"{progress.done:,} of {progress.total:,} {progress.unit}"
    lines = [f"{job.id}: {job.kind}, {job.state}, {how_far}"]
    for title, notice in (("Waiting", job.reason), ("Error", job.error)):
        lines += [f"{title}: {notice.message}"] if notice else []
    if isinstance(result, PredictResult):
        lines += [common.describe({"input": result.metrics})] if result.metrics else []
    if isinstance(result, TuneResult) and job.goal:
        best = result.best
        score = common.describe({job.spec["eval_set"]: {job.goal.metric: best.score}})
        lines.append(", ".join(f"{count} {state}" for state, count in result.trial_states.items()))
        lines.append(f"Trial {best.number} was best, with {score}: {json.dumps(best.params)}")
        result = client.job(best.job_id).result
    if isinstance(result, TrainResult):
        lines.append(f"The model has {result.rounds} rounds ({result.stop_reason}).")
        lines += [common.describe({name: scores}) for name, scores in result.metrics.items()]
        ranked = sorted(result.importance.items(), key=lambda pair: -pair[1])[:TOP_FEATURES]
        lines += ["Top features:", *(f"{share:7.1%}  {name}" for name, share in ranked if share)]
    return lines + [f"Warning: {warning.message}" for warning in job.warnings]
