"""What the chart renders, and the values that it refuses. These tests need only Helm."""

import json
import math
import re

import pytest
from ruamel.yaml import YAML

from boostyard_app.common.settings import PREFIX, Settings
from tests.support.charts import CHART, EVERYTHING, REQUIRED, helm, merged, render

API, MIGRATION = "boostyard-api", "boostyard-migrate"
CPU, GPU = "boostyard-worker-default", "boostyard-worker-gpu"


@pytest.fixture(scope="module")
def resources():
    return render(EVERYTHING)


def templates(resources):
    """Return the template of every pod, by the name of its Deployment or Job."""
    return {
        name: resource["spec"]["template"]
        for (kind, name), resource in resources.items()
        if kind in ("Deployment", "Job")
    }


def container(resources, name):
    return templates(resources)[name]["spec"]["containers"][0]


def variables(resources, name):
    env = container(resources, name)["env"]
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in env}


def selected(resources, labels):
    return {
        name
        for name, pod in templates(resources).items()
        if labels.items() <= pod["metadata"]["labels"].items()
    }


def test_the_chart_passes_lint():
    linted = helm("lint", "--strict", CHART, values=EVERYTHING)
    assert linted.returncode == 0, linted.stdout


def test_the_values_in_the_docs_render():
    page = (CHART.parents[2] / "docs" / "deployment.md").read_text()
    values = {}
    for block in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL):
        values = merged(values, YAML(typ="safe").load(block))
        kinds = {kind for kind, _ in render(values)}
    assert {"ScaledObject", "PrometheusRule"} <= kinds


def test_optional_resources_are_off_by_default():
    kinds = {kind for kind, _ in render(REQUIRED | {"preferIdleWorkers": False})}
    workloads = {"Deployment", "Job", "Service", "ServiceAccount"}
    assert kinds == workloads | {"NetworkPolicy", "PodDisruptionBudget"}


def test_every_missing_value_is_named_at_once():
    refused = helm("template", CHART, values={})
    for name in (
        "image.repository",
        "image.tag",
        "database.secret",
        "broker.secret",
        "storage.url",
    ):
        assert f"Set {name} to" in refused.stderr
    assert "Add a pool" in refused.stderr


def pool(**fields):
    return {"pools": {"default": fields}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ingres": {}}, "'ingres' not allowed"),
        ({"image": {"tag": 1.10}}, "/image/tag"),
        ({"database": {"url": "postgresql://a:b@c/d"}}, "'url' not allowed"),
        ({"storage": {"url": "/data"}}, "/storage/url"),
        ({"storage": {"url": "s3://key:secret@bucket"}}, "/storage/url"),
        ({"pools": {"Big_GPU": {"cpus": 1, "memory": "1Gi"}}}, "Big_GPU"),
        ({"pools": {"other": {"cpus": 1}}}, "'memory'"),
        (pool(cpus=0.5), "/pools/default/cpus"),
        (pool(memory="30GiB"), "/pools/default/memory"),
        (pool(maxWorkers=3), "'maxWorkers' not allowed"),
        (pool(gpus=1), "pools.default needs both gpus and gpuMemory"),
        (pool(replicas=0, maxReplicas=2), "has replicas and maxReplicas"),
        (pool(minReplicas=1), "needs a maxReplicas"),
        (pool(maxReplicas=2), "set viewerKey.secret"),
        (pool(env={"BOOSTYARD_YIELD_TIMEOUT_SECONDS": 500}), "use timeouts"),
        ({"env": {"BOOSTYARD_DATABASE_URL": "postgresql://a:b@c/d"}}, "use database"),
        ({"api": {"env": {"AWS_SECRET_ACCESS_KEY": "plain"}}}, "as {secretKeyRef"),
        ({"ingress": {"enabled": True}}, "Set ingress.host"),
        ({"serviceMonitor": {"enabled": True}}, "Set viewerKey.secret"),
        ({"alerts": {"enabled": True}}, "Turn serviceMonitor.enabled on"),
        ({"serviceAccounts": {"worker": {"existing": API}}}, "different accounts"),
    ],
)
def test_bad_values_are_refused(changes, message):
    refused = helm("template", "boostyard", CHART, values=merged(REQUIRED, changes))
    assert refused.returncode == 1
    assert message in refused.stderr


