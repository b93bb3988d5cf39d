"""Invalid requests and specs, and data URIs that point outside the data roots."""

import pytest

from tests.support.jobs import failure_of
from tests.support.tables import numbers, put_frame, spec_for

DATA = {"train": "dataset://ds_none", "label": "y"}


def problem_for(cluster, spec):
    """Submit `spec`, assert that the status is 422, and return the problem document."""
    response = cluster.http.post("/v1/jobs", json=spec)
    assert response.status_code == 422
    assert response.headers["content-type"] == "application/problem+json"
    return response.json()


@pytest.mark.parametrize(
    ("spec", "field", "advice"),
    [
        ({"num_boost_rounds": 5}, "num_boost_rounds", "Did you mean 'num_boost_round'?"),
        ({"data": {**DATA, "lable": "y"}}, "data.lable", "Did you mean 'label'?"),
        ({"resources": {"rank": 2}}, "resources.rank", "Did you mean 'ranks'?"),
        ({"params": {"max_dept": 3}}, "params.max_dept", "Did you mean 'max_depth'?"),
        ({"params": {"objective": "binary:logistics"}}, "params.objective", "'binary:logistic'?"),
        ({"params": {"eval_metric": ["loglos"]}}, "params.eval_metric", "'logloss'?"),
        ({"params": {"eta": 0.1, "learning_rate": 0.2}}, "params.learning_rate", "give one"),
        ({"params": {"subsample": 0}}, "params.subsample", "greater than 0"),
        ({"params": {"eta": "nan"}}, "params.eta", "finite"),
        ({"params": {"num_class": 10**8}}, "params.num_class", "10000"),
        ({"params": {"nthread": 4}}, "params.nthread", "resources.cpus_per_rank"),
        ({"params": {"device": "cuda:1"}}, "params.device", "scheduler picks"),
        ({"resources": {"ranks": 0}}, "resources.ranks", '"auto" or a whole number'),
        ({"num_boost_round": "10"}, "num_boost_round", "valid integer"),
        ({"name": "a\0b"}, "name", "NUL"),
        ({"early_stopping": {"rounds": 5}}, "early_stopping", "no set to watch"),
        ({"data": {**DATA, "exclude": ["y"]}}, "data.exclude", "not a feature"),
        ({"data": {**DATA, "train": "churn.csv"}}, "data.train", "Upload the file"),
        ({"data": {"label": "y"}}, "data.train", "required"),
    ],
)
def test_a_bad_spec_names_the_field_and_the_remedy(embedded, spec, field, advice):
    (error,) = problem_for(embedded, {"data": DATA} | spec)["errors"]
    assert error["field"] == field
    assert advice in error["message"]


def test_a_misspelt_column_fails_before_a_gang_is_placed(service):
    for ending in ("parquet", "csv"):
        job = failure_of(service, spec_for(put_frame(service, numbers(), ending), label="Lable"))
        assert (job.error.code, job.attempts) == ("column_not_found", [])
        assert "Did you mean 'label'?" in job.error.message


@pytest.mark.parametrize(
    ("options", "status", "code"),
    [
        ({"data": {"a": "b"}}, 415, "unsupported_media_type"),
        ({"content": b'{"data": {}}'}, 415, "unsupported_media_type"),
        (
            {"content": b'{"data": ', "headers": {"content-type": "application/json"}},
            422,
            "invalid_json",
        ),
        (
            {"content": b'{"a": 1, "a": 2}', "headers": {"content-type": "application/json"}},
            422,
            "invalid_json",
        ),
        ({"json": []}, 422, "invalid_spec"),
        ({"json": {"data": DATA}, "params": {"wait": 1}}, 422, "invalid_parameter"),
    ],
)
def test_a_malformed_request_is_a_problem_document(embedded, options, status, code):
    response = embedded.http.post("/v1/jobs", **options)
    assert (response.status_code, response.json()["code"]) == (status, code)


def test_unknown_routes_and_bad_query_parameters_get_specific_errors(embedded):
    assert embedded.http.get("/v1/job").json()["code"] == "not_found"
    assert "Did you mean 'state'?" in embedded.http.get("/v1/jobs?stat=queued").json()["detail"]
    assert embedded.http.get("/v1/jobs?limit=0").json()["errors"][0]["field"] == "limit"


@pytest.fixture
def secret(service):
    """A file outside the data root, in a folder whose path has the data root's path as a prefix."""
    path = service.folder / "data-private" / "secret.csv"
    path.parent.mkdir(exist_ok=True)
    numbers().to_csv(path, index=False)
    return path


def test_jobs_read_only_the_data_roots(service, secret):
    (service.data_root / "link.csv").symlink_to(secret)
    root = service.data_root.as_uri()
    for uri in (
        secret.as_uri(),
        f"{root}/../data-private/secret.csv",
        f"{root}/%2e%2e/data-private/secret.csv",
        f"{root}/link.csv",
        f"{root}*/secret.csv",
    ):
        assert problem_for(service, spec_for(uri))["code"] == "data_not_allowed"


@pytest.mark.parametrize("target", ["file", "folder"])
def test_a_link_inside_a_folder_cannot_lead_out_of_the_roots(service, secret, target):
    folder = service.data_root / f"links-to-{target}"
    folder.mkdir()
    (folder / "part").symlink_to(secret if target == "file" else secret.parent)

    error = failure_of(service, spec_for(folder.as_uri())).error
    assert error.code == "data_not_allowed"
    assert "secret" not in error.message


def test_an_s3_data_root_matches_only_whole_path_segments(production):
    root = f"s3://{production.s3_root}"
    assert problem_for(production, spec_for(f"{root}-private/a.csv"))["code"] == "data_not_allowed"
    assert problem_for(production, spec_for(f"{root}/../other/a.csv"))["code"] == "invalid_uri"
