"""CuPy's dense arrays."""

import sys
from collections.abc import Hashable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from sparseops._adapters.registry import LIBRARIES, Library
from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import DType
from sparseops._cuda.array import Allocator, DeviceArray, Memory, contiguous_layout
from sparseops._cuda.queue import hand_over
from sparseops._cuda.recording import recorded
from sparseops._cuda.runtime import Gpu, gpu_at


def _signature(array: Any) -> tuple[Hashable, int]:
    return (array.shape, array.strides, array.dtype, array.device.id), array.data.ptr


def _empty(ordinal: int, shape: Shape, dtype: DType, strides: Shape | None = None) -> Any:
    cupy = sys.modules["cupy"]
    with cupy.cuda.Device(ordinal):
        array = cupy.empty(shape, dtype)
    return array if strides is None else cupy.ndarray(shape, dtype, array.data, strides)


class _CuPy(Library):
    signature = staticmethod(_signature)

    def recognises(self, array: object) -> bool:
        return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))

    def view(self, array: Any, name: str) -> DeviceArray:
        memory = Memory(gpu_at(array.device.id), self, array)
        return DeviceArray(memory, array.data.ptr, array.shape, array.strides, array.dtype)

    def wrap(self, dense: DeviceArray) -> Any:
        cupy, gpu, owner = sys.modules["cupy"], dense.memory.gpu, dense.memory.owner
        if dense.size == 0:
            return self.allocate(gpu, dense.shape, dense.dtype).memory.owner
        if dense.library is self:
            pointer = owner.data + (dense.pointer - owner.data.ptr)
        else:
            hand_over(dense, self, self.stream(gpu.ordinal))
            start, end = dense.extent()
            unowned = cupy.cuda.UnownedMemory(start, end - start, dense, gpu.ordinal)
            pointer = cupy.cuda.MemoryPointer(unowned, dense.pointer - start)
        return cupy.ndarray(dense.shape, dense.dtype, pointer, dense.strides)

    @recorded
    def allocate(self, gpu: Gpu, shape: Shape, dtype: DType) -> DeviceArray:
        (strides, _), array = contiguous_layout(shape, dtype), _empty(gpu.ordinal, shape, dtype)
        memory = Memory(gpu, self, array, self.stream(gpu.ordinal))
        return DeviceArray(memory, array.data.ptr, shape, strides, dtype)

    def result_allocator(self, dense: DeviceArray) -> Allocator:
        strides = None if dense.strides == contiguous_layout(dense.shape, dense.dtype)[0] else dense.strides
        return partial(_empty, dense.memory.gpu.ordinal, dense.shape, dense.dtype, strides), attrgetter("data.ptr")

    def scratch_allocator(self, gpu: Gpu, size: int) -> Allocator:
        return partial(_empty, gpu.ordinal, (size,), np.dtype(np.uint8)), attrgetter("data.ptr")

    def stream(self, ordinal: int) -> int:
        return sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr


LIBRARIES.append(_CuPy())
