"""Registering, reading and deleting the versions of a model."""

import asyncio
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from sqlalchemy import delete, update

from boostyard import AsyncClient
from boostyard_app.db.registry_tables import ModelVersion
from boostyard_app.storage import garbage
from boostyard_app.storage.objects import Storage
from tests.app.registry.conftest import refused, trained_on
from tests.support.reservations import database_of
from tests.support.tables import predict_spec
from tests.support.waiting import until


def model_files(cluster):
    return {key for key in cluster.stored_keys() if "/models/mv_" in key}


def test_a_version_keeps_the_files_and_facts_of_a_job_that_is_deleted(service, name, tmp_path):
    client, job = service.client, trained_on(service).train(threshold=0.4)
    files = {
        format: service.http.get(f"/v1/jobs/{job.id}/model?format={format}").content
        for format in ("ubj", "json")
    }
    answer = service.http.post(f"/v1/models/{name}/versions", json={"job": job.id})
    client.delete(job.id)
    until(lambda: not [key for key in service.stored_keys() if job.id in key], "its files go")

    assert answer.status_code == 201
    assert service.http.get(answer.headers["location"]).json() == answer.json()
    version = client.model_version(f"model://{name}/1")
    assert (version.name, version.version, version.job_id) == (name, 1, job.id)
    assert version.sha256 == job.result.model.sha256 == hashlib.sha256(files["ubj"]).hexdigest()
    assert (version.spec, version.warnings, version.threshold) == (job.spec, job.warnings, 0.4)
    assert version.metrics == job.result.metrics
    assert version.fingerprints["train"] == job.result.fingerprints["train"]
    for format, content in files.items():
        assert client.download_model(version.uri, tmp_path / f"m.{format}").read_bytes() == content


def test_a_preset_is_registered_with_its_score_on_held_out_rows(trained, name):
    train = {"data": {"train": trained.rows, "label": "label", "exclude": ["y"]}}
    sweep = trained.cluster.train({"kind": "tune", "preset": "fast", "train": train})
    version = trained.client.register_model(name, sweep.id)
    trained.client.delete(sweep.id)

    assert (version.kind, version.sha256) == ("tune", sweep.result.model.sha256)
    assert (version.spec, version.warnings) == (sweep.spec, sweep.warnings)
    assert (version.sweep.metric, version.sweep.score) == (
        sweep.goal.metric,
        sweep.result.best.score,
    )
    assert list(version.fingerprints) == ["train"]
    with refused(422, "no_held_out_rows", "Give data.input, with rows that it was not trained on."):
        trained.evaluate(version.uri)


def test_racing_registrations_count_from_1_and_no_number_is_given_again(service, name):
    client, job = service.client, trained_on(service).weak
    before = model_files(service)
    with ThreadPoolExecutor(8) as pool:
        versions = list(pool.map(lambda _: client.register_model(name, job.id), range(8)))
    assert sorted(each.version for each in versions) == list(range(1, 9))
    assert len(model_files(service) - before) == 16

    client.delete_model_version(name, 8)
    assert client.registered_model(name).latest_version == 7
    assert client.register_model(name, job.id).version == 9
    for version in list(client.model_versions(name)):
        client.delete_model_version(name, version.version)
    until(lambda: model_files(service) <= before, "the versions' files are deleted")
    assert name not in [model.name for model in client.models()]
    with refused(404, "version_not_found", "It was deleted"):
        client.model_version(name, 9)
    assert client.register_model(name, job.id).version == 10
    assert next(client.models()).name == name


def test_a_repeated_idempotency_key_returns_the_first_version(service, name):
    client, job = service.client, trained_on(service).train(rounds=1)
    before = model_files(service)

    def register(_=None):
        return client.register_model(name, job.id, idempotency_key=name)

    with ThreadPoolExecutor(6) as pool:
        versions = list(pool.map(register, range(6)))
    client.delete(job.id)

    assert versions == [register()] * 6 == list(client.model_versions(name)) * 6
    until(lambda: len(model_files(service) - before) == 2, "the losers' copies are deleted")
    for other in [(name, trained_on(service).weak.id), (f"{name}-2", job.id)]:
        with refused(409, "idempotency_conflict", f"model://{name}/1"):
            client.register_model(*other, idempotency_key=name)


