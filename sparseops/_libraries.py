"""The array libraries: how to view the memory of each one's arrays, and how to hand a result back."""

import sys
from importlib import import_module
from types import SimpleNamespace
from typing import Any, Protocol, TypeAlias, TypeGuard

import numpy as np

from sparseops._backend import Dense
from sparseops._dtypes import bfloat16, name_of

Array: TypeAlias = Any  # Whatever a caller passes as a dense argument, or gets back.

_DLPACK_CPU = 1
_DLPACK_CUDA_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged


class Library(Protocol):
    """A kind of array."""

    def view(self, array: Array, name: str) -> Dense:
        """The array's own memory, wherever it has any."""

    def wrap(self, dense: Dense) -> Array:
        """An array of this library on the same memory."""


class _NumPy:
    """NumPy arrays, and everything on the CPU that belongs to no other library."""

    def view(self, array: Array, name: str) -> Dense:
        masked = sys.modules.get("numpy.ma")
        if masked and isinstance(array, masked.MaskedArray):
            raise TypeError(f"{name} is a masked array, whose mask would be lost. Pass {name}.filled(value).")
        if not isinstance(array, np.ndarray) and hasattr(array, "__dlpack__"):
            try:
                return np.from_dlpack(array)
            except (BufferError, RuntimeError, AttributeError) as error:
                if _dlpack_device(array) == _DLPACK_CPU:
                    return _BeyondNumPy(array, name).view()
                raise TypeError(f"{name} could not be read through DLPack: {error}") from error
        if hasattr(array, "nnz"):
            raise TypeError(f"{name} must be a dense array, but it is a sparse {type(array).__name__}")
        try:
            return np.asarray(array)
        except ValueError as error:
            raise ValueError(f"{name} is not a rectangular array: {error}") from error
        except (TypeError, RuntimeError) as error:
            raise TypeError(f"{name} is a {type(array).__name__} that NumPy cannot read: {error}") from error

    def wrap(self, dense: Dense) -> Array:
        return dense


class _BeyondNumPy:
    """A DLPack producer on the CPU that NumPy will not read, as when it holds bfloat16."""

    def __init__(self, array: Array, name: str) -> None:
        # The reader names a CUDA stream, which a producer on the CPU would refuse.
        producer = SimpleNamespace(__dlpack__=lambda stream, **options: array.__dlpack__(**options))
        self._memory = memory = import_module("sparseops._cuda.dlpack").Borrowed(producer, name)
        self.__array_interface__ = {
            "version": 3,
            "data": (memory.pointer, not memory.writable),
            "shape": memory.shape,
            "strides": memory.strides,
            "typestr": f"|V{memory.dtype.itemsize}",
        }

    def view(self) -> Dense:
        return np.asarray(self).view(self._memory.dtype)


class _Torch:
    """PyTorch tensors on the CPU."""

    def view(self, array: Array, name: str) -> Dense:
        torch = sys.modules["torch"]
        if array.layout != torch.strided or array.is_nested:
            raise TypeError(f"{name} must be a dense tensor, but its layout is {array.layout}")
        if array.device.type != "cpu":
            raise ValueError(f"{name} must be on the CPU or a CUDA device, but it is on {array.device}")
        tensor = array.detach().resolve_conj().resolve_neg()
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(bfloat16())
        try:
            return tensor.numpy()
        except (TypeError, RuntimeError) as error:
            raise TypeError(f"{name} is a tensor of {tensor.dtype} whose memory cannot be read: {error}") from error

    def wrap(self, dense: Dense) -> Array:
        torch = sys.modules["torch"]
        if name_of(dense.dtype) == "bfloat16":
            return torch.from_numpy(dense.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(dense)


NUMPY: Library = _NumPy()
TORCH: Library = _Torch()


def is_tensor(array: object) -> TypeGuard[Any]:
    """Whether it is a PyTorch tensor, without importing PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def library_of(array: Array) -> Library:
    """The library that can read an argument, and that a result computed from it belongs to."""
    if isinstance(array, np.ndarray):
        return NUMPY
    if is_tensor(array):
        if not array.is_cuda:
            return TORCH
    elif not _is_on_cuda(array):
        return NUMPY
    return import_module("sparseops._cuda").library_of(array)


def _is_on_cuda(array: Array) -> bool:
    if isinstance(array, type):
        return False
    device = _dlpack_device(array)
    return hasattr(array, "__cuda_array_interface__") if device is None else device in _DLPACK_CUDA_DEVICES


def _dlpack_device(array: Array) -> int | None:
    return array.__dlpack_device__()[0] if hasattr(array, "__dlpack_device__") else None
