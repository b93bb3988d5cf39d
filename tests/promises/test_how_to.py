"""The commands of the how-to pages run as they are written, and do what the pages say.

`test_back_up` follows `docs/how-to/back-up.md`, and so on. A block that cannot run here is skipped
with its reason.
"""

import functools
import json
import os
import re
import shlex
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from deltalake import write_deltalake

from boostyard import ApiError, Client, Model
from tests.promises.reader import ROOT, Reader
from tests.promises.stored_state import ARCHIVES, KEY
from tests.promises.test_stored_states import copy_rows
from tests.support.clusters import Embedded, Production
from tests.support.faults import kill, run_until_write_blocks
from tests.support.jobs import wait_for
from tests.support.reservations import database_of
from tests.support.servers import find_program, free_port
from tests.support.waiting import until

CHURN = ROOT / "examples" / "churn.csv"
SPEC = {"data": {"train": CHURN, "label": "Churn"}, "num_boost_round": 20}
NO_DOCKER = "there is no Docker engine; tests/deployment runs the file's commands as processes"
NO_CLUSTER = "it needs a Kubernetes cluster; tests/deployment/helm installs the chart"
TESTED = set()


def name_of_test(page):
    return f"test_{page.stem.replace('-', '_')}"


@pytest.fixture
def reader(request, tmp_path):
    """A `Reader` of the page that the test is named after."""
    (page,) = [each for each in pages() if name_of_test(each) == request.node.name]
    return Reader(page, tmp_path / "checkout")


def follows_its_page(test):
    """Mark a test slow, and fail it if it leaves any block of its page uncovered."""

    @functools.wraps(test)
    def follow(reader, **fixtures):
        with reader:
            test(reader, **fixtures)

    TESTED.add(test.__name__)
    return pytest.mark.slow(follow)


def pages():
    return [*(ROOT / "docs/how-to").rglob("*.md"), ROOT / "docs/deployment.md"]


def use(reader, cluster):
    """Give the reader's terminal the address and the settings of a cluster that the test runs."""
    settings = {
        name: value for name, value in cluster.environment.items() if name.startswith("BOOSTYARD_")
    }
    reader.url = getattr(cluster, "url", reader.url)
    reader.environment |= settings | {"BOOSTYARD_URL": reader.url}


def test_every_page_has_a_test():
    assert [page.name for page in pages() if name_of_test(page) not in TESTED] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / each for each in re.findall(r"\]\(([^)#]+)", index.read_text())}
    assert set(index.parent.rglob("*.md")) - listed == {index}


@follows_its_page
def test_backtest(reader):
    reader.serve()
    reader.follow("make_demand.py")
    reader.follow("--validation-from")
    reader.follow("--preset fast")
    reader.follow('"window"')

    windowed, preset = (job.result for job in reader.client.jobs(kind="tune"))
    assert windowed.best.score < preset.best.score
    features = Model.load(reader.cwd / "demand.ubj").features
    assert [each.name for each in features] == ["shop", "weekday", "discount"]


@follows_its_page
def test_delta_table(reader):
    reader.follow_serve("--data-root")
    reader.follow("write_deltalake")
    reader.follow("boostyard train")
    reader.follow("boostyard show")
    rows = pd.read_csv(CHURN)
    write_deltalake(reader.cwd / "lake/churn", rows[:300], mode="append")
    reader.follow("--table-version 1")

    again, first = (job.result for job in reader.client.jobs())
    assert sum(first.rows.values()) == (rows["months"] >= 6).sum()
    assert again.model.sha256 == first.model.sha256


@follows_its_page
def test_retrain(reader):
    def production():
        return reader.client.model_version("subscribers", "production").version

    reader.serve()
    reader.follow("head -n 301")
    reader.follow("head -n 1001")
    assert production() == 2
    reader.follow("sed -i", status=1)
    assert production() == 2

    # The labels are still swapped, so cron's command must reach the gate and report its refusal.
    command = reader.take("0 2 * * *").code.split(maxsplit=5)[5]
    command = command.replace("/srv/boostyard", str(reader.folder))
    assert "gate_failed" in reader.shell(command, status=1)

    reader.follow("models promote")
    assert production() == 1


