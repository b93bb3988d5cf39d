"""Installing, upgrading and uninstalling the chart on a real control plane, whose pods run."""

import secrets
import zipfile
from urllib.parse import urlsplit

import httpx
import pytest

from boostyard import Client
from boostyard_app.kubernetes.deletion_costs import ANNOTATION, BUSY
from tests.support.charts import CHART, EVERYTHING, merged
from tests.support.jobs import ENDLESS, outcomes, wait_for_round
from tests.support.kubelet import Kubelet
from tests.support.servers import free_port
from tests.support.tables import mixed, spec_for
from tests.support.teams import FIRST_KEY
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

API, MIGRATION = (f"app.kubernetes.io/component={name}" for name in ("api", "migration"))
WORKERS, GPU_WORKERS = (f"boostyard/pool={name}" for name in ("default", "gpu"))


class Release:
    """The chart's release in a namespace, on real Postgres, Redis and S3."""

    def __init__(self, namespace, kubelet, postgres, redis, s3):
        self.namespace, self.kubelet = namespace, kubelet
        urls = {"database-url": postgres.new_database(), "broker-url": redis.url}
        namespace.add_secret("servers", urls)
        namespace.add_secret("storage", s3.environment)
        namespace.add_secret("keys", {"first-key": FIRST_KEY})
        own_address = {"POD_IP": {"fieldRef": {"fieldPath": "status.podIP"}}}
        changes = {
            "storage": {"url": s3.uri(f"{s3.bucket}/{namespace.name}")},
            "viewerKey": {"secret": "viewer"},
            # These pods share the machine's network, so each replica listens on its own address.
            "api": {"replicas": 1, "host": "$(POD_IP)", "port": free_port(), "env": own_address},
            "pools": {"default": {"cpus": 1, "memory": "2Gi", "maxReplicas": 4}},
        }
        self.values = merged(EVERYTHING, changes)

    def helm(self, command, **changes):
        values = merged(self.values, changes)
        return self.namespace.helm(command, "boostyard", CHART, "--timeout=10m", values=values)

    def connect(self):
        """Point `url` and `client` at the pod behind the API's Service."""
        service = self.namespace.get("service/boostyard-api")["spec"]
        selector = ",".join(map("=".join, service["selector"].items()))
        (pod,) = self.kubelet.ready_pods(selector, 1).values()
        ports = {each["name"]: each for each in pod["spec"]["containers"][0]["ports"]}
        port = ports[service["ports"][0]["targetPort"]]["containerPort"]
        self.url = f"http://{pod['status']['podIP']}:{port}"
        self.client = Client(self.url, FIRST_KEY)

    def scale(self, replicas):
        """Resize the pool `default` as an autoscaler would, and return its pods."""
        self.namespace.kubectl(
            "scale", "deployment/boostyard-worker-default", f"--replicas={replicas}"
        )
        return self.kubelet.ready_pods(WORKERS, replicas)

    def get(self, path, key_source):
        """GET `path`, with the key in the Secret that `key_source` names."""
        key = self.namespace.secret(key_source["name"])[key_source["key"]]
        headers = {"Authorization": f"Bearer {key}"}
        return httpx.get(self.url + path, headers=headers, timeout=90).raise_for_status()

    def read_as_keda(self, pool):
        (trigger,) = self.namespace.get(f"scaledobject/boostyard-worker-{pool}")["spec"]["triggers"]
        name = trigger["authenticationRef"]["name"]
        (token,) = self.namespace.get(f"triggerauthentication/{name}")["spec"]["secretTargetRef"]
        url = urlsplit(trigger["metadata"]["url"])
        service, namespace, _ = url.hostname.split(".")
        assert namespace == self.namespace.name
        assert url.port == self.namespace.get(f"service/{service}")["spec"]["ports"][0]["port"]
        return self.get(url.path, token).json()[trigger["metadata"]["valueLocation"]]

    def read_as_prometheus(self):
        (endpoint,) = self.namespace.get("servicemonitor/boostyard-api")["spec"]["endpoints"]
        return self.get(endpoint["path"], endpoint["authorization"]["credentials"]).text


@pytest.fixture
def release(namespace, postgres, redis, s3, tmp_path):
    with Kubelet(tmp_path, namespace) as kubelet:
        yield Release(namespace, kubelet, postgres, redis, s3)


