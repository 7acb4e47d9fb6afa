"""The kernels of src_c/products."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from sparseops._backends.cpu.runtime cimport (
    SO_AVX2, SO_AVX512, address, build_for, check_interrupt, dtype_code, empty, narrowed,
    require_memory, so_team, team)

cnp.import_array()


cdef extern from "products/products.h" nogil:
    enum: MAX_TASKS, CACHE_LINE

    ctypedef struct so_gather:
        so_view view
        int64_t groups, width
        so_array dense, weights, out
        so_reduce reduce
        bint add_to_out, prefetch, dense_is_padded, streams

    ctypedef struct so_dots:
        so_side lhs, rhs
        int64_t nnz, groups, depth
        bint rhs_is_padded, has_long_runs

    ctypedef struct so_scatter:
        const void *targets
        const void *sources
        bint compressed
        const void *values
        int64_t rows, columns, nnz, width
        so_array dense
        void *out
        bool *fault

    ctypedef struct so_slices:
        int64_t *starts
        char *bytes

    ctypedef struct so_products_kernels:
        bint (*gather)(const so_team *, const so_gather *) noexcept nogil
        void (*dots)(const so_team *, const so_dots *, void *) noexcept nogil
        bint (*scatter)(const so_team *, const so_scatter *) noexcept nogil
        bint (*mv)(
            const so_team *, const so_view *, const void *, const so_slices *, const void *, void *) noexcept nogil
        bint (*slice)(const so_team *, const so_view *, const void *, const so_slices *) noexcept nogil

    const so_products_kernels ***so_products


cdef const so_products_kernels *kernels_for(int build, cnp.ndarray out) except NULL:
    return so_products[build][dtype_code(<cnp.dtype>cnp.PyArray_DESCR(out))]


cdef int64_t parts(cnp.ndarray array) noexcept:
    return 1 + cnp.PyArray_ISCOMPLEX(array)


cdef so_gather gather_of(so_view view, const void *values, cnp.ndarray x, cnp.ndarray out) noexcept:
    """For x and out of one rank: a vector, a matrix or a stack of matrices."""
    cdef int axis = x.ndim == 3
    return so_gather(
        view=view,
        groups=x.shape[0] if axis else 1,
        width=(x.shape[x.ndim - 1] if x.ndim > 1 else 1) * parts(x),
        dense=so_array(address(x), step(x, axis), step(x, 0), False),
        weights=so_array(<void *>values, parts(x), 0, False),
        out=so_array(address(out), step(out, axis), step(out, 0), False),
        reduce=SO_SUM,
        add_to_out=False,
        prefetch=False,
        dense_is_padded=False,
        streams=False,
    )


@cython.final
cdef class SlicedEll:
    """A matrix repacked for mv."""

    cdef so_slices slices
    cdef int64_t starts[MAX_TASKS + 1]
    cdef cnp.ndarray memory
    cdef const so_products_kernels *kernels

    cdef int slice(self, const so_view *view, const void *values) except -1:
        cdef bint done
        with nogil:
            done = self.kernels.slice(team, view, values, &self.slices)
        return require_memory(done)

    cdef int64_t size(self) noexcept:
        return self.starts[<int>MAX_TASKS]


cdef SlicedEll measured(const so_products_kernels *kernels, const so_view *view, const void *values):
    cdef SlicedEll sliced_ell = SlicedEll()
    sliced_ell.kernels, sliced_ell.slices = kernels, so_slices(&sliced_ell.starts[0], NULL)
    sliced_ell.slice(view, values)
    return sliced_ell


cdef SlicedEll repack(int build, const so_view *view, const void *values, cnp.ndarray out):
    cdef SlicedEll other, sliced_ell = measured(kernels_for(build, out), view, values)
    # AVX-512 puts 16 rows side by side, and AVX2 puts 8, which small blocks fill better.
    if build == SO_AVX512 and out.itemsize <= 4:
        other = measured(kernels_for(SO_AVX2, out), view, values)
        if 8 * other.size() < 7 * sliced_ell.size():
            sliced_ell = other
    sliced_ell.memory = empty((sliced_ell.size() + CACHE_LINE,), np.dtype(np.uint8))
    cdef char *start = <char *>address(sliced_ell.memory)
    sliced_ell.slices.bytes = start + -<size_t>start % CACHE_LINE
    sliced_ell.slice(view, values)
    return sliced_ell


@cython.final
cdef class Gather:
    """A matrix grouped by row, with its values in that order. Constant values are repacked for the first mv."""

    def __init__(
        self, cnp.ndarray indptr, cnp.ndarray indices, int64_t columns, cnp.ndarray values, cnp.dtype dtype,
        bint is_constant
    ):
        self.view = so_view(
            address(indptr), address(indices), NULL, indptr.shape[0] - 1, columns, indices.shape[0], NULL)
        self.indptr, self.indices, self.values = indptr, indices, values
        self.build, self.dtype, self.is_constant = build_for(indices), dtype, is_constant

    cpdef int run(self, cnp.ndarray x, cnp.ndarray out) except -1:
        cdef const void *values = address(self.values)
        cdef so_gather job = gather_of(self.view, values, x, out)
        cdef const so_products_kernels *kernels = kernels_for(self.build, out)
        cdef bint done, is_vector = job.groups == job.width == 1 and kernels.mv != NULL
        # A strided vector is worth a copy only if the product reads a fair part of it.
        if is_vector and job.dense.row != 1 and self.view.columns <= self.view.nnz:
            x = x.copy()
        elif not is_vector or job.dense.row != 1:
            kernels = kernels_for(narrowed(self.build, out, job.width // parts(x)), out)
            with nogil:
                done = kernels.gather(team, &job)
            return require_memory(done)
        cdef SlicedEll sliced_ell = self.sliced_ell
        if sliced_ell is None and self.is_constant:
            self.sliced_ell = sliced_ell = repack(self.build, &self.view, values, out)
        cdef const so_slices *slices = NULL
        if sliced_ell is not None:
            kernels, slices = sliced_ell.kernels, &sliced_ell.slices
        with nogil:
            done = kernels.mv(team, &self.view, values, slices, address(x), address(out))
        return require_memory(done)


cdef int checking_scatter(
    cnp.ndarray targets, cnp.ndarray sources, bint compressed, cnp.ndarray values, cnp.ndarray x, cnp.ndarray out,
    bool *fault
) except -1:
    cdef int64_t width = x.shape[1] if x.ndim > 1 else 1
    cdef int build = build_for(targets)
    cdef const so_products_kernels *kernels = kernels_for(narrowed(build, out, width) if width > 1 else build, out)
    cdef so_scatter job = so_scatter(
        address(targets), address(sources), compressed, address(values), out.shape[0], x.shape[0], targets.shape[0],
        width * parts(x), so_array(address(x), step(x, 0), 0, False), address(out), fault)
    cdef bint done
    with nogil:
        done = kernels.scatter(team, &job)
    return require_memory(done)


def scatter(targets, sources, bint compressed, values, x, out):
    """out = a @ x, 1-D or 2-D, for entries in any order; `sources` is their columns, or an indptr over those."""
    checking_scatter(targets, sources, compressed, values, x, out, NULL)


cpdef int dots(cnp.ndarray x, cnp.ndarray rows, cnp.ndarray y, cnp.ndarray columns, cnp.ndarray out) except -1:
    """out[e] = x[rows[e]] . y[columns[e]]"""
    cdef const so_products_kernels *kernels = kernels_for(narrowed(build_for(rows), out, x.shape[1]), out)
    cdef so_dots job = so_dots(
        side_of(x, rows, None), side_of(y, columns, None), out.shape[0], 1, x.shape[1] * parts(x), False, False)
    with nogil:
        kernels.dots(team, &job, address(out))
    return check_interrupt()
