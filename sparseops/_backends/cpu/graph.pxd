cimport cython
from libc.stdint cimport int64_t

from sparseops._backends.cpu.products cimport so_reduce, so_side, so_view


cdef extern from "graph/graph.h" nogil:
    ctypedef enum so_message:
        pass

    ctypedef struct so_messages:
        so_message op
        so_side lhs, rhs
        bint lhs_advances, rhs_advances
        int64_t nnz, groups, width


@cython.final
cdef class Messages:
    cdef so_messages messages
    cdef bint reduces
    cdef so_view rows
    cdef so_reduce reduction
    cdef const void *kernels
    cdef tuple arrays

    cdef int run(self, const void *lhs, const void *rhs, void *out, void *argmax) except -1
