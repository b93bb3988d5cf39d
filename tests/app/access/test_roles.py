"""Authorization: every route in the OpenAPI document is called with each role and with no key."""

import pytest

from tests.support.tables import predict_spec
from tests.support.teams import new_member

PUBLIC = {"GET /healthz", "GET /readyz"}
FOR_ADMINS = {"GET /v1/keys", "POST /v1/keys", "DELETE /v1/keys/{key_id}"}
FOR_OPERATORS = {
    "POST /v1/workers/{name}/drain",
    "POST /v1/workers/{name}/undrain",
    "PUT /v1/projects/{name}",
}
ROLES = ["viewer", "member", "admin", "operator"]
CONFLICT_ON_ENDED_JOB = {
    f"POST /v1/jobs/{{job_id}}/{verb}" for verb in ("cancel", "stop", "resume")
}


def least_role(route):
    if route in FOR_OPERATORS:
        return "operator"
    if route in FOR_ADMINS or "/v1/webhooks" in route:
        return "admin"
    return "viewer" if route.startswith("GET") else "member"


class SampleProject:
    """A new project with jobs, a dataset and a key to call routes on."""

    def __init__(self, cluster):
        self.owner = owner = new_member(cluster, "admin")
        self.project = owner.key.project
        self.hook_spec = {"url": cluster.receiver.url, "events": ["job.succeeded"]}
        self.webhook = owner.client.create_webhook(**self.hook_spec)
        self.spec = owner.small_spec()
        self.job = owner.client.wait(owner.client.submit(self.spec).id)
        scoring = predict_spec(self.job.id, self.spec["data"]["train"])
        self.scores = owner.client.wait(owner.client.submit(scoring).id)
        evaluating = scoring | {"kind": "evaluate"}
        self.report = owner.client.wait(owner.client.submit(evaluating).id)
        self.dataset = owner.client.upload(__file__)
        self.key = owner.client.create_key("viewer")
        self.model = f"model-of-{self.project}"
        for version in (1, 2):
            owner.client.register_model(self.model, self.job.id)
            owner.client.set_alias(self.model, "production", version)
        self.delivery = next(owner.client.deliveries(self.webhook.id))
        document = cluster.http_as(None).get("/openapi.json").json()
        self.operations = {
            f"{method.upper()} {path}": operation
            for path, operations in document["paths"].items()
            for method, operation in operations.items()
        }
        # DELETE routes come last, because they remove what the other routes are called on.
        self.routes = sorted(self.operations, key=lambda route: route.startswith("DELETE"))

    def call(self, http, route):
        """Call `route`, such as "GET /v1/jobs/{job_id}", on this project's resources."""
        method, path = route.split()
        kind = path.removeprefix("/v1/").partition("/")[0]
        job_with_output = {"predictions": self.scores, "report": self.report}
        path = path.format(
            job_id=job_with_output.get(path.rpartition("/")[2], self.job).id,
            dataset_id=self.dataset.id,
            key_id=self.key.id,
            name={"workers": "local-1", "pools": "default", "models": self.model}.get(
                kind, self.project
            ),
            version=1,
            alias="production",
            webhook_id=self.webhook.id,
            delivery_id=self.delivery.id,
        )
        bodies = {
            "POST /v1/jobs": {"json": self.spec},
            "POST /v1/datasets": {"content": b"a,b\n1,2\n"},
            "POST /v1/keys": {"json": {"role": "viewer", "project": self.project}},
            "POST /v1/webhooks": {"json": self.hook_spec},
            "PUT /v1/projects/{name}": {"json": {}},
            "POST /v1/models/{name}/versions": {"json": {"job": self.job.id}},
            "PUT /v1/models/{name}/aliases/{alias}": {"json": {"version": 2}},
        }
        return http.request(method, path, **bodies.get(route, {}))

    def ids(self):
        return [
            each.id for each in (self.job, self.scores, self.report, self.dataset, self.key)
        ] + [self.project, self.webhook.id]


@pytest.fixture(scope="module")
def sample(closed):
    return SampleProject(closed)


