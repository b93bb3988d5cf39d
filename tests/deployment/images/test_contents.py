"""What the images hold, and how they are layered."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.deployment.images.conftest import TARGETS
from tests.deployment.images.engines import ROOT, output_of
from tests.promises.test_docs import blocks

pytestmark = [pytest.mark.images, pytest.mark.timeout(3600)]

PACKAGES = "/usr/local/lib/python3.12/site-packages"


@pytest.fixture
def run(engine):
    """A function that runs a program in a new container of an image, and returns its output."""
    return lambda image, program, *arguments: output_of(
        *engine.create(image, {}, arguments, program).command
    )


@pytest.mark.parametrize("target", TARGETS)
def test_every_package_is_at_its_pinned_version(run, images, target):
    def normalized(text):
        return set(re.findall(r"^[\w-]+==[^;\s]+", text.lower().replace("_", "-"), re.MULTILINE))

    installed = normalized(run(images[target], "pip", "freeze"))
    assert len(installed) > 40
    unpinned = installed - normalized((ROOT / "constraints.txt").read_text())
    # cuda-toolkit pins these two itself.
    names = {each.partition("==")[0] for each in unpinned}
    assert names <= {"nvidia-cuda-nvrtc", "nvidia-cuda-runtime"}
    assert run(images[target], "pip", "check") == "No broken requirements found."


@pytest.mark.parametrize("target", TARGETS)
def test_the_packages_are_no_larger_than_the_docs_say(run, images, target):
    row = rf"^\| `{target}` \| ([\d,]+) MB"
    stated = re.search(row, (ROOT / "docs/reference/images.md").read_text(), re.MULTILINE)[1]
    megabytes = int(run(images[target], "du", "--summarize", "--bytes", PACKAGES).split()[0]) / 1e6
    print(f"\n{target} has {megabytes:.0f} MB of packages")
    assert megabytes < 1.05 * int(stated.replace(",", ""))


@pytest.mark.parametrize(
    ("target", "modules"),
    [
        ("api", "boostyard.cli, boostyard_app.server.dashboard, optuna, sqlalchemy"),
        ("worker-cpu", "boostyard_workers.child.preload, deltalake, pyiceberg.table"),
        ("worker-gpu", "boostyard_workers.agent.worker, cupy, xgboost"),
    ],
)
def test_no_module_is_compiled_at_start_up(run, images, target, modules):
    log = run(images[target], "sh", "-c", f"python -v -c 'import {modules}' 2>&1")
    files = re.findall(r"^# code object from '?([^'\n]+)", log, re.MULTILINE)
    assert len(files) > 100
    assert [each for each in files if not each.endswith(".pyc")] == []


def test_the_gpu_image_has_what_xgboost_and_cupy_need(run, engine, images):
    program = Path(__file__).with_name("cuda_report.py").read_text()
    report = json.loads(run(images["worker-gpu"], "python", "-c", program).splitlines()[-1])

    build = report["build"]
    assert (build["USE_CUDA"], build["USE_NCCL"]) == (True, True)
    cuda = build["CUDA_VERSION"][0]
    assert f"NVIDIA_REQUIRE_CUDA=cuda>={cuda}.0" in engine.config(images["worker-gpu"])["Env"]
    assert report["cuda_runtime"] // 1000 == cuda
    assert build["NCCL_VERSION"] <= report["nccl"] < [build["NCCL_VERSION"][0] + 1]
    assert report["kernel_magic"] == "ELF"
    assert report["loaded"] == ["cudart", "nccl", "nvrtc"]
    # The container has no GPU, and a worker's check of its GPUs must notice that.
    assert report["start_gpu"] == "cpu"


def test_a_change_to_the_source_rebuilds_only_the_last_layer(engine, build, images, tmp_path):
    kept = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    for name in ["Dockerfile", ".dockerignore", *kept]:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    for name in ("pyproject.toml", "sdk/boostyard/errors.py"):
        with (tmp_path / name).open("a") as file:
            file.write("# A change.\n")

    *dependencies, source = engine.layers(build("worker-gpu", tmp_path, "changed"))
    assert engine.layers(images["worker-gpu"])[:-1] == dependencies
    assert engine.layers(images["worker-gpu"])[-1] != source


def test_plugins_are_added_as_the_docs_say(run, engine, images, tmp_path):
    (recipe,) = blocks("docs/reference/images.md", "dockerfile")
    (tmp_path / "Dockerfile").write_text(
        re.sub(r"FROM \S+", f"FROM {images['worker-cpu']}", recipe)
    )
    shutil.copytree(ROOT / "examples/plugins", tmp_path / "my-plugins")
    image = "localhost/boostyard-test-plugins:latest"
    engine.build(image, tmp_path)

    program = (
        "import os; from importlib.metadata import entry_points; "
        "(plugin,) = entry_points(group='boostyard.metrics'); "
        "print(os.getuid(), plugin.load().__name__)"
    )
    assert run(image, "python", "-c", program) == "10001 median_error"
