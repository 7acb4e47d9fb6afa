"""The libraries of CUDA arrays: viewing their memory, allocating from them, and handing results back."""

import operator
import sys
from functools import cache, lru_cache
from importlib import import_module
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparseops._broadcast import Shape, contiguous_strides
from sparseops._cuda import driver
from sparseops._cuda.array import DeviceArray, DeviceLibrary, Memory, packed_layout
from sparseops._cuda.copying import from_host
from sparseops._cuda.dlpack import Borrowed
from sparseops._cuda.launch import enqueue
from sparseops._cuda.pool import Block
from sparseops._cuda.runtime import Gpu, gpu_at
from sparseops._cuda.streams import LEGACY_DEFAULT
from sparseops._dtypes import NUMBERS, DType, bfloat16, name_of, native
from sparseops._libraries import Array, is_tensor

_UNKNOWN_STREAM = -1


@cache
def _gpuarray() -> Any:
    return import_module("pycuda.gpuarray").GPUArray


def _gpu_holding(pointer: int, size: int, name: str) -> Gpu:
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


def _hand_over(dense: DeviceArray, library: DeviceLibrary) -> None:
    """Make a library's stream wait for the work on an array that another library allocated."""
    gpu, owner = dense.memory.gpu, dense.memory.owner
    if library.stream(gpu) > LEGACY_DEFAULT and isinstance(owner, Block):
        gpu.pool.retire(owner)
    enqueue([dense.memory, Memory(gpu, library, None)], lambda: None)


class _PyCuda:
    """GPUArrays. They have no stream of their own, and those that we make are on memory from our pool."""

    def view(self, array: Array, name: str) -> DeviceArray:
        root, pointer = array, int(array.gpudata or 0)
        while getattr(root, "base", None) is not None:
            root = root.base
        gpu = root.gpu if isinstance(root, Memory) else _gpu_holding(pointer, array.size, name)
        return DeviceArray(Memory(gpu, self, array), pointer, array.shape, array.strides, array.dtype)

    def wrap(self, dense: DeviceArray) -> Array:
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
        strides, size = packed_layout(shape, dtype)
        block = gpu.pool.allocate(size) if size else None
        return DeviceArray(Memory(gpu, PYCUDA, block), block.pointer if block else 0, shape, strides, dtype)

    def stream(self, gpu: Gpu) -> int:
        return LEGACY_DEFAULT


class _Producer(_PyCuda):
    """An unknown library's array, read through DLPack or the CUDA array interface. Results are GPUArrays."""

    def __init__(self, stream: int = LEGACY_DEFAULT) -> None:
        self._stream = stream

    def view(self, array: Array, name: str) -> DeviceArray:
        if not hasattr(array, "__dlpack__"):
            return self._view_interface(array, name)
        gpu = gpu_at(operator.index(array.__dlpack_device__()[1]))
        with gpu:  # The producer orders its work with the default stream of the current device.
            tensor = Borrowed(array, name)
        memory = Memory(gpu, self, tensor, _UNKNOWN_STREAM, tensor.writable)
        return DeviceArray(memory, tensor.pointer, tensor.shape, tensor.strides, tensor.dtype)

    def _view_interface(self, array: Array, name: str) -> DeviceArray:
        try:
            interface = array.__cuda_array_interface__
            shape, dtype = tuple(map(operator.index, interface["shape"])), np.dtype(interface["typestr"])
            strides = tuple(map(operator.index, interface.get("strides") or contiguous_strides(shape, dtype.itemsize)))
            pointer, read_only = operator.index(interface["data"][0] or 0), interface["data"][1]
            stream = LEGACY_DEFAULT if interface.get("stream") is None else operator.index(interface["stream"])
        except (LookupError, TypeError, ValueError) as error:
            raise TypeError(f"{name} has a malformed __cuda_array_interface__: {error!r}") from error
        if len(strides) != len(shape) or min(shape, default=0) < 0 or stream <= 0:
            raise TypeError(f"{name} has an invalid shape, strides or stream in its __cuda_array_interface__")
        if interface.get("mask") is not None:
            raise TypeError(f"{name} is a masked array, whose mask would be lost")
        gpu = _gpu_holding(pointer, prod(shape), name)
        memory = Memory(gpu, _Producer(stream), array, _UNKNOWN_STREAM, not read_only)
        return DeviceArray(memory, pointer, shape, strides, dtype)

    def stream(self, gpu: Gpu) -> int:
        return self._stream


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


@cache
def _from_torch(dtype: Any) -> DType | None:
    name = str(dtype).removeprefix("torch.")
    return bfloat16() if name == "bfloat16" else np.dtype(name) if name in NUMBERS else None


def _scaled(steps: Shape, itemsize: int) -> Shape:
    return tuple([step * itemsize for step in steps])


