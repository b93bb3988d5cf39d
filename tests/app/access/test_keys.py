"""API keys: when they are required, how they are managed, and that secrets never leak."""

import json
import sqlite3

import pytest

from boostyard import ApiError, Client
from tests.support.clusters import Embedded
from tests.support.jobs import ENDLESS
from tests.support.networks import Network
from tests.support.teams import FIRST_KEY, new_member


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1234", "Origin": "http://localhost:1234"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_service_without_keys_rejects_foreign_hosts_and_origins(embedded, headers, status):
    assert embedded.http.get("/v1/jobs", headers=headers).status_code == status


@pytest.mark.slow
def test_creating_the_first_key_turns_authentication_on_permanently(tmp_path):
    with Embedded(tmp_path, workers=0) as cluster:
        assert cluster.http.get("/v1/jobs").status_code == 200
        made = cluster.run("keys", "create", "--project", "risk", "--role", "admin")
        (secret,) = made.stdout.splitlines()
        assert cluster.http.get("/v1/jobs").json()["code"] == "key_required"

        over_http = {"BOOSTYARD_URL": cluster.url, "BOOSTYARD_API_KEY": secret}
        (key,) = json.loads(cluster.run("keys", "list", "--json", env=over_http).stdout)
        assert (key["project"], key["role"]) == ("risk", "admin")
        assert cluster.run("keys", "revoke", key["id"]).returncode == 0
        assert cluster.http_as(secret).get("/v1/jobs").json()["code"] == "invalid_key"

        cluster.processes["serve"].terminate()
        cluster.processes["serve"].wait()
        cluster.environment["BOOSTYARD_FIRST_KEY"] = secret
        cluster.start()
        for each in (None, secret):
            assert cluster.http_as(each).get("/v1/jobs").status_code == 401


@pytest.mark.slow
def test_a_key_is_always_required_when_listening_beyond_loopback(tmp_path):
    cluster = Embedded(tmp_path)
    with Network() as network:
        host = network.add_host()
        try:
            options = ["--host", "0.0.0.0", "--port", 8000, "--workers", 0]
            cluster.spawn("serve", "serve", *options, prefix=host.prefix)
            cluster.wait_for_log("serve", "(?s)boostyard keys create.*listening")
            with pytest.raises(ApiError, match="Send an API key"):
                list(Client(f"http://{host.address}:8000").jobs())
        finally:
            cluster.__exit__()


def test_an_admin_cannot_manage_operator_keys_or_list_other_projects_keys(closed):
    admin = new_member(closed, "admin")
    operator = closed.client.create_key("operator", project=admin.key.project)
    assert admin.http.post("/v1/keys", json={"role": "operator"}).status_code == 403
    assert admin.http.delete(f"/v1/keys/{operator.id}").status_code == 403
    listed = admin.client.keys()
    assert {key.id for key in listed} == {admin.key.id, operator.id}


def test_events_name_the_key_that_acted(closed):
    first = new_member(closed)
    second = new_member(closed, project=first.key.project)
    job = second.client.cancel(first.client.submit(first.small_spec(rounds=ENDLESS)).id)
    actors = [event.key_id for event in first.client.events(job.id)]
    assert actors == [first.key.id, *[None] * (len(actors) - 2), second.key.id]


def test_no_secret_appears_in_the_database_the_log_or_a_response(closed):
    admin = new_member(closed, "admin")
    secret = admin.key.secret
    uris = [
        f"s3://id:{secret}@lake/x",
        f"s3://id:a/{secret}@lake/x",
        f"https://lake/x?sig={secret}",
    ]
    answers = [
        *(admin.http.post("/v1/jobs", json={"data": {"train": uri, "label": "y"}}) for uri in uris),
        admin.http.delete(f"/v1/keys/{secret}"),
        admin.http.get("/v1/jobs", params={"key": secret}),
        closed.http_as(f"{secret}x").get("/v1/jobs"),
    ]
    assert [answer.status_code for answer in answers] == [422, 422, 422, 404, 422, 401]

    stored = "".join(sqlite3.connect(closed.folder / "state" / "boostyard.db").iterdump())
    texts = [stored, closed.log("serve"), repr(admin.key), admin.http.get("/v1/keys").text]
    for text in texts + [answer.text for answer in answers]:
        assert secret not in text
        assert FIRST_KEY not in text
