"""Jobs whose data and whose service's storage are both in GCS, or both in Azure, on emulators."""

import numpy as np
import pytest

from boostyard.errors import BoostyardError
from tests.support.clusters import EmbeddedOnStore
from tests.support.jobs import failure_of
from tests.support.tables import (
    booster_of,
    numbers,
    output_of,
    predict,
    predict_spec,
    spec_for,
)
from tests.support.teams import FIRST_KEY, new_member
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["gcs", "azurite"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def cluster(store, tmp_path_factory):
    with EmbeddedOnStore(tmp_path_factory.mktemp("cloud"), store, first_key=FIRST_KEY) as cluster:
        yield cluster


@pytest.fixture
def put(cluster, store):
    """A function that stores bytes under the data root, and returns their URI."""

    def put(name, content):
        store.write(f"{cluster.store_root}/{name}", bytes(content))
        return store.uri(f"{cluster.store_root}/{name}")

    return put


def test_a_job_trains_predicts_and_is_cleaned_up(cluster, store, put):
    frame, held_out = numbers(300_000), numbers(500, seed=1)
    # The first file is too large to be downloaded whole, so the ranks read it in ranges.
    large = frame[:-1000].to_parquet(index=False)
    assert len(large) > 8 << 20
    put("train/a/0.parquet", large)
    put("train/b/0.parquet", frame[-1000:].to_parquet(index=False))
    valid = put("valid.csv", held_out.to_csv(index=False).encode())
    assert cluster.http.get("/readyz").status_code == 200

    def trained_on(uri):
        options = {"data": {"evals": {"valid": valid}}, "checkpoint": {"every_rounds": 2}}
        return cluster.train(spec_for(uri, rounds=5, **options))

    upload = cluster.client.upload(frame)
    job = trained_on(store.uri(f"{cluster.store_root}/train/*/*.parquet"))
    from_upload = trained_on(upload.uri)
    booster = booster_of(cluster, job)
    expected = predict(booster, held_out)
    assert np.array_equal(predict(booster_of(cluster, from_upload), held_out), expected)
    assert booster_of(cluster, job, round=4).num_boosted_rounds() == 4
    assert job.result.model.uri.startswith(store.uri(cluster.storage[1]))

    jobs = [job, from_upload]
    for model in (job, put("model.ubj", booster.save_raw())):
        jobs.append(cluster.train(predict_spec(model, valid)))
        scores = output_of(cluster, jobs[-1])["probability_1"]
        np.testing.assert_allclose(scores, expected, rtol=1e-5)

    assert cluster.stored_keys()
    for each in reversed(jobs):
        cluster.client.delete(each.id)
    cluster.client.delete_dataset(upload.id)
    until(lambda: not cluster.stored_keys(), "every object is deleted")


def test_a_project_reads_only_its_own_roots(cluster, store, put):
    content = numbers(200).to_parquet(index=False)
    inside, outside = put("team/a.parquet", content), put("other/a.parquet", content)
    member = new_member(cluster)
    root = store.uri(f"{cluster.store_root}/team")
    cluster.client.put_project(member.key.project, data_roots=[root])
    job = member.client.wait(member.client.submit(spec_for(inside, ranks=1)).id, timeout=200)
    for client, uri in [(member.client, outside), (cluster.client, job.result.model.uri)]:
        with pytest.raises(BoostyardError) as refused:
            client.submit(spec_for(uri))
        assert refused.value.code == "data_not_allowed"
    member.client.delete(job.id)


def test_a_missing_file_fails_with_its_name(cluster, store):
    uri = store.uri(f"{cluster.store_root}/absent.csv")
    failure = failure_of(cluster, spec_for(uri)).error
    assert failure.code == "file_not_found"
    assert uri in failure.message
