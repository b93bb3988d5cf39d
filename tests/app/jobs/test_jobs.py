"""The jobs API: submitting, listing, following, cancelling and deleting jobs."""

import hashlib
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from boostyard import ApiError, DataSpec, JobFailed, TrainSpec, WaitTimeout
from tests.support.jobs import ENDLESS, outcomes, wait_for_reason, wait_for_round, warnings_of
from tests.support.tables import booster_of, numbers, predict, put_frame, spec_for
from tests.support.waiting import until


@pytest.fixture(params=["embedded", "production"])
def service(request):
    """Like the shared `service` fixture, except that the `production` run is not marked slow.

    This keeps Postgres, Redis and S3 covered by `make test`.
    """
    cluster = request.getfixturevalue(request.param)
    yield cluster
    cluster.wait_until_idle()


@pytest.fixture
def uri(service):
    return put_frame(service, numbers())


def test_a_job_goes_from_accepted_to_a_model(service, uri):
    response = service.http.post("/v1/jobs", json=spec_for(uri, name="first"))
    assert response.status_code == 202
    assert response.json()["state"] == "preparing"
    assert response.json()["spec"]["max_restarts"] == 3

    assert service.http.get(response.headers["location"], params={"wait": 60}).json()["result"]
    job = service.client.job(response.json()["id"])
    assert (job.state, job.name, job.error) == ("succeeded", "first", None)
    assert not warnings_of(job)
    assert (job.progress.done, job.progress.total) == (10, 10)
    assert (job.resources.ranks, job.resources.cpus_per_rank) == (2, 1)
    assert job.created_at <= job.started_at <= job.finished_at
    assert [(event.from_state, event.state) for event in service.client.events(job.id)] == [
        (None, "preparing"),
        ("preparing", "queued"),
        ("queued", "running"),
        ("running", "succeeded"),
    ]


def test_a_typed_spec_needs_only_data_and_a_label(service, uri):
    job = service.train(TrainSpec(data=DataSpec(train=uri, label="label")))
    assert (job.result.rounds, job.resources.ranks, job.result.classes) == (100, 1, [0, 1])


def test_the_ubj_and_json_models_download_intact_and_predict_alike(service, uri, tmp_path):
    job = service.train(spec_for(uri))
    ubj = service.client.download_model(job.id, tmp_path / "model.ubj").read_bytes()
    as_json = service.client.download_model(job.id, tmp_path / "model.json").read_text()

    assert hashlib.sha256(ubj).hexdigest() == job.result.model.sha256
    assert as_json.startswith('{"learner":')
    one, other = (booster_of(service, job, format=format) for format in ("ubj", "json"))
    assert (predict(one, numbers()) == predict(other, numbers())).all()


def test_an_idempotency_key_makes_one_job_however_often_it_is_sent(service, uri):
    key, spec = secrets.token_hex(), spec_for(uri, params={"eta": 0.1, "max_depth": 2})
    with ThreadPoolExecutor(8) as pool:
        jobs = list(pool.map(lambda _: service.client.submit(spec, idempotency_key=key), range(8)))
    reordered = dict(reversed(spec.items())) | {"params": {"max_depth": 2, "eta": 0.1}}
    jobs.append(service.client.submit(reordered, idempotency_key=key))

    assert len({job.id for job in jobs}) == 1
    with pytest.raises(ApiError) as raised:
        service.client.submit(spec_for(uri, rounds=11), idempotency_key=key)
    assert (raised.value.status, raised.value.code) == (409, "idempotency_conflict")
    service.client.wait(jobs[0].id)


def test_lists_filter_and_page_newest_first(service, uri):
    batch = f"a:b {secrets.token_hex(4)}' --"
    too_big = spec_for(uri, ranks=500, labels={"batch": batch})
    ids = [service.client.submit(too_big).id for _ in range(5)]
    service.client.cancel(ids[1])

    pages, query = [], {"label": f"batch:{batch}", "limit": 2}
    while not pages or query["cursor"]:
        page = service.http.get("/v1/jobs", params=query).json()
        pages.append([job["id"] for job in page["items"]])
        query["cursor"] = page["next_cursor"]
    cancelled = [job.id for job in service.client.jobs(state="cancelled", labels={"batch": batch})]
    for job_id in ids:
        service.client.cancel(job_id)

    assert pages == [[ids[4], ids[3]], [ids[2], ids[1]], [ids[0]]]
    assert cancelled == [ids[1]]


def test_a_queued_job_says_why_it_waits(service, uri):
    blocker = service.client.submit(spec_for(uri, ranks=4, rounds=ENDLESS))
    wait_for_round(service, blocker)
    waiting, too_big = (service.client.submit(spec_for(uri, ranks=ranks)) for ranks in (2, 5))

    assert "2 ranks" in wait_for_reason(service, waiting, "waiting_for_resources").reason.message
    assert "5 ranks" in wait_for_reason(service, too_big, "exceeds_cluster").reason.message
    assert sum(worker.free.cpus for worker in service.client.workers()) == 0
    with pytest.raises(WaitTimeout, match=r"is still queued\. .*2 ranks"):
        service.client.wait(waiting.id, timeout=0.1)

    service.client.cancel(blocker.id)
    assert service.client.wait(waiting.id).reason is None
    service.client.cancel(too_big.id)


def test_a_running_job_shows_live_metrics_and_can_be_cancelled(service, uri):
    job = wait_for_round(service, service.client.submit(spec_for(uri, rounds=ENDLESS)), 5)
    live = service.client.metrics(job.id, after=3)
    assert live.rounds[:2] == [4, 5]
    assert len(live.metrics["train"]["logloss"]) == len(live.rounds)
    assert job.progress.eta_seconds is not None
    assert service.http.get(f"/v1/jobs/{job.id}/model").json()["code"] == "model_not_ready"
    assert service.http.delete(f"/v1/jobs/{job.id}").json()["code"] == "job_not_ended"

    assert outcomes(service.client.cancel(job.id)) == ["cancelled"]
    assert service.client.cancel(job.id).state == "cancelled"
    with pytest.raises(JobFailed, match="cancelled"):
        service.client.wait(job.id)


def test_logs_are_kept_by_rank(service, uri):
    job = service.train(spec_for(uri))
    service.wait_until_idle()

    def lines(rank):
        return [line.message for line in service.client.logs(job.id, rank=rank)]

    for rank in (0, 1):
        *_, joined, loaded = lines(rank)
        assert joined.endswith(f"as task 000{rank}.")
        assert loaded == "Loaded 1,000 of the 2,000 rows of 'train'."
    assert lines(None)[0] == f"train: 2,000 rows in {uri}"


def test_deleting_a_job_removes_its_objects(service, uri):
    job = service.train(spec_for(uri))
    assert any(job.id in key for key in service.stored_keys())
    assert service.http.post(f"/v1/jobs/{job.id}/cancel").json()["code"] == "job_ended"

    service.client.delete(job.id)

    for route in ("", "/metrics", "/events", "/logs", "/checkpoints", "/model"):
        assert service.http.get(f"/v1/jobs/{job.id}{route}").json()["code"] == "job_not_found"
    until(lambda: not any(job.id in key for key in service.stored_keys()), "its objects are gone")


def test_workers_and_health_are_reported(service):
    workers = list(service.client.workers())
    assert {worker.state for worker in workers} == {"alive"}
    assert sum(worker.cpus for worker in workers) == 4
    assert [service.http.get(route).status_code for route in ("/healthz", "/readyz")] == [200, 200]
