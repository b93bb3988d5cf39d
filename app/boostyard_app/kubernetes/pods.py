"""The two calls that Boostyard makes to the Kubernetes API, as its own pod's service account."""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import httpx

from boostyard.errors import BoostyardError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
TIMEOUT_SECONDS = 5
ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


def api_server(environment: Mapping[str, str]) -> httpx.URL:
    """Return the address of the Kubernetes API, which the kubelet gives to every container."""
    host, port = (environment.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not host or not port:
        raise BoostyardError(
            "invalid_setting",
            "BOOSTYARD_WORKER_POD_SELECTOR works only in a Kubernetes pod, and "
            "KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set here. Unset it.",
        )
    return httpx.URL(scheme="https", host=host, port=int(port))


class Pods:
    """The pods of one namespace. A call raises `httpx.HTTPError` if it fails or is refused."""

    def __init__(self, http: httpx.Client, namespace: str) -> None:
        self._http = http
        self._path = f"/api/v1/namespaces/{namespace}/pods"

    def annotations(self, selector: str) -> dict[str, dict[str, str]]:
        """Return the annotations of each pod that the label selector matches, by the pod's name."""
        # The version "0" lets the server answer from its cache, without reading etcd.
        query = {"labelSelector": selector, "resourceVersion": "0"}
        response = self._http.get(self._path, params=query, headers={"Accept": ONLY_METADATA})
        pods = [pod["metadata"] for pod in response.raise_for_status().json()["items"] or []]
        return {pod["name"]: pod.get("annotations", {}) for pod in pods}

    def annotate(self, name: str, annotations: Mapping[str, str]) -> None:
        """Set these annotations on a pod, unless it has been deleted, and keep its others."""
        response = self._http.patch(
            f"{self._path}/{name}",
            json={"metadata": {"annotations": annotations}},
            headers={"Content-Type": "application/merge-patch+json"},
        )
        if response.status_code != httpx.codes.NOT_FOUND:
            response.raise_for_status()


@contextmanager
def connect(server: httpx.URL, service_account: Path) -> Iterator[Pods]:
    """Yield the pods of the service account's namespace.

    Do not keep the result for long, because the kubelet replaces the token before it expires.
    """
    token, namespace = (
        (service_account / name).read_text().strip() for name in ("token", "namespace")
    )
    with httpx.Client(
        base_url=server,
        headers={"Authorization": f"Bearer {token}"},
        verify=ssl.create_default_context(cafile=service_account / "ca.crt"),
        timeout=TIMEOUT_SECONDS,
        trust_env=False,  # HTTPS_PROXY is meant for storage, and cannot reach into the cluster.
    ) as http:
        yield Pods(http, namespace)
