"""NumPy arrays, and everything on the CPU that belongs to no other library."""

import sys
from typing import Any

import numpy as np

from sparseops._adapters.dlpack import CPU, Borrowed, device_type
from sparseops._adapters.paddle import readable
from sparseops._adapters.registry import Library
from sparseops._adapters.tensor_memory import with_tensors_viewed
from sparseops._adapters.unknown import looks_sparse, refuse_unknown_sparse
from sparseops._core.arrays import HostArray


class _NumPy(Library):
    def recognises(self, array: object) -> bool:
        return isinstance(array, np.ndarray)

    def view(self, array: Any, name: str) -> HostArray:
        masked = sys.modules.get("numpy.ma")
        if masked and isinstance(array, masked.MaskedArray):
            raise TypeError(f"{name} is a masked array, whose mask would be lost. Pass {name}.filled(value).")
        array = readable(array, name)
        if not isinstance(array, np.ndarray) and hasattr(array, "__dlpack__"):
            try:
                return np.from_dlpack(array)
            except (BufferError, RuntimeError, AttributeError) as error:
                if device_type(array) == CPU:
                    return _DLPackMemory(array, name).view()
                kind = type(array).__name__
                raise TypeError(f"{name} could not be read through DLPack: {error}. It is a {kind}.") from error
        if looks_sparse(array):
            refuse_unknown_sparse(array, name)
            raise TypeError(f"{name} must be a dense array, but it is a sparse {type(array).__name__}")
        try:
            return np.asarray(with_tensors_viewed(array, name) if isinstance(array, (list, tuple)) else array)
        except ValueError as error:
            raise ValueError(f"{name} is not a rectangular array: {error}") from error
        except (TypeError, RuntimeError) as error:
            raise TypeError(f"{name} is a {type(array).__name__} that NumPy cannot read: {error}") from error

    def view_output(self, out: Any) -> HostArray:
        if not isinstance(out, np.ndarray) and not hasattr(out, "__dlpack__"):
            raise TypeError(f"out must be an array, but it is a {type(out).__name__}")
        return self.view(out, "out")

    def wrap(self, dense: HostArray) -> HostArray:
        return dense


class _DLPackMemory:
    """A DLPack producer on the CPU that NumPy will not read, as when it holds bfloat16."""

    def __init__(self, array: object, name: str) -> None:
        self._memory = memory = Borrowed(array, name)
        self.__array_interface__ = {
            "version": 3,
            "data": (memory.pointer, not memory.writable),
            "shape": memory.shape,
            "strides": memory.strides,
            "typestr": f"|V{memory.dtype.itemsize}",
        }

    def view(self) -> HostArray:
        return np.asarray(self).view(self._memory.dtype)


# NumPy takes what no adapter recognises, so it does not register.
NUMPY: Library = _NumPy()
