"""The CUDA arrays of unknown libraries."""

import operator
from math import prod
from typing import Any

import numpy as np

from sparseops._adapters.cuda.gpuarray import GpuArrays, gpu_holding
from sparseops._adapters.dlpack import Borrowed, is_on_cuda
from sparseops._adapters.registry import LIBRARIES, Library
from sparseops._core.broadcast import contiguous_strides
from sparseops._cuda.array import DeviceArray, Memory
from sparseops._cuda.runtime import gpu_at
from sparseops._cuda.streams import LEGACY_DEFAULT

_UNKNOWN_STREAM = -1


class _Producer(GpuArrays):
    """An unknown library's array, read through DLPack or the CUDA array interface. Results are GPUArrays."""

    signature = None  # type: ignore[assignment]  # Asking a producer has effects, so each call is checked anew.
    deepcopy = Library.deepcopy
    note_write = Library.note_write

    def __init__(self, stream: int = LEGACY_DEFAULT) -> None:
        self.stream = lambda ordinal: stream

    def recognises(self, array: object) -> bool:
        return is_on_cuda(array)

    def view(self, array: Any, name: str) -> DeviceArray:
        if not hasattr(array, "__dlpack__"):
            return self._view_interface(array, name)
        gpu = gpu_at(operator.index(array.__dlpack_device__()[1]))
        with gpu:  # The producer orders its work with the default stream of the current device.
            tensor = Borrowed(array, name, stream=LEGACY_DEFAULT)
        memory = Memory(gpu, self, tensor, _UNKNOWN_STREAM, tensor.writable)
        return DeviceArray(memory, tensor.pointer, tensor.shape, tensor.strides, tensor.dtype)

    def _view_interface(self, array: Any, name: str) -> DeviceArray:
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
        gpu = gpu_holding(pointer, prod(shape), name)
        memory = Memory(gpu, _Producer(stream), array, _UNKNOWN_STREAM, not read_only)
        return DeviceArray(memory, pointer, shape, strides, dtype)


LIBRARIES.append(_Producer())
