"""The OpenAPI document and its examples, and the SDK's list of exports."""

import json
import re

import pytest

import boostyard
from boostyard.specs import ANY_SPEC
from boostyard.views import Job, Metrics
from boostyard_app.jobs import examples


@pytest.fixture(scope="module")
def document(embedded):
    return embedded.http.get("/openapi.json").json()


def test_every_operation_is_described_with_its_errors(document):
    operations = [each for path in document["paths"].values() for each in path.values()]
    assert len(operations) > 15
    for operation in operations:
        assert operation["description"]
        assert list(operation["responses"]["422"]["content"]) == ["application/problem+json"]


def test_every_reference_resolves(document):
    named = set(re.findall(r"#/components/schemas/([^\"]+)", json.dumps(document)))
    assert {"Problem", "Job"} <= named <= document["components"]["schemas"].keys()


def test_the_examples_are_valid():
    for example in examples.SPECS.values():
        assert ANY_SPEC.validate_python(example["value"]).data_spec.train
    assert not Job.model_validate(examples.JOB).model_extra
    assert not Metrics.model_validate(examples.METRICS).model_extra


def test_the_sdk_exports_what_it_lists():
    assert all(hasattr(boostyard, name) for name in boostyard.__all__)
