"""The `boostyard` command.

The command modules write `boostyard.Client` instead of importing the name, so that httpx and
pydantic are loaded only when a command needs them.
"""

import sys
from importlib import metadata
from typing import Annotated

import typer

from boostyard.cli.job_commands import (
    evaluate,
    inspect,
    jobs,
    outputs,
    predict,
    show,
    submit,
    train,
    watch,
)
from boostyard.cli.service_commands import keys, models, pools, server, webhooks, whoami, workers
from boostyard.errors import BoostyardError
from boostyard.spelling import printable

EXIT_CODES = {"cancelled": 3, "wait_timeout": 4}
COMMANDS = (
    *(train.train, predict.predict, evaluate.evaluate, inspect.inspect, submit.submit),
    *(jobs.jobs, show.show, watch.watch),
    *(outputs.logs, outputs.download, jobs.cancel, jobs.stop, jobs.resume, jobs.delete),
    *(whoami.whoami, workers.workers, pools.pools),
    *(server.serve, server.api, server.worker, server.migrate),
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(metadata.version("boostyard"))
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train XGBoost models across machines."""


def create_app() -> typer.Typer:
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in COMMANDS:
        app.command()(command)
    app.add_typer(models.app, name="models")
    app.add_typer(keys.app, name="keys")
    app.add_typer(webhooks.app, name="webhooks")
    return app


def main() -> None:
    """Run the command line, and turn expected errors into a message and an exit code."""
    try:
        create_app()(prog_name="boostyard")
    except BoostyardError as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(EXIT_CODES.get(error.code, 1))
    except OSError as error:
        sys.exit(printable(f"Error: {error}"))
