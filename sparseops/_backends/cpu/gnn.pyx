"""The kernels of src_c/gnn."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from sparseops._backends.cpu.products cimport so_view, view_of
from sparseops._backends.cpu.runtime cimport (
    address, build_for, check_interrupt, dtype_code, narrowed, require_memory, so_team, team)

cnp.import_array()


cdef extern from "gnn/gnn.h" nogil:
    ctypedef struct so_additive:
        const void *key
        const void *query
        const void *edge
        const void *vector
        int64_t heads, depth
        double slope

    ctypedef struct so_additive_gradients:
        void *key
        void *query
        void *edge
        void *vector
        void *scores

    ctypedef struct so_argmax_products:
        const void *grad
        const void *argmax
        const void *lhs
        const void *rhs
        void *to_lhs
        void *to_rhs
        int64_t heads, depth

    ctypedef struct so_gnn_kernels:
        void (*additive_weights)(const so_team *, const so_view *, const so_additive *, void *) noexcept nogil
        bint (*additive_gradients)(
            const so_team *, const so_view *, const so_view *, const so_additive *, const void *, const void *,
            const so_additive_gradients *) noexcept nogil
        void (*sum_at_ties)(
            const so_team *, const so_view *, const void *, const void *, const void *, int64_t, void *) noexcept nogil
        bint (*argmax_products)(const so_team *, const so_view *, const so_argmax_products *) noexcept nogil

    const so_gnn_kernels ***so_gnn


cdef const so_gnn_kernels *kernels_for(groups, cnp.ndarray like, int64_t run) except NULL:
    return so_gnn[narrowed(build_for(groups.indices), like, run)][dtype_code(like.dtype)]


cdef so_additive additive_of(operands, double slope) except *:
    key, query, edge, vector = operands
    return so_additive(
        address(key), address(query), address(edge), address(vector), vector.shape[0], vector.shape[1], slope)


cdef int64_t run_of(int64_t heads, int64_t depth) noexcept:
    return heads if depth == 1 else depth


def additive_weights(graph, operands, double slope, cnp.ndarray out):
    groups = graph.groups(1)
    cdef so_view rows = view_of(groups, graph.shape[0])
    cdef so_additive call = additive_of(operands, slope)
    cdef const so_gnn_kernels *kernels = kernels_for(groups, out, run_of(call.heads, call.depth))
    with nogil:
        kernels.additive_weights(team, &rows, &call, address(out))
    check_interrupt()


def additive_gradients(graph, operands, double slope, cnp.ndarray weights, cnp.ndarray grad, gradients):
    by_source, groups = graph.groups(0), graph.groups(1)
    key, query, edge, vector, scores = gradients
    cdef so_view rows = view_of(groups, graph.shape[0]), sources = view_of(by_source, graph.shape[1])
    cdef so_additive call = additive_of(operands, slope)
    cdef so_additive_gradients to = so_additive_gradients(
        address(key), address(query), address(edge), address(vector), address(scores))
    cdef const so_gnn_kernels *kernels = kernels_for(groups, weights, run_of(call.heads, call.depth))
    cdef bint done
    with nogil:
        done = kernels.additive_gradients(team, &rows, &sources, &call, address(weights), address(grad), &to)
    require_memory(done)


def sum_at_ties(graph, cnp.ndarray sources, cnp.ndarray destinations, cnp.ndarray terms, cnp.ndarray out):
    groups = graph.groups(1)
    cdef so_view rows = view_of(groups, graph.shape[0])
    cdef const so_gnn_kernels *kernels = kernels_for(groups, out, out.shape[1])
    with nogil:
        kernels.sum_at_ties(
            team, &rows, address(sources), address(destinations), address(terms), out.shape[1], address(out))
    check_interrupt()


def argmax_products(graph, cnp.ndarray grad, cnp.ndarray argmax, cnp.ndarray lhs, cnp.ndarray rhs, gradients):
    by_source = graph.groups(0)
    to_lhs, to_rhs = None if rhs is None else gradients[0], None if lhs is None else gradients[1]
    cdef so_view sources = view_of(by_source, graph.shape[1])
    cdef so_argmax_products call = so_argmax_products(
        address(grad), address(argmax), address(lhs), address(rhs), address(to_lhs), address(to_rhs), grad.shape[1],
        grad.shape[2])
    cdef const so_gnn_kernels *kernels = kernels_for(by_source, grad, run_of(call.heads, call.depth))
    cdef bint done
    with nogil:
        done = kernels.argmax_products(team, &sources, &call)
    require_memory(done)