def test_a_release_runs_jobs_from_its_install_to_its_uninstall(release, tmp_path):
    namespace, kubelet = release.namespace, release.kubelet
    installed = release.helm("install")
    assert installed.returncode == 0, installed.stderr
    assert "PodSecurity" not in installed.stderr
    assert "gpu: 0 to 40 workers, scaled by KEDA" in installed.stdout
    assert until(lambda: namespace.pods(GPU_WORKERS), "a GPU worker's pod is admitted")
    workers = release.scale(2)
    release.connect()
    client = release.client

    # Each worker is what its pod says.
    assert {
        worker.name: (worker.host, worker.cpus, worker.memory_bytes, worker.pool)
        for worker in client.workers()
    } == {name: (pod["status"]["podIP"], 1, 2 << 30, "default") for name, pod in workers.items()}

    # CSV needs DuckDB and scratch space, and an export needs the API's temporary folder.
    mixed().to_csv(tmp_path / "rows.csv", index=False)
    data = client.upload(tmp_path / "rows.csv").uri
    job = client.wait(client.submit(spec_for(data, ranks=2)).id, timeout=200)
    assert {rank.worker for rank in job.attempts[-1].ranks} == workers.keys()
    assert zipfile.is_zipfile(client.download_model(job.id, tmp_path / "m.zip", format="mlflow"))

    # KEDA and Prometheus need only a viewer's key.
    request = {"project": "default", "role": "viewer"}
    headers = {"Authorization": f"Bearer {FIRST_KEY}"}
    viewer = httpx.post(f"{release.url}/v1/keys", json=request, headers=headers).raise_for_status()
    namespace.add_secret("viewer", {"viewer-key": viewer.json()["secret"]})
    assert release.read_as_keda("gpu") == 0
    until(lambda: release.read_as_keda("default") == 0, "the idle pool needs no worker")
    job = client.submit(spec_for(data, ranks=1, rounds=ENDLESS, params={"max_depth": 1}))
    busy = wait_for_round(release, job).attempts[-1].ranks[0].worker
    assert release.read_as_keda("default") == 1
    assert 'boostyard_pool_desired_workers{pool="default"} 1.0' in release.read_as_prometheus()

    # Scaling down removes the idle worker.
    def marked_pods():
        pods = namespace.pods(WORKERS).items()
        return [n for n, p in pods if p["metadata"].get("annotations", {}).get(ANNOTATION) == BUSY]

    until(lambda: marked_pods() == [busy], "only the busy pod is marked")
    assert list(release.scale(1)) == [busy]
    assert outcomes(client.job(job.id)) == [None]

    # A changed setting replaces every pod, and the job moves with its checkpoint.
    (old_api,) = namespace.pods(API)
    upgraded = release.helm("upgrade", env={"BOOSTYARD_KEEP_CACHE_DAYS": 3})
    assert upgraded.returncode == 0, upgraded.stderr
    until(lambda: not {busy, old_api} & namespace.pods().keys(), "the old pods are gone", 180)
    release.connect()
    job = wait_for_round(release, job, attempt=2)
    assert outcomes(job) == ["drained", None]
    assert job.attempts[1].start_round > 0

    uninstalled = namespace.helm("uninstall", "boostyard")
    assert uninstalled.returncode == 0, uninstalled.stderr
    until(lambda: not namespace.pods(), "every pod is gone")
    kinds = "all,ingress,netpol,pdb,sa,role,rolebinding,scaledobject,triggerauthentication"
    assert namespace.kubectl("get", kinds, "--output=name") == "serviceaccount/default\n"
    for name, process in kubelet.processes.items():
        assert process.returncode == 0, kubelet.log(name)
        assert "is not a setting" not in kubelet.log(name)


def test_a_failed_migration_installs_nothing_and_keeps_its_pods(release, postgres):
    namespace = release.namespace
    missing = postgres.new_database() + secrets.token_hex(2)
    namespace.add_secret("wrong", {"database-url": missing})
    assert release.helm("install", database={"secret": "wrong"}).returncode == 1

    assert namespace.kubectl("get", "deployments", "--output=name") == ""
    failed = namespace.pods(MIGRATION)
    assert {pod["status"]["phase"] for pod in failed.values()} == {"Failed"}
    assert all("does not exist" in release.kubelet.log(name) for name in failed)

    del release.values["pools"]["default"]  # Only the migration has to run.
    retried = release.helm("upgrade", api={"replicas": 0})
    assert retried.returncode == 0, retried.stderr
    until(lambda: not namespace.pods(MIGRATION), "the migration's pods are gone")


def test_an_upgrade_keeps_the_size_that_an_autoscaler_chose(namespace):
    deployment = "deployment/boostyard-worker-gpu"
    for command, tag in (("install", "1"), ("upgrade", "2")):
        values = merged(EVERYTHING, {"image": {"tag": tag}})
        done = namespace.helm(command, "boostyard", CHART, "--no-hooks", values=values)
        assert done.returncode == 0, done.stderr
        if command == "install":
            namespace.kubectl("scale", deployment, "--replicas=3")
    spec = namespace.get(deployment)["spec"]
    assert spec["replicas"] == 3
    assert spec["template"]["spec"]["containers"][0]["image"].endswith("/worker-gpu:2")


def test_the_longest_names_are_admitted_and_a_less_restricted_pod_is_not(namespace):
    pools = {f"{'p' * 62}{last}": {"cpus": 1, "memory": "1Gi", "maxReplicas": 2} for last in "12"}
    values = EVERYTHING | {"pools": pools | {"123": {"cpus": 1, "memory": "1G"}}}
    done = namespace.helm("install", f"1.{'r' * 51}", CHART, "--no-hooks", values=values)
    assert done.returncode == 0, done.stderr
    until(lambda: len(namespace.pods()) == 5, "two replicas and three workers are admitted")

    spec = next(iter(namespace.pods(API).values()))["spec"]
    copy = {"metadata": {"generateName": "copy-"}, "spec": spec}
    assert namespace.call("POST", "pods", copy).status_code == 201
    spec["securityContext"]["runAsUser"] = 0
    refused = namespace.call("POST", "pods", copy)
    assert refused.status_code == 403
    assert 'violates PodSecurity "restricted' in refused.json()["message"]
