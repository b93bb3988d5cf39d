"""Every route of the OpenAPI document, as each kind of caller."""

import pytest

from tests.support.tables import predict_spec
from tests.support.teams import join

PUBLIC = {"GET /healthz", "GET /readyz"}
FOR_ADMINS = {"GET /v1/keys", "POST /v1/keys", "DELETE /v1/keys/{key_id}"}
FOR_OPERATORS = {
    "POST /v1/workers/{name}/drain",
    "POST /v1/workers/{name}/undrain",
    "PUT /v1/projects/{name}",
}
ROLES = ["viewer", "member", "admin", "operator"]
ENDED_ALREADY = {f"POST /v1/jobs/{{job_id}}/{verb}" for verb in ("cancel", "stop", "resume")}


def least_role(route):
    if route in FOR_OPERATORS:
        return "operator"
    if route in FOR_ADMINS:
        return "admin"
    return "viewer" if route.startswith("GET") else "member"


class Estate:
    """One of everything, in one project."""

    def __init__(self, cluster):
        self.owner = owner = join(cluster, "admin")
        self.project = owner.key.project
        self.spec = owner.small_spec()
        self.job = owner.client.wait(owner.client.submit(self.spec).id)
        scoring = predict_spec(self.job.id, self.spec["data"]["train"])
        self.scores = owner.client.wait(owner.client.submit(scoring).id)
        self.dataset = owner.client.upload(__file__)
        self.key = owner.client.create_key("viewer")
        document = cluster.http_as(None).get("/openapi.json").json()
        self.operations = {
            f"{method.upper()} {path}": operation
            for path, operations in document["paths"].items()
            for method, operation in operations.items()
        }
        self.routes = sorted(self.operations, key=lambda route: route.startswith("DELETE"))

    def ask(self, http, route):
        method, path = route.split()
        path = path.format(
            job_id=self.scores.id if path.endswith("predictions") else self.job.id,
            dataset_id=self.dataset.id,
            key_id=self.key.id,
            name="local-1" if "workers" in path else self.project,
        )
        bodies = {
            "POST /v1/jobs": {"json": self.spec},
            "POST /v1/datasets": {"content": b"a,b\n1,2\n"},
            "POST /v1/keys": {"json": {"role": "viewer", "project": self.project}},
            "PUT /v1/projects/{name}": {"json": {}},
        }
        return http.request(method, path, **bodies.get(route, {}))

    def ids(self):
        return [self.job.id, self.scores.id, self.dataset.id, self.key.id, self.project]


@pytest.fixture(scope="module")
def estate(closed):
    return Estate(closed)


def test_the_document_gives_each_route_its_role(estate):
    assert len(estate.routes) > 25
    for route, operation in estate.operations.items():
        assert operation.get("x-role") == (None if route in PUBLIC else least_role(route)), route


@pytest.mark.parametrize("key", [None, "byk_unknown"])
def test_an_anonymous_caller_gets_only_health(closed, estate, key):
    for route in estate.routes:
        answer = estate.ask(closed.http_as(key), route)
        assert answer.status_code == (200 if route in PUBLIC else 401), route
        assert route in PUBLIC or answer.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize("role", ROLES[:3])
def test_another_project_finds_nothing(closed, estate, role):
    stranger = join(closed, role)
    for route in estate.routes:
        answer = estate.ask(stranger.http, route)
        if ROLES.index(least_role(route)) > ROLES.index(role) or route == "POST /v1/keys":
            assert answer.status_code == 403, route
        elif "{" in route:
            assert answer.status_code == 404, route
        elif route == "POST /v1/jobs":
            assert (answer.status_code, answer.json()["code"]) == (422, "dataset_not_found")
        else:
            assert answer.is_success, route
            assert not [each for each in estate.ids() if each in answer.text], route


@pytest.mark.parametrize("role", ROLES)
def test_the_project_itself_may_do_what_its_role_allows(closed, role):
    estate = Estate(closed)
    colleague = join(closed, role, estate.project)
    for route in estate.routes:
        answer = estate.ask(colleague.http, route)
        if ROLES.index(least_role(route)) > ROLES.index(role):
            assert (answer.status_code, answer.json()["code"]) == (403, "role_too_low"), route
        else:
            assert answer.status_code == 409 if route in ENDED_ALREADY else answer.is_success, route


def test_no_other_path_leads_to_another_projects_data(closed, estate):
    stranger = join(closed)
    own = stranger.small_spec()
    state = closed.folder / "state"
    (closed.data_root / "link").symlink_to(state)
    theirs = estate.spec["data"]["train"]
    scores = estate.scores.result.uri

    def reading(uri):
        return own | {"data": {"train": uri, "label": "label"}}

    attempts = [
        (own | {"init_model": estate.job.id}, "job_not_found"),
        (own | {"init_model": f"{estate.job.id}@10"}, "job_not_found"),
        (predict_spec(estate.job.id, own["data"]["train"]), "job_not_found"),
        (own | {"init_model": estate.dataset.uri}, "dataset_not_found"),
        (own | {"data": own["data"] | {"evals": {"valid": theirs}}}, "dataset_not_found"),
        (own | {"init_model": estate.job.result.model.uri}, "data_not_allowed"),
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
    assert list(stranger.client.jobs(parent_id=estate.job.id)) == []


def test_idempotency_keys_are_each_projects_own(closed):
    teams = join(closed), join(closed)
    jobs = [team.client.submit(team.small_spec(), idempotency_key="nightly") for team in teams]
    assert [job.project for job in jobs] == [team.key.project for team in teams]
