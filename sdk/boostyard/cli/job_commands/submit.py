"""`boostyard submit`: submits a job from a JSON or YAML file."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

import boostyard
from boostyard.cli import common, following, sources
from boostyard.errors import BoostyardError


def submit(
    file: Annotated[str, typer.Argument(help="A JSON or YAML spec, or - for standard input.")],
    wait: Annotated[bool, typer.Option("--wait", help="Follow the job until it ends.")] = False,
    idempotency_key: Annotated[
        str | None, typer.Option(help="A key that was used before returns the original job.")
    ] = None,
    set_: common.Fields = None,
    as_json: common.AsJson = False,
    url: common.Url = None,
) -> None:
    """Submit a job from a JSON or YAML spec, and print its id."""
    spec = _read_spec(file)
    common.assign(spec, set_ or [])
    with boostyard.Client(url) as client:
        job = client.submit(sources.with_local_files(spec), idempotency_key=idempotency_key)
        if not as_json:
            print(job.id, flush=True)
        elif not wait:
            common.say_json(job)
        if wait:
            following.follow(client, job, as_json=as_json)


def _read_spec(file: str) -> dict[str, Any]:
    """Read a spec from a JSON or YAML file, or from standard input if `file` is `-`."""
    content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    try:
        # YAML 1.2 is a superset of JSON, so one parser reads both. It also reads 1e-4 as a number
        # and `no` as text, and rejects repeated keys.
        spec = YAML(typ="safe", pure=True).load(content)
        json_spec = json.loads(json.dumps(spec, default=str, allow_nan=False))
    except (YAMLError, ValueError, TypeError) as error:
        cause = " ".join(str(error).partition("To suppress")[0].split())
        if re.search(rb"[,-]\s*(!=|>=?)\s*[,\n]", content):
            cause += ' In where, put each operator in quotes, as in [day, ">=", 2024-01-01].'
        raise BoostyardError("invalid_spec", f"{file} is not JSON or YAML: {cause}") from None
    if not isinstance(json_spec, dict):
        raise BoostyardError(
            "invalid_spec", f"{file} holds no spec: it needs fields, such as data."
        )
    return json_spec