def test_only_a_finished_model_can_be_registered(trained, name):
    client = trained.client
    cancelled = client.cancel(client.submit(trained.spec(rounds=100_000)).id)
    scoring = client.cancel(client.submit(predict_spec(trained.weak, trained.fresh, ranks=1)).id)

    for job_id, code in [
        (cancelled.id, "model_not_ready"),
        (scoring.id, "job_has_no_model"),
        ("job_unknown", "job_not_found"),
    ]:
        with refused(422, code, job_id):
            client.register_model(name, job_id)
    with refused(404, "model_not_found"):
        client.registered_model(name)


def test_a_damaged_model_is_not_registered(trained, name):
    job = trained.train(rounds=1)
    file = Path(urlsplit(job.result.model.uri).path).with_suffix(".json")
    file.write_bytes(file.read_bytes().swapcase())

    with refused(500, "damaged_object", "checksum"):
        trained.client.register_model(name, job.id)
    with refused(404, "model_not_found"):
        list(trained.client.model_versions(name))


def test_the_orphan_search_deletes_only_copies_that_were_never_recorded(trained, name):
    cluster, db = trained.cluster, database_of(trained.cluster)
    trained.client.register_model(name, trained.weak.id)
    recorded = model_files(cluster)
    trained.client.register_model(name, trained.weak.id)
    with db.write() as session:  # A replica that died before its commit would leave the same.
        session.execute(delete(ModelVersion).filter_by(name=name, version=2))
    assert len(model_files(cluster) - recorded) == 2

    garbage.collect_orphans(db, Storage(Path(cluster.storage[1]).as_uri()), timedelta(0))

    assert model_files(cluster) <= recorded
    assert trained.http.get(f"/v1/models/{name}/versions/1/model").status_code == 200


def test_a_record_of_a_later_format_is_left_to_a_newer_replica(trained, name):
    trained.client.register_model(name, trained.weak.id)
    with database_of(trained.cluster).write() as session:
        later = json.dumps({"format": 2})
        session.execute(update(ModelVersion).filter_by(name=name).values(record=later))

    assert trained.http.get(f"/v1/models/{name}/versions/1").json()["code"] == "replica_too_old"


@pytest.mark.parametrize(
    "request_line",
    [
        "GET /v1/models/a@b",
        "GET /v1/models/a%00",
        "GET /v1/models/a%0A",
        "GET /v1/models/" + "a" * 129,
        "GET /v1/models/a/versions/0",
        "GET /v1/models/a/versions/%D9%A3",
        "GET /v1/models/a/versions/" + "9" * 20,
        "GET /v1/models/a/history?alias=%00",
        "DELETE /v1/models/a/versions/production",
        "DELETE /v1/models/a/aliases/3",
        "DELETE /v1/models/a/aliases/v3",
    ],
)
def test_a_malformed_name_version_or_alias_is_refused(embedded, request_line):
    assert embedded.http.request(*request_line.split()).json()["code"] == "invalid_parameter"


def test_a_bad_name_or_a_checkpoint_is_refused_in_words(trained, name):
    with refused(422, "invalid_parameter", "up to 128 ASCII letters"):
        trained.client.register_model("churn model", trained.weak.id)
    with refused(422, "invalid_spec", "leave out @<round>"):
        trained.client.register_model(name, f"{trained.strong.id}@5")


def test_the_async_client_pages_through_versions(trained, name):
    async def use():
        async with AsyncClient(trained.cluster.url, "") as client:
            for _ in range(3):
                await client.register_model(name, trained.weak.id)
            await client.set_alias(name, "production", 2)
            return [(each.version, each.aliases) async for each in client.model_versions(name)]

    assert asyncio.run(use()) == [(3, []), (2, ["production"]), (1, [])]
    first = trained.http.get(f"/v1/models/{name}/versions?limit=2").json()
    rest = trained.http.get(f"/v1/models/{name}/versions?cursor={first['next_cursor']}").json()
    assert [each["version"] for each in first["items"] + rest["items"]] == [3, 2, 1]
