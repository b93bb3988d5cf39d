"""`model://` URIs in the specs of jobs."""

import pytest

from boostyard import PredictSpec
from tests.app.registry.conftest import refused
from tests.support.jobs import ENDLESS, children_of, wait_for, warnings_of
from tests.support.tables import numbers, output_of, predict_spec, predictions_from, tune_spec


@pytest.fixture
def production(trained, name):
    """The URI of an alias that names version 1, the weak model. Version 2 is the strong one."""
    for job in (trained.weak, trained.strong):
        trained.client.register_model(name, job.id)
    trained.client.set_alias(name, "production", 1)
    return f"model://{name}@production"


def test_an_alias_is_resolved_once_and_the_job_records_the_version(trained, name, production):
    client, spec = trained.client, predict_spec(production, trained.fresh, ranks=1)
    job = client.submit(PredictSpec(**spec), idempotency_key=name)
    client.set_alias(name, "production", 2)
    client.delete_model_version(name, 1)

    assert client.submit(spec, idempotency_key=name).id == job.id
    job = client.wait(job.id)
    assert job.spec["model"] == f"model://{name}/1"
    assert f"{production}, which named model://{name}/1" in next(client.events(job.id)).message
    expected = predictions_from(trained.cluster, trained.weak, trained.fresh, ranks=1)
    assert output_of(trained.cluster, job).equals(expected)


def test_a_train_job_continues_a_version_and_resumes_without_it(trained, name, production):
    client = trained.client
    job = client.submit(
        trained.spec(rounds=ENDLESS, init_model=production, checkpoint={"every_rounds": 2})
    )
    wait_for(trained, job, lambda _: list(client.checkpoints(job.id)), "it has a checkpoint")
    client.cancel(job.id)
    client.set_alias(name, "production", 2)
    client.delete_model_version(name, 1)

    resumed = client.resume(job.id)
    wait_for(trained, resumed, lambda now: now.progress.done > resumed.progress.done, "it trains")
    client.stop(resumed.id)
    assert client.wait(resumed.id).spec["init_model"] == f"model://{name}/1"
    assert client.metrics(resumed.id).rounds[0] == 2


def test_a_sweeps_trials_continue_the_version_that_the_sweep_resolved(trained, name, production):
    train = trained.spec(rounds=3, init_model=production)
    sweep = trained.cluster.train(tune_spec(train, trials=1))

    specs = [sweep.spec["train"], *(job.spec for job in children_of(trained, sweep))]
    assert {spec["init_model"] for spec in specs} == {f"model://{name}/1"}
    assert trained.client.metrics(sweep.result.best.job_id).rounds[0] == 2


def test_evaluating_a_version_is_as_evaluating_its_deleted_job_was(trained, name):
    client, upload = trained.client, trained.client.upload(numbers(500))
    data = {"train": upload.uri, "validation_fraction": 0.2}
    job = trained.train(data=data, early_stopping={"rounds": 3})
    of_job = client.report(trained.evaluate(job.id).id)
    version = client.register_model(name, job.id)
    client.delete(job.id)

    of_version = client.report(trained.evaluate(version.uri).id)
    assert (of_version.model, of_version.held_out, of_version.rows) == (version.uri, "valid", 100)
    assert (of_version.metrics, of_version.warnings) == (of_job.metrics, of_job.warnings)
    assert "optimistic_score" in [warning.code for warning in of_version.warnings]

    client.delete_dataset(upload.id)
    copy = client.upload(numbers(500))
    leaking = trained.evaluate(trained.weak.id, version.uri, copy.uri)
    assert "so compare_to was trained" in warnings_of(leaking)["eval_in_train"]


@pytest.mark.parametrize(
    ("uri", "code"),
    [
        ("model://unknown/1", "model_not_found"),
        ("model://{}/3", "version_not_found"),
        ("model://{}@staging", "alias_not_found"),
        ("model://{}", "invalid_spec"),
        ("model://{}@1", "invalid_spec"),
        ("model://{}/production", "invalid_spec"),
        ("s3://me:secret@lake/model.ubj", "invalid_spec"),
    ],
)
def test_a_reference_that_names_nothing_blames_its_field(trained, name, production, uri, code):
    with refused(422, code) as raised:
        trained.evaluate(production, uri.format(name), trained.fresh)
    assert [error.field for error in raised.value.errors] == ["compare_to"]
