"""`boostyard models`: the registry's models, versions and aliases."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import boostyard
from boostyard import report_text
from boostyard.cli import common
from boostyard.spelling import counted

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from boostyard.registry import AliasMove, GateResult, ModelVersion, RegisteredModel

app = typer.Typer(help="Register models, and move their aliases.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The model's name.")]
Number = Annotated[int | None, typer.Argument(help="The version's number, unless NAME is a URI.")]
NameOrUri = Annotated[str, typer.Argument(help="The model's name, or a model:// URI.")]
VersionOrAlias = Annotated[str | None, typer.Argument(help="A version's number, or an alias.")]
MOVE_HEADINGS = ("ALIAS", "FROM", "TO", "WHEN (UTC)", "KEY", "GATE")


@app.command()
def register(
    name: Name,
    job_id: common.JobId,
    idempotency_key: Annotated[
        str | None, typer.Option(help="Repeating a key returns the version that it first made.")
    ] = None,
    as_json: common.AsJson = False,
    url: common.Url = None,
) -> None:
    """Register a job's model as the next version, and print the version's URI."""
    with boostyard.Client(url) as client:
        version = client.register_model(name, job_id, idempotency_key=idempotency_key)
    return common.say_json(version) if as_json else common.say(version.uri)


@app.command("list")
def list_models(as_json: common.AsJson = False, url: common.Url = None) -> None:
    """List the registered models, newest first."""

    def row(model: RegisteredModel) -> Sequence[object]:
        aliases = ", ".join(f"{each.alias}={each.version}" for each in model.aliases.values())
        return model.name, model.latest_version, aliases

    with boostyard.Client(url) as client:
        _say_list(client.models(), ("MODEL", "LATEST", "ALIASES"), row, as_json)


@app.command()
def versions(name: Name, as_json: common.AsJson = False, url: common.Url = None) -> None:
    """List a model's versions, newest first."""

    def row(each: ModelVersion) -> Sequence[object]:
        aliases = ", ".join(each.aliases)
        return each.version, aliases, _time(each.created_at), each.job_id, _scores(each)

    with boostyard.Client(url) as client:
        headings = "VERSION", "ALIASES", "REGISTERED (UTC)", "JOB", "SCORES"
        _say_list(client.model_versions(name), headings, row, as_json)


@app.command()
def show(
    name: NameOrUri,
    version: VersionOrAlias = None,
    as_json: common.AsJson = False,
    url: common.Url = None,
) -> None:
    """Show a model's aliases, or one of its versions."""
    with boostyard.Client(url) as client:
        if version is None and "://" not in name:
            model = client.registered_model(name)
            return common.say_json(model) if as_json else common.say(*_describe_model(model))
        found = client.model_version(name, version)
    return common.say_json(found) if as_json else common.say(*_describe_version(found))


@app.command()
def history(
    name: Name,
    alias: Annotated[str | None, typer.Option(help="Only this alias's moves.")] = None,
    as_json: common.AsJson = False,
    url: common.Url = None,
) -> None:
    """List who moved a model's aliases, and when, newest first."""
    with boostyard.Client(url) as client:
        _say_list(client.alias_history(name, alias), MOVE_HEADINGS, _move_row, as_json)


@app.command()
def promote(
    name: NameOrUri,
    version: Number = None,
    alias: Annotated[str, typer.Option(help="The alias to move.")] = "production",
    expect: Annotated[
        int | None,
        typer.Option(help="Refuse unless the alias names this version, or for 0 does not exist."),
    ] = None,
    gate: Annotated[
        str | None,
        typer.Option(
            metavar="JOB",
            help="Refuse unless this evaluate job shows that the version is no worse than the "
            "alias's present one.",
        ),
    ] = None,
    metric: Annotated[
        str | None, typer.Option(help="The gate's metric.", show_default="the report's main one")
    ] = None,
    max_loss: Annotated[
        float | None, typer.Option(help="How much worse the metric may be.", show_default="0")
    ] = None,
    as_json: common.AsJson = False,
    url: common.Url = None,
) -> None:
    """Point an alias at a version. To roll back, promote an earlier one."""
    if gate is None and (metric, max_loss) != (None, None):
        raise typer.BadParameter("--metric and --max-loss need it.", param_hint="--gate")
    evidence = {"evaluation": gate, "metric": metric, "max_loss": max_loss or 0}
    with boostyard.Client(url) as client:
        name, version = _name_and_number(client, name, version)
        moved = client.set_alias(
            name, alias, version, expect=expect, gate=None if gate is None else evidence
        )
    if as_json:
        return common.say_json(moved)
    if gate and moved.gate:
        warnings = [f"Warning: {warning.message}" for warning in moved.gate.warnings]
        common.say(*warnings, f"Passed the gate: {_describe_gate(moved.gate)}")
    return common.say(f"The alias {alias} of {name} names version {moved.version}")


