"""Checking and rearranging patterns and arrays."""

from sparseops._backends.interface import RowGroups

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t

from sparseops._backends.cpu.runtime cimport (
    address, build_for, check_interrupt, empty, hold_interrupts, isa, require_memory, so_team, team)

cnp.import_array()


cdef extern from "pattern/pattern.h" nogil:
    ctypedef struct so_given_indices:
        const void *data
        int64_t count, step
        bint is_wide

    ctypedef struct so_grouping:
        int64_t count, groups
        const void *keys
        const void *others
        const void *row_starts
        int64_t rows
        const void *values
        int item_bytes
        void *indptr
        void *grouped_others
        void *grouped_values

    ctypedef struct so_rows:
        int64_t rows
        void *indptr
        void *indices
        void *values
        bint is_wide
        int item_bytes
        char kind

    ctypedef struct so_selection:
        const void *chosen
        const void *offsets
        const void *indices
        const void *values
        int64_t count, length, nnz
        int item_bytes
        void *new_indices
        void *new_values
        int64_t room

    ctypedef enum so_outcome:
        SO_DONE, SO_IN_ORDER, SO_NO_MEMORY, SO_BAD_KEY

    ctypedef struct so_pattern_kernels:
        int64_t (*first_outside)(const so_team *, const void *, int64_t, int64_t) noexcept nogil
        int64_t (*first_decrease)(const so_team *, const void *, int64_t) noexcept nogil
        bint (*equals_copy)(const so_team *, const so_given_indices *, const void *) noexcept nogil
        bint (*copy_in_range)(const so_team *, const so_given_indices *, int64_t, void *) noexcept nogil
        void (*expand)(const so_team *, const void *, int64_t, void *) noexcept nogil
        so_outcome (*group)(const so_team *, const so_grouping *) noexcept nogil
        bint (*rows_rise)(const so_team *, const so_rows *, bint) noexcept nogil
        bint (*sort_rows)(const so_team *, const so_rows *) noexcept nogil
        bint (*sum_duplicates)(const so_team *, const so_rows *) noexcept nogil
        void (*take)(const so_team *, const void *, const void *, int64_t, int, void *) noexcept nogil
        void (*copy_bytes)(const so_team *, const void *, int64_t, void *) noexcept nogil
        so_outcome (*select_rows)(const so_team *, const so_selection *) noexcept nogil
        so_outcome (*select_columns)(const so_team *, const so_selection *) noexcept nogil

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
    """Whether an array can be hashed or compared where it lies: 1-D, aligned, and of native int32 or int64."""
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
    """A contiguous copy in a dtype that holds the indices, or `limit` - 1. None if one is outside [0, limit)."""
    indices = indices if is_index_vector(indices) else indices.astype(dtype)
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


cdef int run_grouping(
    cnp.ndarray keys, cnp.ndarray others, bint are_compressed, cnp.ndarray values, cnp.ndarray indptr,
    cnp.ndarray grouped_others, cnp.ndarray grouped_values
) except -1:
    """Group entries by key, and return the kernel's outcome. Without `values`, their positions are their values."""
    cdef so_grouping grouping = so_grouping(
        keys.shape[0], indptr.shape[0] - 1, address(keys), address(None if are_compressed else others),
        address(others), others.shape[0] - 1, address(values), cnp.PyArray_ITEMSIZE(grouped_values), address(indptr),
        address(grouped_others), address(grouped_values))
    cdef so_outcome outcome
    with nogil:
        outcome = kernels_for(keys).group(team, &grouping)
    require_memory(outcome != SO_NO_MEMORY)
    return outcome


def group_into(keys, others, are_compressed, values, indptr, grouped_others, grouped_values):
    """Sort entries stably by their keys, into the last three arrays. False if a key names no row of `indptr`.

    `others` has each entry's other index, or with `are_compressed` is the checked indptr that gives those. All arrays
    are contiguous, and all indices of one dtype.
    """
    return run_grouping(keys, others, are_compressed, values, indptr, grouped_others, grouped_values) != SO_BAD_KEY


