"""A classifier that the tests of evaluate jobs share, and helpers to evaluate it."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.tables import booster_of, mixed, put_frame, spec_for


def evaluate_spec(model, uri=None, ranks=1, data=None, **more):
    """Return a spec that evaluates `model` on `uri`, or else on the rows that its job held out."""
    spec = {"kind": "evaluate", "model": getattr(model, "id", model), **more}
    if uri:
        spec["data"] = {"input": uri, **(data or {})}
    return spec | {"resources": {"ranks": ranks, "cpus_per_rank": 1}}


def report_of(cluster, *arguments, **options):
    return cluster.client.report(cluster.train(evaluate_spec(*arguments, **options)).id)


def weighted(frame, seed=0):
    weights = np.random.default_rng(seed).uniform(0.2, 3, len(frame))
    return frame.assign(w=weights.astype(np.float32))


def put_files(cluster, frame, files=4):
    """Write a frame as several files, so that each of three ranks gets a piece."""
    parts = np.array_split(np.arange(len(frame)), files)
    return [put_frame(cluster, frame.iloc[rows]) for rows in parts]


def without_ids(report):
    return report.model_dump(exclude={"job_id"})


@pytest.fixture(scope="package")
def churn(embedded):
    """A weighted classifier that stopped early on a quarter of its rows, and some new rows."""
    uri = put_frame(embedded, weighted(mixed()))
    data = {"weight": "w", "validation_fraction": 0.25}
    job = embedded.train(spec_for(uri, ranks=1, data=data, early_stopping={"rounds": 3}))
    new = weighted(mixed(1500, seed=5), seed=5)
    return SimpleNamespace(
        job=job, uri=uri, booster=booster_of(embedded, job), new=new, files=put_files(embedded, new)
    )
