"""What an evaluate job refuses, and the routes of a finished one."""

import json
from pathlib import Path
from urllib.parse import urlparse

import pytest

from boostyard import ApiError, EvaluateResult, PredictResult
from tests.support.jobs import failure_of
from tests.support.tables import numbers, put_frame, spec_for
from tests.support.teams import new_member
from tests.support.waiting import until
from tests.workers.kinds.evaluate.conftest import evaluate_spec, report_of


def code_of(call, *arguments):
    with pytest.raises(ApiError) as refused:
        call(*arguments)
    return refused.value.code


def test_data_that_does_not_suit_the_job_fails_with_what_to_change(embedded, churn):
    def error_of(source=churn.files, **options):
        return failure_of(embedded, evaluate_spec(churn.job, source, **options)).error

    for source in (churn.files, None):
        error = error_of(source, slices=["regoin"])
        assert error.code == "column_not_found"
        assert "Did you mean 'region'?" in error.message
    no_weights = put_frame(embedded, churn.new.drop(columns="w"))
    assert "data.unweighted" in error_of(no_weights).message
    report = report_of(embedded, churn.job, no_weights, data={"unweighted": True})
    assert (report.weight, report.warnings) == (None, [])
    assert error_of(put_frame(embedded, churn.new.assign(label=None))).code == "empty_set"
    assert error_of(data={"exclude": ["x1"]}).code == "model_mismatch"
    assert error_of(data={"qid": "y"}).code == "invalid_params"


@pytest.mark.slow
def test_a_second_model_must_predict_the_same(embedded, churn):
    frame = churn.new.assign(late=churn.new["label"][::-1].to_numpy(), kind=numbers(1500)["label"])
    uri = put_frame(embedded, frame)
    for label, words in [("y", "numbers"), ("kind", "classes"), ("late", "trained on 'late'")]:
        other = embedded.train(spec_for(uri, label, ranks=1, data={"features": ["x2"]}))
        error = failure_of(embedded, evaluate_spec(churn.job, uri, compare_to=other.id)).error
        assert (error.code, words in error.message) == ("model_mismatch", True), error
        if label == "y":
            error = failure_of(embedded, evaluate_spec(other, uri, threshold=0.4)).error
            assert error.code == "invalid_params"


@pytest.mark.slow
def test_both_models_and_the_held_out_rows_must_be_the_project_s_to_read(closed):
    owner, stranger = new_member(closed), new_member(closed)
    spec = spec_for(put_frame(closed, numbers()), ranks=1, data={"validation_fraction": 0.2})
    model = owner.client.wait(owner.client.submit(spec).id)
    uri = spec["data"]["train"]
    for refused in (evaluate_spec(model), evaluate_spec(uri, uri, compare_to=model.id)):
        assert code_of(stranger.client.submit, refused) == "job_not_found"
    outside = evaluate_spec(model, compare_to=(closed.folder.parent / "model.ubj").as_uri())
    assert code_of(owner.client.submit, outside) == "data_not_allowed"
    closed.client.put_project(model.project, data_roots=[])
    assert code_of(owner.client.submit, evaluate_spec(model)) == "data_not_allowed"


def test_the_routes_of_an_evaluate_job(embedded, churn, tmp_path):
    client = embedded.client
    waiting = client.submit(evaluate_spec(churn.job, ranks=100))
    assert code_of(client.report, waiting.id) == "report_not_ready"
    assert code_of(client.stop, waiting.id) == "job_not_stoppable"
    client.cancel(waiting.id)
    assert code_of(client.resume, waiting.id) == "job_not_resumable"
    assert code_of(client.report, churn.job.id) == "report_not_ready"

    job = embedded.train(evaluate_spec(churn.job))
    assert isinstance(job.result, EvaluateResult)
    with pytest.raises(ValueError, match="uri"):  # As the SDK of version 0.1.0 would try.
        PredictResult.model_validate(job.result.model_dump())
    assert code_of(client.download_model, job.id, tmp_path / "m.ubj") == "model_not_ready"
    assert code_of(client.download_predictions, job.id, tmp_path / "p") == "predictions_not_ready"
    assert code_of(client.submit, evaluate_spec(job)) == "model_not_ready"

    saved = client.download_report(job.id, tmp_path / "report.json")
    assert json.loads(saved.read_text())["format"] == 1
    assert client.download_report(job.id, tmp_path / "r.html").read_text().startswith("<!doctype")
    page = embedded.http.get(f"/v1/jobs/{job.id}/report", params={"format": "html"})
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert len(page.headers["Boostyard-Sha256"]) == 64

    stored = Path(urlparse(job.result.report.uri).path)
    assert stored.read_bytes() == saved.read_bytes()
    stored.write_bytes(saved.read_bytes().replace(b"binary", b"BINARY"))
    assert code_of(client.report, job.id) == "damaged_object"
    client.delete(job.id)
    until(lambda: not stored.exists(), "the report is deleted")
