"""Rendering the Helm chart, and values for it. Nothing here needs or reaches a cluster."""

import json
import os
import subprocess
from pathlib import Path

from ruamel.yaml import YAML

from tests.support.servers import find_program

CHART = Path(__file__).parents[2] / "deploy" / "helm" / "boostyard"
REQUIRED = {
    "image": {"repository": "registry.test/boostyard", "tag": "1"},
    "database": {"secret": "servers"},
    "broker": {"secret": "servers"},
    "storage": {"url": "s3://bucket/boostyard"},
    "pools": {"default": {"cpus": 2, "memory": "2Gi"}},
}
"""The fewest values with which the chart renders."""


def merged(values, changes):
    """Return `values` with `changes` applied at every depth, as Helm merges two files."""
    if not isinstance(values, dict) or not isinstance(changes, dict):
        return changes
    return values | {name: merged(values.get(name), change) for name, change in changes.items()}


EVERYTHING = merged(
    REQUIRED,
    {
        "image": {"pullSecrets": ["registry"]},
        "storage": {"secret": "storage"},
        "dataRoots": ["s3://lake/a", "s3://lake/b"],
        "firstKey": {"secret": "keys"},
        "viewerKey": {"secret": "keys"},
        "serviceAccounts": {"worker": {"annotations": {"eks.amazonaws.com/role-arn": "arn"}}},
        "ingress": {"enabled": True, "host": "a.test", "className": "edge", "tlsSecret": "tls"},
        "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
        "alerts": {"enabled": True},
        "pools": {
            "gpu": {
                "cpus": 8,
                "memory": "60Gi",
                "gpus": 2,
                "gpuMemory": "24G",
                "maxReplicas": 40,
                "scratchStorageClass": "fast",
                "nodeSelector": {"accelerator": "l4"},
                "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
            }
        },
    },
)
"""Values that turn on every optional resource."""


def helm_command(*arguments, kubeconfig=os.devnull):
    """Return a command that can reach only the cluster in `kubeconfig`, and by default none."""
    helm = find_program("helm", "micromamba install -p .tools -c conda-forge kubernetes-helm")
    return [helm, "--kubeconfig", str(kubeconfig), *map(str, arguments)]


def helm(*arguments, values=None, **options):
    """Run Helm and return the `CompletedProcess`, even if it failed."""
    files = [] if values is None else ["--values", "-"]
    return subprocess.run(
        helm_command(*arguments, *files, **options),
        input=json.dumps(values),
        env={name: value for name, value in os.environ.items() if not name.startswith("HELM_")},
        capture_output=True,
        text=True,
        check=False,
    )


def render(values, release="boostyard"):
    """Return the chart's resources for the namespace `ml`, by their kind and name."""
    rendered = helm("template", release, CHART, "--namespace", "ml", values=values)
    assert rendered.returncode == 0, rendered.stderr
    resources = list(filter(None, YAML(typ="safe").load_all(rendered.stdout)))
    by_name = {(each["kind"], each["metadata"]["name"]): each for each in resources}
    assert len(by_name) == len(resources), "Two resources have the same name"
    return by_name
