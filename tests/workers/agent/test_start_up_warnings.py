"""What a starting worker says about a missing driver, an old GPU or an untested XGBoost."""

import tomllib
from pathlib import Path

import pynvml
import pytest
from packaging.requirements import Requirement
from structlog.testing import capture_logs

from boostyard_app.common.messages import Gpu
from boostyard_workers.agent import gpus, probing
from boostyard_workers.ipc.child_config import ProbeResult

PYPROJECT = Path(__file__).parents[3] / "pyproject.toml"


def pretend_probe(monkeypatch, version, device="cpu"):
    result = ProbeResult(xgboost_version=version, device=device)
    monkeypatch.setattr(probing, "_run_probe", lambda _: result)


@pytest.mark.parametrize(("device_file", "warnings"), [("nvidia3", 1), ("null", 0)])
def test_a_gpu_whose_driver_is_not_found_is_warned_of(tmp_path, monkeypatch, device_file, warnings):
    def fail_to_load():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    (tmp_path / device_file).touch()
    monkeypatch.setattr(gpus, "DEVICE_FILES", tmp_path, raising=False)
    monkeypatch.setattr(pynvml, "nvmlInit", fail_to_load)
    with capture_logs() as logs:
        assert gpus.installed() == []
    assert str(logs).count("LD_LIBRARY_PATH") == warnings


@pytest.mark.parametrize(
    ("capability", "version", "device", "advice"),
    [
        ((7, 0), "3.4.1", "cpu", "compute capability is 7.0, and XGBoost 3.4.1 needs 7.5"),
        ((7, 0), "3.2.0", "cpu", "Check the driver"),
        ((7, 5), "3.4.1", "cpu", "Check the driver"),
        ((7, 0), "3.4.1", "cuda:0", None),
    ],
)
def test_a_gpu_that_is_too_old_for_xgboost_is_not_blamed_on_the_driver(
    monkeypatch, capability, version, device, advice
):
    for name in ("nvmlInit", "nvmlShutdown", "nvmlDeviceGetHandleByIndex"):
        monkeypatch.setattr(pynvml, name, lambda *_: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCudaComputeCapability", lambda _: capability)
    pretend_probe(monkeypatch, version, device)
    with capture_logs() as logs:
        is_offered = probing.can_train_on(Gpu(number=0, uuid="GPU-a", memory_bytes=1), version)
    assert is_offered == (advice is None)
    assert [advice in line["cause"] for line in logs] == ([True] if advice else [])


@pytest.mark.parametrize(
    ("version", "is_supported"),
    [("3.1.3", False), ("3.2.0", True), ("3.4.9", True), ("3.5.0-dev", False), ("3.10.0", False)],
)
def test_an_xgboost_that_the_extras_refuse_is_warned_of(monkeypatch, version, is_supported):
    pretend_probe(monkeypatch, version)
    with capture_logs() as logs:
        assert probing.xgboost_version() == version
    assert ("untested" not in str(logs)) == is_supported

    extras = tomllib.loads(PYPROJECT.read_text())["project"]["optional-dependencies"]
    requirements = map(Requirement, extras["server"] + extras["server-cpu"])
    ranges = [each.specifier for each in requirements if each.name.startswith("xgboost")]
    assert {each.contains(version, prereleases=True) for each in ranges} == {is_supported}