@follows_its_page
@pytest.mark.timeout(900)
def test_score(reader):
    reader.serve()
    reader.follow("models promote")
    reader.follow("-o churn.ubj")
    reader.follow("Model.load")
    reader.follow("-o churn.zip")

    port = str(free_port())
    serving = reader.take("mlflow models serve").code.replace("5000", port)
    isolated = {"PYTHONPATH": "", "MLFLOW_DISABLE_TELEMETRY": "true", "PIP_NO_COMPILE": "0"}
    mlflow = reader.spawn_command("mlflow", ["bash", "-ec", serving], isolated)

    def is_serving():
        assert mlflow.poll() is None, reader.log("mlflow")
        return all(each in reader.log("mlflow") for each in ("running on", "startup complete"))

    until(is_serving, "MLflow is installed and serving", timeout=800)
    (served,) = json.loads(reader.follow("/invocations", {"5000": port}))["predictions"]
    reader.follow("boostyard predict")

    model = Model.load(reader.cwd / "churn.ubj")
    record = {"plan": "monthly", "payment": "invoice", "months": 3, "monthly_fee": 89.5}
    assert served == model.predict_one(record | {"support_calls": 4, "hours_used": None})
    scores = pd.read_csv(reader.cwd / "scores.csv", dtype={"probability_Yes": "float32"})
    expected = model.predict(pd.read_csv(CHURN))
    assert scores["probability_Yes"].tolist() == expected["probability_Yes"].tolist()


@follows_its_page
def test_tune(reader):
    reader.serve()
    reader.follow("sweep.yaml")
    reader.follow("boostyard watch")
    reader.follow("boostyard download")

    result = reader.client.job(reader.environment["job"]).result
    assert {len(trial.fold_scores) for trial in result.trials} == {3}
    refit = reader.client.job(result.best.job_id)
    assert refit.result.rows == {"train": 2000}
    served = reader.http.get(f"/v1/jobs/{refit.id}/model").content
    assert (reader.cwd / "churn.ubj").read_bytes() == served


@follows_its_page
def test_troubleshoot(reader, tmp_path):
    with Embedded(tmp_path / "service") as service:
        use(reader, service)
        reader.follow("ranks: 500", status=4)
        assert "local-1" in reader.follow("boostyard cancel")
        assert service.client.job(reader.environment["job"]).state == "cancelled"
        reader.follow("--label churn", status=1)

        spec = SPEC | {"max_restarts": 0, "checkpoint": {"every_rounds": 5}}
        reference = service.train(spec)
        crashed = run_until_write_blocks(service, spec, "round-15", last_checkpoint=10)
        kill(crashed.attempts[0].ranks[0].pid)
        crashed = wait_for(service, crashed, lambda job: job.state == "failed", "the job fails")
        assert crashed.id in reader.follow("--state failed")
        assert crashed.error.message in reader.follow("boostyard logs", {"job_…": crashed.id})
        reader.follow("boostyard resume")

        resumed = service.client.job(reader.environment["resumed"])
        assert resumed.attempts[0].start_round >= 10
        assert resumed.result.model.sha256 == reference.result.model.sha256
        reader.follow("/readyz")


@follows_its_page
def test_teams(reader):
    reader.serve()
    # With no address set, the first key is written to the state folder, as the page expects.
    del reader.environment["BOOSTYARD_URL"]
    reader.follow("--role operator")
    reader.environment["BOOSTYARD_URL"] = reader.url
    assert reader.http.get("/v1/jobs").status_code == 401
    reader.follow("-X PUT")
    reader.follow("--role admin")
    assert json.loads(reader.follow("json.tool"))["quotas"]["cpus"] == 16

    with Client(reader.url, reader.environment["nightly"]) as member:
        assert member.wait(member.submit(SPEC).id).project == "risk"
        assert "job_" not in reader.shell("boostyard jobs")
        with pytest.raises(ApiError) as refusal:
            member.submit(SPEC | {"priority": 11})
        assert refusal.value.code == "priority_too_high"

        reader.follow("keys revoke")
        with pytest.raises(ApiError) as refusal:
            list(member.jobs())
        assert refusal.value.status == 401


@follows_its_page
def test_compose(reader, tmp_path):
    compose = find_program(
        "docker-compose", "micromamba install -p .tools -c conda-forge docker-compose"
    )

    def check_options(code):
        # With --help, Compose refuses an unknown option, and does not call the engine.
        reader.shell(re.sub(r"docker compose (.*)", rf"{compose} \1 --help", code))

    reader.follow(".env.example")
    assert (reader.cwd / ".env").stat().st_mode & 0o077 == 0
    config = json.loads(reader.shell(f"{compose} --profile gpu config --format json"))
    assert {"api", "worker", "gpu-worker"} <= set(config["services"])
    check_options(reader.skip("compose up", because=NO_DOCKER))
    check_options(reader.skip("--profile gpu", because=NO_DOCKER))

    key = config["services"]["api"]["environment"]["BOOSTYARD_FIRST_KEY"]
    with Embedded(tmp_path / "service", first_key=key) as service:
        reader.environment["BOOSTYARD_URL"] = service.url
        reader.follow("boostyard train")
    check_options(reader.skip("compose down", because=NO_DOCKER))


