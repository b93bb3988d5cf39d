"""The images run as a service, with their own user, entry point, command and health check."""

import io
import re
import subprocess
import zipfile
from pathlib import Path

import pyarrow as pa
import pytest

from boostyard import Client
from boostyard_app.exports import scorer_source
from boostyard_app.server.dashboard import LIBRARIES, PAGES
from tests.deployment.images.engines import output_of
from tests.support import servers
from tests.support.clusters import CLUSTER_ID_VARIABLE, Production
from tests.support.faults import assert_matches_reference
from tests.support.jobs import rounds_trained_when_requeued, wait_for_round
from tests.support.lakehouses import Delta, Iceberg
from tests.support.tables import auc, booster_of, mixed, numbers, predict, spec_for
from tests.support.teams import FIRST_KEY
from tests.support.waiting import until

pytestmark = [pytest.mark.images, pytest.mark.timeout(3600)]

WORKERS = ("worker-cpu", "worker-gpu")


class Containers(Production):
    """`Production` in containers: the API, and a worker of one CPU from each worker image.

    Each container, its process and its log are named after the image's target.
    """

    def __init__(self, engine, images, *arguments):
        super().__init__(*arguments, first_key=FIRST_KEY)
        self.engine, self.images, self.containers = engine, images, {}
        self.variables = {
            name: value
            for name, value in self.environment.items()
            if name.startswith(("BOOSTYARD_", "AWS_", CLUSTER_ID_VARIABLE))
            and name != "BOOSTYARD_STATE_DIR"
        } | {"BOOSTYARD_DATA_ROOTS": f"s3://{self.s3_root}"}

    def start(self):
        assert self.launch("migrate", "api", ["migrate"]).wait() == 0, self.log("migrate")
        self.launch("api", "api")
        for name in WORKERS:
            self.spawn_worker(name)
        self.connect("api")
        for name in WORKERS:
            self.wait_for_log(name, "worker ready")

    def launch(self, name, target, arguments=(), entrypoint=None):
        container = self.engine.create(self.images[target], self.variables, arguments, entrypoint)
        self.containers[name] = container
        return self.spawn_command(name, container.command)

    def spawn_worker(self, name):
        self.launch(name, name, ["worker", "--name", name, "--cpus", "1"])

    def connect(self, name):
        self.wait_for_log(name, "listening on")
        self.url = f"http://{self.containers[name].address}:8000"
        self.client, self.http = Client(self.url, FIRST_KEY), self.http_as(FIRST_KEY)

    def execute(self, name, *command):
        """Run a command inside a running container, and return the `CompletedProcess`."""
        command = [*self.containers[name].exec_prefix, *command]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def health_check(self, name, target):
        """Run the HEALTHCHECK of the image `target` in a container, and return its exit status."""
        form, *command = self.engine.config(self.images[target])["Healthcheck"]["Test"]
        assert form == "CMD"
        return self.execute(name, *command).returncode


@pytest.fixture(scope="module")
def cluster(engine, images, tmp_path_factory):
    with (
        servers.Postgres(engine.host_address) as postgres,
        servers.Redis(engine.host_address) as redis,
        servers.S3(engine.host_address) as s3,
        Containers(engine, images, tmp_path_factory.mktemp("images"), postgres, redis, s3) as ready,
    ):
        yield ready


@pytest.fixture(scope="module")
def spec(cluster):
    """A two-rank job that runs long enough to be interrupted, and writes no regular checkpoint."""
    return spec_for(
        cluster.client.upload(mixed()).uri,
        rounds=600,
        params={"max_depth": 3, "eta": 0.05},
        data={"validation_fraction": 0.2},
        checkpoint={"every_rounds": 10_000},
    )


@pytest.fixture(scope="module")
def trained(cluster, spec):
    return cluster.train(spec)


def test_a_job_trains_across_two_containers(cluster, trained):
    (attempt,) = trained.attempts
    assert {rank.worker for rank in attempt.ranks} == set(WORKERS)
    assert trained.result.model.uri.startswith("s3://")
    unseen = mixed(seed=5)
    assert auc(unseen["label"] == "Yes", predict(booster_of(cluster, trained), unseen)) > 0.85


def test_sigterm_checkpoints_a_busy_worker_and_loses_no_round(cluster, spec, trained):
    job = wait_for_round(cluster, cluster.client.submit(spec | {"max_restarts": 0}), 5)
    cluster.containers["worker-cpu"].terminate()
    assert cluster.processes["worker-cpu"].wait() == 0, cluster.log("worker-cpu")
    rounds = rounds_trained_when_requeued(cluster, job)
    cluster.start_worker("worker-cpu")

    job = assert_matches_reference(cluster, job, trained, ["drained", "succeeded"])
    assert job.attempts[1].start_round == rounds >= 5


