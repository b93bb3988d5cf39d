"""`boostyard evaluate`: evaluates a model, prints the main findings, and saves the report."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import boostyard
from boostyard import endings, report_text
from boostyard.cli import common, flags, following, sources
from boostyard.spelling import counted

if TYPE_CHECKING:
    from boostyard.reports import Report

WORST_SLICES = 3
FLAGS = {
    "model": "MODEL",
    "data": "DATA",
    "data.input": "DATA",
    "data.input.where": "--where",
    "data.input.sheet": "--sheet",
    "data.input.version": "--table-version",
    "data.label": "--label",
    "data.weight": "--weight",
    "data.unweighted": "--unweighted",
    "data.missing": "--missing",
    "slices": "--slice",
    "compare_to": "--compare-to",
    "threshold": "--threshold",
    "resources.ranks": "--ranks",
    "resources.gpus_per_rank": "--gpus-per-rank",
    "resources.pool": "--pool",
}
"""The flag or argument that gives each field, by which messages name the field."""


def evaluate(
    model: Annotated[
        str, typer.Argument(help="A job's id, a model:// or other URI, or a model file to upload.")
    ],
    data: Annotated[
        str | None,
        typer.Argument(
            help="A file to upload, or a URI. By default, the rows that the model's job held out."
        ),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="A .html or .json file.")
    ] = Path("report.html"),
    label: Annotated[
        str | None, typer.Option(help="The column of true values.", show_default="the model's")
    ] = None,
    weight: Annotated[
        str | None, typer.Option(help="The column of weights.", show_default="the model's")
    ] = None,
    unweighted: Annotated[
        bool, typer.Option("--unweighted", help="Count every row of DATA once.")
    ] = False,
    slices: Annotated[
        list[str] | None,
        typer.Option("--slice", help="A column to break the scores down by. Repeat it for more."),
    ] = None,
    compare_to: Annotated[
        str | None, typer.Option(help="A second model to score on the same rows.")
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            help="The probability above which a row is positive.",
            show_default="the model's, or 0.5",
        ),
    ] = None,
    where: sources.Where = None,
    sheet: sources.Sheet = None,
    table_version: sources.TableVersion = None,
    missing: sources.Missing = None,
    ranks: common.Ranks = None,
    gpus_per_rank: common.Gpus = None,
    pool: common.Pool = None,
    set_: common.Fields = None,
    as_json: common.AsJson = False,
    url: common.Url = None,
) -> None:
    """Evaluate a model on labelled rows, and save the report."""
    common.check_folder_of(output)
    endings.report_format(output)
    request: dict[str, Any] = {
        "kind": "evaluate",
        "name": f"Evaluation of {Path(model).name}",
        "resources": common.resources(ranks, gpus_per_rank, pool),
    }
    common.assign(request, set_ or [])
    data_fields = {
        "data.label": label,
        "data.weight": weight,
        "data.unweighted": unweighted or None,
        "data.missing": missing or None,
    }
    if data is None:
        selection = {
            "data.input.where": where or None,
            "data.input.sheet": sheet,
            "data.input.version": table_version,
        }
        _refuse_without_data(data_fields | selection)
    else:
        sources.add_source(request, "data.input", data, where, sheet, table_version)
    other_fields = {
        "model": sources.model_from(model),
        "compare_to": None if compare_to is None else sources.model_from(compare_to),
        "slices": slices or None,
        "threshold": threshold,
    }
    for field, value in (data_fields | other_fields).items():
        if value is not None:
            sources.add_field(request, field, value)

    wording = flags.Wording(boostyard.EvaluateSpec, FLAGS, request)
    with wording.in_errors(), boostyard.Client(url) as client:
        sources.check(boostyard.EvaluateSpec, request, "model", "compare_to")
        job = client.submit(sources.with_local_files(request))
        job = following.follow_submitted(client, job, as_json=as_json, reword=wording.reword)
        client.download_report(job.id, output)
        if as_json:
            return
        report = client.report(job.id)

    assert isinstance(job.result, boostyard.EvaluateResult)
    # The report names an uploaded model by its dataset, which the user has never seen.
    report.compare_to = compare_to or report.compare_to
    common.say(*sources.describe(job.result), *describe(report), f"Saved the report to {output}")


def _refuse_without_data(fields: dict[str, Any]) -> None:
    for field, value in fields.items():
        if value is not None:
            raise typer.BadParameter(
                "It needs DATA. Held-out rows are read just as the model's job read them.",
                param_hint=FLAGS[field],
            )


def describe(report: Report) -> list[str]:
    """Return the lines on a report's metrics, its comparison, and its worst slices."""
    rows = counted(report.rows, "row")
    scope = f"{rows} of the held-out set {report.held_out}" if report.held_out else rows
    weights = f", weighted by {report.weight}" if report.weight else ""
    threshold = "" if report.threshold is None else f", at a threshold of {report.threshold:.5g}"
    lines = [f"Evaluated on {scope}{weights}{threshold}.", "", *_metrics(report), ""]
    if report.comparison:
        lines += [f"This model minus {report.compare_to}:", *_comparison(report), ""]
    for column, groups in report.slices.items():
        shown = min(len(groups), WORST_SLICES)
        title = f"The worst {shown} of {counted(len(groups), 'slice')} by {column}:"
        lines += [title, *_worst_slices(report, column), ""]
    return lines


def _metrics(report: Report) -> list[str]:
    rows = [
        (
            *(metric, report_text.number(estimate.value)),
            report_text.interval(estimate.low, estimate.high),
            report_text.number(estimate.baseline),
            report_text.against_baseline(metric, estimate) or report_text.UNDEFINED,
        )
        for metric, estimate in report.metrics.items()
    ]
    baseline = report_text.baseline_name(report.task).upper()
    return common.table(("METRIC", "VALUE", "95% INTERVAL", baseline, "THE MODEL IS"), rows)


def _comparison(report: Report) -> list[str]:
    rows = [
        (
            *(metric, report_text.number(change.difference, signed=True)),
            report_text.interval(change.low, change.high, signed=True),
            report_text.against_other_model(report, metric) or report_text.UNDEFINED,
        )
        for metric, change in (report.comparison or {}).items()
    ]
    return common.table(("METRIC", "DIFFERENCE", "95% INTERVAL", "THIS MODEL IS"), rows)


def _worst_slices(report: Report, column: str) -> list[str]:
    rows = []
    for group in report.slices[column][:WORST_SLICES]:
        main = group.metrics.get(report.main_metric)
        value, low, high = (main.value, main.low, main.high) if main else (None, None, None)
        rows.append(
            (
                "(no value)" if group.value is None else report_text.value_text(group.value),
                *(f"{group.rows:,}", report_text.number(value), report_text.interval(low, high)),
            )
        )
    return common.table(("VALUE", "ROWS", report.main_metric.upper(), "95% INTERVAL"), rows)