def test_secrets_are_only_referred_to(resources):
    assert not {kind for kind, _ in resources} & {"ConfigMap", "Secret"}
    for name in templates(resources):
        env = variables(resources, name)
        secret = {variable for variable, value in env.items() if "secretKeyRef" in value}
        needed = {"DATABASE_URL"} if name == MIGRATION else {"DATABASE_URL", "BROKER_URL"}
        assert secret == {
            PREFIX + each for each in needed | ({"FIRST_KEY"} if name == API else set())
        }
        assert not secret & set(re.findall(r"\$\((\w+)\)", str(container(resources, name)["args"])))


def test_every_variable_is_a_setting_and_the_api_knows_each_pools_size(resources, monkeypatch):
    named = {each for name in templates(resources) for each in variables(resources, name)}
    settings = {PREFIX + name.upper() for name in Settings.model_fields}
    assert {name for name in named if name.startswith(PREFIX)} <= settings

    rendered = variables(resources, API)["BOOSTYARD_POOLS"]
    assert json.loads(rendered) == {
        "default": {"cpus": 2, "memory": 2 << 30, "min_workers": 1, "max_workers": 1},
        "gpu": {"cpus": 8, "memory": 60 << 30, "min_workers": 0, "max_workers": 40}
        | {"gpus": 2, "gpu_memory": 24 * 10**9},
    }
    monkeypatch.setenv("BOOSTYARD_POOLS", rendered)
    assert Settings().pools["gpu"].max_workers == 40


def test_the_default_timeouts_are_the_services(resources):
    for name in ("yield_timeout_seconds", "outage_timeout_seconds"):
        value = variables(resources, CPU)[PREFIX + name.upper()]
        assert float(value) == Settings.model_fields[name].default


def test_only_workers_may_reach_workers(resources):
    policy = resources["NetworkPolicy", "boostyard-worker"]["spec"]
    assert policy["policyTypes"] == ["Ingress"]
    assert policy["ingress"] == [{"from": [{"podSelector": policy["podSelector"]}]}]
    labels = policy["podSelector"]["matchLabels"]
    assert selected(resources, labels) == {CPU, GPU}
    assert selected(render(EVERYTHING, release="other"), labels) == set()


def test_each_selector_matches_only_its_own_pods():
    resources = render(EVERYTHING | {"podLabels": {"app.kubernetes.io/component": "api", "a": "b"}})
    assert selected(resources, {"a": "b"}) == templates(resources).keys()
    assert selected(resources, resources["Service", API]["spec"]["selector"]) == {API}
    for (kind, name), resource in resources.items():
        if kind in ("Deployment", "PodDisruptionBudget"):
            assert selected(resources, resource["spec"]["selector"]["matchLabels"]) == {name}
    scraped = resources["ServiceMonitor", API]["spec"]["selector"]["matchLabels"]
    assert scraped.items() <= resources["Service", API]["metadata"]["labels"].items()


def test_every_pod_is_confined_and_only_the_api_has_a_token(resources):
    for name, pod in templates(resources).items():
        assert container(resources, name)["securityContext"]["readOnlyRootFilesystem"]
        assert "command" not in container(resources, name)  # It would replace the init process.
        assert pod["spec"]["enableServiceLinks"] is False
        assert pod["spec"]["automountServiceAccountToken"] is (name == API)
    assert "serviceAccountName" not in templates(resources)[MIGRATION]["spec"]
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "patch"]}
    assert resources["Role", API]["rules"] == [rule]


def test_a_gpu_pool_has_its_image_its_nodes_and_room_for_shared_memory(resources):
    pod, worker = templates(resources)[GPU]["spec"], container(resources, GPU)
    assert worker["image"] == "registry.test/boostyard/worker-gpu:1"
    assert worker["resources"]["limits"] == {"cpu": 8, "memory": str(61 << 30), "nvidia.com/gpu": 2}
    assert "--gpus=none" not in worker["args"]
    assert {"medium": "Memory", "sizeLimit": "1Gi"} in [v.get("emptyDir") for v in pod["volumes"]]
    for field in ("nodeSelector", "tolerations"):
        assert pod[field] == EVERYTHING["pools"]["gpu"][field]
        assert field not in templates(resources)[CPU]["spec"]


