"""CuPy's dense arrays."""

import sys
from typing import Any

from sparseops._adapters.registry import LIBRARIES, Library
from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import DType
from sparseops._cuda.array import DeviceArray, Memory, contiguous_layout
from sparseops._cuda.queue import hand_over
from sparseops._cuda.runtime import Gpu, gpu_at


class _CuPy(Library):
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
            hand_over(dense, self)
            start, end = dense.extent()
            unowned = cupy.cuda.UnownedMemory(start, end - start, dense, gpu.ordinal)
            pointer = cupy.cuda.MemoryPointer(unowned, dense.pointer - start)
        return cupy.ndarray(dense.shape, dense.dtype, pointer, dense.strides)

    def allocate(self, gpu: Gpu, shape: Shape, dtype: DType) -> DeviceArray:
        cupy, (strides, _) = sys.modules["cupy"], contiguous_layout(shape, dtype)
        with cupy.cuda.Device(gpu.ordinal):
            array = cupy.empty(shape, dtype)
        return DeviceArray(Memory(gpu, self, array, self.stream(gpu)), array.data.ptr, shape, strides, dtype)

    def stream(self, gpu: Gpu) -> int:
        return sys.modules["cupy"].cuda.get_current_stream(gpu.ordinal).ptr


LIBRARIES.append(_CuPy())
