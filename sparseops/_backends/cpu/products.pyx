"""The kernels of src_c/products."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from sparseops._backends.cpu.runtime cimport (
    SO_AVX2, SO_AVX512, SO_BASELINE, SO_WIDE, address, build_for, check_interrupt, dtype_code, empty, isa, narrowed,
    require_memory, so_team, team)

cnp.import_array()


cdef extern from "products/products.h" nogil:
    enum: MAX_TASKS, CACHE_LINE

    ctypedef struct so_gather:
        so_view view
        int64_t groups, width
        so_array dense, weights, out
        so_reduce reduce
        const so_epilogue *epilogue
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
        int value_dtype
        int64_t rows, columns, nnz, width
        so_array dense
        const so_epilogue *epilogue
        void *out
        bool *fault

    ctypedef struct so_slices:
        int64_t *starts
        char *bytes

    ctypedef struct so_mv:
        so_view view
        const void *values
        int value_dtype
        const so_slices *slices
        const void *x
        const so_epilogue *epilogue
        void *out

    ctypedef struct so_structured:
        const void *values
        int value_dtype
        const int64_t *offsets
        int64_t diagonals, length
        bint transposed
        const void *indptr
        const void *indices
        int64_t block_rows, block_columns, rows, columns, width
        const void *dense
        void *out

    ctypedef struct so_products_kernels:
        bint (*gather)(const so_team *, const so_gather *) noexcept nogil
        bint (*stack)(const so_team *, const so_gather *) noexcept nogil
        void (*structured)(const so_team *, const so_structured *) noexcept nogil
        void (*dots)(const so_team *, const so_dots *, void *) noexcept nogil
        bint (*scatter)(const so_team *, const so_scatter *) noexcept nogil
        bint (*mv)(const so_team *, const so_mv *) noexcept nogil
        bint (*slice)(const so_team *, const so_view *, const void *, const so_slices *) noexcept nogil

    const so_products_kernels ***so_products


cdef extern from "products/widening.h":
    enum: SO_WIDENED_ITEMS


cdef enum:
    # A stack of up to this many vectors is quicker one by one than folded side by side.
    FEW_VECTORS = 6


cdef enum:
    AVX2_BYTES = 32


cdef const so_products_kernels *kernels_for(int build, cnp.ndarray out) except NULL:
    return so_products[build][dtype_code(<cnp.dtype>cnp.PyArray_DESCR(out))]


cdef int build_for_rows(int build, cnp.ndarray out, int64_t width) noexcept:
    """The build that gathers rows of `width` items fastest.

    That is the one that `narrowed` gives, except that three vectors of AVX2 beat two of AVX-512 that overlap by half.
    """
    cdef int64_t size = cnp.PyArray_ITEMSIZE(out)
    cdef bint is_three = size >= 4 and 2 * AVX2_BYTES < width * size <= 3 * AVX2_BYTES
    return SO_AVX2 if build == SO_AVX512 and is_three else narrowed(build, out, width)


cdef int64_t parts(cnp.ndarray array) noexcept:
    return 1 + cnp.PyArray_ISCOMPLEX(array)


cdef int64_t row_items(cnp.ndarray x) noexcept:
    """The stored items in a row of a dense operand."""
    return (x.shape[x.ndim - 1] if x.ndim > 1 else 1) * parts(x)


cdef int value_code(cnp.ndarray values) except -1:
    return 0 if values is None else dtype_code(<cnp.dtype>cnp.PyArray_DESCR(values))


cdef so_gather gather_of(
    so_view view, const void *values, cnp.ndarray x, cnp.ndarray out, const so_epilogue *epilogue
) noexcept:
    """The kernel's job for out = matrix @ x, where both are vectors, matrices or stacks of matrices."""
    cdef int axis = x.ndim == 3
    return so_gather(
        view=view,
        groups=x.shape[0] if axis else 1,
        width=row_items(x),
        dense=so_array(address(x), step(x, axis), step(x, 0), False),
        weights=so_array(<void *>values, parts(x), 0, False),
        out=so_array(address(out), step(out, axis), step(out, 0), False),
        reduce=SO_SUM,
        epilogue=epilogue,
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


cdef SlicedEll repack(int build, const so_view *view, const void *values, cnp.ndarray out):
    """A matrix repacked as sliced ELL, or None if `build` has no such kernel for the dtype of `out`."""
    cdef const so_products_kernels *kernels = kernels_for(SO_AVX2 if build == SO_AVX512 else build, out)
    if kernels.slice == NULL:
        return None
    cdef SlicedEll sliced_ell = SlicedEll()
    sliced_ell.kernels, sliced_ell.slices = kernels, so_slices(&sliced_ell.starts[0], NULL)
    sliced_ell.slice(view, values)
    sliced_ell.memory = empty((sliced_ell.starts[<int>MAX_TASKS] + CACHE_LINE,), np.dtype(np.uint8))
    cdef char *start = <char *>address(sliced_ell.memory)
    sliced_ell.slices.bytes = start + -<size_t>start % CACHE_LINE
    sliced_ell.slice(view, values)
    return sliced_ell


@cython.final
cdef class Gather:
    """A matrix grouped by row, with its values in that order. Constant values are repacked for the first mv.

    The values have the result's dtype, except that a contiguous vector of int64 takes any integers.
    """

    def __init__(
        self, cnp.ndarray indptr, cnp.ndarray indices, int64_t columns, cnp.ndarray values, cnp.dtype dtype,
        bint is_constant
    ):
        self.view = so_view(
            address(indptr), address(indices), NULL, indptr.shape[0] - 1, columns, indices.shape[0], NULL)
        self.indptr, self.indices, self.values = indptr, indices, values
        self.build, self.dtype, self.is_constant = build_for(indices), dtype, is_constant

    cpdef int run(self, cnp.ndarray x, cnp.ndarray out, epilogue=None) except -1:
        if self.tiling is not None and self.tiling.multiply(self.values, self.is_constant, x, out, epilogue):
            return 0
        cdef so_epilogue room
        cdef so_gather job = gather_of(self.view, address(self.values), x, out, epilogue_in(&room, epilogue, out))
        cdef const so_products_kernels *kernels = kernels_for(self.build, out)
        cdef bint done, are_vectors = job.width == 1 and kernels.mv != NULL
        # A strided vector is worth a copy only if the product reads a fair part of it.
        if are_vectors and job.groups == 1 and (job.dense.row == 1 or self.view.columns <= self.view.nnz):
            return self.times_vector(x if job.dense.row == 1 else x.copy(), out, job.epilogue)
        if are_vectors and job.groups <= FEW_VECTORS and job.dense.row == 1:
            for item in range(job.groups):
                self.times_vector(x[item], out[item], NULL)
            return 0
        if job.groups == 1:
            kernels = kernels_for(build_for_rows(self.build, out, job.width // parts(x)), out)
        with nogil:
            done = kernels.gather(team, &job) if job.groups == 1 else kernels.stack(team, &job)
        return require_memory(done)

    cdef int times_vector(self, cnp.ndarray x, cnp.ndarray out, const so_epilogue *epilogue) except -1:
        cdef const so_products_kernels *kernels = kernels_for(self.build, out)
        cdef so_mv job = so_mv(
            self.view, address(self.values), value_code(self.values), NULL, address(x), epilogue, address(out))
        cdef SlicedEll sliced_ell = self.sliced_ell
        cdef bint done
        if sliced_ell is None and self.is_constant:
            self.sliced_ell = sliced_ell = repack(self.build, &self.view, job.values, out)
        if sliced_ell is not None:
            kernels, job.slices = sliced_ell.kernels, &sliced_ell.slices
        with nogil:
            done = kernels.mv(team, &job)
        return require_memory(done)


cdef int checking_scatter(
    cnp.ndarray targets, cnp.ndarray sources, bint compressed, cnp.ndarray values, cnp.ndarray x, cnp.ndarray out,
    epilogue, bool *fault
) except -1:
    cdef int64_t width = x.shape[1] if x.ndim > 1 else 1
    cdef int build = build_for(targets)
    if width * parts(x) > 1 and build != SO_WIDE:
        # A row is read back soon after it is written, which stalls if it is only a part of a vector.
        is_short = out.itemsize >= 4 and width * out.itemsize < AVX2_BYTES
        build = SO_BASELINE if is_short else narrowed(build, out, width)
    cdef const so_products_kernels *kernels = kernels_for(build, out)
    cdef so_epilogue room
    cdef so_scatter job = so_scatter(
        address(targets), address(sources), compressed, address(values), value_code(values), out.shape[0], x.shape[0],
        targets.shape[0], width * parts(x), so_array(address(x), step(x, 0), 0, False),
        epilogue_in(&room, epilogue, out), address(out), fault)
    cdef bint done
    with nogil:
        done = kernels.scatter(team, &job)
    return require_memory(done)


def scatter(targets, sources, bint compressed, values, x, out, epilogue):
    """out = a @ x, 1-D or 2-D, for entries in any order; `sources` is their columns, or an indptr over those."""
    checking_scatter(targets, sources, compressed, values, x, out, epilogue, NULL)


cdef int multiply_structured(int build, const so_structured *job, int64_t vector_run, cnp.ndarray out) except -1:
    """Run a DIA or BSR product, in the build that suits its innermost loop.

    Times a vector that loop has `vector_run` entries; otherwise it runs along a row of `out`.
    """
    cdef int64_t run = vector_run if job.width == parts(out) else out.shape[1]
    cdef const so_products_kernels *kernels = kernels_for(narrowed(build, out, run), out)
    with nogil:
        kernels.structured(team, job)
    return check_interrupt()


def multiply_diagonals(cnp.ndarray offsets, cnp.ndarray data, bint transposed, cnp.ndarray x, cnp.ndarray out):
    """out = a @ x or a.T @ x, 1-D or 2-D, for the arrays of a DIA matrix. All are contiguous, and the offsets int64."""
    cdef so_structured job = so_structured(
        values=address(data), value_dtype=value_code(data), offsets=<int64_t *>address(offsets),
        diagonals=data.shape[0], length=data.shape[1], transposed=transposed, indptr=NULL, indices=NULL, block_rows=0,
        block_columns=0, rows=out.shape[0], columns=x.shape[0], width=row_items(x), dense=address(x), out=address(out))
    multiply_structured(isa, &job, out.shape[0], out)


def multiply_blocks(cnp.ndarray indptr, cnp.ndarray indices, cnp.ndarray data, cnp.ndarray x, cnp.ndarray out):
    """out = a @ x, for the arrays of a BSR matrix. Times a vector of int64, the values may be any integers."""
    if data.shape[1] * data.shape[2] > SO_WIDENED_ITEMS:
        data = data.astype(out.dtype, copy=False)
    cdef so_structured job = so_structured(
        values=address(data), value_dtype=value_code(data), offsets=NULL, diagonals=0, length=0, transposed=False,
        indptr=address(indptr), indices=address(indices), block_rows=data.shape[1], block_columns=data.shape[2],
        rows=out.shape[0], columns=x.shape[0], width=row_items(x), dense=address(x), out=address(out))
    multiply_structured(build_for(indices), &job, data.shape[2], out)


cpdef int dots(cnp.ndarray x, cnp.ndarray rows, cnp.ndarray y, cnp.ndarray columns, cnp.ndarray out) except -1:
    """out[e] = x[rows[e]] . y[columns[e]]"""
    cdef const so_products_kernels *kernels = kernels_for(narrowed(build_for(rows), out, x.shape[1]), out)
    cdef so_dots job = so_dots(
        side_of(x, rows, None), side_of(y, columns, None), out.shape[0], 1, x.shape[1] * parts(x), False, False)
    with nogil:
        kernels.dots(team, &job, address(out))
    return check_interrupt()
