"""Sparse products."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from sparseops._cpu.runtime cimport address, build_for, dtype_code, empty, require_memory, so_team, team

cnp.import_array()


cdef extern from "products/products.h" nogil:
    enum: MAX_TASKS, CACHE_LINE

    ctypedef struct so_gather:
        so_view view
        int64_t groups, width
        so_array dense, weights, out
        so_reduce reduce
        bint add_to_out, prefetch

    ctypedef struct so_dots:
        so_side lhs, rhs
        int64_t nnz, groups, depth

    ctypedef struct so_scatter:
        const void *targets
        const void *sources
        bint compressed
        const void *values
        int64_t rows, columns, nnz, width
        so_array dense
        void *out

    ctypedef struct so_slices:
        int64_t *starts
        char *bytes

    ctypedef struct so_products_kernels:
        bint (*gather)(const so_team *, const so_gather *) noexcept nogil
        void (*dots)(const so_team *, const so_dots *, void *) noexcept nogil
        bint (*scatter)(const so_team *, const so_scatter *) noexcept nogil
        bint (*mv)(const so_team *, const so_view *, const void *, const so_slices *, const void *, void *) noexcept nogil
        bint (*slice)(const so_team *, const so_view *, const void *, const so_slices *) noexcept nogil

    const so_products_kernels ***so_products


cdef const so_products_kernels *kernels_for(cnp.ndarray indices, cnp.ndarray out) noexcept:
    return so_products[build_for(indices)][dtype_code(<cnp.dtype>cnp.PyArray_DESCR(out))]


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
    )


@cython.final
cdef class Slices:
    """A matrix repacked for mv."""

    cdef so_slices slices
    cdef int64_t starts[MAX_TASKS + 1]
    cdef cnp.ndarray memory


cdef Slices repack(const so_products_kernels *kernels, const so_view *view, const void *values):
    cdef Slices packed = Slices()
    cdef bint done
    packed.slices = so_slices(&packed.starts[0], NULL)
    with nogil:
        done = kernels.slice(team, view, values, &packed.slices)
    require_memory(done)
    packed.memory = empty((packed.starts[<int>MAX_TASKS] + CACHE_LINE,), np.dtype(np.uint8))
    packed.slices.bytes = <char *>address(packed.memory) + -<size_t>address(packed.memory) % CACHE_LINE
    with nogil:
        done = kernels.slice(team, view, values, &packed.slices)
    require_memory(done)
    return packed


@cython.final
cdef class Product:
    """A `Factor` as the kernels read it."""

    cdef const so_products_kernels *kernels
    cdef so_view view
    cdef object arrays  # Keeps the view's memory alive.
    cdef cnp.ndarray values
    cdef cnp.dtype dtype
    cdef bint lasting
    cdef Slices packed

    cdef int run(self, cnp.ndarray x, cnp.ndarray out) except -1:
        cdef const void *values = address(self.values)
        cdef so_gather job = gather_of(self.view, values, x, out)
        cdef bint done, is_vector = job.groups == job.width == 1 and self.kernels.mv != NULL
        # A strided vector is worth a copy only if the product reads a fair part of it.
        if is_vector and job.dense.row != 1 and self.view.columns <= self.view.nnz:
            x = x.copy()
        elif not is_vector or job.dense.row != 1:
            with nogil:
                done = self.kernels.gather(team, &job)
            return require_memory(done)
        cdef Slices packed = self.packed
        if packed is None and self.lasting:
            self.packed = packed = repack(self.kernels, &self.view, values)
        cdef const so_slices *slices = NULL if packed is None else &packed.slices
        with nogil:
            done = self.kernels.mv(team, &self.view, values, slices, address(x), address(out))
        return require_memory(done)

    def times(self, cnp.ndarray x, out):
        """The product with a contiguous vector or matrix of the same dtype; None if anything else is amiss."""
        if not (1 <= x.ndim <= 2 and is_plain(x, self.dtype, x.ndim) and x.shape[0] == self.view.columns):
            return None
        if not (self.values is None or is_plain(self.values, self.dtype, 1) and self.values.shape[0] == self.view.nnz):
            return None
        shape = product_shape(self.view.rows, x)
        if out is None:
            out = empty(shape, self.dtype)
        elif not (
            is_plain(out, self.dtype, x.ndim) and cnp.PyArray_ISWRITEABLE(out) and out.shape == shape
            and are_apart(out, x) and are_apart(out, self.values)
        ):
            return None
        if cnp.PyArray_SIZE(out):
            self.run(x, out)
        return out


cdef Product product_of(a, int64_t columns, cnp.ndarray out):
    cdef Product product = a.packed
    if product is None:
        product = Product()
        product.kernels, product.view = kernels_for(a.view.indices, out), view_of(a.view, columns)
        product.view.order = NULL  # The values are in the view's order already.
        product.arrays, product.values, product.dtype, product.lasting = a.view, a.values, out.dtype, a.lasting
        a.packed = product
    return product


def mv(a, cnp.ndarray x, cnp.ndarray out):
    product_of(a, x.shape[0], out).run(x, out)


def matmul(a, cnp.ndarray x, cnp.ndarray out):
    product_of(a, x.shape[1], out).run(x, out)


def plain_product(a, cnp.ndarray x):
    return None


def scatter_matmul(
    cnp.ndarray targets, cnp.ndarray sources, bint compressed, cnp.ndarray values, cnp.ndarray x, cnp.ndarray out
):
    """out (m, k) = a @ x (n, k), for entries in any order; `sources` is their columns, or an indptr over those."""
    cdef const so_products_kernels *kernels = kernels_for(targets, out)
    cdef so_scatter job = so_scatter(
        address(targets), address(sources), compressed, address(values), out.shape[0], x.shape[0], targets.shape[0],
        x.shape[1] * parts(x), so_array(address(x), step(x, 0), 0, False), address(out))
    cdef bint done
    with nogil:
        done = kernels.scatter(team, &job)
    require_memory(done)


def masked_matmul(cnp.ndarray x, cnp.ndarray rows, cnp.ndarray y, cnp.ndarray cols, cnp.ndarray out):
    cdef const so_products_kernels *kernels = kernels_for(rows, out)
    cdef so_dots job = so_dots(side_of(x, rows, None), side_of(y, cols, None), out.shape[0], 1, x.shape[1] * parts(x))
    with nogil:
        kernels.dots(team, &job, address(out))
