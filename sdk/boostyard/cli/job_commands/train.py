"""`boostyard train`: trains on a file, and saves the model."""

import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import boostyard
from boostyard import endings
from boostyard.cli import common, flags, following, presets, scores, sources
from boostyard.spelling import counted

FLAGS = {
    "data.train": "DATA",
    "data.train.where": "--where",
    "data.train.sheet": "--sheet",
    "data.train.version": "--table-version",
    "data.evals": "--valid",
    "data.evals.valid": "--valid",
    "data.label": "--label",
    "data.exclude": "--exclude",
    "data.missing": "--missing",
    "data.validation_fraction": "--validation-fraction",
    "data.test_fraction": "--test-fraction",
    "data.time": "--time",
    "data.validation_from": "--validation-from",
    "data.gap": "--gap",
    "data.validation_by": "--validation-by",
    "calibrate": "--calibrate",
    "threshold": "--threshold",
    "num_boost_round": "--rounds",
    "early_stopping": "--early-stopping",
    "early_stopping.rounds": "--early-stopping",
    "init_model": "--init-model",
    "resources.ranks": "--ranks",
    "resources.gpus_per_rank": "--gpus-per-rank",
    "resources.pool": "--pool",
}
"""The flag or argument that gives each field, by which messages name the field."""
DEFAULT_ROUNDS = 100
PRESET_TIP = "Tip: --preset fast or --preset best tunes the parameters, usually to a better model."


