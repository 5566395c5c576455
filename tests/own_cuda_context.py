"""Runs a saved engine as a pycuda program would: in a CUDA context of its own, which ends before the engine does.

Its arguments are the engine's file, and .npy files for the input and the output.
"""

import sys

import numpy as np
from cuda.bindings import driver

import ingotrt as trt


def call(function, *arguments):
    status, *results = function(*arguments)
    assert status == driver.CUresult.CUDA_SUCCESS, (function, status)
    return results[0] if results else None


call(driver.cuInit, 0)
gpu = call(driver.cuDeviceGet, 0)
cuda_context = call(driver.cuCtxCreate, *([None] if driver.CUDA_VERSION >= 13000 else []), 0, gpu)
with open(sys.argv[1], "rb") as file:
    engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(file.read())
context = engine.create_execution_context()
x = np.load(sys.argv[2])
assert context.set_input_shape(engine[0], x.shape)
y = np.empty(context.get_tensor_shape(engine[1]), trt.nptype(engine.get_tensor_dtype(engine[1])))
stream = call(driver.cuStreamCreate, 0)
given, taken, too_small = (call(driver.cuMemAlloc, size) for size in (x.nbytes, y.nbytes, 1))
assert context.set_tensor_address(engine[0], given) and context.set_tensor_address(engine[1], too_small)
assert not context.execute_async_v3(stream)
assert context.set_tensor_address(engine[1], taken)
for _ in range(3):
    call(driver.cuMemcpyHtoDAsync, given, x, x.nbytes, stream)
    assert context.execute_async_v3(stream)
    call(driver.cuMemcpyDtoHAsync, y, taken, y.nbytes, stream)
    call(driver.cuStreamSynchronize, stream)
np.save(sys.argv[3], y)

assert int(call(driver.cuCtxGetCurrent)) == int(cuda_context)
assert driver.cuDevicePrimaryCtxGetState(gpu)[2] == 0, "the primary context was started"
call(driver.cuCtxDestroy, cuda_context)
assert not context.execute_async_v3(0)
del engine, context
