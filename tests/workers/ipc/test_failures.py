"""Errors from GPUs, NCCL and the scratch disk get the code that says whose fault they are."""

import signal
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xgboost.core import XGBoostError

from boostyard.errors import BoostyardError
from boostyard_app.common.messages import Failed, GroupBroke
from boostyard_app.execution.retry import WORKER_FAULTS
from boostyard_workers.ipc import failures
from tests.support.clusters import Embedded
from tests.support.disks import tiny_disk
from tests.support.jobs import failure_of
from tests.support.tables import numbers, put_frame, spec_for

CHILD = "rank 0 on worker 'w1'"
STACK = "\nStack trace:\n  [bt] (0) libxgboost.so(+0x2a6e7c)"


class CUDADriverError(RuntimeError):
    """A stand-in for CuPy's exception of this name."""


def cuda_error(text):
    return XGBoostError(f"[10:00:00] /src/common/common.cu:16: /src/tree/a.cu: 25: {text}{STACK}")


def nccl_error(text):
    source = "[10:00:00] /src/collective/result.cc:78: \n- [nccl_stub.cc:45|10:00:00]"
    return XGBoostError(f"{source}: NCCL failure: {text}\n{STACK}")


def under_a_plugin(cause):
    error = BoostyardError("plugin_failed", "The plugin raised XGBoostError")
    error.__cause__ = cause
    return error


ECC = "cudaErrorECCUncorrectable: uncorrectable ECC error encountered"


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (cuda_error(ECC), ECC),
        (cuda_error("cudaErrorUnknown: unknown error"), "cudaErrorUnknown"),
        (cuda_error("cudaErrorDevicesUnavailable: device(s) is/are busy"), "is/are busy"),
        (nccl_error(f"unhandled cuda error.  CUDA error: {ECC}"), ECC),
        (CUDADriverError("CUDA_ERROR_NVLINK_UNCORRECTABLE: NVLink error"), "NVLink error"),
        (under_a_plugin(cuda_error(ECC)), ECC),
    ],
)
def test_a_broken_gpu_is_the_workers_fault(error, cause):
    report = failures.reports_of(error, CHILD)[-1]
    assert (type(report), report.error.code) == (Failed, "gpu_failed")
    assert report.error.code in WORKER_FAULTS
    assert CHILD in report.error.message
    assert cause in report.error.message


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (cuda_error("cudaErrorIllegalAddress: an illegal memory access"), "training_failed"),
        (cuda_error("cudaErrorAssert: device-side assert triggered"), "training_failed"),
        (cuda_error("cudaErrorInvalidConfiguration: invalid configuration"), "training_failed"),
        (cuda_error("cudaErrorMemoryAllocation: out of memory"), "gpu_out_of_memory"),
        (under_a_plugin(ValueError(ECC)), "plugin_failed"),
    ],
)
def test_a_cuda_error_that_the_job_caused_is_not(error, code):
    assert failures.reports_of(error, CHILD)[-1].error.code == code


def test_a_group_that_nccl_broke_keeps_its_cause_and_says_where_to_look():
    report = failures.reports_of(nccl_error("unhandled system error."), CHILD)[-1]
    assert (type(report), report.error.code) == (GroupBroke, "group_broken")
    for expected in ("NCCL failure: unhandled system error", "/dev/shm", "NCCL_DEBUG"):
        assert expected in report.error.message


@pytest.mark.parametrize(
    "write",
    [
        pytest.param(lambda path: path.write_bytes(bytes(1 << 20)), id="spool"),
        pytest.param(lambda path: pq.write_table(pa.table({"a": range(10**5)}), path), id="part"),
    ],
)
def test_a_full_scratch_disk_is_the_workers_fault(tmp_path, write):
    with tiny_disk(tmp_path / "scratch") as scratch, pytest.raises(OSError) as raised:
        write(scratch / "file")
    assert failures.reports_of(raised.value, CHILD)[-1].error.code == "worker_disk_failed"
    message = failures.reports_of(raised.value, CHILD, scratch)[-1].error.message
    assert f"{CHILD}, in {scratch}: No space left on device" in message