class _Torch:
    """PyTorch tensors on a CUDA device."""

    def view(self, array: Array, name: str) -> DeviceArray:
        if array.layout != sys.modules["torch"].strided or array.is_nested:
            raise TypeError(f"{name} must be a dense tensor, but its layout is {array.layout}")
        dtype = _from_torch(array.dtype)
        if dtype is None:
            raise TypeError(f"{name} must be an array of {', '.join(NUMBERS)}, but it has dtype {array.dtype}")
        # Detached, it keeps its memory whatever becomes of the caller's tensor, and keeps no graph alive.
        tensor = array.detach()
        if tensor.is_conj() or tensor.is_neg():
            tensor = tensor.resolve_conj().resolve_neg()
        try:
            pointer = tensor.data_ptr()
        except RuntimeError as error:
            raise TypeError(f"{name} is a tensor whose memory cannot be read: {error}") from error
        memory, strides = Memory(gpu_at(tensor.device.index), self, tensor), _scaled(tensor.stride(), dtype.itemsize)
        return DeviceArray(memory, pointer, tuple(tensor.shape), strides, dtype)

    def wrap(self, dense: DeviceArray) -> Array:
        torch, tensor = sys.modules["torch"], dense.memory.owner
        if dense.size == 0:
            return self.allocate(dense.memory.gpu, dense.shape, dense.dtype).memory.owner
        if dense.library is not self:
            _hand_over(dense, self)
            tensor = torch.as_tensor(_Bytes(dense), device=dense.device).view(getattr(torch, name_of(dense.dtype)))
        steps = tuple(stride // dense.itemsize for stride in dense.strides)
        shift = (dense.pointer - tensor.data_ptr()) // dense.itemsize
        if (tensor.shape, tensor.stride(), shift) == (dense.shape, steps, 0):
            return tensor
        return tensor.as_strided(dense.shape, steps, tensor.storage_offset() + shift)

    def allocate(self, gpu: Gpu, shape: Shape, dtype: DType) -> DeviceArray:
        torch, (strides, _) = sys.modules["torch"], packed_layout(shape, dtype)
        try:
            tensor = torch.empty(shape, dtype=getattr(torch, name_of(dtype)), device=gpu.name)
        except torch.cuda.OutOfMemoryError as error:  # A RuntimeError.
            raise MemoryError(f"{gpu.name} is out of memory: {error}") from None
        return DeviceArray(Memory(gpu, self, tensor, self.stream(gpu)), tensor.data_ptr(), shape, strides, dtype)

    def stream(self, gpu: Gpu) -> int:
        return sys.modules["torch"].cuda.current_stream(gpu.ordinal).cuda_stream


class _CuPy:
    """CuPy arrays."""

    def view(self, array: Array, name: str) -> DeviceArray:
        memory = Memory(gpu_at(array.device.id), self, array)
        return DeviceArray(memory, array.data.ptr, array.shape, array.strides, array.dtype)

    def wrap(self, dense: DeviceArray) -> Array:
        cupy, gpu, owner = sys.modules["cupy"], dense.memory.gpu, dense.memory.owner
        if dense.size == 0:
            return self.allocate(gpu, dense.shape, dense.dtype).memory.owner
        if dense.library is self:
            pointer = owner.data + (dense.pointer - owner.data.ptr)
        else:
            _hand_over(dense, self)
            start, end = dense.extent()
            unowned = cupy.cuda.UnownedMemory(start, end - start, dense, gpu.ordinal)
            pointer = cupy.cuda.MemoryPointer(unowned, dense.pointer - start)
        return cupy.ndarray(dense.shape, dense.dtype, pointer, dense.strides)

    def allocate(self, gpu: Gpu, shape: Shape, dtype: DType) -> DeviceArray:
        cupy, (strides, _) = sys.modules["cupy"], packed_layout(shape, dtype)
        with cupy.cuda.Device(gpu.ordinal):
            array = cupy.empty(shape, dtype)
        return DeviceArray(Memory(gpu, self, array, self.stream(gpu)), array.data.ptr, shape, strides, dtype)

    def stream(self, gpu: Gpu) -> int:
        return sys.modules["cupy"].cuda.get_current_stream(gpu.ordinal).ptr


PYCUDA, _PRODUCER, _TORCH, _CUPY = _PyCuda(), _Producer(), _Torch(), _CuPy()


def library_of(array: Array) -> DeviceLibrary:
    """The library of an array that is on a CUDA device."""
    kind: type = type(array)
    return _TORCH if is_tensor(array) else _library_of_type(kind)


@lru_cache(maxsize=64)
def _library_of_type(given: type) -> DeviceLibrary:
    for module, kind, library in (("pycuda.gpuarray", "GPUArray", PYCUDA), ("cupy", "ndarray", _CUPY)):
        if issubclass(given, getattr(sys.modules.get(module), kind, ())):
            return library
    return _PRODUCER


def resolve_device(ordinal: int | None) -> str:
    """The name of a device that can be used; None is the calling thread's current one."""
    driver.pycuda()
    return gpu_at(driver.current_ordinal() if ordinal is None else ordinal).name


def upload(host: NDArray[Any], device: str) -> DeviceArray:
    """A C-contiguous copy of a NumPy array, in native byte order."""
    gpu = gpu_at(int(device.removeprefix("cuda:")))
    target = PYCUDA.allocate(gpu, host.shape, native(host.dtype))
    from_host(host, target)
    return target