@app.command()
def download(
    name: NameOrUri,
    version: VersionOrAlias = None,
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            dir_okay=False,
            help="Where to save it. The extension picks the format.",
        ),
    ] = Path("model.ubj"),
    url: common.Url = None,
) -> None:
    """Download a version's model."""
    common.check_folder_of(output)
    with boostyard.Client(url) as client:
        uri = client.model_version(name, version).uri
        client.download_model(uri, output)
    common.say(f"Saved {uri} to {output}")


@app.command()
def delete(name: NameOrUri, version: Number = None, url: common.Url = None) -> None:
    """Delete a version that no alias names."""
    with boostyard.Client(url) as client:
        name, version = _name_and_number(client, name, version)
        client.delete_model_version(name, version)
    common.say(f"Deleted version {version} of {name}")


@app.command()
def delete_alias(name: Name, alias: str, url: common.Url = None) -> None:
    """Delete an alias. Its history is kept."""
    with boostyard.Client(url) as client:
        client.delete_alias(name, alias)
    common.say(f"Deleted the alias {alias} of {name}")


def _name_and_number(client: boostyard.Client, name: str, number: int | None) -> tuple[str, int]:
    """Return a version's model and number, given either those two or a `model://` URI."""
    if ("://" in name) == (number is not None):
        raise typer.BadParameter(
            "Give either a name and a version's number, as in `churn 3`, or a URI alone, as in "
            "`model://churn/3`."
        )
    if number is not None:
        return name, number
    found = client.model_version(name)
    return found.name, found.version


def _say_list(
    items: Iterable[Any],
    headings: Sequence[str],
    row: Callable[[Any], Sequence[object]],
    as_json: bool,
) -> None:
    return common.say_json(list(items)) if as_json else common.say_table(headings, map(row, items))


def _describe_model(model: RegisteredModel) -> list[str]:
    heading = f"{model.name}, latest version {model.latest_version or 'deleted'}"
    if not model.aliases:
        return [f"{heading}, no aliases"]
    return [heading, *common.table(MOVE_HEADINGS, map(_move_row, model.aliases.values()))]


def _describe_version(version: ModelVersion) -> list[str]:
    return [
        version.uri,
        f"Aliases: {', '.join(version.aliases) or 'none'}",
        f"Registered: {_time(version.created_at)} UTC, from {version.job_id}",
        f"Model: {counted(version.rounds, 'round')}, {counted(len(version.features), 'feature')}",
        f"SHA-256: {version.sha256}",
        f"Scores: {_scores(version)}",
        *(f"Warning: {warning.message}" for warning in version.warnings),
    ]


def _scores(version: ModelVersion) -> str:
    # A sweep's refit has scores only on the rows that it was trained on.
    sweep = version.sweep
    return common.describe(
        {"best trial": {sweep.metric: sweep.score}} if sweep else version.metrics
    )


def _move_row(move: AliasMove) -> Sequence[object]:
    gate = move.gate and _describe_gate(move.gate)
    cells = move.alias, move.previous_version, move.version, _time(move.moved_at), move.key_id, gate
    return [cell or "-" for cell in cells]


def _describe_gate(gate: GateResult) -> str:
    change = report_text.number(gate.difference, signed=True)
    interval = report_text.interval(gate.low, gate.high, signed=True)
    return f"{gate.metric} {change} (95% interval {interval}) in {gate.evaluation}"


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}"
