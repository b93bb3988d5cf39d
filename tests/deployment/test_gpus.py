"""GPU discovery and assignment, and the check that a GPU job never trains on a CPU instead.

Only the test marked `gpu` needs a GPU.
"""

import sys
from pathlib import Path

import pytest
from xgboost.core import XGBoostError

from boostyard.errors import BoostyardError
from boostyard_app.common.messages import Gpu
from boostyard_workers.agent import gpus
from boostyard_workers.ipc import failures
from tests.support.clusters import Embedded
from tests.support.jobs import failure_of, outcomes, wait_for_reason
from tests.support.tables import numbers, put_frame, spec_for

FOUR_GPUS = [
    Gpu(number=at, uuid=f"GPU-{name}", memory_bytes=1)
    for at, name in enumerate(["aa", "ab", "c", "d"])
]
FAKE_GPU_SCRIPT = Path(__file__).with_name("pretend_gpus.py")
CUDA = {"device": "cuda"}


@pytest.mark.parametrize(
    ("nvidia", "cuda", "option", "numbers"),
    [
        (None, None, None, [0, 1, 2, 3]),
        ("all", None, "3, 1", [1, 3]),
        ("void", None, "none", []),
        ("void", None, "GPU-c", [2]),
        ("none", None, None, []),
        ("/var/run/nvidia-container-devices", None, None, [0, 1, 2, 3]),
        ("nvidia.com/gpu=all", None, None, [0, 1, 2, 3]),
        ("4,5,6,7", None, None, [0, 1, 2, 3]),
        ("1,GPU-d", None, None, [1, 3]),
        ("1,3", "1", None, [3]),
        (None, "", None, []),
        (None, "2,-1,0", None, [2]),
        (None, "GPU-ab,GPU-a,3", None, [1]),
        (None, "MIG-1", None, []),
        (None, "3,2", "2", [2]),
    ],
)
def test_visibility_variables_and_the_gpus_option_select_the_gpus(nvidia, cuda, option, numbers):
    given = {"NVIDIA_VISIBLE_DEVICES": nvidia, "CUDA_VISIBLE_DEVICES": cuda}
    environment = {name: value for name, value in given.items() if value is not None}
    assert [gpu.number for gpu in gpus.allowed(FOUR_GPUS, environment, option)] == numbers


def test_the_gpus_option_cannot_name_a_hidden_gpu():
    with pytest.raises(BoostyardError, match="--gpus names '0', but the GPUs visible here are: 1"):
        gpus.allowed(FOUR_GPUS, {"CUDA_VISIBLE_DEVICES": "1"}, "0")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Embedded(tmp_path_factory.mktemp("gpus"), cpus=2)
    cluster.environment["CUDA_VISIBLE_DEVICES"] = ""
    with cluster:
        yield cluster


@pytest.fixture
def start_fake_gpu_worker(cluster):
    """A function that starts a worker with fake GPUs, two of them visible, and returns it."""

    def start(*flags):
        command = [sys.executable, FAKE_GPU_SCRIPT, *flags, "worker", "--name", "gpu", "--cpus", 4]
        cluster.spawn_command("gpu", command, environment={"CUDA_VISIBLE_DEVICES": "2,1"})
        cluster.wait_for_log("gpu", "worker ready")
        return cluster.alive_workers()["gpu"]

    yield start
    cluster.processes["gpu"].terminate()
    cluster.processes["gpu"].wait()


@pytest.mark.slow
def test_a_gpu_that_fails_its_check_is_not_offered_and_the_job_waits(
    cluster, start_fake_gpu_worker
):
    assert start_fake_gpu_worker().gpus == 0
    assert cluster.log("gpu").count("failed its start-up check") == 2

    job = cluster.client.submit(spec_for(put_frame(cluster, numbers()), params=CUDA))
    waiting = wait_for_reason(cluster, job, "no_gpu_workers")
    assert (waiting.state, waiting.attempts) == ("queued", [])
    cluster.client.cancel(job.id)


def test_a_rank_that_does_not_get_its_gpu_fails_rather_than_train_on_the_cpu(
    cluster, start_fake_gpu_worker
):
    assert start_fake_gpu_worker("--pass-checks").gpus == 2
    uri = put_frame(cluster, numbers())

    job = failure_of(cluster, spec_for(uri, params=CUDA, max_restarts=0))
    assert (set(outcomes(job)), job.progress.done) == ({"gpu_unavailable"}, 0)
    assert "on worker 'gpu', and would have run on" in job.error.message
    cluster.wait_until_idle()
    pins = [line.message for line in cluster.client.logs(job.id) if "Pinned to" in line.message]
    assert set(pins) == {"Pinned to GPU-pretend-1.", "Pinned to GPU-pretend-2."}

    on_cpus = cluster.train(spec_for(uri)).attempts[0].ranks
    assert [(rank.worker, rank.device) for rank in on_cpus] == [("local-1", "cpu")] * 2
    too_many = cluster.client.submit(spec_for(uri, ranks=3, params=CUDA))
    assert "2 GPUs" in wait_for_reason(cluster, too_many, "exceeds_cluster").reason.message
    cluster.client.cancel(too_many.id)


@pytest.mark.parametrize(
    "error",
    [
        XGBoostError("[10:00:00] a.cu:2: Memory allocation error on worker 0: std::bad_alloc"),
        MemoryError("Out of memory allocating 1,024 bytes (allocated so far: 0 bytes)."),
    ],
)
def test_running_out_of_gpu_memory_says_what_to_change(error):
    *_, report = failures.reports_of(error, "rank 0")
    assert report.error.code == "gpu_out_of_memory"
    assert "resources.external_memory" in report.error.message


def test_a_missing_nccl_is_reported_and_not_mistaken_for_a_peer_failure():
    error = XGBoostError("[10:00:00] /src/collective/nccl_stub.cc:55: Failed to load NCCL from `x`")
    *_, report = failures.reports_of(error, "rank 0")
    assert report.error.code == "training_failed"
    assert "Failed to load NCCL" in report.error.message


@pytest.mark.gpu
def test_a_gpu_job_reports_its_device(embedded):
    count = sum(worker.gpus for worker in embedded.client.workers())
    if not count:
        pytest.skip("This machine has no GPU that XGBoost can use")
    ranks = (
        embedded.train(spec_for(put_frame(embedded, numbers()), ranks=min(count, 4), params=CUDA))
        .attempts[0]
        .ranks
    )
    assert len({rank.device for rank in ranks}) == len(ranks)
    assert all(rank.device.startswith("cuda:") for rank in ranks)
