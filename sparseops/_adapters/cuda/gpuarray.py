"""PyCUDA's GPUArray, which is also what `to_device` makes."""

import sys
from functools import cache
from importlib import import_module
from typing import Any

from sparseops._adapters.registry import LIBRARIES, Library
from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import DType
from sparseops._cuda import driver
from sparseops._cuda.array import DeviceArray, Memory, contiguous_layout
from sparseops._cuda.runtime import Gpu, gpu_at
from sparseops._cuda.streams import LEGACY_DEFAULT


@cache
def _gpuarray() -> Any:
    return import_module("pycuda.gpuarray").GPUArray


def gpu_holding(pointer: int, size: int, name: str) -> Gpu:
    """Ask the driver where an array is. An empty one is nowhere, so it counts as on the current device."""
    driver.pycuda()
    if size == 0:
        return gpu_at(driver.current_ordinal())
    ordinal, context = driver.locate(pointer)
    if ordinal is None:
        raise ValueError(f"{name} points to {pointer:#x}, which is not CUDA memory")
    gpu = gpu_at(ordinal)
    if context not in (None, gpu.handle):
        raise ValueError(
            f"{name} was allocated outside the primary context of {gpu.name}. "
            "Import pycuda.autoprimaryctx in place of pycuda.autoinit."
        )
    return gpu


class GpuArrays(Library):
    """GPUArrays. They have no stream of their own, and those that we make are on memory from our pool."""

    pickles = False

    def recognises(self, array: object) -> bool:
        return isinstance(array, getattr(sys.modules.get("pycuda.gpuarray"), "GPUArray", ()))

    def view(self, array: Any, name: str) -> DeviceArray:
        root, pointer = array, int(array.gpudata or 0)
        while getattr(root, "base", None) is not None:
            root = root.base
        gpu = root.gpu if isinstance(root, Memory) else gpu_holding(pointer, array.size, name)
        return DeviceArray(Memory(gpu, self, array), pointer, array.shape, array.strides, array.dtype)

    def wrap(self, dense: DeviceArray) -> Any:
        gpu = dense.memory.gpu
        if not driver.has_context():
            # A GPUArray needs one, to be made and to be read. Only the first device's may stay, as it does after
            # any call of the CUDA runtime: another would change other libraries' default device.
            if gpu.ordinal:
                with gpu:
                    return self.wrap(dense)
            driver.call("cuCtxSetCurrent", gpu.handle)
        return _gpuarray()(dense.shape, dense.dtype, base=dense.memory, gpudata=dense.pointer, strides=dense.strides)

    def allocate(self, gpu: Gpu, shape: Shape, dtype: DType) -> DeviceArray:
        strides, size = contiguous_layout(shape, dtype)
        block = gpu.pool.allocate(size) if size else None
        return DeviceArray(Memory(gpu, GPU_ARRAYS, block), block.pointer if block else 0, shape, strides, dtype)

    def stream(self, gpu: Gpu) -> int:
        return LEGACY_DEFAULT


GPU_ARRAYS = GpuArrays()
LIBRARIES.append(GPU_ARRAYS)
