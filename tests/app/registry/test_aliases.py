"""Moving aliases: `expect`, the history, retries and races."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import httpx

from boostyard import Client
from tests.app.registry.conftest import refused, trained_on
from tests.support.teams import new_member


def register(cluster, name, count):
    for _ in range(count):
        cluster.client.register_model(name, trained_on(cluster).weak.id)


def race(cluster, requests):
    """Send every `(method, path, body)` at the same moment, and return the statuses."""
    start = Barrier(len(requests))

    def send(request):
        start.wait()
        return cluster.http.request(*request[:2], json=request[2]).status_code

    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(send, requests))


def test_the_history_says_who_moved_an_alias_and_outlasts_the_alias(closed, name):
    first = new_member(closed)
    second = new_member(closed, project=first.key.project)
    job = first.client.wait(first.client.submit(first.small_spec()).id)
    versions = [first.client.register_model(name, job.id) for _ in range(2)]
    first.client.set_alias(name, "production", 1)
    first.client.set_alias(name, "staging", 2)
    moved = second.client.set_alias(name, "production", 2)

    assert versions[0].key_id == first.key.id
    assert first.client.set_alias(name, "production", 2) == moved
    assert first.client.registered_model(name).aliases["production"] == moved
    assert first.client.model_version(name, "production").aliases == ["production", "staging"]
    with refused(409, "version_in_use", "'production', 'staging'"):
        first.client.delete_model_version(name, 2)

    first.client.delete_model_version(name, 1)
    first.client.delete_alias(name, "production")
    history = list(first.client.alias_history(name, "production"))
    assert [(move.previous_version, move.version, move.key_id) for move in history] == [
        (2, None, first.key.id),
        (1, 2, second.key.id),
        (None, 1, first.key.id),
    ]
    assert history[0].moved_at > history[1].moved_at == moved.moved_at
    with refused(404, "alias_not_found", "It has 'staging'"):
        first.client.model_version(name, "production")
    with refused(404, "version_not_found"):
        first.client.set_alias(name, "production", 1)


def test_projects_have_separate_models_of_the_same_name(closed, name):
    teams = new_member(closed), new_member(closed)
    jobs = [team.client.wait(team.client.submit(team.small_spec()).id) for team in teams]
    teams[0].client.register_model(name, jobs[0].id, idempotency_key="same")
    teams[0].client.set_alias(name, "production", 1, idempotency_key="same")
    stranger = teams[1].client

    with refused(422, "job_not_found"):
        stranger.register_model(name, jobs[0].id)
    with refused(422, "model_not_found"):
        stranger.submit(teams[1].small_spec(init_model=f"model://{name}@production"))
    assert stranger.register_model(name, jobs[1].id, idempotency_key="same").version == 1
    assert [model.aliases for model in stranger.models()] == [{}]
    assert list(stranger.alias_history(name)) == []
    stranger.set_alias(name, "production", 1, expect=0, idempotency_key="same")
    assert stranger.model_version(name, "production").job_id == jobs[1].id


def test_expect_must_be_the_present_version_or_0_for_a_new_alias(embedded, name):
    client = embedded.client
    register(embedded, name, 2)
    with refused(409, "alias_conflict", "does not exist"):
        client.set_alias(name, "production", 2, expect=1)
    client.set_alias(name, "production", 1, expect=0)
    for expect in (0, 2):
        with refused(409, "alias_conflict", "names version 1") as raised:
            client.set_alias(name, "production", 2, expect=expect)
        assert raised.value.details == {"version": 1}

    path = f"/v1/models/{name}/aliases/production"
    assert "Give 0" in embedded.http.put(path, json={"version": 2, "expect": None}).json()["detail"]
    assert client.set_alias(name, "production", 2, expect=1).previous_version == 1


def test_a_retry_after_a_lost_answer_succeeds_and_undoes_no_later_move(embedded, name):
    register(embedded, name, 3)
    embedded.client.set_alias(name, "production", 1)

    class LosesFirstAnswer(httpx.HTTPTransport):
        key = None

        def handle_request(self, request):
            response = super().handle_request(request)
            if self.key is None:
                self.key = request.headers["idempotency-key"]
                response.close()
                embedded.client.set_alias(name, "production", 3)
                raise httpx.ReadError("lost")
            return response

    transport = LosesFirstAnswer()
    with Client(embedded.url, "", transport=transport) as client:
        assert client.set_alias(name, "production", 2, expect=1).version == 2
        assert [move.version for move in client.alias_history(name)] == [3, 2, 1]
        with refused(409, "idempotency_conflict"):
            client.set_alias(name, "production", 2, idempotency_key=transport.key)


def test_one_of_20_racing_promotions_with_the_same_expect_wins(service, name):
    register(service, name, 5)
    path = f"/v1/models/{name}/aliases/production"
    creations = [("PUT", path, {"version": 1, "expect": 0})] * 20
    promotions = [("PUT", path, {"version": 2 + each % 4, "expect": 1}) for each in range(20)]

    for requests in (creations, promotions):
        statuses = race(service, requests)
        assert sorted(statuses) == [200] + [409] * 19
    winner = promotions[statuses.index(200)][2]["version"]
    assert [move.version for move in service.client.alias_history(name)] == [winner, 1]


def test_a_version_is_either_deleted_or_promoted_but_never_both(service, name):
    register(service, name, 10)
    for version in range(1, 11):
        promotion = "PUT", f"/v1/models/{name}/aliases/a{version}", {"version": version}
        deletion = "DELETE", f"/v1/models/{name}/versions/{version}", None
        statuses = race(service, [promotion, deletion])

        assert statuses in ([200, 409], [404, 204])
        download = service.http.get(f"/v1/models/{name}/versions/a{version}/model")
        assert download.status_code == statuses[0]
