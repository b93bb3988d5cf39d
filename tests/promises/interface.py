"""The public names that programs may depend on: routes, fields, SDK, commands and settings.

After an addition, `make interface` runs this module to update `names.txt` and the OpenAPI file.
"""

import inspect
import json
from pathlib import Path

import typer

import boostyard
from boostyard import cli
from boostyard_app.common.settings import PREFIX, Settings
from boostyard_app.server.app import create_app

OPENAPI_FILE = Path(__file__).parents[2] / "docs" / "openapi.json"
NAMES_FILE = Path(__file__).with_name("names.txt")


def openapi_document():
    return create_app(service=None, long_polls=None, readiness=None).openapi()


def names():
    """Return the public names that the code has, written as the lines of `names.txt` are."""
    settings = [f"setting {PREFIX}{name.upper()}" for name in Settings.model_fields]
    commands = _commands(typer.main.get_command(cli.create_app()), "command boostyard")
    return {*_routes_and_fields(openapi_document()), *_sdk_names(), *commands, *settings}


def recorded_names():
    return set(NAMES_FILE.read_text().splitlines())


def _routes_and_fields(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            parameters = [each["name"] for each in operation.get("parameters", [])]
            yield from _with_parts(f"route {method.upper()} {path}", parameters)
    for name, schema in document["components"]["schemas"].items():
        yield from (f"field {name}.{field}" for field in schema.get("properties", []))


def _sdk_names():
    yield from (f"sdk {name}" for name in boostyard.__all__)
    for name, method in inspect.getmembers(boostyard.Client, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            _, *parameters = inspect.signature(method).parameters
            yield from _with_parts(f"sdk Client.{name}", parameters)


def _commands(command, title):
    flags = [flag for each in command.params for flag in each.opts if flag.startswith("-")]
    yield from _with_parts(title, flags)
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{title} {name}")


def _with_parts(title, parts):
    return [title, *(f"{title} {part}" for part in parts)]


if __name__ == "__main__":
    OPENAPI_FILE.write_text(json.dumps(openapi_document(), indent=1) + "\n")
    NAMES_FILE.write_text("".join(f"{name}\n" for name in sorted(recorded_names() | names())))
