"""Sparse products."""

import numpy as np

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


cdef class Slices:
    """A matrix repacked for mv."""

    cdef so_slices slices
    cdef int64_t starts[MAX_TASKS + 1]
    cdef cnp.ndarray memory


cdef Slices repack(const so_products_kernels *kernels, const so_view *view, const void *values):
    cdef Slices packed = Slices()
    cdef bint done
    packed.slices = so_slices(packed.starts, NULL)
    with nogil:
        done = kernels.slice(team, view, values, &packed.slices)
    require_memory(done)
    packed.memory = empty((packed.starts[<int>MAX_TASKS] + CACHE_LINE,), np.dtype(np.uint8))
    packed.slices.bytes = <char *>address(packed.memory) + -<size_t>address(packed.memory) % CACHE_LINE
    with nogil:
        done = kernels.slice(team, view, values, &packed.slices)
    require_memory(done)
    return packed


def mv(a, cnp.ndarray x, cnp.ndarray out):
    cdef const so_products_kernels *kernels = kernels_for(a.view.indices, out)
    cdef so_view view = view_of(a.view, x.shape[0])
    cdef const void *values = address(a.values)
    cdef const so_slices *slices = NULL
    cdef Slices packed = a.packed
    cdef bint done
    # A strided vector is worth a copy only if the product reads a fair part of it.
    if kernels.mv == NULL or (not cnp.PyArray_IS_C_CONTIGUOUS(x) and view.columns > view.nnz):
        return matmul(a, x[None, :, None], out[None, :, None])
    if not cnp.PyArray_IS_C_CONTIGUOUS(x):
        x = x.copy()
    if packed is None and a.lasting:
        a.packed = packed = repack(kernels, &view, values)
    if packed is not None:
        slices = &packed.slices
    with nogil:
        done = kernels.mv(team, &view, values, slices, address(x), address(out))
    require_memory(done)


def matmul(a, cnp.ndarray x, cnp.ndarray out):
    cdef const so_products_kernels *kernels = kernels_for(a.view.indices, out)
    cdef so_gather job = so_gather(
        view=view_of(a.view, x.shape[1]),
        groups=x.shape[0],
        width=x.shape[2] * parts(x),
        dense=so_array(address(x), step(x, 1), step(x, 0), False),
        weights=so_array(address(a.values), parts(x), 0, False),
        out=so_array(address(out), step(out, 1), step(out, 0), False),
        reduce=SO_SUM,
        add_to_out=False,
        prefetch=False,
    )
    cdef bint done
    job.view.order = NULL  # The values are in the view's order already.
    with nogil:
        done = kernels.gather(team, &job)
    require_memory(done)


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
