"""The kernels of src_c/graph."""

from functools import lru_cache

import numpy as np

from sparseops._backends.interface import MESSAGES, REDUCTIONS

cimport numpy as cnp
from libc.stdint cimport int64_t

from sparseops._backends.cpu.products cimport side_of, so_array, so_reduce, so_side, so_view, step, view_of
from sparseops._backends.cpu.runtime cimport (
    address, build_for, check_interrupt, dtype_code, isa, narrowed, require_memory, so_team, team)

cnp.import_array()


cdef extern from "graph/graph.h" nogil:
    ctypedef enum so_message:
        pass

    ctypedef struct so_messages:
        so_message op
        so_side lhs, rhs
        bint lhs_advances, rhs_advances
        int64_t nnz, groups, width

    ctypedef struct so_attention:
        so_view view
        so_array query, key, value, bias
        int64_t heads, depth, width
        double scale
        void *out

    ctypedef struct so_graph_kernels:
        void (*gsddmm)(const so_team *, const so_messages *, void *) noexcept nogil
        bint (*gspmm)(const so_team *, const so_view *, const so_messages *, so_reduce, void *, void *) noexcept nogil
        bint (*edge_softmax)(
            const so_team *, const so_view *, const void *, const void *, int64_t, void *) noexcept nogil
        bint (*attention)(const so_team *, const so_attention *) noexcept nogil

    const so_graph_kernels ***so_graph


cdef dict CODES = {name: code for names in (MESSAGES, REDUCTIONS) for code, name in enumerate(names)}
CODES["copy_lhs"] = CODES["copy_rhs"] = CODES["copy"]


cdef const so_graph_kernels *kernels_for(cnp.ndarray indices, cnp.ndarray out, int64_t run) except NULL:
    cdef int build = narrowed(isa if indices is None else build_for(indices), out, run)
    return so_graph[build][dtype_code(<cnp.dtype>cnp.PyArray_DESCR(out))]


@lru_cache(maxsize=64)
def runs_of(features, bint dot):
    """The innermost loop as (width, whether each side advances), and each side's offset at every outer position."""
    sizes, strides = features.nest
    outer = len(sizes) if dot else len(sizes) - 1
    offsets = []
    for steps in strides:
        table = np.zeros(1, np.int64)
        for size, stride in zip(sizes[:outer], steps[:outer]):
            table = np.add.outer(table, np.arange(size) * stride).ravel()
        offsets.append(table)
    return (features.depth, True, True, *offsets) if dot else (sizes[-1], strides[0][-1], strides[1][-1], *offsets)


cdef so_messages messages_of(str op, lhs, lhs_ids, rhs, rhs_ids, tuple runs, int64_t nnz) except *:
    """The caller keeps `runs` alive."""
    width, lhs_advances, rhs_advances, lhs_offsets, rhs_offsets = runs
    return so_messages(
        CODES[op], side_of(lhs, lhs_ids, lhs_offsets), side_of(rhs, rhs_ids, rhs_offsets), lhs_advances,
        rhs_advances, nnz, len(lhs_offsets), width)


def gsddmm(str op, lhs, lhs_ids, rhs, rhs_ids, how, cnp.ndarray out):
    runs = runs_of(how, op == "dot")
    cdef so_messages messages = messages_of(op, lhs, lhs_ids, rhs, rhs_ids, runs, out.shape[0])
    cdef const so_graph_kernels *kernels = kernels_for(rhs_ids if lhs_ids is None else lhs_ids, out, messages.width)
    with nogil:
        kernels.gsddmm(team, &messages, address(out))
    check_interrupt()


def gspmm(graph, str op, str reduce, lhs, rhs, how, cnp.ndarray argmax, cnp.ndarray out):
    groups = graph.groups(1)
    cdef so_view rows = view_of(groups, len(lhs))
    runs = runs_of(how, False)
    lhs_ids = groups.order if op == "copy_rhs" else groups.indices
    cdef so_messages messages = messages_of(op, lhs, lhs_ids, rhs, groups.order, runs, rows.nnz)
    cdef const so_graph_kernels *kernels = kernels_for(groups.indices, out, messages.width)
    cdef so_reduce reduction = CODES[reduce]
    cdef bint done
    with nogil:
        done = kernels.gspmm(team, &rows, &messages, reduction, address(out), address(argmax))
    require_memory(done)


def edge_softmax(graph, cnp.ndarray logits, cnp.ndarray out):
    groups = graph.groups(1)
    cdef cnp.ndarray ids = graph.ids(1)
    cdef const so_graph_kernels *kernels = kernels_for(ids, out, logits.size)
    cdef so_view rows = view_of(groups, 0)
    cdef bint done
    with nogil:
        done = kernels.edge_softmax(team, &rows, address(ids), address(logits), logits.shape[1], address(out))
    require_memory(done)


cdef so_array heads_of(cnp.ndarray operand) noexcept:
    if operand is None:
        return so_array(NULL, 0, 0, False)
    return so_array(address(operand), step(operand, 0), step(operand, 1) if operand.shape[1] > 1 else 0, False)


def attention(
    graph, cnp.ndarray query, cnp.ndarray key, cnp.ndarray value, double scale, cnp.ndarray bias, cnp.ndarray out
):
    groups = graph.groups(1)
    cdef const so_graph_kernels *kernels = kernels_for(groups.indices, out, max(query.shape[2], value.shape[2]))
    cdef so_attention job = so_attention(
        view_of(groups, key.shape[0]), heads_of(query), heads_of(key), heads_of(value), heads_of(bias),
        query.shape[1], query.shape[2], value.shape[2], scale, address(out))
    cdef bint done
    with nogil:
        done = kernels.attention(team, &job)
    require_memory(done)