def test_a_missing_file_is_the_disks_fault_only_in_scratch(tmp_path):
    def code_for(path):
        error = FileNotFoundError(2, "No such file or directory", str(path))
        return failures.reports_of(error, CHILD, tmp_path / "scratch")[-1].error.code

    assert code_for(tmp_path / "scratch/spool/0") == "worker_disk_failed"
    assert code_for(tmp_path / "library.so") == "internal_error"


PAGING = """
import sys, numpy, xgboost

class Pages(xgboost.DataIter):
    def reset(self):
        self.is_done = False

    def next(self, input_data):
        was_done, self.is_done = getattr(self, "is_done", False), True
        if not was_done:
            input_data(data=numpy.ones((10_000, 8)), label=numpy.ones(10_000))
        return not was_done

xgboost.train({"nthread": 1}, xgboost.DMatrix(Pages(cache_prefix=sys.argv[1] + "/page")), 1)
"""


def test_pages_on_a_read_only_disk_are_the_workers_fault(tmp_path, monkeypatch):
    with tiny_disk(tmp_path / "scratch", "ro") as scratch, pytest.raises(XGBoostError) as raised:
        monkeypatch.setattr(sys, "argv", ["paging", str(scratch)])
        exec(PAGING, {})
    error = failures.reports_of(raised.value, CHILD)[-1].error
    assert error.code == "worker_disk_failed"
    assert str(scratch) in error.message
    assert "Read-only file system" in error.message


@pytest.mark.slow
def test_xgboost_aborting_on_a_full_disk_is_the_workers_fault(tmp_path):
    with tiny_disk(tmp_path / "scratch") as scratch:
        died = subprocess.run([sys.executable, "-c", PAGING, scratch], cwd=tmp_path, check=False)
        cause = failures.disk_failure_behind(died.returncode, CHILD, scratch)
        assert failures.disk_failure_behind(-signal.SIGKILL, CHILD, scratch) is None
    assert cause.code == "worker_disk_failed"
    assert f"in {scratch}: No space left on device" in cause.message
    assert failures.disk_failure_behind(died.returncode, CHILD, tmp_path) is None


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    """A cluster whose only worker has 64 KiB of scratch space."""
    folder = tmp_path_factory.mktemp("cramped")
    with tiny_disk(folder / "state/scratch"), Embedded(folder) as cluster:
        yield cluster


def assert_restarted_for_the_disk(cluster, job):
    assert job.error.code == "worker_disk_failed"
    assert f"worker 'local-1', in {cluster.folder}/state/scratch/" in job.error.message
    assert "No space left on device" in job.error.message
    codes = [event.code for event in cluster.client.events(job.id)]
    assert codes.count("worker_disk_failed") > 1


@pytest.mark.slow
def test_a_job_that_fills_the_scratch_disk_is_restarted(cramped):
    spec = spec_for(put_frame(cramped, numbers(), "csv"), ranks=1, max_restarts=1)
    assert_restarted_for_the_disk(cramped, failure_of(cramped, spec))


@pytest.mark.slow
def test_a_job_whose_pages_fill_the_scratch_disk_is_restarted(cramped):
    uri, resources = put_frame(cramped, numbers(20_000)), {"external_memory": True}
    spec = spec_for(uri, ranks=1, max_restarts=1, resources=resources)
    assert_restarted_for_the_disk(cramped, failure_of(cramped, spec))


@pytest.mark.slow
def test_a_job_whose_predictions_fill_the_scratch_disk_is_restarted(cramped):
    uri = put_frame(cramped, numbers(20_000))
    model = cramped.train(spec_for(uri, ranks=1))
    data = {"input": uri, "keep": ["y"]}
    spec = {"kind": "predict", "model": model.id, "data": data, "max_restarts": 1}
    assert_restarted_for_the_disk(cramped, failure_of(cramped, spec))