@pytest.mark.parametrize("name", ["api", *WORKERS])
def test_a_running_container_is_healthy(cluster, name):
    until(lambda: cluster.health_check(name, name) == 0, f"{name} is healthy")


@pytest.mark.parametrize("server", ["sleep infinity", "python -m http.server 8000"])
def test_the_api_is_unhealthy_if_healthz_is_silent_or_an_error(cluster, server):
    name = server.split()[0]
    cluster.launch(name, "api", ["-c", f"echo started; PYTHONUNBUFFERED=1 {server}"], "sh")
    cluster.wait_for_log(name, "Serving HTTP" if name == "python" else "started")
    assert cluster.health_check(name, "api") == 1


@pytest.mark.parametrize("target", WORKERS)
def test_a_worker_is_unhealthy_without_a_recent_heartbeat(cluster, target):
    name = f"idle-{target}"
    cluster.launch(name, target, ["-c", "echo started; sleep infinity"], "sh")
    cluster.wait_for_log(name, "started")
    assert cluster.health_check(name, target) == 1
    for age, status in [("90 seconds ago", 1), ("now", 0)]:
        output_of(*cluster.containers[name].exec_prefix, "touch", "-d", age, "heartbeat")
        assert cluster.health_check(name, target) == status


def test_orphans_are_reaped(cluster):
    program = "import subprocess; print(subprocess.Popen(['sleep', '0.2']).pid)"
    orphan = int(cluster.execute("worker-cpu", "python", "-c", program).stdout)
    is_gone = ["test", "!", "-e", f"/proc/{orphan}"]
    until(lambda: cluster.execute("worker-cpu", *is_gone).returncode == 0, "the orphan is reaped")


def test_the_dashboard_has_its_libraries(cluster):
    for page in PAGES:
        assert "<script" in cluster.http.get(page).raise_for_status().text
    for path in LIBRARIES:
        assert len(cluster.http.get(f"/static/{path}").raise_for_status().content) > 100_000


def test_an_mlflow_export_has_the_scorers_source(cluster, trained):
    response = cluster.http.get(f"/v1/jobs/{trained.id}/model", params={"format": "mlflow"})
    export = zipfile.ZipFile(io.BytesIO(response.raise_for_status().content))
    for path, source in scorer_source.FILES.items():
        assert export.read(f"code/{scorer_source.PACKAGE}/{path}") == source


@pytest.fixture(scope="module")
def sources(cluster, tmp_path_factory):
    """The URIs of one table of 200 rows, in each format that needs an extra, and as CSV."""
    folder, frame, s3 = tmp_path_factory.mktemp("sources"), numbers(200), cluster.s3
    table = pa.Table.from_pandas(frame.astype({"label": "int64"}))
    frame.to_excel(folder / "table.xlsx", index=False)
    frame.to_csv(folder / "table.csv", index=False)
    Delta(folder / "delta").write(table)
    for path in filter(Path.is_file, folder.rglob("*")):
        s3.write(f"{cluster.s3_root}/{path.relative_to(folder)}", path.read_bytes())
    access = {
        "s3.endpoint": s3.environment["AWS_ENDPOINT_URL"],
        "s3.access-key-id": servers.S3_KEY,
        "s3.secret-access-key": servers.S3_SECRET,
        "s3.region": "us-east-1",
    }
    Iceberg.of(folder, table, location=f"s3://{cluster.s3_root}/iceberg", **access)
    names = ("table.xlsx", "table.csv", "delta", "iceberg")
    return [f"s3://{cluster.s3_root}/{name}" for name in names]


@pytest.mark.parametrize("drained", WORKERS)
def test_each_worker_image_reads_delta_iceberg_excel_and_csv(cluster, sources, drained):
    cluster.client.drain(drained)
    try:
        for uri in sources:
            (rank,) = cluster.train(spec_for(uri, ranks=1, rounds=2)).attempts[0].ranks
            assert rank.rows == 200
            assert rank.worker != drained
    finally:
        cluster.client.undrain(drained)


@pytest.mark.parametrize("name", ["api", *WORKERS])
def test_a_container_needs_neither_root_nor_a_writable_root_file_system(cluster, trained, name):
    assert cluster.execute(name, "id", "-u").stdout == "10001\n"
    assert "Read-only file system" in cluster.execute(name, "sh", "-c", "touch ~/file").stderr
    assert not re.search("Read-only|Permission denied|Traceback", cluster.log(name))


def test_the_api_exits_cleanly_on_sigterm(cluster):
    cluster.launch("replica", "api")
    cluster.wait_for_log("replica", "listening on")
    cluster.containers["replica"].terminate()
    assert cluster.processes["replica"].wait() == 0, cluster.log("replica")
