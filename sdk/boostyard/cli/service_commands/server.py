"""The commands that run the service."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from boostyard.cli.common import server_module
from boostyard.errors import BoostyardError

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")]
Cpus = Annotated[
    int | None,
    typer.Option(min=1, max=100_000, help="CPUs that a worker offers.", show_default="all"),
]


def _parse_size(size: str) -> int:
    from pydantic import ByteSize, TypeAdapter  # Imported here to keep --help fast.

    return TypeAdapter(ByteSize).validate_python(size)


def serve(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    state_dir: Annotated[
        Path | None,
        typer.Option(help="Where the database and objects go.", show_default=".boostyard"),
    ] = None,
    workers: Annotated[int, typer.Option(min=0, help="How many local workers to start.")] = 1,
    cpus: Cpus = None,
    data_root: Annotated[
        list[str] | None,
        typer.Option(help="A folder or a store's URI that jobs may read. Repeat it for more."),
    ] = None,
) -> None:
    """Run the whole service on this machine.

    This migrates the database, and starts the API and local workers.
    """
    server_module("boostyard_app.server.commands").serve(
        host, port, state_dir, workers, cpus, data_root or []
    )


def api(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Run one API replica, which includes the scheduler."""
    server_module("boostyard_app.server.commands").api(host, port)


def migrate() -> None:
    """Migrate the database to the current schema."""
    server_module("boostyard_app.server.commands").migrate()


def worker(
    name: Annotated[
        str | None,
        typer.Option(
            help="The worker's name, unique in the cluster.", show_default="HOSTNAME-TOKEN"
        ),
    ] = None,
    cpus: Cpus = None,
    gpus: Annotated[
        str | None,
        typer.Option(help="GPUs that it offers, such as 0,1, or none.", show_default="all"),
    ] = None,
    memory: Annotated[
        int | None,
        typer.Option(
            parser=_parse_size,
            metavar="SIZE",
            help="Memory that it offers, such as 32GiB.",
            show_default="all",
        ),
    ] = None,
    advertise_host: Annotated[
        str | None,
        typer.Option(help="The address at which other workers reach it.", show_default="found"),
    ] = None,
    pool: Annotated[
        str | None, typer.Option(help="The pool that it joins.", show_default="default")
    ] = None,
    share: Annotated[
        tuple[int, int] | None,
        typer.Option(
            hidden=True, help="The worker's index among those of `serve`, and their count."
        ),
    ] = None,
) -> None:
    """Run one worker."""
    try:
        # The fork server starts first, so that its slow import of XGBoost overlaps the worker's.
        server_module("boostyard_workers.supervisor.fork_server").start()
        server_module("boostyard_workers.agent.worker").run(
            name=name,
            cpus=cpus,
            gpus=gpus,
            memory=memory,
            advertise_host=advertise_host,
            pool=pool,
            share=share,
        )
    except Exception as error:
        if share:
            _tell_serve(error)
        raise


def _tell_serve(error: Exception) -> None:
    """Tell `boostyard serve` why its worker is exiting. Standard input is a socket to `serve`."""
    is_expected = isinstance(error, BoostyardError | OSError)
    cause = str(error) if is_expected else f"The log above shows its {type(error).__name__}."
    with suppress(OSError):
        os.write(0, cause.encode(errors="backslashreplace"))
