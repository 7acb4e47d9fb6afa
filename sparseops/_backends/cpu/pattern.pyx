"""Checking and rearranging patterns and arrays."""

from sparseops._backends.interface import RowGroups

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t

from sparseops._backends.cpu.runtime cimport (
    address, build_for, check_interrupt, empty, isa, require_memory, so_team, team)

cnp.import_array()


cdef extern from "pattern/pattern.h" nogil:
    ctypedef struct so_given_indices:
        const void *data
        int64_t count, step
        bint is_wide

    ctypedef struct so_pattern_kernels:
        int64_t (*first_outside)(const so_team *, const void *, int64_t, int64_t) noexcept nogil
        int64_t (*first_decrease)(const so_team *, const void *, int64_t) noexcept nogil
        bint (*equals_copy)(const so_team *, const so_given_indices *, const void *) noexcept nogil
        bint (*copy_in_range)(const so_team *, const so_given_indices *, int64_t, void *) noexcept nogil
        void (*expand)(const so_team *, const void *, int64_t, void *) noexcept nogil
        bint (*group)(
            const so_team *, const void *, const void *, int64_t, int64_t, void *, void *, void *) noexcept nogil
        void (*take)(const so_team *, const void *, const void *, int64_t, int, void *) noexcept nogil
        void (*copy)(
            const so_team *, const void *, const int64_t *, int64_t, int64_t, int, void *, const int64_t *
        ) noexcept nogil

    enum: SO_INT64
    const so_pattern_kernels ***so_pattern


cdef enum:
    # Each index that `sample_hash` reads may miss the cache.
    SAMPLED_INDICES = 16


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


def is_index_vector(array):
    """Whether an array is one that the next three functions read: 1-D, aligned, and of native int32 or int64."""
    return (
        cnp.PyArray_Check(array) and cnp.PyArray_NDIM(array) == 1 and cnp.PyArray_ISSIGNED(array)
        and cnp.PyArray_ITEMSIZE(array) >= 4 and cnp.PyArray_ISBEHAVED_RO(array)
    )


cdef so_given_indices as_given(cnp.ndarray indices) noexcept:
    cdef int64_t itemsize = cnp.PyArray_ITEMSIZE(indices)
    return so_given_indices(address(indices), indices.shape[0], indices.strides[0] // itemsize, itemsize == 8)


def sample_hash(cnp.ndarray indices):
    """A hash of a few evenly spaced indices, whatever their width and stride."""
    cdef so_given_indices given = as_given(indices)
    cdef uint64_t digest = 0
    cdef int64_t sample, place
    for sample in range(SAMPLED_INDICES if given.count else 0):
        place = (given.count - 1) * sample // (SAMPLED_INDICES - 1) * given.step
        digest *= 1000003
        digest += (<const int64_t *>given.data)[place] if given.is_wide else (<const int32_t *>given.data)[place]
    return digest


def equals_copy(cnp.ndarray indices, cnp.ndarray copy):
    """Whether all indices equal those of a contiguous copy, which may have the other width."""
    cdef so_given_indices given = as_given(indices)
    cdef bint are_equal
    if given.count != copy.shape[0]:
        return False
    with nogil:
        are_equal = kernels_for(copy).equals_copy(team, &given, address(copy))
    check_interrupt()
    return are_equal


def copy_in_range(cnp.ndarray indices, int64_t limit, cnp.dtype dtype):
    """A contiguous copy in a dtype that holds `limit` - 1. None if an index is outside [0, limit)."""
    cdef so_given_indices given = as_given(indices)
    cdef cnp.ndarray copy = empty((given.count,), dtype)
    cdef bint are_inside
    with nogil:
        are_inside = kernels_for(copy).copy_in_range(team, &given, limit, address(copy))
    check_interrupt()
    return copy if are_inside else None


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