def test_the_openapi_document_states_the_role_that_each_route_needs(sample):
    assert len(sample.routes) > 25
    for route, operation in sample.operations.items():
        assert operation.get("x-role") == (None if route in PUBLIC else least_role(route)), route


@pytest.mark.parametrize("key", [None, "byk_unknown"])
def test_a_caller_with_no_valid_key_can_reach_only_the_health_routes(closed, sample, key):
    for route in sample.routes:
        answer = sample.call(closed.http_as(key), route)
        assert answer.status_code == (200 if route in PUBLIC else 401), route
        assert route in PUBLIC or answer.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize("role", ROLES[:3])
def test_a_key_of_another_project_cannot_see_or_change_anything(closed, sample, role):
    stranger = new_member(closed, role)
    for route in sample.routes:
        answer = sample.call(stranger.http, route)
        if ROLES.index(least_role(route)) > ROLES.index(role) or route == "POST /v1/keys":
            assert answer.status_code == 403, route
        elif route == "POST /v1/models/{name}/versions":
            assert (answer.status_code, answer.json()["code"]) == (422, "job_not_found")
        elif "{" in route and route != "GET /v1/pools/{name}":  # All projects share the pools.
            assert answer.status_code == 404, route
        elif route == "POST /v1/jobs":
            assert (answer.status_code, answer.json()["code"]) == (422, "dataset_not_found")
        else:
            assert answer.is_success, route
            assert not [each for each in sample.ids() if each in answer.text], route


@pytest.mark.parametrize("role", ROLES)
def test_a_key_of_the_same_project_may_do_what_its_role_allows(closed, role):
    sample = SampleProject(closed)
    colleague = new_member(closed, role, sample.project)
    for route in sample.routes:
        answer = sample.call(colleague.http, route)
        if ROLES.index(least_role(route)) > ROLES.index(role):
            assert (answer.status_code, answer.json()["code"]) == (403, "role_too_low"), route
        else:
            assert (
                answer.status_code == 409 if route in CONFLICT_ON_ENDED_JOB else answer.is_success
            ), route


def test_a_spec_cannot_refer_to_another_projects_data_or_models(closed, sample):
    stranger = new_member(closed)
    own = stranger.small_spec()
    state = closed.folder / "state"
    (closed.data_root / "link").symlink_to(state)
    theirs = sample.spec["data"]["train"]
    scores = sample.scores.result.uri

    def reading(uri):
        return own | {"data": {"train": uri, "label": "label"}}

    attempts = [
        (own | {"init_model": sample.job.id}, "job_not_found"),
        (own | {"init_model": f"{sample.job.id}@10"}, "job_not_found"),
        (predict_spec(sample.job.id, own["data"]["train"]), "job_not_found"),
        (own | {"init_model": sample.dataset.uri}, "dataset_not_found"),
        (own | {"data": own["data"] | {"evals": {"valid": theirs}}}, "dataset_not_found"),
        (own | {"init_model": sample.job.result.model.uri}, "data_not_allowed"),
        (reading(scores), "data_not_allowed"),
        (reading(scores.replace("/state/", "/data/link/")), "data_not_allowed"),
        (reading(scores.replace("/state/", "/data/../state/")), "data_not_allowed"),
        (reading((state / "boostyard.db").as_uri()), "data_not_allowed"),
    ]
    for spec, code in attempts:
        assert stranger.http.post("/v1/jobs", json=spec).json()["code"] == code, spec

    sweeping = stranger.client.submit(reading(f"{closed.folder.as_uri()}/*/objects/**/content"))
    assert stranger.client.job(sweeping.id, wait=60).error.code == "data_not_allowed"
    (closed.data_root / "link").unlink()
    assert list(stranger.client.jobs(parent_id=sample.job.id)) == []


def test_idempotency_keys_are_scoped_to_a_project(closed):
    teams = new_member(closed), new_member(closed)
    jobs = [team.client.submit(team.small_spec(), idempotency_key="nightly") for team in teams]
    assert [job.project for job in jobs] == [team.key.project for team in teams]
