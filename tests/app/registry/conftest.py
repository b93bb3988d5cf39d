"""Trained jobs to register, which the tests of this folder share."""

import functools
import secrets
from contextlib import contextmanager

import pytest

from boostyard import ApiError
from tests.support.tables import numbers, put_frame, spec_for


class Trained:
    """A `strong` and a `weak` train job on the same `rows`, and `fresh` rows that neither saw."""

    def __init__(self, cluster):
        self.cluster, self.client, self.http = cluster, cluster.client, cluster.http
        self.rows = put_frame(cluster, numbers())
        self.fresh = put_frame(cluster, numbers(seed=1))
        self.strong, self.weak = self.train(rounds=20), self.train(rounds=1)

    def spec(self, **options):
        return spec_for(self.rows, ranks=1, **{"data": {"validation_fraction": 0.2}, **options})

    def train(self, **options):
        return self.cluster.train(self.spec(**options))

    def evaluate(self, model, compare_to=None, rows=None, **more):
        spec = {"kind": "evaluate", "model": model, "compare_to": compare_to, **more}
        resources = {"ranks": 1, "cpus_per_rank": 1}
        return self.cluster.train(spec | {"data": rows and {"input": rows}, "resources": resources})


trained_on = functools.cache(Trained)


@pytest.fixture
def trained(embedded):
    return trained_on(embedded)


@pytest.fixture
def name():
    """A model's name that no other test uses."""
    return f"churn.{secrets.token_hex(4)}"


@contextmanager
def refused(status, code, words=""):
    """Assert that the block raises this `ApiError`, and yield pytest's record of it."""
    with pytest.raises(ApiError) as raised:
        yield raised
    assert (raised.value.status, raised.value.code) == (status, code), raised.value.message
    assert words in raised.value.message
