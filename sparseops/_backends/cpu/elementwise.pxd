cimport cython
from libc.stdint cimport int64_t

from sparseops._backends.cpu.runtime cimport so_team


cdef extern from "elementwise/elementwise.h" nogil:
    enum: SO_X, SO_Y, SO_OUT, SO_OPERANDS, SO_MAX_LOOPS
    ctypedef int so_operation

    ctypedef struct so_level:
        int64_t size
        int64_t strides[3]

    ctypedef struct so_elementwise_call:
        int isa
        so_operation operation
        int dtypes[3]
        bint swapped[3]
        int rank
        so_level *loops

    bint so_run_elementwise(const so_team *, const so_elementwise_call *, char **, bint)


@cython.final
cdef class Loops:
    cdef so_elementwise_call call
    cdef bint is_short

    cdef bint run(self, void *x, void *y, void *out, bint keep_out) except -1
