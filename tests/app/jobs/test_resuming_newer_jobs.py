"""Resuming a job that a newer release stored."""

import pytest

from tests.support.bare_api import bare_api


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with bare_api(tmp_path_factory.mktemp("api")) as api:
        yield api


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"added_later": 1}, "'added_later'"),
        ({"checkpoint": {"added_later": 1}}, "'checkpoint.added_later'"),
        ({"kind": "distil"}, "'distil'"),
    ],
)
def test_an_old_replica_leaves_the_resume_to_a_newer_one(api, change, named):
    job_id = api.cancelled_job()
    spec = api.client.job(job_id).spec | change
    api.change_job(job_id, kind=spec["kind"], spec=spec)

    response = api.http.post(f"/v1/jobs/{job_id}/resume")

    assert (response.status_code, response.json()["code"]) == (503, "replica_too_old")
    assert named in response.json()["detail"]
    assert (response.headers["Retry-After"], response.headers["Connection"]) == ("2", "close")
    assert next(api.client.jobs()).id == job_id
    assert api.storage.names_in(f"{api.db.cluster_id}/jobs") == set()