def group(cnp.ndarray keys, cnp.ndarray others, int64_t rows, bint is_kept):
    cdef cnp.dtype dtype = keys.dtype
    cdef cnp.ndarray indptr = empty((rows + 1,), dtype)
    cdef cnp.ndarray indices = empty((keys.shape[0],), dtype), order = empty((keys.shape[0],), dtype)
    cdef int outcome = run_grouping(keys, others, False, None, indptr, indices, order)
    if outcome == SO_BAD_KEY:
        raise ValueError("an index is out of range: another thread has changed it since it was checked")
    return RowGroups(indptr, others, None) if outcome == SO_IN_ORDER else RowGroups(indptr, indices, order)


cdef so_rows as_rows(cnp.ndarray indptr, cnp.ndarray indices, cnp.ndarray values):
    """Compressed rows as the kernels take them, from contiguous arrays and a checked indptr of the indices' dtype."""
    return so_rows(
        indptr.shape[0] - 1, address(indptr), address(indices), address(values), cnp.PyArray_ITEMSIZE(indices) == 8,
        cnp.PyArray_ITEMSIZE(values), ord(values.dtype.kind))


def rows_rise(cnp.ndarray indptr, cnp.ndarray indices, bint strictly):
    """Whether no row's indices fall, nor if `strictly` repeat. Of `indptr`, only the ends must have been checked."""
    cdef so_rows rows = as_rows(indptr, indices, indices)
    cdef bint rise
    with nogil:
        rise = so_pattern[isa][<int>SO_INT64].rows_rise(team, &rows, strictly)
    check_interrupt()
    return rise


def sort_rows(cnp.ndarray indptr, cnp.ndarray indices, cnp.ndarray values):
    """Sort each compressed row stably by index, in place. After an exception each row still has its entries."""
    cdef so_rows rows = as_rows(indptr, indices, values)
    cdef bint done
    with nogil:
        done = so_pattern[isa][<int>SO_INT64].sort_rows(team, &rows)
    require_memory(done)


def sum_duplicates(cnp.ndarray indptr, cnp.ndarray indices, cnp.ndarray values):
    """Sum the duplicates in sorted compressed rows, in place. `indptr` then ends at the new number of entries."""
    cdef so_rows rows = as_rows(indptr, indices, values)
    cdef bint done
    hold_interrupts(1)
    with nogil:
        done = kernels_for(indices).sum_duplicates(team, &rows)
    hold_interrupts(-1)
    require_memory(done)


def select(
    bint by_columns, cnp.ndarray chosen, cnp.ndarray offsets, cnp.ndarray indices, cnp.ndarray values,
    cnp.ndarray new_indices, cnp.ndarray new_values
):
    """Copy the entries of chosen rows or columns, as pattern.h describes. False if an index is out of range."""
    cdef so_selection selection = so_selection(
        address(chosen), address(offsets), address(indices), address(values), chosen.shape[0],
        offsets.shape[0] - (not by_columns), min(indices.shape[0], values.shape[0]), cnp.PyArray_ITEMSIZE(values),
        address(new_indices), address(new_values), new_indices.shape[0])
    cdef const so_pattern_kernels *kernels = kernels_for(indices)
    cdef so_outcome outcome
    with nogil:
        outcome = kernels.select_columns(team, &selection) if by_columns else kernels.select_rows(team, &selection)
    check_interrupt()
    return outcome != SO_BAD_KEY


def take(cnp.ndarray source, cnp.ndarray order, cnp.ndarray out):
    with nogil:
        kernels_for(order).take(
            team, address(source), address(order), order.shape[0], cnp.PyArray_ITEMSIZE(source), address(out))
    check_interrupt()


def copy_bytes(cnp.ndarray source, cnp.ndarray target):
    """Copy between contiguous arrays of one dtype and size that do not overlap."""
    cdef int64_t count = cnp.PyArray_NBYTES(target)
    with nogil:
        so_pattern[isa][<int>SO_INT64].copy_bytes(team, address(source), count, address(target))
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
