"""The gate: whether an evaluation shows that a version may replace the one that an alias names.

Reading the report needs storage, and so happens before the registry is locked. Judging it needs
nothing else, and so happens under the lock, against the version that the alias names then.
"""

from dataclasses import dataclass

from sqlalchemy import select

from boostyard import report_text
from boostyard.registry import GateResult
from boostyard.reports import Report
from boostyard.specs import GateSpec
from boostyard.spelling import counted, suggest
from boostyard_app.access import projects
from boostyard_app.common.errors import Conflict, NotFound
from boostyard_app.db.database import Database
from boostyard_app.db.registry_tables import ModelVersion
from boostyard_app.db.tables import Job
from boostyard_app.jobs import job_outputs
from boostyard_app.storage.objects import Storage

THRESHOLD_METRICS = ("accuracy", "precision", "recall", "f1", "f1_binary", "f1_macro")
"""The metrics of two classes that depend on the threshold."""


@dataclass(frozen=True)
class Evaluation:
    report: Report
    overrides_threshold: bool
    """Whether the job scored its `model` at a threshold of the spec's, and not the model's own."""


@dataclass(frozen=True)
class NoEvaluation:
    cause: str


def read(db: Database, storage: Storage, project: str, job_id: str) -> Evaluation | NoEvaluation:
    try:
        projects.check_owns_job(db, job_id, project)
        jobs = db.fetch_all(select(Job.spec).filter_by(id=job_id))
        stored = job_outputs.report(db, job_id)
    except (NotFound, Conflict) as error:
        return NoEvaluation(error.message)
    report = job_outputs.parse_report(storage.read(stored))
    return Evaluation(report, overrides_threshold=jobs[0].spec["threshold"] is not None)


def judge(
    gate: GateSpec,
    evaluation: Evaluation | NoEvaluation,
    new: ModelVersion,
    present: ModelVersion | None,
) -> GateResult:
    """Return the figures if `new` may replace `present`, and otherwise raise `gate_failed`."""
    result = GateResult(**gate.model_dump())
    if isinstance(evaluation, NoEvaluation):
        raise _failure(result, "no_report", evaluation.cause)
    if present is None:
        message = "The alias does not exist, so there is nothing to compare with."
        raise _failure(result, "no_present_version", f"{message} Create it without a gate.")

    report = evaluation.report
    result.metric = metric = report.main_metric if gate.metric is None else gate.metric
    is_forward = _compared(report, new, present)
    if not (report.comparison and (is_forward or _compared(report, present, new))):
        advice = (
            f"Evaluate version {new.version} against version {present.version}, which the alias "
            "names now."
        )
        if new.version == present.version:
            advice = f"The alias already names version {new.version}."
        compared = f"{report.model} with {report.compare_to or 'nothing'}"
        raise _failure(result, "other_models", f"{gate.evaluation} compared {compared}. {advice}")
    result.rows, result.warnings = report.rows, report.warnings
    if report_text.target_of(metric) is not None and metric in report.metrics:
        message = f"{metric} is best at its quantile, so neither direction is a loss."
        raise _failure(result, "no_direction", f"{message} Gate on the metric quantile.")
    if metric not in report.comparison:
        message = f"{gate.evaluation} did not compare {metric!r}."
        raise _failure(result, "unknown_metric", f"{message} {suggest(metric, report.comparison)}")

    change = report.comparison[metric]
    figures = [change.difference, change.low, change.high]
    if not is_forward:
        figures = [figure and -figure for figure in (change.difference, change.high, change.low)]
    result.difference, result.low, result.high = figures
    result.higher_is_better = report.metrics[metric].higher_is_better
    if result.low is None or result.high is None:
        message = f"The difference in {metric} has no interval on {counted(report.rows, 'row')}."
        raise _failure(result, "no_interval", f"{message} Evaluate on more rows of each kind.")
    result.worst_loss = 0 - result.low if result.higher_is_better else result.high

    for warning in report.warnings:
        if warning.code == "eval_in_train":
            raise _failure(result, warning.code, f"The comparison is unfair. {warning.message}")
    if evaluation.overrides_threshold and metric in THRESHOLD_METRICS:
        message = f"{gate.evaluation} set a threshold, so its {metric} is not the model's own."
        raise _failure(result, "other_threshold", f"{message} Evaluate without a threshold.")
    if result.worst_loss > gate.max_loss:
        raise _failure(
            result,
            "loss_not_ruled_out",
            f"On {counted(report.rows, 'row')}, the {metric} of version {new.version} minus that "
            f"of version {present.version} is {report_text.number(result.difference, signed=True)} "
            f"(95% interval {report_text.interval(result.low, result.high, signed=True)}; "
            f"{'higher' if result.higher_is_better else 'lower'} is better). So the loss may be "
            f"{report_text.number(result.worst_loss)}, and max_loss is {gate.max_loss:g}.",
        )
    return result


def _compared(report: Report, model: ModelVersion, compare_to: ModelVersion) -> bool:
    """Return whether the report's two models are these, whatever they were called in its spec."""
    return all(
        any(stored.sha256 == checksum for stored in version.booster.values())
        for version, checksum in (
            (model, report.model_sha256),
            (compare_to, report.compare_to_sha256),
        )
    )


def _failure(result: GateResult, reason: str, message: str) -> Conflict:
    result.reason = reason
    error = Conflict("gate_failed", message)
    error.details = {"gate": result.model_dump(mode="json")}
    return error
