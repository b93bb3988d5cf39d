"""A script that runs the `boostyard` command with NVML patched to list three fake GPUs."""

import sys
from types import SimpleNamespace

import pynvml

from boostyard.cli import main

if __name__ == "__main__":
    from boostyard_workers.agent import probing

    pynvml.nvmlInit = pynvml.nvmlShutdown = lambda: None
    pynvml.nvmlDeviceGetCount = lambda: 3
    pynvml.nvmlDeviceGetHandleByIndex = lambda number: number
    pynvml.nvmlDeviceGetUUID = lambda number: f"GPU-pretend-{number}"
    pynvml.nvmlDeviceGetMemoryInfo = lambda _: SimpleNamespace(total=16 * 2**30)
    pynvml.nvmlDeviceGetCudaComputeCapability = lambda _: (8, 0)
    if "--pass-checks" in sys.argv:  # Simulates GPUs that break after the worker has started.
        sys.argv.remove("--pass-checks")
        probing.can_train_on = lambda *_: True
    main()
