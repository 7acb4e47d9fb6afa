"""Taking over a DLPack capsule that describes CUDA memory."""

import ctypes
from ctypes import (
    POINTER,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)
from typing import Any

import numpy as np

from sparseops._broadcast import Shape, contiguous_strides
from sparseops._cuda.streams import LEGACY_DEFAULT
from sparseops._dtypes import NUMBERS, DType, bfloat16

_Deleter = ctypes.PYFUNCTYPE(None, c_void_p)
_is_named = ctypes.PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_contents = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_rename = ctypes.PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))

# A capsule's name, and the name that marks it as taken. The capsule keeps a pointer into these bytes.
_VERSIONED = b"dltensor_versioned", b"used_dltensor_versioned"
_UNVERSIONED = b"dltensor", b"used_dltensor"
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_READ_ONLY, _IS_COPIED = 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("manager", c_void_p), ("deleter", _Deleter))


class _ManagedVersioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", _Deleter),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


class Borrowed:
    """A producer's array, ready for the default stream. The producer gets it back when this object goes."""

    _deleter: Any = None

    def __init__(self, array: Any, name: str) -> None:
        try:
            try:
                capsule = array.__dlpack__(stream=LEGACY_DEFAULT, max_version=(1, 0))
            except TypeError:  # A producer from before version 1.
                capsule = array.__dlpack__(stream=LEGACY_DEFAULT)
        except (BufferError, RuntimeError, AttributeError) as error:
            raise TypeError(f"{name} could not be read through DLPack: {error}") from error
        versioned = _is_named(capsule, _VERSIONED[0])
        fresh, used = _VERSIONED if versioned else _UNVERSIONED
        if not _is_named(capsule, fresh):
            raise TypeError(f"{name}.__dlpack__() must return an unused DLPack capsule, but returned {capsule!r}")
        self._address = _contents(capsule, fresh)
        managed = (_ManagedVersioned if versioned else _Managed).from_address(self._address)
        _rename(capsule, used)
        self._deleter = managed.deleter
        if versioned and managed.major != 1:
            raise TypeError(f"{name} is exported in DLPack version {managed.major}, but only version 1 is known")

        tensor = managed.tensor
        self.writable = not (versioned and managed.flags & (_READ_ONLY | _IS_COPIED))
        self.pointer: int = (tensor.data or 0) + tensor.byte_offset
        self.dtype = _dtype(tensor, name)
        self.shape: Shape = tuple(tensor.shape[: tensor.ndim])
        steps = tensor.strides[: tensor.ndim] if tensor.strides else contiguous_strides(self.shape)
        self.strides: Shape = tuple(step * self.dtype.itemsize for step in steps)

    def __del__(self) -> None:
        if self._deleter:
            self._deleter(self._address)


def _dtype(tensor: _Tensor, name: str) -> DType:
    kind = _KINDS.get(tensor.code, f"DLPack type {tensor.code} of ")
    text = f"{kind}{tensor.bits}" if tensor.lanes == 1 else f"{tensor.lanes} lanes of {kind}{tensor.bits}"
    if text not in (*NUMBERS, "bool8"):
        raise TypeError(f"{name} must be an array of {', '.join(NUMBERS)}, but it holds {text}")
    return bfloat16() if text == "bfloat16" else np.dtype("bool" if text == "bool8" else text)
