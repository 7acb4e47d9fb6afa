"""The kernels of src_c/elementwise."""

from sparseops._backends.interface import ELEMENTWISE

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t

from sparseops._backends.cpu.runtime cimport (
    check_interrupt, dtype_code, hold_interrupts, isa, require_memory, so_team, team)

cnp.import_array()


cdef extern from "elementwise/promotion.h" nogil:
    ctypedef struct so_promotion:
        const char *source
        char *target
        int source_dtype, target_dtype, isa
        int64_t count

    void so_promote(const so_team *, const so_promotion *)


cdef extern from "elementwise/transposition.h" nogil:
    ctypedef struct so_copy_loop:
        int64_t size, source_stride, target_stride

    ctypedef struct so_transposition:
        const char *source
        char *target
        so_copy_loop down, across
        int item_bytes, isa

    void so_transpose(const so_team *, const so_transposition *)


cdef enum:
    # Below this many items, handing the interpreter to another thread costs more than the work.
    RELEASE_FROM_ITEMS = 512


@cython.final
cdef class Loops:
    """An `Elementwise` record as the kernels read it."""

    def __cinit__(self, record):
        sizes, strides = record.nest
        self.call.loops = <so_level *>PyMem_Malloc(len(sizes) * sizeof(so_level))
        require_memory(self.call.loops != NULL)
        self.call.isa, self.call.operation, self.call.rank = isa, ELEMENTWISE.index(record.operation), len(sizes)
        items = 1
        for loop, size in enumerate(sizes):
            self.call.loops[loop].size = size
            items *= size
        for operand, dtype in enumerate(record.dtypes):
            self.call.dtypes[operand], self.call.swapped[operand] = dtype_code(dtype), not dtype.isnative
            for loop, stride in enumerate(strides[operand]):
                self.call.loops[loop].strides[operand] = stride
        self.is_short = items < RELEASE_FROM_ITEMS

    def __dealloc__(self):
        PyMem_Free(self.call.loops)

    cdef bint run(self, void *x, void *y, void *out, bint keep_out) except -1:
        cdef bint found_zero
        cdef char *data[3]
        data[0], data[1], data[2] = <char *>x, <char *>y, <char *>out
        hold_interrupts(keep_out)
        if self.is_short:
            found_zero = so_run_elementwise(team, &self.call, data, keep_out)
        else:
            with nogil:
                found_zero = so_run_elementwise(team, &self.call, data, keep_out)
        hold_interrupts(-keep_out)
        check_interrupt()
        return found_zero


def elementwise(call, cnp.ndarray x, cnp.ndarray y, cnp.ndarray out, bint keep_out):
    if call.plan is None:
        call.plan = Loops(call)
    return (<Loops>call.plan).run(cnp.PyArray_DATA(x), cnp.PyArray_DATA(y), cnp.PyArray_DATA(out), keep_out)


def promote(cnp.ndarray source, cnp.ndarray target):
    cdef so_promotion job = so_promotion(
        cnp.PyArray_BYTES(source), cnp.PyArray_BYTES(target), dtype_code(source.dtype), dtype_code(target.dtype), isa,
        cnp.PyArray_SIZE(source))
    with nogil:
        so_promote(team, &job)
    check_interrupt()


def transpose_into(cnp.ndarray source, cnp.ndarray target):
    cdef so_transposition job = so_transposition(
        cnp.PyArray_BYTES(source), cnp.PyArray_BYTES(target),
        so_copy_loop(source.shape[0], source.strides[0], target.strides[0]),
        so_copy_loop(source.shape[1], source.strides[1], target.strides[1]), cnp.PyArray_ITEMSIZE(source), isa)
    with nogil:
        so_transpose(team, &job)
    check_interrupt()
