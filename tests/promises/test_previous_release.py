"""The previous release's clients and workers, against today's API, as during an upgrade.

The release is installed from git history into an environment of its own.
"""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.support.clusters import Cluster, Production
from tests.support.jobs import children_of, outcomes
from tests.support.tables import booster_of, mixed, predict, spec_for, tune_spec

ROOT = Path(__file__).parents[2]
RELEASE_COMMIT = "4abcda2"  # 0.1.0
CHURN = ROOT / "examples" / "churn.csv"

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def old_python(tmp_path_factory):
    """The interpreter of an environment that has the previous release, and not this checkout."""
    folder = tmp_path_factory.mktemp("previous-release")
    source, python = folder / "source", folder / "venv/bin/python"
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, source], check=True)
    checkout = subprocess.run(["git", "-C", source, "checkout", "--quiet", RELEASE_COMMIT])
    assert checkout.returncode == 0, "This needs the full history: run `git fetch --unshallow`."
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    # Today's pins give both releases the same XGBoost, which the ranks of one gang must have.
    install = ["install", "--quiet", "-c", ROOT / "constraints.txt", f"{source}[server-cpu]"]
    subprocess.run([python, "-m", "pip", *install], check=True)

    locate = [python, "-c", "import boostyard; print(boostyard.__file__)"]
    assert Path(subprocess.check_output(locate, text=True)).is_relative_to(folder / "venv")
    return python


@pytest.fixture
def old_client(old_python, production, tmp_path):
    """A user's machine with the previous release, pointed at today's service."""
    machine = Cluster(tmp_path, url=production.url)
    machine.python = old_python
    return machine


def test_the_old_sdk_drives_todays_service(old_client, production):
    script = Path(__file__).with_name("old_sdk_program.py")
    done = subprocess.run(
        [old_client.python, script, CHURN],
        env=old_client.environment,
        cwd=old_client.folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr

    job = production.client.job(done.stdout.strip())
    served = production.http.get(f"/v1/jobs/{job.id}/model").content
    assert (old_client.folder / "model.ubj").read_bytes() == served
    assert len(pd.read_parquet(old_client.folder / "scores.parquet")) == 2000


def test_the_old_command_line_drives_todays_service(old_client, production):
    def run(*arguments):
        done = old_client.run(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run("train", CHURN, "--label", "Churn", "--ranks", 2, "--rounds", 7, "-o", "model.ubj")
    job = next(production.client.jobs(kind="train"))
    assert job.id in run("jobs")
    assert json.loads(run("show", job.id, "--json"))["result"]["rounds"] == 7
    assert "Joined the tracker" in run("logs", job.id)
    assert {each["name"] for each in json.loads(run("workers", "--json"))} == {"w1", "w2"}
    run("download", job.id, "-o", "again.ubj")
    files = [(old_client.folder / name).read_bytes() for name in ("model.ubj", "again.ubj")]
    assert files == [production.http.get(f"/v1/jobs/{job.id}/model").content] * 2
    run("predict", job.id, CHURN, "-o", "scores.csv")
    assert len(pd.read_csv(old_client.folder / "scores.csv")) == 2000
    run("delete", job.id)
    assert old_client.run("show", job.id).returncode == 1


class Upgrade(Production):
    """A cluster that the previous release set up, and in which its worker `old` still runs."""

    def __init__(self, old_python, *arguments, **options):
        super().__init__(*arguments, **options)
        self._old_python = old_python

    def start(self):
        self.python = self._old_python
        migration = self.run("migrate")
        assert migration.returncode == 0, migration.stderr
        self.start_worker("old")
        self.python = sys.executable
        super().start()


@pytest.fixture(scope="module")
def half_upgraded(old_python, tmp_path_factory, postgres, redis, s3):
    """Today's API and today's worker `w1`, beside the previous release's worker `old`.

    The steps are those of a real upgrade, so `old` is already running when the schema changes.
    """
    folder = tmp_path_factory.mktemp("half-upgraded")
    with Upgrade(old_python, folder, postgres, redis, s3, workers=1) as cluster:
        yield cluster


def use_only(cluster, *names):
    """Drain every worker except those in `names`, so that the next jobs run only on them."""
    for name in ("w1", "old"):
        (cluster.client.undrain if name in names else cluster.client.drain)(name)


def workers_of(job):
    return {rank.worker for attempt in job.attempts for rank in attempt.ranks}


def test_the_old_worker_runs_every_kind_of_job_that_todays_api_accepts(half_upgraded, tmp_path):
    cluster, frame = half_upgraded, mixed()
    uri = cluster.client.upload(frame).uri
    spec = spec_for(uri, data={"validation_fraction": 0.2})
    use_only(cluster, "w1")
    todays = cluster.train(spec)

    use_only(cluster, "old")
    trained = cluster.train(spec)
    assert (workers_of(trained), outcomes(trained)) == ({"old"}, ["succeeded"])
    assert booster_of(cluster, trained).get_dump() == booster_of(cluster, todays).get_dump()

    version = cluster.client.register_model("churn", todays.id)
    cluster.client.set_alias("churn", "production", version.version)
    expected = predict(booster_of(cluster, todays), frame)
    for model in (todays.id, "model://churn@production"):
        scored = cluster.client.predict(model, uri, tmp_path / "scores.parquet")
        assert workers_of(scored) == {"old"}
        scores = pd.read_parquet(tmp_path / "scores.parquet")
        assert scores["probability_Yes"].tolist() == expected.tolist()

    sweep = cluster.train(tune_spec(spec, trials=2))
    assert sweep.result.trial_states == {"succeeded": 2}
    assert {name for child in children_of(cluster, sweep) for name in workers_of(child)} == {"old"}


def test_an_old_and_a_new_worker_train_one_model_together(half_upgraded):
    cluster = half_upgraded
    uri = cluster.client.upload(mixed()).uri
    use_only(cluster, "w1")
    todays = cluster.train(spec_for(uri))

    use_only(cluster, "w1", "old")
    together = cluster.train(spec_for(uri, resources={"cpus_per_rank": 2}))
    assert (workers_of(together), outcomes(together)) == ({"w1", "old"}, ["succeeded"])
    assert booster_of(cluster, together).get_dump() == booster_of(cluster, todays).get_dump()