def train(
    data: Annotated[str, typer.Argument(help="A data file to upload, or a URI.")],
    label: Annotated[
        str | None, typer.Option(help="The column to predict. Only LIBSVM needs none.")
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="Where to save the model.")
    ] = Path("model.ubj"),
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="fast|best", help="Choose the parameters, validation and rounds automatically."
        ),
    ] = None,
    budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="With --preset, finish training within this time."),
    ] = None,
    valid: Annotated[str | None, typer.Option(help="A file or URI to score on.")] = None,
    validation_fraction: Annotated[
        float | None, typer.Option(help="Hold out this share of the rows to score on.")
    ] = None,
    test_fraction: Annotated[
        float | None,
        typer.Option(help="First set aside this share of the rows, for `boostyard evaluate`."),
    ] = None,
    time: Annotated[
        str | None, typer.Option(help="A column of times. The latest rows are then held out.")
    ] = None,
    validation_from: Annotated[
        str | None, typer.Option(help="With --time, hold out the rows from this time on.")
    ] = None,
    gap: Annotated[
        str | None,
        typer.Option(help="With --time, drop this span before the held-out rows, such as 7d."),
    ] = None,
    validation_by: Annotated[
        str | None,
        typer.Option(help="A column, such as a customer's id, whose equal values stay together."),
    ] = None,
    calibrate: Annotated[
        bool, typer.Option("--calibrate", help="Calibrate the probabilities on held-out rows.")
    ] = False,
    threshold: Annotated[
        str | None,
        typer.Option(
            help="The probability above which a row is positive, or a metric to choose it by."
        ),
    ] = None,
    where: sources.Where = None,
    sheet: sources.Sheet = None,
    table_version: sources.TableVersion = None,
    missing: sources.Missing = None,
    exclude: Annotated[
        list[str] | None, typer.Option(help="A column to leave out. Repeat it for more.")
    ] = None,
    param: Annotated[
        list[str] | None,
        typer.Option("--param", "-p", metavar="NAME=VALUE", help="An XGBoost parameter."),
    ] = None,
    rounds: Annotated[
        int | None,
        typer.Option(
            help=f"How many rounds to train ({DEFAULT_ROUNDS} by default). "
            "With --preset, an upper limit for each fit."
        ),
    ] = None,
    early_stopping: Annotated[
        int | None, typer.Option(help="Stop after this many rounds without improvement.")
    ] = None,
    init_model: Annotated[
        str | None, typer.Option(help="Continue from a job's model, a model file or a URI.")
    ] = None,
    ranks: common.Ranks = None,
    gpus_per_rank: common.Gpus = None,
    pool: common.Pool = None,
    set_: common.Fields = None,
    print_id: Annotated[
        bool,
        typer.Option(
            "--print-id", help="Print the job's id, for scripts, and the rest on standard error."
        ),
    ] = False,
    as_json: common.AsJson = False,
    url: common.Url = None,
) -> None:
    """Upload a file, train on it, and save the model."""
    if budget is not None and preset is None:
        message = "It needs --preset fast or --preset best."
        raise typer.BadParameter(message, param_hint="--budget")
    if print_id and as_json:
        message = "It cannot go with --json, whose output has the id."
        raise typer.BadParameter(message, param_hint="--print-id")
    common.check_folder_of(output)
    endings.model_format(output)
    request: dict[str, Any] = {
        "name": Path(data).name,
        "data": {
            "label": label,
            "exclude": exclude or [],
            "validation_fraction": validation_fraction,
        },
        "resources": common.resources(ranks, gpus_per_rank, pool),
    }
    if rounds is not None or preset is None:
        request["num_boost_round"] = DEFAULT_ROUNDS if rounds is None else rounds
    if early_stopping is not None:
        request["early_stopping"] = {"rounds": early_stopping}
    common.assign(request, [*(f"params.{pair}" for pair in param or []), *(set_ or [])])
    sources.add_source(request, "data.train", data, where, sheet, table_version)
    if valid:
        sources.add_source(request, "data.evals.valid", valid)
    if missing:
        sources.add_field(request, "data.missing", missing)
    optional = {
        "data.test_fraction": test_fraction,
        "data.time": time,
        "data.validation_from": _number_or_text(validation_from),
        "data.gap": _number_or_text(gap),
        "data.validation_by": validation_by,
        "calibrate": calibrate or None,
        "threshold": _number_or_text(threshold),
    }
    # A field is sent only if its flag is given, because version 0.1.0 of the service has none.
    for field, value in optional.items():
        if value is not None:
            sources.add_field(request, field, value)
    if init_model:
        sources.add_field(request, "init_model", sources.model_from(init_model))

    if preset is None:
        wording = flags.Wording(boostyard.TrainSpec, FLAGS, request)
    else:
        wording = presets.wording(FLAGS, request)
    with wording.in_errors(), boostyard.Client(url) as client:
        if preset is None:
            sources.check(boostyard.TrainSpec, request, "init_model")
        else:
            request = presets.sweep_of(request, preset, budget)
        job = client.submit(sources.with_local_files(request))
        if print_id:
            common.say(job.id)
        job = following.follow_submitted(client, job, as_json=as_json, reword=wording.reword)
        client.download_model(job.id, output)
        if as_json:
            return
        summary = _summary_of(client, job)

    with redirect_stdout(sys.stderr if print_id else sys.stdout):
        common.say(*summary)
        if test_fraction:
            common.say(f"To score the model on its test rows, run: boostyard evaluate {job.id}")
        print(f"Saved the model to {output}", flush=True)
    if preset is None:
        # The tip is no result, so it stays out of the output that a script reads.
        print(PRESET_TIP, file=sys.stderr)


def _summary_of(client: "boostyard.Client", job: "boostyard.Job") -> list[str]:
    """Return the lines on the model of a train job or a preset that has succeeded."""
    if isinstance(job.result, boostyard.TuneResult):
        model = client.job(job.result.best.job_id).result
        assert isinstance(model, boostyard.TrainResult)
        lines = presets.describe(job, job.result, model)
    else:
        model = job.result
        assert isinstance(model, boostyard.TrainResult)
        lines = [f"Trained {counted(model.rounds, 'round')}: {common.describe(model.metrics)}"]
    return [*sources.describe(model), *lines, *scores.describe(model)]


def _number_or_text(text: str | None) -> int | float | str | None:
    """Return an option's value as a number if it is one. A whole number keeps every digit."""
    for number in (int, float):
        with suppress(ValueError):
            return None if text is None else number(text)
    return text
