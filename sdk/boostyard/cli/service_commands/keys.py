"""`boostyard keys`: manages API keys, either over HTTP or directly in the database."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

import boostyard
from boostyard.cli import common

app = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True)

Url = Annotated[str | None, typer.Option(help="Ask this service, instead of the database.")]
StateDir = Annotated[Path | None, typer.Option(help="The state folder of `boostyard serve`.")]


@app.command()
def create(
    role: Annotated[str, typer.Option(help="viewer, member, admin or operator.")],
    project: Annotated[
        str | None,
        typer.Option(help="The key's project, created if it is new.", show_default="your own"),
    ] = None,
    name: Annotated[str | None, typer.Option(help="A note of who uses the key.")] = None,
    state_dir: StateDir = None,
    as_json: common.AsJson = False,
    url: Url = None,
) -> None:
    """Create an API key and print its secret.

    The secret is never shown again.
    """
    common.checked(boostyard.KeySpec, {"role": role, "project": project, "name": name})
    key = _key_backend(url, state_dir).create_key(role, project=project, name=name)
    if as_json:
        common.say_json(key)
    else:
        print(key.secret)


@app.command("list")
def list_keys(state_dir: StateDir = None, as_json: common.AsJson = False, url: Url = None) -> None:
    """List API keys, newest first."""
    found = list(_key_backend(url, state_dir).keys())
    if as_json:
        return common.say_json(found)
    rows = [
        (key.id, key.project, key.role, "revoked" if key.revoked_at else "valid", key.name or "")
        for key in found
    ]
    return common.say_table(("KEY", "PROJECT", "ROLE", "STATE", "NAME"), rows)


@app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="KEY", help="The key's id, as `list` shows it.")],
    state_dir: StateDir = None,
    url: Url = None,
) -> None:
    """Revoke an API key, immediately and permanently."""
    _key_backend(url, state_dir).revoke_key(key_id)
    common.say(f"Revoked {key_id}")


def _key_backend(url: str | None, state_dir: Path | None) -> Any:
    """Return a `Client` or a `LocalKeys`, which have the same methods for keys.

    `--url` always selects the service. `BOOSTYARD_URL` or `BOOSTYARD_API_KEY` selects it only if no
    database or state folder is named. Otherwise the database is used, which needs no key.
    """

    def is_set(*names: str) -> bool:
        return any(os.environ.get(f"BOOSTYARD_{name}") for name in names)

    has_database = state_dir or is_set("DATABASE_URL", "STATE_DIR")
    if url or (is_set("URL", "API_KEY") and not has_database):
        return boostyard.Client(url)
    return common.server_module("boostyard_app.server.local_keys").LocalKeys(state_dir)
