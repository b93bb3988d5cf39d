"""The command line as a script uses it: spec files, JSON output and exit codes."""

import json
import subprocess
import sys

import pytest

from tests.support.jobs import ENDLESS, wait_for_round
from tests.support.teams import new_member


@pytest.fixture
def team(closed, tmp_path):
    """A member of a new project, whose `run` method runs `boostyard` with the member's key."""
    team = new_member(closed)

    def run(*arguments, **options):
        own = {"BOOSTYARD_URL": closed.url, "BOOSTYARD_API_KEY": team.key.secret}
        return closed.run(*arguments, cwd=tmp_path, env=closed.environment | own, **options)

    team.run = run
    return team


@pytest.mark.slow
def test_a_yaml_spec_can_be_submitted_listed_followed_and_downloaded(team, tmp_path):
    uri = team.small_spec()["data"]["train"]
    lines = [
        'name: "\\e[2Jnightly"',
        "labels: {country: no, day: 2026-01-05}",
        f"data: {{train: '{uri}', label: label}}",
        "params: {eta: 1e-1}",
    ]
    (tmp_path / "job.yaml").write_text("\r\n".join(lines), encoding="utf-8-sig")
    done = team.run("submit", "job.yaml", "--set", "num_boost_round=3", "--wait", "--json")

    job = json.loads(done.stdout)
    assert (done.returncode, job["state"], job["result"]["rounds"]) == (0, "succeeded", 3)
    assert job["labels"] == {"country": "no", "day": "2026-01-05"}
    assert job["spec"]["params"]["eta"] == 0.1
    assert team.run("jobs", "--label", "country:no").stdout.endswith("\\x1b[2Jnightly\n")
    assert json.loads(team.run("jobs", "--state", "failed", "--json").stdout) == []
    lines = team.run("logs", job["id"], "--json", "--follow").stdout.splitlines()
    expected = [line.message for line in team.client.logs(job["id"])]
    assert [json.loads(line)["message"] for line in lines] == expected != []
    team.run("download", job["id"], "-o", "m.json")
    assert "learner" in json.loads((tmp_path / "m.json").read_text())
    assert "local-1  alive" in team.run("workers").stdout


@pytest.mark.slow
def test_the_exit_code_follows_the_outcome(team):
    wrong = json.dumps(team.small_spec(label="absent"), indent="\t")
    failed = team.run("submit", "-", "--wait", "--json", input=wrong)
    assert (failed.returncode, json.loads(failed.stdout)["state"]) == (1, "failed")
    assert failed.stderr.splitlines()[-1].startswith("Error: ")

    endless = json.dumps(team.small_spec(rounds=ENDLESS))
    job = team.client.job(team.run("submit", "-", input=endless).stdout.strip())
    wait_for_round(team, job)
    assert team.run("watch", job.id, "--timeout", "0.1").returncode == 4
    assert team.run("cancel", job.id).returncode == 0
    assert team.run("watch", job.id).returncode == 3


@pytest.mark.parametrize(
    ("arguments", "given", "advice"),
    [
        (["submit", "-"], '{"name": "a", "name": "b"}', "duplicate key"),
        (["submit", "-"], "data: [", "not JSON or YAML"),
        (["submit", "-"], "", "holds no spec"),
        (["submit", "-"], "dta: {}", "Did you mean 'data'?"),
        (["submit", "absent.yaml"], "", "absent.yaml"),
        (["show", "job_0"], "", "no job"),
        (["jobs", "--url", "localhost:8000"], "", "http://HOST:PORT"),
    ],
)
def test_an_error_is_one_line(team, arguments, given, advice):
    failed = team.run(*arguments, input=given)
    (line,) = failed.stderr.splitlines()
    assert (failed.returncode, failed.stdout) == (1, "")
    assert advice in line


def test_help_loads_no_slow_library():
    command = [sys.executable, "-X", "importtime", "-m", "boostyard", "train", "--help"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in loaded
    assert [each for each in ("boostyard.specs", "httpx", "boostyard_app") if each in loaded] == []
