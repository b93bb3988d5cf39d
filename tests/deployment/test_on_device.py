"""Each path that differs on a GPU gives the CPU's result. `make test-gpu` runs these on a GPU.

They also run with the device `cpu`, which shows only that the tests themselves are sound.
"""

import subprocess
import sys

import pandas as pd
import pytest
import xgboost

from tests.support.jobs import children_of
from tests.support.tables import (
    auc,
    booster_of,
    mixed,
    numbers,
    output_of,
    predict,
    predict_spec,
    put_frame,
    put_model,
    spec_for,
    tune_spec,
    weighted_f1,
)

pytestmark = pytest.mark.slow

MEMORY_SCRIPT = """
import numpy as np
from boostyard_workers.engine import devices

assert devices.start_gpu().result() == "cuda:0", devices.start_gpu().result()
cupy = devices.load_cupy()
page = cupy.asarray(np.ones(1 << 26, np.float32))
while_held = devices.free_gpu_bytes()
del page
assert devices.free_gpu_bytes() >= while_held + (1 << 27)
assert cupy.get_default_memory_pool().total_bytes() == 0
"""


@pytest.mark.parametrize("external_memory", [False, True])
def test_pooled_scores_are_those_of_the_stored_model(embedded, device, ranks, external_memory):
    valid = mixed(1000, seed=3)
    spec = spec_for(
        put_frame(embedded, mixed(5000)),
        ranks=ranks,
        params={"device": device, "eval_metric": ["auc", "f1"]},
        data={"evals": {"valid": put_frame(embedded, valid)}},
        resources={"external_memory": external_memory},
    )
    job = embedded.train(spec)
    probabilities, labels = predict(booster_of(embedded, job), valid), valid["label"] == "Yes"
    expected = {"auc": auc(labels, probabilities), "f1": weighted_f1(labels, probabilities > 0.5)}
    assert job.result.metrics["valid"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("params", "output", "roles"),
    [
        ({"objective": "binary:logistic"}, "prediction", {"label": "label"}),
        ({"objective": "multi:softmax", "num_class": 3}, "prediction", {}),
        ({"objective": "survival:cox"}, "prediction", {}),
        ({"booster": "gblinear"}, "prediction", {}),
        ({}, "margin", {"base_margin": "y"}),
        ({}, "contributions", {"base_margin": "y"}),
        ({}, "leaf", {}),
    ],
)
def test_a_predict_job_gives_the_cpus_output(embedded, device, params, output, roles):
    frame = numbers()
    labels = frame["label"] + (params.get("objective") != "binary:logistic")
    matrix = xgboost.DMatrix(frame.drop(columns=["y", "label"]), labels, nthread=1)
    model = put_model(embedded, xgboost.train(params | {"nthread": 1}, matrix, 5))
    spec = predict_spec(model, put_frame(embedded, frame), ranks=1, data=roles, output=output)
    on_cpu = embedded.train(spec)
    spec["resources"]["gpus_per_rank"] = int(device == "cuda")
    on_device = embedded.train(spec)

    assert on_device.attempts[0].ranks[0].device.startswith(device)
    outputs = [output_of(embedded, job) for job in (on_device, on_cpu)]
    pd.testing.assert_frame_equal(*outputs, atol=1e-4)
    assert (on_device.result.metrics or {}) == pytest.approx(on_cpu.result.metrics or {}, abs=1e-5)


def test_trials_that_share_a_process_have_the_models_that_they_would_have_alone(embedded, device):
    uri, data = put_frame(embedded, mixed()), {"validation_fraction": 0.2}
    train = spec_for(uri, ranks=1, params={"device": device}, data=data)
    trials = children_of(embedded, embedded.train(tune_spec(train, trials=3, parallel_trials=1)))
    assert len({trial.attempts[0].ranks[0].pid for trial in trials}) < len(trials)
    for trial in trials:
        assert trial.result.model.sha256 == embedded.train(trial.spec).result.model.sha256


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_cupy_passes_the_check_and_gives_freed_memory_back(device):
    subprocess.run([sys.executable, "-c", MEMORY_SCRIPT], check=True)
