"""Checking and rearranging patterns and arrays."""

from sparseops._backends.interface import RowGroups

cimport numpy as cnp
from libc.stdint cimport int64_t

from sparseops._backends.cpu.runtime cimport (
    address, build_for, check_interrupt, empty, isa, require_memory, so_team, team)

cnp.import_array()


cdef extern from "pattern/pattern.h" nogil:
    ctypedef struct so_pattern_kernels:
        int64_t (*first_outside)(const so_team *, const void *, int64_t, int64_t) noexcept nogil
        int64_t (*first_decrease)(const so_team *, const void *, int64_t) noexcept nogil
        void (*expand)(const so_team *, const void *, int64_t, void *) noexcept nogil
        bint (*group)(
            const so_team *, const void *, const void *, int64_t, int64_t, void *, void *, void *) noexcept nogil
        void (*take)(const so_team *, const void *, const void *, int64_t, int, void *) noexcept nogil
        void (*copy)(
            const so_team *, const void *, const int64_t *, int64_t, int64_t, int, void *, const int64_t *
        ) noexcept nogil

    enum: SO_INT64
    const so_pattern_kernels ***so_pattern


cdef const so_pattern_kernels *kernels_for(cnp.ndarray indices) noexcept nogil:
    return so_pattern[build_for(indices)][<int>SO_INT64]


def first_outside(cnp.ndarray indices, int64_t limit):
    cdef int64_t position
    with nogil:
        position = kernels_for(indices).first_outside(team, address(indices), indices.shape[0], limit)
    check_interrupt()
    return position


def first_decrease(cnp.ndarray indptr):
    cdef int64_t position
    with nogil:
        position = kernels_for(indptr).first_decrease(team, address(indptr), indptr.shape[0])
    check_interrupt()
    return position


def expand(cnp.ndarray indptr, cnp.ndarray out):
    with nogil:
        kernels_for(indptr).expand(team, address(indptr), indptr.shape[0] - 1, address(out))
    check_interrupt()


def group(cnp.ndarray keys, cnp.ndarray others, int64_t rows, bint is_kept):
    cdef cnp.dtype dtype = keys.dtype
    cdef cnp.ndarray indptr = empty((rows + 1,), dtype)
    cdef cnp.ndarray indices = empty((keys.shape[0],), dtype), order = empty((keys.shape[0],), dtype)
    cdef bint done
    with nogil:
        done = kernels_for(keys).group(
            team, address(keys), address(others), keys.shape[0], rows, address(indptr), address(indices), address(order)
        )
    require_memory(done)
    return RowGroups(indptr, indices, order) if first_decrease(keys) >= 0 else RowGroups(indptr, others, None)


def take(cnp.ndarray source, cnp.ndarray order, cnp.ndarray out):
    with nogil:
        kernels_for(order).take(
            team, address(source), address(order), order.shape[0], cnp.PyArray_ITEMSIZE(source), address(out))
    check_interrupt()


def transpose_into(cnp.ndarray source, cnp.ndarray target):
    """Copy between 2-D arrays of one dtype that are contiguous along different axes."""
    cdef int64_t[2] source_strides = [source.strides[0], source.strides[1]]
    cdef int64_t[2] target_strides = [target.strides[0], target.strides[1]]
    with nogil:
        so_pattern[isa][<int>SO_INT64].copy(
            team, address(source), source_strides, source.shape[0], source.shape[1], cnp.PyArray_ITEMSIZE(source),
            address(target), target_strides)
    check_interrupt()


def is_contiguous(cnp.ndarray array, cnp.dtype dtype, int from_axis):
    cdef int64_t itemsize = dtype.itemsize, expected = itemsize
    cdef int axis
    if not (cnp.PyArray_EquivTypes(<cnp.dtype>cnp.PyArray_DESCR(array), dtype) and cnp.PyArray_ISALIGNED(array)):
        return False
    for axis in reversed(range(array.ndim)):
        if array.shape[axis] > 1:
            if array.strides[axis] != expected if axis >= from_axis else array.strides[axis] % itemsize:
                return False
            expected *= array.shape[axis]
    return True


def address_of(cnp.ndarray array):
    return <size_t>address(array)
