"""`boostyard keys`: over HTTP for those who hold a key, and otherwise on the database itself."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

import boostyard
from boostyard.cli import common

app = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True)

Url = Annotated[str | None, typer.Option(help="Ask this service, instead of the database.")]
StateDir = Annotated[Path | None, typer.Option(help="That of `boostyard serve`.")]


@app.command()
def create(
    role: Annotated[str, typer.Option(help="viewer, member, admin or operator.")],
    project: Annotated[
        str | None, typer.Option(help="It is made if it is new.", show_default="your own")
    ] = None,
    name: Annotated[str | None, typer.Option(help="A note of whose it is.")] = None,
    state_dir: StateDir = None,
    as_json: common.AsJson = False,
    url: Url = None,
) -> None:
    """Print a new key. It is never shown again."""
    common.checked(boostyard.KeySpec, {"role": role, "project": project, "name": name})
    key = _keeper(url, state_dir).create_key(role, project=project, name=name)
    if as_json:
        common.say_json(key)
    else:
        print(key.secret)


@app.command("list")
def list_keys(state_dir: StateDir = None, as_json: common.AsJson = False, url: Url = None) -> None:
    """List keys, newest first."""
    found = list(_keeper(url, state_dir).keys())
    if as_json:
        return common.say_json(found)
    rows = [
        (key.id, key.project, key.role, "revoked" if key.revoked_at else "valid", key.name or "")
        for key in found
    ]
    return common.say_table(("KEY", "PROJECT", "ROLE", "STATE", "NAME"), rows)


@app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="KEY", help="Its id, as `list` shows it.")],
    state_dir: StateDir = None,
    url: Url = None,
) -> None:
    """Revoke a key, at once and for good."""
    _keeper(url, state_dir).revoke_key(key_id)
    common.say(f"Revoked {key_id}")


def _keeper(url: str | None, state_dir: Path | None) -> Any:
    def is_set(*names: str) -> bool:
        return any(os.environ.get(f"BOOSTYARD_{name}") for name in names)

    names_database = state_dir or is_set("DATABASE_URL", "STATE_DIR")
    if url or (is_set("URL", "API_KEY") and not names_database):
        return boostyard.Client(url)
    return common.server_module("boostyard_app.server.local_keys").LocalKeys(state_dir)
