"""`boostyard inspect`: lists the columns that the service finds in some data."""

from pathlib import Path
from typing import Annotated, Any

import typer

import boostyard
from boostyard.cli import common, flags, following, sources
from boostyard.spelling import counted

FLAGS = {
    "data.input": "DATA",
    "data.input.where": "--where",
    "data.input.sheet": "--sheet",
    "data.input.version": "--table-version",
    "data.missing": "--missing",
    "resources.pool": "--pool",
}
"""The flag or argument that gives each field, by which messages name the field."""


def inspect(
    data: Annotated[str, typer.Argument(help="A file to upload, or a URI.")],
    where: sources.Where = None,
    sheet: sources.Sheet = None,
    table_version: sources.TableVersion = None,
    missing: sources.Missing = None,
    pool: common.Pool = None,
    set_: common.Fields = None,
    as_json: common.AsJson = False,
    url: common.Url = None,
) -> None:
    """List the columns and types that a train job would find in some data."""
    request: dict[str, Any] = {"kind": "inspect", "name": f"Columns of {Path(data).name}"[:256]}
    common.assign(request, set_ or [])
    sources.add_source(request, "data.input", data, where, sheet, table_version)
    for field, value in {"data.missing": missing, "resources.pool": pool}.items():
        if value:
            sources.add_field(request, field, value)

    wording = flags.Wording(boostyard.InspectSpec, FLAGS, request)
    with wording.in_errors(), boostyard.Client(url) as client:
        sources.check(boostyard.InspectSpec, request)
        job = client.submit(sources.with_local_files(request))
        job = following.follow_submitted(client, job, as_json=as_json, reword=wording.reword)
    if not as_json:
        assert isinstance(job.result, boostyard.InspectResult)
        common.say(*describe(job.result))


def describe(result: "boostyard.InspectResult") -> list[str]:
    """Return the lines on the data's size, and a table of its columns."""
    size = f"{counted(result.rows, 'row')} and {counted(len(result.columns), 'column')}."
    rows = [
        (column.name, column.type or "(cannot be used)", " | ".join(column.examples))
        for column in result.columns
    ]
    return [*sources.describe(result), size, *common.table(("COLUMN", "HOLDS", "EXAMPLES"), rows)]
