"""Fuzzing the API with seeded schemathesis runs, and with values that databases cannot store."""

import json
import subprocess
import sys

import pytest

from tests.support.clusters import Embedded
from tests.support.tables import numbers, predict_spec, spec_for, tune_spec
from tests.support.teams import FIRST_KEY

pytestmark = pytest.mark.slow

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]
AWKWARD = ["a\0b", "\ud800", "", float("nan"), float("inf"), 2**63, -(10**30), 10**400, None, []]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def target(request, tmp_path_factory):
    # No host is allowed, so no URL that the fuzzing makes up is ever called.
    settings = {"first_key": FIRST_KEY}
    if request.param == "postgres":
        settings["database_url"] = request.getfixturevalue("postgres").new_database()
    with Embedded(tmp_path_factory.mktemp("fuzzed"), **settings) as cluster:
        cluster.uri = cluster.client.upload(numbers(200)).uri
        cluster.job = cluster.train(spec_for(cluster.uri, ranks=1))
        cluster.client.register_model("m", cluster.job.id)
        cluster.client.set_alias("m", "a", 1)
        cluster.client.drain("local-1")  # Jobs that the fuzzing submits do not need to run.
        yield cluster


def variations(value):
    """Yield copies of a JSON value with one part replaced by, or one key added from, `AWKWARD`."""
    yield from AWKWARD
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from (value | {key: each} for each in variations(inner))
        yield from (value | {each: "x"} for each in AWKWARD[:3])
    elif isinstance(value, list) and value:
        yield from ([each, *value[1:]] for each in variations(value[0]))


def test_no_awkward_value_is_a_server_error(target):
    common = {"name": "n", "labels": {"k": "v"}, "metadata": {"k": 1}, "priority": 0}
    data = {"evals": {"valid": target.uri}, "csv": {"null_values": ["-"]}, "seed": 1}
    train = spec_for(target.uri, data=data, params={"eta": 0.1, "max_depth": 2})
    tune = tune_spec({"data": {"train": target.uri, "label": "label"}}, folds=2, seed=1)
    quotas = {"quotas": {"cpus": 1, "max_priority": 1}, "data_roots": ["/data"]}
    gate = {"evaluation": target.job.id, "metric": "auc", "max_loss": 0.1}
    requests = [
        ("POST", "/v1/jobs", train | common | {"plugins": {"config": 1}, "timeout_seconds": 1}),
        ("POST", "/v1/jobs", predict_spec(target.job.id, target.uri)),
        ("POST", "/v1/jobs", tune),
        ("POST", "/v1/keys", {"role": "viewer", "project": "p", "name": "n"}),
        ("PUT", "/v1/projects/p", quotas),
        ("POST", "/v1/models/m/versions", {"job": target.job.id}),
        ("PUT", "/v1/models/m/aliases/a", {"version": 1, "expect": 1, "gate": gate}),
        ("POST", "/v1/webhooks", {"url": "http://127.0.0.1:1/", "events": ["job.failed"]}),
    ]
    headers = {"Content-Type": "application/json"}
    for method, path, body in requests:
        for each in variations(body):
            answer = target.http.request(method, path, content=json.dumps(each), headers=headers)
            is_refused_move = "/aliases/" in path and answer.status_code == 409
            assert is_refused_move or answer.status_code in (200, 201, 202, 422), each
    for path in ("/v1/jobs?limit=1000", "/v1/keys", "/v1/projects"):
        assert target.http.get(path).status_code == 200


def test_schemathesis_finds_no_server_error_or_breach_of_the_schema(target, tmp_path):
    config = f"""
    [parameters]
    "query.wait" = 0
    "path.key_id" = "key_0"
    [[operations]]
    include-method = "GET"
    parameters = {{ job_id = "{target.job.id}", wait = 0 }}
    [[operations]]
    include-path = "/v1/projects/{{name}}"
    include-method = "PUT"
    parameters = {{ name = "p" }}
    [[operations]]
    include-path-regex = "^/v1/models/"
    parameters = {{ name = "m" }}
    """
    (tmp_path / "schemathesis.toml").write_text(config)
    options = ["--seed", "1", "--max-examples", "15", "--phases", "examples,fuzzing"]
    options += ["--checks", ",".join(CHECKS), "--header", f"Authorization: Bearer {FIRST_KEY}"]
    options += ["--suppress-health-check", "all", "--generation-database", "none"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{target.url}/openapi.json"]
    run = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr
    assert [line for line in target.log("serve").splitlines() if "Traceback" in line] == []
