"""`boostyard models`, and `model://` URIs in the other commands."""

import hashlib
import json
import re
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from boostyard.cli import create_app
from tests.app.registry.conftest import refused


@pytest.fixture
def run(embedded, tmp_path, monkeypatch):
    """A function that runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(
        create_app(), [*line.split(), "--url", embedded.url], catch_exceptions=False
    )


def test_the_uri_that_register_prints_names_the_version_to_other_commands(run, trained, name):
    first, second = (
        run(f"models register {name} {job.id}").stdout.strip()
        for job in (trained.weak, trained.strong)
    )
    assert run(f"models promote {second} --alias staging").stdout == (
        f"The alias staging of {name} names version 2\n"
    )
    assert run(f"models promote model://{name}@staging").stdout == (
        f"The alias production of {name} names version 2\n"
    )
    for unclear in (f"promote {name}", f"promote {first} 2", f"delete {name}"):
        refusal = run(f"models {unclear}")
        assert refusal.exit_code == 2 and "or a URI alone" in refusal.output
    assert run(f"models delete {first}").stdout == f"Deleted version 1 of {name}\n"
    (left,) = json.loads(run(f"models versions {name} --json").stdout)
    assert (left["version"], sorted(left["aliases"])) == (2, ["production", "staging"])


def test_a_version_is_registered_promoted_through_a_gate_used_and_deleted(run, trained, name):
    production = f"model://{name}@production"
    assert run(f"models register {name} {trained.weak.id}").stdout == f"model://{name}/1\n"
    assert (
        json.loads(run(f"models register {name} {trained.strong.id} --json").stdout)["version"] == 2
    )
    assert "no aliases" in run(f"models show {name}").stdout
    run(f"models promote {name} 1 --expect 0")
    evaluating = run(f"evaluate model://{name}/2 --compare-to {production} --ranks 1 --json")
    gate = f"--gate {json.loads(evaluating.stdout)['id']} --metric auc"

    assert run(f"models promote {name} 2 --metric auc").exit_code == 2
    with refused(409, "gate_failed", "max_loss is -0.9"):
        run(f"models promote {name} 2 {gate} --max-loss -0.9")
    assert "Passed the gate: auc +0." in run(f"models promote {name} 2 {gate} --expect 1").stdout

    assert re.search(rf"\n{name} +2 +production=2\n", run("models list").stdout)
    assert re.search(
        r"\n2 +production .* valid logloss .*\n1 ", run(f"models versions {name}").stdout
    )
    assert re.search(r"\nproduction +1 +2 .* auc \+0", run(f"models show {name}").stdout)
    assert trained.strong.result.model.sha256 in run(f"models show {production}").stdout
    assert run(f"models download {name} 1").stdout == f"Saved model://{name}/1 to model.ubj\n"
    checksum = hashlib.sha256(Path("model.ubj").read_bytes()).hexdigest()
    assert checksum == trained.weak.result.model.sha256

    run(f"predict {production} {trained.fresh} --ranks 1")
    assert len(pd.read_csv("predictions.csv")) == 2000
    training = f"train {trained.rows} --label label --exclude y --rounds 21 --ranks 1 --json"
    continued = json.loads(run(f"{training} --init-model {production}").stdout)
    assert continued["spec"]["init_model"] == f"model://{name}/2"

    run(f"models delete-alias {name} production")
    run(f"models delete {name} 2")
    assert re.search(r"GATE\nproduction +2 +- ", run(f"models history {name}").stdout)
    assert json.loads(run(f"models show {name} --json").stdout)["latest_version"] == 1
