"""PyCUDA's GPUArray, which is also what `to_device` makes."""

import sys
from collections.abc import Callable, Hashable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from sparseops._adapters.cuda.gpuarray_class import gpuarray_class, known_gpu
from sparseops._adapters.registry import LIBRARIES, Library
from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import DType
from sparseops._cuda import driver
from sparseops._cuda.array import Allocator, DeviceArray, Memory, contiguous_layout
from sparseops._cuda.pool import Block
from sparseops._cuda.queue import enqueue
from sparseops._cuda.recording import recorded
from sparseops._cuda.runtime import Gpu, gpu_at

_BYTE = np.dtype(np.uint8)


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


def _signature(array: Any) -> tuple[Hashable, int] | None:
    pointer = int(array.gpudata or 0)
    place = getattr(array, "_gpu", None) or driver.locate(pointer)
    return ((array.shape, array.strides, array.dtype, place), pointer) if pointer else None


def _duplicate(array: Any) -> Any:
    """A GPUArray with the same strides, on a copy of the bytes that it spans."""
    dense = GPU_ARRAYS.view(array, "array")
    start, end = dense.extent()
    twin = GPU_ARRAYS.allocate(dense.memory.gpu, (end - start,), _BYTE)
    if end > start:
        enqueue([twin.memory], driver.pycuda().memcpy_dtod_async, twin.pointer, start, end - start)
    pointer = twin.pointer + dense.pointer - start
    return GPU_ARRAYS.wrap(DeviceArray(twin.memory, pointer, dense.shape, dense.strides, dense.dtype))


class GpuArrays(Library):
    """GPUArrays. They have no stream of their own, and those that we make are on memory from our pool."""

    pickles = False
    signature = staticmethod(_signature)
    stream: Callable[[int], int] | None = None

    def recognises(self, array: object) -> bool:
        return isinstance(array, getattr(sys.modules.get("pycuda.gpuarray"), "GPUArray", ()))

    def view(self, array: Any, name: str) -> DeviceArray:
        pointer = int(array.gpudata or 0)
        gpu = known_gpu(array) or gpu_holding(pointer, array.size, name)
        return DeviceArray(Memory(gpu, self, array), pointer, array.shape, array.strides, array.dtype)

    def wrap(self, dense: DeviceArray) -> Any:
        kind = gpuarray_class(_duplicate)
        return kind(dense.shape, dense.dtype, base=dense.memory, gpudata=dense.pointer, strides=dense.strides)

    def deepcopy(self, array: Any, memo: dict[int, Any]) -> Any:
        """Copy a GPUArray. PyCUDA defines no deep copy, and Python's default would copy the address, or fail."""
        if id(array) not in memo:
            memo[id(array)] = _duplicate(array)
        return memo[id(array)]

    def note_write(self, out: Any) -> None:
        """Wait for the kernel if PyCUDA's own class would read `out` in another context, where nothing else waits."""
        if getattr(out, "_gpu", None) is None and (current := driver.current_context()):
            pointer = int(out.gpudata or 0)
            if pointer and driver.locate(pointer)[1] != current:
                with gpu_holding(pointer, out.size, "out") as gpu:
                    gpu.cuda.Context.synchronize()

    @recorded
    def allocate(self, gpu: Gpu, shape: Shape, dtype: DType) -> DeviceArray:
        strides, size = contiguous_layout(shape, dtype)
        block = Block(gpu.pool.borrow(size)) if size else None
        memory = Memory(gpu, GPU_ARRAYS, block)
        return DeviceArray(memory, block.pointer if block else 0, shape, strides, dtype)

    def result_allocator(self, dense: DeviceArray) -> Allocator:
        """An allocator that copies an example's attributes, since PyCUDA's constructor takes longer than a launch."""
        example, gpu, size = self.wrap(dense), dense.memory.gpu, dense.size * dense.itemsize
        kind, fields = type(example), vars(example) | {"base": None}

        def make() -> Any:
            array, block = object.__new__(kind), Block(gpu.pool.borrow(size)) if size else None
            array.__dict__ = fields.copy()
            array.base, array.gpudata = Memory(gpu, self, block), block.pointer if block else 0
            return array

        return make, attrgetter("gpudata")

    def scratch_allocator(self, gpu: Gpu, size: int) -> Allocator:
        return partial(gpu.pool.borrow, size or 1), attrgetter("pointer")


GPU_ARRAYS = GpuArrays()
LIBRARIES.append(GPU_ARRAYS)
