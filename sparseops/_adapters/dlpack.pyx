"""Taking over the memory that a DLPack producer exports, on any device."""

import numpy as np

from sparseops._core.broadcast import contiguous_strides
from sparseops._core.dtypes import NUMBERS, bfloat16

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_SetName
from libc.stdint cimport int64_t, uint64_t, uintptr_t


cdef extern from "third_party/dlpack/dlpack.h":
    enum: kDLCPU, kDLCUDA, kDLCUDAManaged, kDLInt, kDLUInt, kDLFloat, kDLBfloat, kDLComplex, kDLBool
    const uint64_t DLPACK_FLAG_BITMASK_READ_ONLY, DLPACK_FLAG_BITMASK_IS_COPIED

    ctypedef struct DLPackVersion:
        unsigned major

    ctypedef struct DLDataType:
        int code, bits, lanes

    ctypedef struct DLTensor:
        void *data
        int ndim
        DLDataType dtype
        int64_t *shape
        int64_t *strides
        uint64_t byte_offset

    ctypedef struct DLManagedTensor:
        DLTensor dl_tensor
        void (*deleter)(DLManagedTensor *) noexcept

    struct DLManagedTensorVersioned:
        DLPackVersion version
        DLTensor dl_tensor
        uint64_t flags
        void (*deleter)(DLManagedTensorVersioned *) noexcept


CPU = kDLCPU
cdef dict KINDS = {
    kDLInt: "int", kDLUInt: "uint", kDLFloat: "float", kDLBfloat: "bfloat", kDLComplex: "complex", kDLBool: "bool"}


def device_type(array):
    """DLPack's number for the kind of device that an array is on; None if it does not say."""
    return array.__dlpack_device__()[0] if hasattr(array, "__dlpack_device__") else None


def is_on_cuda(array):
    """Whether an array is on a CUDA device, by DLPack or else by the CUDA array interface."""
    if isinstance(array, type):
        return False
    device = device_type(array)
    return hasattr(array, "__cuda_array_interface__") if device is None else device in (kDLCUDA, kDLCUDAManaged)


cdef object export(array, str name, dict options):
    try:
        try:
            return array.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # A producer from before version 1.
            return array.__dlpack__(**options)
    except (BufferError, RuntimeError, AttributeError) as error:
        raise TypeError(f"{name} could not be read through DLPack: {error}") from error


cdef object dtype_of(DLDataType dtype, str name):
    kind = KINDS.get(dtype.code, f"DLPack type {dtype.code} of ")
    text = f"{kind}{dtype.bits}" if dtype.lanes == 1 else f"{dtype.lanes} lanes of {kind}{dtype.bits}"
    if text not in (*NUMBERS, "bool8"):
        raise TypeError(f"{name} must be an array of {', '.join(NUMBERS)}, but it holds {text}")
    return bfloat16() if text == "bfloat16" else np.dtype("bool" if text == "bool8" else text)


cdef class Borrowed:
    """A producer's array, exported with those options. The producer gets it back when this object goes."""

    cdef DLManagedTensorVersioned *versioned
    cdef DLManagedTensor *unversioned
    cdef readonly object pointer, shape, strides, dtype
    cdef readonly bint writable

    def __cinit__(self, array, str name, **options):
        cdef const DLTensor *tensor = self.take(export(array, name, options), name)
        self.pointer, self.dtype = <uintptr_t>tensor.data + tensor.byte_offset, dtype_of(tensor.dtype, name)
        self.shape = tuple([tensor.shape[axis] for axis in range(tensor.ndim)])
        if tensor.strides:
            self.strides = tuple([tensor.strides[axis] * self.dtype.itemsize for axis in range(tensor.ndim)])
        else:
            self.strides = contiguous_strides(self.shape, self.dtype.itemsize)

    cdef const DLTensor *take(self, capsule, str name) except NULL:
        """Take over a capsule's tensor. Renaming the capsule tells its producer that we will call the deleter."""
        if PyCapsule_IsValid(capsule, "dltensor"):
            self.unversioned, self.writable = <DLManagedTensor *>PyCapsule_GetPointer(capsule, "dltensor"), True
            PyCapsule_SetName(capsule, "used_dltensor")
            return &self.unversioned.dl_tensor
        if not PyCapsule_IsValid(capsule, "dltensor_versioned"):
            raise TypeError(f"{name}.__dlpack__() must return an unused DLPack capsule, but returned {capsule!r}")
        self.versioned = <DLManagedTensorVersioned *>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
        if self.versioned.version.major != 1:
            raise TypeError(
                f"{name} is exported in DLPack version {self.versioned.version.major}, but only version 1 is known")
        self.writable = not self.versioned.flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)
        return &self.versioned.dl_tensor

    def __del__(self):
        if self.versioned and self.versioned.deleter:
            self.versioned.deleter(self.versioned)
        if self.unversioned and self.unversioned.deleter:
            self.unversioned.deleter(self.unversioned)
        self.versioned, self.unversioned = NULL, NULL
