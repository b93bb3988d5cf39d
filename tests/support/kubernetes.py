"""A real Kubernetes control plane on loopback, with no node. `kubelet.py` runs its pods."""

import base64
import json
import secrets
import socket
import ssl
import subprocess
from contextlib import ExitStack, contextmanager

import httpx

from tests.support import charts
from tests.support.certificates import self_signed
from tests.support.servers import LOOPBACK, Server, find_program, free_port
from tests.support.waiting import until

INSTALL = "micromamba install -p .tools -c conda-forge kubernetes-server kubernetes-client etcd"
CUSTOM_KINDS = {
    "keda.sh/v1alpha1": ("ScaledObject", "TriggerAuthentication"),
    "monitoring.coreos.com/v1": ("ServiceMonitor", "PrometheusRule"),
}
"""The kinds that KEDA and the Prometheus Operator would define. Here they accept any fields."""


class Etcd(Server):
    def set_up(self):
        self.url = f"http://{self.host}:{self.port}"
        self._peer_url = f"http://{self.host}:{free_port()}"

    def command(self):
        return [
            find_program("etcd", INSTALL),
            *(f"--{flag}-client-urls={self.url}" for flag in ("listen", "advertise")),
            *(f"--{flag}-peer-urls={self._peer_url}" for flag in ("listen", "initial-advertise")),
            f"--initial-cluster=default={self._peer_url}",
        ]

    def ping(self):
        socket.create_connection((self.host, self.port)).close()


class ApiServer(Server):
    """kube-apiserver with RBAC. `http` and the file `kubeconfig` are an administrator's."""

    def __init__(self, etcd):
        super().__init__()
        self._etcd = etcd
        self.url = f"https://{self.host}:{self.port}"

    def set_up(self):
        self.certificate, _ = self_signed(self.folder, f"IP:{LOOPBACK}")
        token = secrets.token_hex(16)
        (self.folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        self.kubeconfig = self.folder / "kubeconfig"
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=self.certificate),
            timeout=90,
            trust_env=False,
        )

    def command(self):
        return [
            find_program("kube-apiserver", INSTALL),
            f"--etcd-servers={self._etcd.url}",
            *(f"--{flag}-address={self.host}" for flag in ("bind", "advertise")),
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",  # It would refuse to advertise a loopback address.
            "--service-cluster-ip-range=198.19.0.0/24",
            *("--tls-cert-file=cert", "--tls-private-key-file=key"),
            *("--token-auth-file=tokens", "--authorization-mode=RBAC"),
            *("--service-account-key-file=cert", "--service-account-signing-key-file=key"),
            f"--service-account-issuer={self.url}",
        ]

    def ping(self):
        try:
            self.http.get("/readyz").raise_for_status()
        except httpx.HTTPError as error:
            raise ConnectionError from error


class ControllerManager(Server):
    """The controllers that turn Deployments and Jobs into pods, and delete them again."""

    def __init__(self, api_server):
        super().__init__()
        self._kubeconfig = api_server.kubeconfig

    def command(self):
        return [
            find_program("kube-controller-manager", INSTALL),
            f"--kubeconfig={self._kubeconfig}",
            "--controllers=deployment,replicaset,job,serviceaccount,garbagecollector",
            *("--leader-elect=false", "--secure-port=0"),
        ]

    def ping(self):
        """It has no port. A new `Namespace` waits for it to create the default service account."""


@contextmanager
def control_plane():
    """Yield an `ApiServer` that has its etcd, its controllers and the `CUSTOM_KINDS`."""
    with ExitStack() as stack:
        server = stack.enter_context(ApiServer(stack.enter_context(Etcd())))
        for api_version, kinds in CUSTOM_KINDS.items():
            for kind in kinds:
                path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
                server.http.post(path, json=_definition(api_version, kind)).raise_for_status()
        stack.enter_context(ControllerManager(server))
        yield server


def _definition(api_version, kind):
    group, version = api_version.split("/")
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


class Namespace:
    """A new namespace that enforces the `restricted` standard, and an administrator's tools."""

    def __init__(self, server):
        self.server, self.name = server, f"test-{secrets.token_hex(4)}"
        self._path = f"/api/v1/namespaces/{self.name}"
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        namespace = {"metadata": {"name": self.name, "labels": labels}}
        server.http.post("/api/v1/namespaces", json=namespace).raise_for_status()
        until(lambda: self.call("GET", "serviceaccounts/default").is_success, "controllers run")

    def call(self, method, path, body=None, **options):
        """Call the core API, at a `path` such as "pods/NAME", and return the response."""
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        url = f"{self._path}/{path}"
        return self.server.http.request(method, url, json=body, headers=headers, **options)

    def pods(self, selector=""):
        """Return the pods that match a label selector, by name."""
        listed = self.call("GET", "pods", params={"labelSelector": selector}).raise_for_status()
        return {pod["metadata"]["name"]: pod for pod in listed.json()["items"]}

    def add_secret(self, name, values):
        secret = {"metadata": {"name": name}, "stringData": values}
        self.call("POST", "secrets", secret).raise_for_status()

    def secret(self, name):
        values = self.call("GET", f"secrets/{name}").raise_for_status().json()["data"]
        return {key: base64.b64decode(value).decode() for key, value in values.items()}

    def write_service_account(self, name, folder):
        """Write the files that a kubelet mounts for a service account, with a new token."""
        issued = self.call("POST", f"serviceaccounts/{name}/token", {"spec": {}}).raise_for_status()
        (folder / "token").write_text(issued.json()["status"]["token"])
        (folder / "namespace").write_text(self.name)
        (folder / "ca.crt").write_text(self.server.certificate.read_text())

    def helm(self, *arguments, values=None):
        """Run Helm in this namespace, and return the `CompletedProcess`, even if it failed."""
        options = {"values": values, "kubeconfig": self.server.kubeconfig}
        return charts.helm(*arguments, "--namespace", self.name, **options)

    def kubectl(self, *arguments, stdin=None):
        """Run kubectl in this namespace, and return its output. It must succeed."""
        command = [
            find_program("kubectl", INSTALL),
            f"--kubeconfig={self.server.kubeconfig}",
            f"--cache-dir={self.server.folder / 'cache'}",
            f"--namespace={self.name}",
            *arguments,
        ]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, resource):
        """Return a resource such as "deployment/NAME"."""
        return json.loads(self.kubectl("get", resource, "--output=json"))
