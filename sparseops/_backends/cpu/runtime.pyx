"""What all kernel modules share: the instruction set, the threads, dtype codes and result memory."""

import os
import threading

import numpy as np

from sparseops._adapters.tensor_memory import observe_views
from sparseops._backends.cpu.blocks import Block
from sparseops._backends.cpu.quota import cpu_quota
from sparseops._core.dtypes import NUMBERS

cimport numpy as cnp
from cpython.exc cimport PyErr_Occurred
from cpython.ref cimport Py_INCREF

cnp.import_array()


cdef extern from "common/runtime.h" nogil:
    ctypedef bint bool
    enum: SO_MAX_THREADS
    int so_best_isa()
    const so_team *so_start_team(int quota, bool (*check)() noexcept nogil, unsigned long main_thread)
    void so_set_threads(int count)
    int so_get_threads()
    int so_assume_cores(int count)
    void so_record_overlap(double *seconds)
    void so_set_limit(int count)
    int so_get_limit()
    int so_openmp_threads()
    void so_note_tensor()
    void so_hold_interrupts(int change)


cdef extern from "Python.h":
    int PyErr_CheckSignals()  # Declared as unable to fail, so that its exception stays pending.


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        type kind, cnp.dtype dtype, int ndim, cnp.npy_intp *shape, cnp.npy_intp *strides, void *data, int flags,
        void *parent)


cdef enum:
    CACHE_LINE = 64
    MAX_RANK = 64
    # From this size a result starts on a cache line: stores that straddle two cost more than a second object.
    ALIGNED_FROM_BYTES = 1 << 15
    # Below this size, glibc itself keeps freed memory for the next request.
    BLOCK_FROM_BYTES = 31 << 20

ISA_NAMES = ("baseline", "avx2", "avx512")
MAX_THREADS = SO_MAX_THREADS


cdef int allowed_isa() except -1:
    cap = os.environ.get("SPARSEOPS_ISA") or ISA_NAMES[-1]
    if cap not in ISA_NAMES:
        raise ValueError(f"SPARSEOPS_ISA must be one of {', '.join(ISA_NAMES)}, but it is {cap!r}")
    return min(so_best_isa(), <int>ISA_NAMES.index(cap))


cdef bool check_signals() noexcept with gil:
    return PyErr_Occurred() != NULL or PyErr_CheckSignals() < 0


isa = allowed_isa()
team = so_start_team(min(cpu_quota() or MAX_THREADS, MAX_THREADS), check_signals, threading.main_thread().ident)
ISA = ISA_NAMES[isa]


def set_threads(int count):
    so_set_threads(count)


def get_threads():
    return so_get_threads()


def threads_with_cores():
    """The number of threads that kernels cut their work for: no more than there are cores."""
    return team.size()


def assume_cores(int count):
    """For tests and the benchmark: cut work as on a machine with that many cores, or with 0 as on this one.

    Returns the count that was assumed before.
    """
    return so_assume_cores(count)


def overlap_of(function):
    """Call a function with all its tasks on this thread. Returns the seconds that enough cores would have saved."""
    cdef double seconds = 0
    so_record_overlap(&seconds)
    try:
        function()
    finally:
        so_record_overlap(NULL)
    return seconds


def set_limit(int count):
    so_set_limit(count)


def get_limit():
    return so_get_limit()


def openmp_threads():
    return so_openmp_threads()


def note_tensor():
    """Send the calling thread's next jobs to PyTorch's pool, whose threads are likely to be spinning."""
    so_note_tensor()


observe_views(note_tensor)


cdef void hold_interrupts(int change) noexcept nogil:
    so_hold_interrupts(change)


def uninterrupted(function, *arguments):
    """Call a function whose kernels must not stop halfway, because they write the caller's `out`."""
    hold_interrupts(1)
    try:
        return function(*arguments)
    finally:
        hold_interrupts(-1)


cdef dict dtype_codes = {}


cdef int dtype_code(cnp.dtype dtype) except -1:
    """The column of a kernel table."""
    code = dtype_codes.get(dtype)
    if code is None:
        if dtype.name not in NUMBERS:
            raise TypeError(f"there is no kernel for the dtype {dtype}")
        code = dtype_codes[dtype] = NUMBERS.index(dtype.name)
    return code


cpdef cnp.ndarray empty(tuple shape, cnp.dtype dtype, object like=None):
    """An uninitialised C-contiguous array."""
    cdef cnp.npy_intp sizes[MAX_RANK]
    cdef cnp.npy_intp padded
    cdef int axis, ndim = len(shape)
    cdef double nbytes = dtype.itemsize
    cdef char *start = NULL
    cdef cnp.ndarray block = None
    if ndim > MAX_RANK:
        raise ValueError(f"the result would have {ndim} axes, but at most {MAX_RANK} are possible")
    for axis in range(ndim):
        sizes[axis] = shape[axis]
        nbytes *= sizes[axis]
    if nbytes >= 2.0**62:
        raise MemoryError(f"an array of shape {shape} and dtype {dtype} is too large to allocate")
    if nbytes >= ALIGNED_FROM_BYTES:
        # The block has the array's dtype, since SciPy copies an array whose base has twice as many items.
        padded = cnp.PyArray_MultiplyList(sizes, ndim) + CACHE_LINE // dtype.itemsize
        if nbytes >= BLOCK_FROM_BYTES:
            block = np.frombuffer(Block(padded * dtype.itemsize), dtype)
        else:
            Py_INCREF(dtype)
            block = PyArray_NewFromDescr(cnp.ndarray, dtype, 1, &padded, NULL, NULL, 0, NULL)
        start = <char *>cnp.PyArray_DATA(block)
        start += -<size_t>start % CACHE_LINE
    Py_INCREF(dtype)  # The array takes over a reference to its dtype.
    result = PyArray_NewFromDescr(
        cnp.ndarray, dtype, ndim, sizes, NULL, start, cnp.NPY_ARRAY_WRITEABLE if start else 0, NULL)
    if block is not None:
        cnp.set_array_base(result, block)
    return result
