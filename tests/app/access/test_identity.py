"""`GET /v1/me`, which tells a client its own project and role."""

from tests.support.teams import new_member


def test_a_key_learns_its_project_and_role(closed):
    viewer = new_member(closed, "viewer")
    expected = {"project": viewer.key.project, "role": "viewer", "key_id": viewer.key.id}
    assert viewer.client.me().model_dump() == expected

    environment = closed.environment | {"BOOSTYARD_API_KEY": viewer.key.secret}
    printed = closed.run("whoami", "--url", closed.url, env=environment).stdout
    assert printed.splitlines()[1].split() == list(expected.values())


def test_a_service_without_keys_treats_everyone_as_the_operator(embedded):
    expected = {"project": "default", "role": "operator", "key_id": None}
    assert embedded.client.me().model_dump() == expected
