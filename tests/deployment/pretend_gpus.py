"""A script that runs the `boostyard` command with NVML patched to list three fake GPUs."""

import os
import sys
from types import SimpleNamespace

import pynvml

from boostyard.cli import main

# Each child imports this script again. With no GPU to use, XGBoost warns and trains on the CPU.
if __name__ == "__mp_main__" and os.environ.get("PRETEND_GPUS_TRAIN"):
    from boostyard_workers.kinds import common

    common.require_gpu = lambda *_: None
    sys.modules["cupy"] = None

if __name__ == "__main__":
    from boostyard_workers.agent import probing

    pynvml.nvmlInit = pynvml.nvmlShutdown = lambda: None
    pynvml.nvmlDeviceGetCount = lambda: 3
    pynvml.nvmlDeviceGetHandleByIndex = lambda number: number
    pynvml.nvmlDeviceGetUUID = lambda number: f"GPU-pretend-{number}"
    pynvml.nvmlDeviceGetMemoryInfo = lambda _: SimpleNamespace(total=16 * 2**30)
    pynvml.nvmlDeviceGetComputeMode = lambda _: pynvml.NVML_COMPUTEMODE_DEFAULT
    pynvml.nvmlDeviceGetCudaComputeCapability = lambda _: (8, 0)
    if "--pass-checks" in sys.argv:  # Simulates GPUs that break after the worker has started.
        sys.argv.remove("--pass-checks")
        probing.can_train_on = lambda *_: True
    main()
