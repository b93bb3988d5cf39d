"""Work that grows with a job's size happens outside transactions, which Postgres ends if idle."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event, text

from boostyard import views
from boostyard_app.common import locations
from boostyard_app.common.messages import OutputPart, StoredObject
from boostyard_app.db.tables import Job, PredictionPart
from boostyard_app.predictions import output_parts
from tests.support.bare_api import DATA, bare_api


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with bare_api(tmp_path_factory.mktemp("api")) as api:
        yield api


def connections_held_during(owner, name, api, monkeypatch):
    """Return a list that gets, at each call of `owner.name`, the number of connections in use."""
    held, function = [], getattr(owner, name)

    def recording(*arguments):
        held.append(api.db.engine.pool.checkedout())
        return function(*arguments)

    monkeypatch.setattr(owner, name, recording)
    return held


@pytest.mark.slow
def test_a_long_history_can_be_read_eight_times_at_once(postgres, tmp_path):
    with bare_api(tmp_path, database_url=postgres.new_database()) as api:
        job_id = api.cancelled_job()
        history = text(
            "INSERT INTO round_scores (job_id, round, scores) SELECT :job_id, n, json_build_object("
            "'train', json_build_object('auc', n, 'logloss', 0.5), "
            "'valid', json_build_object('auc', n, 'logloss', 0.5)) "
            "FROM generate_series(1, 100000) AS n"
        )
        with api.db.write() as session:
            session.execute(history, {"job_id": job_id})

        with ThreadPoolExecutor(8) as threads:
            responses = list(threads.map(api.http.get, [f"/v1/jobs/{job_id}/metrics"] * 8))

        assert [response.status_code for response in responses] == [200] * 8
        metrics = responses[0].json()
        assert metrics["rounds"] == metrics["metrics"]["valid"]["auc"] == list(range(1, 100_001))
        assert api.client.metrics(job_id, after=99_999).rounds == [100_000]
        assert api.client.metrics(job_id, after=100_000).rounds == []


def test_the_paths_of_a_spec_are_resolved_outside_a_transaction(api, monkeypatch):
    original_id = api.cancelled_job()
    held = connections_held_during(locations, "confine", api, monkeypatch)

    api.client.submit({"data": DATA})
    api.client.resume(original_id)

    assert held == [0, 0]


def test_the_views_of_jobs_are_built_outside_a_transaction(api, monkeypatch):
    job_id = api.cancelled_job()
    held = connections_held_during(views.Job, "model_validate", api, monkeypatch)

    api.http.get("/v1/jobs?limit=1").raise_for_status()
    api.http.get(f"/v1/jobs/{job_id}").raise_for_status()
    api.http.post("/v1/jobs", json={"data": DATA}).raise_for_status()

    assert held == [0, 0, 0]


def test_the_parts_of_a_large_output_are_read_in_several_queries(api):
    job_id, content = api.predict_job([]), StoredObject(key="part", bytes=1, sha256="0")
    counts = {"unseen_category": {"city": 1}}
    parts = [OutputPart(number=n, rows=1, content=content, counts=counts) for n in range(1000)]
    api.add(*(PredictionPart(job_id=job_id, number=p.number, attempt=1, part=p) for p in parts))
    statements = []

    with api.db.read() as session:
        event.listen(session, "do_orm_execute", statements.append)
        (warning,) = output_parts.warnings(session, Job(id=job_id, done=1000))

    assert warning.message.startswith("1,000 values")
    assert len(statements) >= 5
