"""Jobs that share a GPU, from end to end. Only the test marked `gpu` has a real one."""

import sys

import pytest

from tests.deployment.test_gpus import CUDA, FAKE_GPU_SCRIPT
from tests.support.clusters import Embedded
from tests.support.jobs import ENDLESS, children_of, wait_for_reason, wait_for_round
from tests.support.tables import numbers, put_frame, spec_for


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A cluster with one fake GPU, whose ranks really train on the CPU."""
    cluster = Embedded(tmp_path_factory.mktemp("shared_gpus"), cpus=1)
    cluster.environment["CUDA_VISIBLE_DEVICES"] = ""
    command = [sys.executable, FAKE_GPU_SCRIPT, "--pass-checks", "worker", "--name", "gpu"]
    environment = {"CUDA_VISIBLE_DEVICES": "1", "PRETEND_GPUS_TRAIN": "1"}
    with cluster:
        cluster.spawn_command(
            "gpu", [*command, "--cpus", 4, "--memory", "32GiB"], environment=environment
        )
        cluster.wait_for_log("gpu", "worker ready")
        yield cluster


def on_gpu(cluster, gpus, **fields):
    spec = spec_for(put_frame(cluster, numbers()), params=CUDA, **fields)
    return spec | {"resources": {"gpus_per_rank": gpus}}


def check_that_trials_share_and_keep_their_models(cluster):
    space = {"max_depth": {"choice": [2, 3, 4]}}
    sweep = {
        "kind": "tune",
        "train": on_gpu(cluster, 1),
        "space": space,
        "search": "grid",
        "folds": 2,
    }
    shared, alone = (
        cluster.client.wait(cluster.client.submit(sweep | fields).id)
        for fields in ({}, {"share_gpus": False})
    )

    *trials, refit = children_of(cluster, shared)
    assert all(0 < job.resources.gpu_share <= 0.5 for job in trials)
    assert {job.spec["resources"]["gpus_per_rank"] for job in trials} == {1}
    whole = [refit, *children_of(cluster, alone)]
    assert {(job.resources.gpus_per_rank, job.resources.gpu_share) for job in whole} == {(1, None)}
    assert [job.result.metrics for job in trials] == [job.result.metrics for job in whole[1:-1]]
    assert shared.result.best.params == alone.result.best.params


@pytest.mark.slow
def test_small_trials_share_a_gpu_by_default(cluster):
    check_that_trials_share_and_keep_their_models(cluster)


@pytest.mark.slow
def test_two_halves_run_at_once_and_a_whole_gpu_waits_for_both(cluster):
    halves = [cluster.client.submit(on_gpu(cluster, 0.5, rounds=ENDLESS)) for _ in range(2)]
    running = [wait_for_round(cluster, job) for job in halves]
    assert [job.resources.gpu_share for job in running] == [0.5, 0.5]
    whole = cluster.client.submit(on_gpu(cluster, 1))
    cluster.client.cancel(halves[0].id)
    wait_for_reason(cluster, whole, "waiting_for_resources")
    cluster.client.cancel(halves[1].id)
    assert cluster.client.wait(whole.id).state == "succeeded"


@pytest.mark.gpu
def test_trials_share_a_real_gpu(embedded):
    workers = [worker for worker in embedded.client.workers() if worker.gpus]
    if not workers or any(worker.cpus < 2 * worker.gpus for worker in workers):
        pytest.skip("This machine has no GPU that XGBoost can use, with two CPUs for each")
    check_that_trials_share_and_keep_their_models(embedded)
