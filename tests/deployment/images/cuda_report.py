"""A program for the worker-gpu image, which prints as JSON what it finds of CUDA without a GPU."""

import ctypes
import importlib
import json
import re
from pathlib import Path

import xgboost

from boostyard_workers.engine import devices

KERNEL = """
#include <cuda_fp16.h>
#include <cupy/carray.cuh>
#include <cupy/complex.cuh>
extern "C" __global__ void halve(CArray<float, 1, true, true> x) {
    x[threadIdx.x] = __half2float(__float2half(x[threadIdx.x] / 2));
}
"""


def nccl_version():
    """Load NCCL from the path that `Group.join` gives XGBoost."""
    library = ctypes.CDLL(xgboost.collective.CommunicatorContext().args["dmlc_nccl_path"])
    version = ctypes.c_int()
    assert library.ncclGetVersion(ctypes.byref(version)) == 0
    return [version.value // 10_000, version.value // 100 % 100, version.value % 100]


def compiled_kernel(cupy):
    """Compile `KERNEL` with the options and headers that CuPy gives its own kernels."""
    # CuPy's public functions would ask the GPU for its architecture.
    options = cupy._core.core.assemble_cupy_compiler_options(())
    program = cupy.cuda.compiler._NVRTCProgram(KERNEL, method="cubin")
    return program.compile((*options, "-arch=sm_80", "--device-as-default-execution-space"))[0]


cupy = devices.load_cupy()
# XGBoost imports this module to find out what kind of data it was given.
importlib.import_module("cupyx.scipy.sparse")
report = {
    "build": xgboost.build_info(),
    "nccl": nccl_version(),
    "cuda_runtime": cupy.cuda.get_local_runtime_version(),
    "kernel_magic": compiled_kernel(cupy)[1:4].decode(),
    "start_gpu": devices.start_gpu().result(),
    "loaded": sorted(
        {*re.findall(r"/nvidia/\S+/lib([a-z]+)\.so", Path("/proc/self/maps").read_text())}
    ),
}
print(json.dumps(report))
