"""Finding which GPUs a worker may use. NVML is used because it does not initialise CUDA."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil
import pynvml
import structlog

from boostyard.errors import BoostyardError
from boostyard_app.common.messages import Gpu

NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
DEVICE_FILES = Path("/dev")
DEVICE_NAME = re.compile(r"\d|GPU-|MIG-")
"""Matches the start of a device's number or UUID."""

log = structlog.get_logger()


def installed() -> list[Gpu]:
    """Return the GPUs that NVML can see, or none if there is no working driver."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        if error.value not in NO_DRIVER:
            log.warning("no GPU is offered, since NVML failed", cause=str(error))
        elif any(DEVICE_FILES.glob("nvidia[0-9]*")):
            log.warning(
                "this machine has a GPU, but none is offered, since NVML did not load. Install the "
                "driver, and add the folder of its libnvidia-ml.so.1 to LD_LIBRARY_PATH.",
                cause=str(error),
            )
        return []
    gpus = []
    for number in range(count):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(number)
            uuid = pynvml.nvmlDeviceGetUUID(handle)
            memory, is_shareable = _memory_of(handle), _is_shareable(handle)
            gpus.append(
                Gpu(number=number, uuid=uuid, memory_bytes=memory, is_shareable=is_shareable)
            )
        except pynvml.NVMLError as error:
            log.warning("a GPU is not offered, since NVML failed", gpu=number, cause=str(error))
    pynvml.nvmlShutdown()
    return gpus


def compute_capability(gpu: Gpu) -> tuple[int, int] | None:
    """Return the GPU's CUDA compute capability, such as (7, 0), or None if NVML cannot tell."""
    try:
        pynvml.nvmlInit()
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(gpu.number)
            major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return None
    return major, minor


def _memory_of(handle: object) -> int:
    try:
        return int(pynvml.nvmlDeviceGetMemoryInfo(handle).total)
    except pynvml.NVMLError_NotSupported:  # This GPU shares the host's memory.
        return psutil.virtual_memory().total


def _is_shareable(handle: object) -> bool:
    """Return whether the GPU's compute mode lets several processes use it at once."""
    try:
        return bool(pynvml.nvmlDeviceGetComputeMode(handle) == pynvml.NVML_COMPUTEMODE_DEFAULT)
    except pynvml.NVMLError_NotSupported:  # This GPU has no exclusive mode.
        return True


def allowed(gpus: Sequence[Gpu], environment: Mapping[str, str], option: str | None) -> list[Gpu]:
    """Return those of `gpus` that this worker may use.

    The list is narrowed by the container's NVIDIA_VISIBLE_DEVICES, then by CUDA_VISIBLE_DEVICES,
    and then by `option`, which is the value of `--gpus`.
    """
    chosen = list(gpus)
    # NVIDIA_VISIBLE_DEVICES does not always list devices. It may be "all", or the "void", path or
    # CDI name that a container runtime leaves after exposing the GPUs. These narrow nothing.
    granted = _split_names(environment.get("NVIDIA_VISIBLE_DEVICES", ""))
    if granted == ["none"]:
        chosen = []
    elif granted and all(map(DEVICE_NAME.match, granted)) and len(granted) < len(chosen):
        # NVML sees more GPUs than were granted, so the runtime has not applied the list. If it had,
        # NVML would see only the granted GPUs, renumbered from 0.
        chosen = [gpu for gpu in chosen if any(_is_named(gpu, gpu.number, n) for n in granted)]

    if "CUDA_VISIBLE_DEVICES" in environment:
        chosen = _select_like_cuda(chosen, _split_names(environment["CUDA_VISIBLE_DEVICES"]))
    if option is None:
        return chosen
    wanted = [] if option == "none" else _split_names(option)
    for name in wanted:
        if not any(_is_named(gpu, gpu.number, name) for gpu in chosen):
            visible = ", ".join(str(gpu.number) for gpu in chosen) or "none"
            message = f"--gpus names {name!r}, but the GPUs visible here are: {visible}."
            raise BoostyardError("invalid_setting", message)
    return [gpu for gpu in chosen if any(_is_named(gpu, gpu.number, name) for name in wanted)]


def _select_like_cuda(gpus: Sequence[Gpu], names: Sequence[str]) -> list[Gpu]:
    """Select GPUs as CUDA does for CUDA_VISIBLE_DEVICES.

    CUDA stops at the first name that does not match exactly one GPU, or that repeats a GPU.
    """
    chosen: list[Gpu] = []
    for name in names:
        matches = [gpu for index, gpu in enumerate(gpus) if _is_named(gpu, index, name)]
        if name.startswith("MIG-"):
            log.warning("MIG devices are not supported, so this one is not offered", gpu=name)
        if len(matches) != 1 or matches[0] in chosen:
            break
        chosen += matches
    return chosen


def _split_names(listed: str) -> list[str]:
    return [name.strip() for name in listed.split(",") if name.strip()]


def _is_named(gpu: Gpu, number: int, name: str) -> bool:
    """Return whether `name` is the given `number`, or a prefix of the GPU's UUID."""
    return name == str(number) or (name.startswith("GPU-") and gpu.uuid.startswith(name))