@follows_its_page
def test_back_up(reader, tmp_path, postgres, redis, s3):
    tools = Path(find_program("initdb", "apt-get install postgresql")).resolve().parent
    aws = Path(find_program("aws", "apt-get install awscli"))
    reader.environment["PATH"] += f"{os.pathsep}{tools}{os.pathsep}{aws.parent}"
    # The machine's own AWS profile must not replace the test's server or its keys.
    reader.environment |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
    reader.environment |= s3.environment
    assert reader.environment["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")

    with Production(tmp_path / "old", postgres, redis, s3, workers=1) as old:
        job = old.train(SPEC)
        model = old.http.get(f"/v1/jobs/{job.id}/model").content
        use(reader, old)
        reader.follow("pg_dump")
        reader.follow("aws s3 sync")
    s3.filesystem.delete_dir(old.storage[1])

    new = Production(tmp_path / "new", postgres, redis, s3, workers=1)
    use(reader, new)
    reader.follow("pg_restore")
    reader.follow("aws s3 sync")
    with new:
        use(reader, new)
        reader.follow("boostyard download", {"job_…": job.id})
    assert (reader.cwd / "restored.ubj").read_bytes() == model

    reader.shell("unset ${!BOOSTYARD_@}")
    with Embedded(tmp_path / "one-machine") as original:
        job = original.train(SPEC)
    (original.folder / "state").rename(reader.cwd / ".boostyard")
    reader.follow("cp -a")
    reader.shell("rm -r .boostyard")
    reader.follow_serve("--state-dir")
    assert reader.http.get(f"/v1/jobs/{job.id}/model").content == model


@follows_its_page
def test_upgrade(reader, tmp_path, postgres, redis, s3):
    """The database is that of 0.1.0. `test_previous_release.py` runs that release's processes."""
    with tarfile.open(ARCHIVES / "0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    (stored,) = (tmp_path / "stored").rglob("boostyard.db")
    service = Production(tmp_path / "service", postgres, redis, s3, workers=1)
    copy_rows(f"sqlite:///{stored}", database_of(service))
    assert "boostyard migrate" in service.run("worker").stderr

    use(reader, service)
    reader.follow("boostyard migrate")
    try:
        service.start_worker("w1")
        service.start_api()
        use(reader, service)
        reader.environment["BOOSTYARD_API_KEY"] = KEY
        listed = reader.follow("boostyard workers")
    finally:
        service.__exit__()
    assert re.search(r"w1 +alive", listed)
    assert re.search(r"job_\w+ +train +succeeded", listed)


@follows_its_page
def test_deployment(reader, tmp_path, postgres, redis, s3):
    reader.skip("docker build", because="there is no Docker engine; `make test-images` builds them")
    reader.skip("kubectl create namespace", because=NO_CLUSTER)
    reader.take("image:")  # tests/deployment/helm/test_templates.py renders the page's values.
    reader.skip("helm upgrade --install", because=NO_CLUSTER)
    first_job = reader.skip("port-forward", because=NO_CLUSTER)
    reader.skip("secret generic viewer", because=NO_CLUSTER)
    reader.take("viewerKey:")
    reader.skip("$upgrade", because=NO_CLUSTER)

    # Each process gets the test's servers in place of the page's three URLs.
    *exports, migrate, create_key, api, worker = reader.take("boostyard api").code.splitlines()
    servers = Production(tmp_path / "servers", postgres, redis, s3).environment
    names = [re.match(r"export (\w+)=", line)[1] for line in exports]
    reader.environment |= s3.environment | {name: servers[name] for name in names}
    reader.shell(f"{migrate}\nBOOSTYARD_API_KEY=$({create_key})")
    on_loopback = api.replace("0.0.0.0", "127.0.0.1 --port 0")
    reader.spawn_command("api", shlex.split(on_loopback, comments=True))
    reader.spawn_command("worker", shlex.split(worker, comments=True))
    reader.connect("api")
    reader.wait_for_log("worker", "worker ready")

    reader.environment["BOOSTYARD_URL"] = reader.url
    reader.shell("\n".join(re.findall(r"^boostyard .*", first_job, re.MULTILINE)))
    assert Model.load(reader.cwd / "churn.ubj").classes == ["No", "Yes"]
