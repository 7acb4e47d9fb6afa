"""Sparse products."""

import numpy as np

from sparseops._backends.cpu.pattern import first_fall

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from sparseops._backends.cpu.runtime cimport (
    SO_AVX2, SO_AVX512, address, build_for, check_interrupt, dtype_code, empty, hold_interrupts, narrowed,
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


# Items that NumPy copies in less time than the general path takes to decide how.
cdef int64_t SMALL_OPERAND = 2048
cdef cnp.dtype INT32 = np.dtype(np.int32)
cdef frozenset PLAIN_DTYPES = frozenset(map(np.dtype, ("float32", "float64", "complex64", "complex128", "int64")))


cdef const so_products_kernels *kernels_for(int build, cnp.ndarray out) noexcept:
    return so_products[build][dtype_code(<cnp.dtype>cnp.PyArray_DESCR(out))]


cdef int64_t parts(cnp.ndarray array) noexcept:
    return 1 + cnp.PyArray_ISCOMPLEX(array)


cdef bint is_plain(object array, cnp.dtype dtype, int ndim) noexcept:
    """Whether it is a contiguous NumPy array of that dtype and rank, which a kernel can read as it is."""
    return (
        type(array) is cnp.ndarray and cnp.PyArray_NDIM(array) == ndim and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_EquivTypes(<cnp.dtype>cnp.PyArray_DESCR(array), dtype)
    )


cdef bint are_apart(cnp.ndarray first, cnp.ndarray second) noexcept:
    """For contiguous arrays; the second may be None."""
    cdef char *a = <char *>address(first)
    cdef char *b = <char *>address(second)
    return second is None or a + cnp.PyArray_NBYTES(first) <= b or b + cnp.PyArray_NBYTES(second) <= a


cdef tuple product_shape(int64_t rows, cnp.ndarray x):
    if x.ndim == 1:
        return (rows,)
    return (rows, x.shape[1])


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
cdef class Slices:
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


cdef Slices measured(const so_products_kernels *kernels, const so_view *view, const void *values):
    cdef Slices packed = Slices()
    packed.kernels, packed.slices = kernels, so_slices(&packed.starts[0], NULL)
    packed.slice(view, values)
    return packed


cdef Slices repack(int build, const so_view *view, const void *values, cnp.ndarray out):
    cdef Slices other, packed = measured(kernels_for(build, out), view, values)
    # AVX-512 puts 16 rows side by side, and AVX2 puts 8, which small blocks fill better.
    if build == SO_AVX512 and out.itemsize <= 4:
        other = measured(kernels_for(SO_AVX2, out), view, values)
        if 8 * other.size() < 7 * packed.size():
            packed = other
    packed.memory = empty((packed.size() + CACHE_LINE,), np.dtype(np.uint8))
    packed.slices.bytes = <char *>address(packed.memory) + -<size_t>address(packed.memory) % CACHE_LINE
    packed.slice(view, values)
    return packed


@cython.final
cdef class Product:
    """A `Factor` as the kernels read it."""

    cdef int build
    cdef so_view view
    cdef object arrays  # Keeps the view's memory alive.
    cdef cnp.ndarray values
    cdef cnp.dtype dtype
    cdef bint lasting
    cdef Slices packed

    cdef int run(self, cnp.ndarray x, cnp.ndarray out) except -1:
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
        cdef Slices packed = self.packed
        if packed is None and self.lasting:
            self.packed = packed = repack(self.build, &self.view, values, out)
        cdef const so_slices *slices = NULL
        if packed is not None:
            kernels, slices = packed.kernels, &packed.slices
        with nogil:
            done = kernels.mv(team, &self.view, values, slices, address(x), address(out))
        return require_memory(done)

    def times(self, cnp.ndarray x, out):
        """The product with a plain vector or matrix of the same dtype; None if anything else is amiss."""
        # A single column stays as it is: its stride chooses the kernel, and so the order of the sums.
        if x.ndim == 2 and x.shape[1] > 1 and cnp.PyArray_SIZE(x) <= SMALL_OPERAND:
            x = cnp.PyArray_GETCONTIGUOUS(x)
        if not (1 <= x.ndim <= 2 and is_plain(x, self.dtype, x.ndim) and x.shape[0] == self.view.columns):
            return None
        if not (self.values is None or is_plain(self.values, self.dtype, 1) and self.values.shape[0] == self.view.nnz):
            return None
        shape = product_shape(self.view.rows, x)
        cdef bint keep_out = out is not None
        if out is None:
            out = empty(shape, self.dtype)
        elif not (
            is_plain(out, self.dtype, x.ndim) and cnp.PyArray_ISWRITEABLE(out) and out.shape == shape
            and are_apart(out, x) and are_apart(out, self.values)
        ):
            return None
        if cnp.PyArray_SIZE(out):
            hold_interrupts(keep_out)
            try:
                self.run(x, out)
            finally:
                hold_interrupts(-keep_out)
        return out


cdef Product product_of(a, int64_t columns, cnp.ndarray out):
    cdef Product product = a.packed
    if product is None:
        product = Product()
        product.build, product.view = build_for(a.view.indices), view_of(a.view, columns)
        product.view.order = NULL  # The values are in the view's order already.
        product.arrays, product.values, product.dtype, product.lasting = a.view, a.values, out.dtype, a.lasting
        a.packed = product
    return product


def mv(a, cnp.ndarray x, cnp.ndarray out):
    product_of(a, x.shape[0], out).run(x, out)


def matmul(a, cnp.ndarray x, cnp.ndarray out):
    product_of(a, x.shape[1], out).run(x, out)


cdef int scatter(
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


def scatter_matmul(targets, sources, bint compressed, values, x, out):
    """out = a @ x, 1-D or 2-D, for entries in any order; `sources` is their columns, or an indptr over those."""
    scatter(targets, sources, compressed, values, x, out, NULL)


cdef bint is_sound(cnp.ndarray indptr, int64_t size, cnp.ndarray indices, cnp.ndarray data) except -1:
    """Everything but the range of the indices."""
    cdef const int *starts = <const int *>address(indptr)
    return (
        indptr.shape[0] == size + 1 and starts[0] == 0 and starts[size] == indices.shape[0] == data.shape[0]
        and first_fall(indptr) < 0
    )


def plain_product(indptr, indices, data, shape, bint by_column, cnp.ndarray x):
    """The product of an unchecked CSR or CSC matrix, whose indices the kernel checks. None if anything is amiss."""
    cdef cnp.dtype dtype = <cnp.dtype>cnp.PyArray_DESCR(x)
    if not (
        dtype in PLAIN_DTYPES and 1 <= x.ndim <= 2 and is_plain(x, dtype, x.ndim) and cnp.PyArray_SIZE(x)
        and is_plain(indptr, INT32, 1) and is_plain(indices, INT32, 1) and is_plain(data, dtype, 1)
        and len(shape) == 2 and 0 < shape[0] < 2**31 and shape[1] == x.shape[0] < 2**31
        and is_sound(indptr, shape[by_column], indices, data)
    ):
        return None
    cdef cnp.ndarray out = empty(product_shape(shape[0], x), dtype)
    cdef bool fault = False
    cdef Product product
    if by_column:
        scatter(indices, indptr, True, data, x, out, &fault)
    else:
        product = Product()
        product.build, product.values = build_for(indices), data
        product.view = so_view(address(indptr), address(indices), NULL, out.shape[0], x.shape[0], len(data), &fault)
        product.run(x, out)
    return None if fault else out


def masked_matmul(cnp.ndarray x, cnp.ndarray rows, cnp.ndarray y, cnp.ndarray cols, cnp.ndarray out):
    cdef const so_products_kernels *kernels = kernels_for(narrowed(build_for(rows), out, x.shape[1]), out)
    cdef so_dots job = so_dots(
        side_of(x, rows, None), side_of(y, cols, None), out.shape[0], 1, x.shape[1] * parts(x), False, False)
    with nogil:
        kernels.dots(team, &job, address(out))
    check_interrupt()


def plain_masked_matmul(cnp.ndarray x, cnp.ndarray y, tuple shape, cnp.ndarray rows, cnp.ndarray cols):
    """The values for a checked pattern, if x and y.T are contiguous and of one dtype. Otherwise None."""
    cdef cnp.dtype dtype = <cnp.dtype>cnp.PyArray_DESCR(x)
    y = cnp.PyArray_Transpose(y, NULL)
    if not (
        dtype in PLAIN_DTYPES and is_plain(x, dtype, 2) and is_plain(y, dtype, 2) and x.shape[1] == y.shape[1]
        and shape == (x.shape[0], y.shape[0]) and rows.shape[0]
    ):
        return None
    out = empty((rows.shape[0],), dtype)
    masked_matmul(x, rows, y, cols, out)
    return out