def test_workers_outlast_the_timeouts_and_no_probe_connects_to_them():
    resources = render(REQUIRED | {"timeouts": {"yieldSeconds": 600, "outageSeconds": 959}})
    assert templates(resources)[CPU]["spec"]["terminationGracePeriodSeconds"] > 600
    worker = container(resources, CPU)
    assert all("exec" in worker[f"{kind}Probe"] for kind in ("startup", "readiness", "liveness"))
    minutes = re.search(r"-mmin -(\d+)", worker["livenessProbe"]["exec"]["command"][-1])[1]
    assert int(minutes) * 60 > 959 + 60


@pytest.mark.parametrize(
    ("changes", "replaced"),
    [
        ({"env": {"BOOSTYARD_LOG_LEVEL": "debug"}}, {API, MIGRATION, CPU, GPU}),
        (pool(env={"BOOSTYARD_PREPARE_SLOTS": 1}), {CPU}),
        (pool(replicas=0), {API}),
        ({"image": {"tag": "2"}, "api": {"image": {"tag": "1"}}}, {MIGRATION, CPU, GPU}),
    ],
)
def test_a_change_replaces_only_the_pods_that_it_concerns(resources, changes, replaced):
    before, after = templates(resources), templates(render(merged(EVERYTHING, changes)))
    assert {name for name in before if before[name] != after[name]} == replaced


def test_extra_variables_and_volumes_reach_the_pods_as_they_were_written():
    def volume(name):
        mount = {"name": name, "mountPath": f"/{name}"}
        return {"volumes": [{"name": name, "emptyDir": {}}], "volumeMounts": [mount]}

    env = {"BIG": 90_000_000_000, "OFF": False, "TEXT": "$(A): 'b'", "BOTH": "shared"}
    own = pool(env={"BOTH": "", "BOOSTYARD_CACHE_SIZE": "1GiB"}, **volume("own"))
    resources = render(merged(REQUIRED, {"env": env} | volume("shared") | own))
    expected = {"BIG": "90000000000", "OFF": "false", "TEXT": "$$(A): 'b'", "BOTH": ""}
    assert (expected | {"BOOSTYARD_CACHE_SIZE": "1GiB"}).items() <= variables(
        resources, CPU
    ).items()
    for name, pod in templates(resources).items():
        mounts = {each["name"] for each in container(resources, name)["volumeMounts"]}
        assert mounts == {each["name"] for each in pod["spec"]["volumes"]}
        assert ("shared" in mounts, "own" in mounts) == (True, name == CPU)


def test_only_an_autoscaled_pool_leaves_its_size_to_keda(resources):
    assert resources["Deployment", CPU]["spec"]["replicas"] == 1
    assert "replicas" not in resources["Deployment", GPU]["spec"]
    (scaled,) = [each["spec"] for (kind, _), each in resources.items() if kind == "ScaledObject"]
    assert scaled["scaleTargetRef"]["name"] == GPU
    assert (scaled["minReplicaCount"], scaled["maxReplicaCount"]) == (0, 40)


def test_the_autoscalers_tolerance_never_leaves_a_pool_short(resources):
    formula = resources["ScaledObject", GPU]["spec"]["advanced"]["scalingModifiers"]["formula"]
    above, factor = re.fullmatch(r"desired > (\d+) \? desired \* (\S+) : desired", formula).groups()
    for desired in range(1, 200):
        value = desired * float(factor) if desired > int(above) else desired
        for current in range(1, desired):
            # This is the HorizontalPodAutoscaler's rule for a target of 1 for each pod.
            after = current if 0.9 <= value / current <= 1.1 else math.ceil(value)
            assert after >= desired


def test_long_names_stay_short_enough_for_keda_and_distinct():
    pools = {f"{'p' * 62}{last}": {"cpus": 1, "memory": "1Gi", "maxReplicas": 2} for last in "12"}
    names = [name for _, name in render(EVERYTHING | {"pools": pools}, release="r" * 53)]
    assert max(len(f"keda-hpa-{name}") for name in names) <= 63
