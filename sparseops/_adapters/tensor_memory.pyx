"""NumPy views of PyTorch's CPU tensors, which leave the tensors as they were.

`Tensor.numpy` marks a storage as never to be resized, which breaks FSDP2 and reversible layers. Without that mark a
view is valid only until the tensor's owner resizes it, so no view may outlive the call that made it.
"""

import sys

import numpy as np

from sparseops._core.dtypes import NUMBERS, bfloat16

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t, uint64_t

cnp.import_array()


cdef extern from "third_party/dlpack/dlpack.h":
    ctypedef struct DLDataType:
        int code, bits

    ctypedef struct DLTensor:
        char *data
        int ndim
        DLDataType dtype
        int64_t *shape
        int64_t *strides
        uint64_t byte_offset

    ctypedef struct DLManagedTensor:
        DLTensor dl_tensor


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        type kind, cnp.dtype dtype, int ndim, cnp.npy_intp *shape, cnp.npy_intp *strides, void *data, int flags,
        void *parent)


cdef enum:
    MAX_RANK = 64

cdef dict dtypes = {}  # From PyTorch's to NumPy's.
cdef object to_dlpack = None
cdef list observers = []


def observe_views(observer):
    """Have a function called, with no arguments, whenever a tensor is viewed."""
    observers.append(observer)


cdef cnp.dtype learn_dtype(dtype, str name):
    global to_dlpack
    to_dlpack = sys.modules["torch"].utils.dlpack.to_dlpack
    text = str(dtype).removeprefix("torch.")
    if text not in NUMBERS:
        raise TypeError(f"{name} must be an array of {', '.join(NUMBERS)}, but it is a tensor of {dtype}")
    return dtypes.setdefault(dtype, bfloat16() if text == "bfloat16" else np.dtype(text))


cpdef cnp.ndarray view_tensor(tensor, str name):
    """View a strided CPU tensor, which errors call `name`. A lazily negated, conjugated or zero one is copied."""
    for observer in observers:
        observer()
    cdef cnp.dtype dtype = dtypes.get(tensor.dtype)
    if dtype is None:
        dtype = learn_dtype(tensor.dtype, name)
    if tensor.is_neg() or (cnp.PyTypeNum_ISCOMPLEX(dtype.type_num) and tensor.is_conj()):
        tensor = tensor.detach().resolve_conj().resolve_neg()
    try:
        capsule = to_dlpack(tensor)
        stored_bytes = tensor.untyped_storage().nbytes()
    except RuntimeError as error:
        raise TypeError(f"{name} is a tensor of {tensor.dtype} whose memory cannot be read: {error}") from error
    cdef const DLTensor *source = &(<DLManagedTensor *>PyCapsule_GetPointer(capsule, "dltensor")).dl_tensor
    if source.ndim > MAX_RANK:
        raise ValueError(f"{name} has {source.ndim} axes, but at most {MAX_RANK} are possible")
    cdef cnp.npy_intp shape[MAX_RANK]
    cdef cnp.npy_intp strides[MAX_RANK]
    cdef int64_t size = dtype.itemsize, end = size * (<int64_t>tensor.storage_offset() + 1)
    cdef bint is_empty = False
    cdef int axis
    for axis in range(source.ndim):
        shape[axis], strides[axis] = source.shape[axis], source.strides[axis] * size
        end += (shape[axis] - 1) * strides[axis]
        is_empty |= shape[axis] == 0
    if is_empty:
        return cnp.PyArray_EMPTY(source.ndim, shape, cnp.NPY_UINT8, 0).astype(dtype)
    if source.data == NULL or end > <int64_t>stored_bytes:
        if tensor._is_zerotensor():
            return np.zeros(tensor.shape, dtype)
        raise ValueError(f"{name} has no memory for its shape, {tuple(tensor.shape)}. Was its storage freed?")
    Py_INCREF(dtype)  # The array takes over a reference to its dtype.
    cdef cnp.ndarray view = PyArray_NewFromDescr(
        cnp.ndarray, dtype, source.ndim, shape, strides, source.data + source.byte_offset, cnp.NPY_ARRAY_WRITEABLE,
        NULL)
    cnp.set_array_base(view, capsule)
    return view


def with_tensors_viewed(items, str name, int depth=0):
    """Nested lists or tuples with views in place of their CPU tensors, which `np.asarray` would read by `numpy`."""
    torch = sys.modules.get("torch")
    if torch is None or depth > MAX_RANK:
        return items
    cdef list changed = None
    cdef Py_ssize_t position = -1
    for item in items:
        position += 1
        if type(item) is float or type(item) is int:
            continue
        if isinstance(item, (list, tuple)):
            viewed = with_tensors_viewed(item, name, depth + 1)
        elif isinstance(item, torch.Tensor) and item.is_cpu and not (item.requires_grad and torch.is_grad_enabled()):
            viewed = view_tensor(item, name)
        else:
            continue
        if viewed is not item:
            changed = list(items) if changed is None else changed
            changed[position] = viewed
    return items if changed is None else changed
