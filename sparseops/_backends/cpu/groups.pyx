"""The kernels of src_c/groups."""

from sparseops._backends.interface import GROUP_REDUCTIONS

cimport numpy as cnp
from libc.stdint cimport int64_t

from sparseops._backends.cpu.products cimport so_view, step
from sparseops._backends.cpu.runtime cimport (
    address, build_for, check_interrupt, dtype_code, isa, narrowed, require_memory, so_team, team)

cnp.import_array()


cdef extern from "groups/groups.h" nogil:
    ctypedef enum so_group_reduce:
        pass

    ctypedef struct so_group_reduction:
        const void *src
        int64_t rows, stride, width
        so_group_reduce reduce
        bint is_unsigned
        void *out
        int64_t groups

    ctypedef struct so_index:
        const void *data
        bint is_64_bit

    ctypedef struct so_groups_kernels:
        bint (*segment)(const so_team *, const so_group_reduction *, const so_view *, void *) noexcept nogil
        void (*bounds)(const so_team *, so_index, int64_t, int64_t, void *) noexcept nogil
        int64_t (*parts)(const so_group_reduction *, bint) noexcept nogil
        bint (*accumulate)(const so_team *, const so_group_reduction *, so_index, int64_t, void *) noexcept nogil
        void (*spread)(const so_team *, const void *, const void *, so_index, int64_t, int64_t, void *) noexcept nogil

    enum: SO_INT64
    const so_groups_kernels ***so_groups


cdef const so_groups_kernels *kernels_for(int build, cnp.ndarray out) except NULL:
    cdef int dtype = <int>SO_INT64 if cnp.PyArray_ISINTEGER(out) else dtype_code(<cnp.dtype>cnp.PyArray_DESCR(out))
    return so_groups[narrowed(build, out, out.shape[1])][dtype]


cdef so_group_reduction reduction_of(str reduce, cnp.ndarray src, cnp.ndarray out) except *:
    return so_group_reduction(
        address(src), src.shape[0], step(src, 0), src.shape[1], GROUP_REDUCTIONS.index(reduce),
        cnp.PyArray_ISUNSIGNED(src), address(out), out.shape[0])


cdef so_index index_of(cnp.ndarray index) noexcept nogil:
    return so_index(address(index), cnp.PyArray_ITEMSIZE(index) == 8)


def segment(
    str reduce, cnp.ndarray src, cnp.ndarray indptr, cnp.ndarray rows, cnp.ndarray entries, cnp.ndarray argmax,
    cnp.ndarray out
):
    cdef const so_groups_kernels *kernels = kernels_for(build_for(indptr), out)
    cdef so_group_reduction reduction = reduction_of(reduce, src, out)
    cdef so_view view = so_view(
        address(indptr), address(rows), address(entries), out.shape[0], src.shape[0],
        src.shape[0] if rows is None else rows.shape[0], NULL)
    cdef bint done
    with nogil:
        done = kernels.segment(team, &reduction, &view, address(argmax))
    require_memory(done)


def bounds(cnp.ndarray index, cnp.ndarray indptr):
    with nogil:
        so_groups[build_for(indptr)][<int>SO_INT64].bounds(
            team, index_of(index), index.shape[0], indptr.shape[0] - 1, address(indptr))
    check_interrupt()


def accumulate(str reduce, cnp.ndarray src, cnp.ndarray index, cnp.ndarray argmax, cnp.ndarray out):
    cdef const so_groups_kernels *kernels = kernels_for(isa, out)
    cdef so_group_reduction reduction = reduction_of(reduce, src, out)
    cdef int64_t parts = kernels.parts(&reduction, argmax is not None)
    cdef bint done
    if parts:
        with nogil:
            done = kernels.accumulate(team, &reduction, index_of(index), parts, address(argmax))
        require_memory(done)
    return parts > 0


def spread(cnp.ndarray values, cnp.ndarray index, cnp.ndarray argmax, cnp.ndarray out):
    cdef const so_groups_kernels *kernels = kernels_for(build_for(argmax), out)
    with nogil:
        kernels.spread(
            team, address(values), address(argmax), index_of(index), out.shape[0], out.shape[1], address(out))
    check_interrupt()
