"""Memory for very large results, which is kept for the next one when a result is dropped.

The C library returns blocks this large to the operating system, whose clearing of fresh pages then takes as long as
many a kernel. A kept block is marked as free, so the system can still take its pages whenever it is short of them.
SPARSEOPS_CPU_POOL=0 keeps none.
"""

import mmap
import os

from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uintptr_t


cdef extern from "Python.h":
    int PyTraceMalloc_Track(unsigned int domain, uintptr_t start, size_t size)
    int PyTraceMalloc_Untrack(unsigned int domain, uintptr_t start)


cdef enum:
    HUGE_PAGE = 1 << 21
    KEPT_BYTES = 1 << 28
    NUMPY_TRACE_DOMAIN = 389047

KEEPS_MEMORY = os.environ.get("SPARSEOPS_CPU_POOL") != "0"
cdef list kept = []


cdef advise(mapping, str advice):
    try:
        mapping.madvise(getattr(mmap, advice))
    except (AttributeError, OSError):  # Advice that this system lacks only costs speed.
        pass


cdef class Block:
    """A writable buffer of `size` bytes, starting on a huge page."""

    cdef object mapping
    cdef char *start
    cdef Py_ssize_t size

    def __cinit__(self, Py_ssize_t size):
        length = (size // HUGE_PAGE + 2) * HUGE_PAGE
        for i, mapping in enumerate(kept):
            if len(mapping) == length:
                del kept[i]
                break
        else:
            kept.clear()  # So that what is kept never adds to our peak.
            try:
                mapping = mmap.mmap(-1, length, mmap.MAP_PRIVATE)
            except OSError as error:
                raise MemoryError(f"unable to allocate {size / 2**30:.3g} GiB for an array: {error}") from None
            advise(mapping, "MADV_HUGEPAGE")
        cdef Py_buffer memory
        PyObject_GetBuffer(mapping, &memory, PyBUF_WRITABLE)
        self.mapping, self.size, self.start = mapping, size, <char *>memory.buf + -<size_t>memory.buf % HUGE_PAGE
        PyBuffer_Release(&memory)
        PyTraceMalloc_Track(NUMPY_TRACE_DOMAIN, <uintptr_t>self.start, size)

    def __getbuffer__(self, Py_buffer *buffer, int flags):
        PyBuffer_FillInfo(buffer, self, self.start, self.size, False, flags)

    def __del__(self):
        if self.mapping is None:
            return
        PyTraceMalloc_Untrack(NUMPY_TRACE_DOMAIN, <uintptr_t>self.start)
        if KEEPS_MEMORY and len(self.mapping) + sum([len(mapping) for mapping in kept]) <= KEPT_BYTES:
            advise(self.mapping, "MADV_FREE")
            kept.append(self.mapping)
