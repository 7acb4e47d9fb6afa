"""PyTorch's memory on a CUDA device, for the adapter of tensors."""

import sys
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

from sparseops._adapters.torch_private import current_stream, is_lazily_zero
from sparseops._core.broadcast import Shape, contiguous_strides, spanned_items
from sparseops._core.dtypes import DType, name_of
from sparseops._cuda.array import Allocator, DeviceArray, Memory, contiguous_layout
from sparseops._cuda.queue import hand_over
from sparseops._cuda.recording import recorded
from sparseops._cuda.runtime import Gpu, gpu_at


class _Bytes:
    """The bytes that an array spans, through the CUDA array interface, which has no name for bfloat16."""

    def __init__(self, dense: DeviceArray) -> None:
        start, end = dense.extent()
        self._dense = dense
        self.__cuda_array_interface__ = {
            "shape": (end - start,),
            "typestr": "|u1",
            "data": (start, False),
            "version": 3,
        }


def _scaled(steps: Shape, itemsize: int) -> Shape:
    return tuple([step * itemsize for step in steps])


def _tensor_factory(gpu: Gpu, shape: Shape, steps: Shape, dtype_name: str) -> Callable[[], Any]:
    torch = sys.modules["torch"]
    return partial(torch.empty_strided, shape, steps, dtype=getattr(torch, dtype_name), device=torch.device(gpu.name))


class _Tensors:
    """The `DeviceLibrary` of CUDA tensors."""

    stream = staticmethod(current_stream)

    def view(self, array: Any, dtype: DType, name: str) -> DeviceArray:
        # Detached, it keeps its memory whatever becomes of the caller's tensor, and keeps no graph alive.
        tensor = array.detach()
        if tensor.is_conj() or tensor.is_neg() or is_lazily_zero(tensor):
            tensor = tensor.clone()
        try:
            pointer, stored_bytes = tensor.data_ptr(), tensor.untyped_storage().nbytes()
        except RuntimeError as error:
            raise TypeError(f"{name} is a tensor whose memory cannot be read: {error}") from error
        shape, steps = tuple(tensor.shape), tensor.stride()
        if (span := spanned_items(shape, steps)) and (tensor.storage_offset() + span) * dtype.itemsize > stored_bytes:
            raise ValueError(f"{name} has no memory for its shape, {shape}. Was its storage freed?")
        memory = Memory(gpu_at(tensor.device.index), self, tensor)
        return DeviceArray(memory, pointer, shape, _scaled(steps, dtype.itemsize), dtype)

    def wrap(self, dense: DeviceArray) -> Any:
        torch, tensor = sys.modules["torch"], dense.memory.owner
        if dense.size == 0:
            return self.allocate(dense.memory.gpu, dense.shape, dense.dtype).memory.owner
        if dense.library is not self:
            hand_over(dense, self, current_stream(dense.memory.gpu.ordinal))
            tensor = torch.as_tensor(_Bytes(dense), device=dense.device).view(getattr(torch, name_of(dense.dtype)))
        steps = tuple(stride // dense.itemsize for stride in dense.strides)
        shift = (dense.pointer - tensor.data_ptr()) // dense.itemsize
        if (tensor.shape, tensor.stride(), shift) == (dense.shape, steps, 0):
            return tensor
        # Autograd refuses an edit in place of a view that a function returns. Detached, it counts as no view.
        return tensor.as_strided(dense.shape, steps, tensor.storage_offset() + shift).detach()

    @recorded
    def allocate(self, gpu: Gpu, shape: Shape, dtype: DType) -> DeviceArray:
        torch, (strides, _) = sys.modules["torch"], contiguous_layout(shape, dtype)
        try:
            tensor = _tensor_factory(gpu, shape, contiguous_strides(shape), name_of(dtype))()
        except torch.cuda.OutOfMemoryError as error:  # A RuntimeError.
            raise MemoryError(f"{gpu.name} is out of memory: {error}") from None
        memory = Memory(gpu, self, tensor, current_stream(gpu.ordinal))
        return DeviceArray(memory, tensor.data_ptr(), shape, strides, dtype)

    def result_allocator(self, dense: DeviceArray) -> Allocator:
        steps = tuple(stride // dense.itemsize for stride in dense.strides)
        return _tensor_factory(dense.memory.gpu, dense.shape, steps, name_of(dense.dtype)), methodcaller("data_ptr")

    def scratch_allocator(self, gpu: Gpu, size: int) -> Allocator:
        return _tensor_factory(gpu, (size,), (1,), "uint8"), methodcaller("data_ptr")


TENSORS = _Tensors()
