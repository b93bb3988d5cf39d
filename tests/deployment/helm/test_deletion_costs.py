"""Marking busy pods, against a real control plane and with the chart's own Role and selector."""

import json
import socket

import httpx
import pytest
from structlog.testing import capture_logs

from boostyard.errors import BoostyardError
from boostyard_app.cluster import workers
from boostyard_app.kubernetes import pods
from boostyard_app.kubernetes.deletion_costs import ANNOTATION, BUSY, IDLE, DeletionCosts
from tests.support.certificates import self_signed
from tests.support.charts import CHART, REQUIRED, merged
from tests.support.simulation import SimulatedCluster
from tests.support.waiting import until

WORKERS = "app.kubernetes.io/component=worker"


@pytest.fixture
def cluster(tmp_path):
    return SimulatedCluster(f"sqlite:///{tmp_path}/db")


@pytest.fixture
def names(namespace):
    """Install the chart with ten workers, whose pods stay pending, and return their names."""
    values = merged(REQUIRED, {"pools": {"default": {"replicas": 10}}})
    done = namespace.helm("install", "boostyard", CHART, "--no-hooks", values=values)
    assert done.returncode == 0, done.stderr
    until(lambda: len(namespace.pods()) == 12, "the pods exist")
    return list(namespace.pods(WORKERS))


@pytest.fixture
def costs(namespace, names, cluster, tmp_path):
    spec = namespace.get("deployment/boostyard-api")["spec"]["template"]["spec"]
    env = {each["name"]: each.get("value") for each in spec["containers"][0]["env"]}
    namespace.write_service_account(spec["serviceAccountName"], tmp_path)
    server = httpx.URL(namespace.server.url)
    return DeletionCosts(cluster.db, env["BOOSTYARD_WORKER_POD_SELECTOR"], server, tmp_path)


def make_busy(cluster, name):
    """Register a worker and give it a rank. Return its `WorkerInfo`."""
    info, _ = cluster.add_worker(name, cpus=1)
    cluster.start(cluster.add_job())
    return info


def marks(namespace):
    return {
        name: pod["metadata"]["annotations"][ANNOTATION]
        for name, pod in namespace.pods().items()
        if ANNOTATION in pod["metadata"].get("annotations", {})
    }


@pytest.mark.slow
def test_scaling_down_keeps_the_busy_pods(namespace, names, cluster, costs):
    busy = names[::2]  # Without the costs, these five would remain in 1 run of 252.
    for name in busy:
        make_busy(cluster, name)
    costs.step()
    namespace.kubectl("scale", "deployment/boostyard-worker-default", "--replicas=5")
    until(lambda: len(namespace.pods(WORKERS)) == 5, "five pods are left")
    assert list(namespace.pods(WORKERS)) == busy


@pytest.mark.slow
def test_only_a_workers_pod_is_patched_and_only_on_a_change(
    namespace, names, cluster, costs, monkeypatch
):
    patched, annotate = [], pods.Pods.annotate
    monkeypatch.setattr(
        pods.Pods,
        "annotate",
        lambda self, name, cost: (patched.append(name), annotate(self, name, cost)),
    )
    make_busy(cluster, "outside-kubernetes")
    make_busy(cluster, next(iter(namespace.pods().keys() - names)))
    worker = make_busy(cluster, names[0])
    for _ in range(3):
        costs.step()
        assert (marks(namespace), patched) == ({names[0]: BUSY}, [names[0]])

    workers.deregister(cluster.db, worker)
    costs.step()
    assert marks(namespace) == {names[0]: IDLE}


@pytest.mark.slow
def test_a_refusal_is_logged_once_and_a_new_token_is_read(
    namespace, names, cluster, costs, tmp_path
):
    make_busy(cluster, names[0])
    namespace.write_service_account("boostyard-worker", tmp_path)
    with capture_logs() as logs:
        costs.step()
        costs.step()
    (warning,) = logs
    assert 'cannot list resource "pods"' in json.loads(warning["cause"])["message"]
    assert marks(namespace) == {}

    namespace.write_service_account("boostyard-api", tmp_path)
    costs.step()
    assert marks(namespace) == {names[0]: BUSY}


@pytest.mark.slow
def test_no_pods_and_a_deleted_pod_are_not_errors(namespace, costs, tmp_path):
    with pods.connect(httpx.URL(namespace.server.url), tmp_path) as own:
        assert own.annotations("no=such") == {}
        own.annotate("gone", {ANNOTATION: BUSY})


def test_a_silent_server_ends_a_step(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(pods, "TIMEOUT_SECONDS", 0.1)
    self_signed(tmp_path, "IP:127.0.0.1")[0].rename(tmp_path / "ca.crt")
    for name in ("token", "namespace"):
        (tmp_path / name).write_text(name)
    with socket.create_server(("127.0.0.1", 0)) as silent, capture_logs() as logs:
        server = httpx.URL(scheme="https", host="127.0.0.1", port=silent.getsockname()[1])
        DeletionCosts(cluster.db, WORKERS, server, tmp_path).step()
    assert "Timeout" in logs[0]["cause"]


def test_the_servers_address_comes_from_the_kubelets_variables():
    variables = {"KUBERNETES_SERVICE_HOST": "fd00::1", "KUBERNETES_SERVICE_PORT": "6443"}
    assert pods.api_server(variables) == "https://[fd00::1]:6443"
    with pytest.raises(BoostyardError, match="only in a Kubernetes pod"):
        pods.api_server({})
