"""The `boostyard` command."""

import sys

import typer

from boostyard.cli import predict, server, show, train, watch
from boostyard.errors import BoostyardError


def main() -> None:
    app = typer.Typer(
        help="Train XGBoost models across machines.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for client_command in (train.train, predict.predict, show.show, watch.watch):
        app.command(rich_help_panel="Client")(client_command)
    for command in (server.serve, server.api, server.worker, server.migrate):
        app.command(rich_help_panel="Service")(command)
    try:
        app(prog_name="boostyard")
    except (BoostyardError, OSError) as error:
        sys.exit(f"Error: {error}")
