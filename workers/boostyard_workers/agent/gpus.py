"""Which GPUs a worker may use. NVML lists them without starting CUDA."""

import re
from collections.abc import Mapping, Sequence

import psutil
import pynvml
import structlog

from boostyard.errors import BoostyardError
from boostyard_app.common.messages import Gpu

NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
DEVICE_NAME = re.compile(r"\d|GPU-|MIG-")

log = structlog.get_logger()


def installed() -> list[Gpu]:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value not in NO_DRIVER:
            log.warning("no GPU is offered, since NVML failed", cause=str(error))
        return []
    found = []
    for number in range(pynvml.nvmlDeviceGetCount()):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(number)
            uuid = pynvml.nvmlDeviceGetUUID(handle)
            found.append(Gpu(number=number, uuid=uuid, memory_bytes=_memory_of(handle)))
        except pynvml.NVMLError as error:
            log.warning("a GPU is not offered, since NVML failed", gpu=number, cause=str(error))
    pynvml.nvmlShutdown()
    return found


def _memory_of(handle: object) -> int:
    try:
        return int(pynvml.nvmlDeviceGetMemoryInfo(handle).total)
    except pynvml.NVMLError_NotSupported:  # It has none of its own, and uses the host's.
        return psutil.virtual_memory().total


def allowed(gpus: Sequence[Gpu], environment: Mapping[str, str], option: str | None) -> list[Gpu]:
    """Narrow `gpus` by the container's grant, then by CUDA's variable, then by `--gpus`."""
    chosen = list(gpus)
    # Besides "all", runtimes leave "void", a path or a CDI name once the GPUs are in place.
    granted = _names(environment.get("NVIDIA_VISIBLE_DEVICES", ""))
    if granted == ["none"]:
        chosen = []
    elif granted and all(map(DEVICE_NAME.match, granted)) and len(granted) < len(chosen):
        # Had the runtime applied the list, NVML would see only those, numbered afresh.
        chosen = [gpu for gpu in chosen if any(_is_named(gpu, gpu.number, n) for n in granted)]

    if "CUDA_VISIBLE_DEVICES" in environment:
        chosen = _as_cuda_would(chosen, _names(environment["CUDA_VISIBLE_DEVICES"]))
    if option is None:
        return chosen
    wanted = [] if option == "none" else _names(option)
    for name in wanted:
        if not any(_is_named(gpu, gpu.number, name) for gpu in chosen):
            visible = ", ".join(str(gpu.number) for gpu in chosen) or "none"
            message = f"--gpus names {name!r}, but the GPUs visible here are: {visible}."
            raise BoostyardError("invalid_setting", message)
    return [gpu for gpu in chosen if any(_is_named(gpu, gpu.number, name) for name in wanted)]


def _as_cuda_would(gpus: Sequence[Gpu], names: Sequence[str]) -> list[Gpu]:
    """CUDA stops at the first name that is not one device."""
    chosen: list[Gpu] = []
    for name in names:
        matches = [gpu for place, gpu in enumerate(gpus) if _is_named(gpu, place, name)]
        if name.startswith("MIG-"):
            log.warning("MIG devices are not supported, so this one is not offered", gpu=name)
        if len(matches) != 1 or matches[0] in chosen:
            break
        chosen += matches
    return chosen


def _names(listed: str) -> list[str]:
    return [name.strip() for name in listed.split(",") if name.strip()]


def _is_named(gpu: Gpu, number: int, name: str) -> bool:
    return name == str(number) or (name.startswith("GPU-") and gpu.uuid.startswith(name))
