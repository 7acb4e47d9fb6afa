"""The kernels of src_c/graph."""

from functools import lru_cache

import numpy as np

from sparseops._backends.cpu.groups import segment
from sparseops._backends.interface import MESSAGES, REDUCTIONS

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint16_t

from sparseops._backends.cpu.products cimport side_of, so_reduce, so_side, so_view, view_of
from sparseops._backends.cpu.runtime cimport (
    address, build_for, check_interrupt, dtype_code, isa, narrowed, require_memory, so_team, team)

cnp.import_array()


cdef extern from "graph/graph.h" nogil:
    ctypedef struct so_graph_kernels:
        void (*gsddmm)(const so_team *, const so_messages *, void *) noexcept nogil
        bint (*gspmm)(const so_team *, const so_view *, const so_messages *, so_reduce, void *, void *) noexcept nogil
        bint (*edge_softmax)(
            const so_team *, const so_view *, const void *, const void *, int64_t, void *) noexcept nogil
        bint (*streamed_softmax)(
            const so_team *, const void *, int64_t, int64_t, const void *, int64_t, void *) noexcept nogil
        uint16_t (*read_rows)(const so_team *, const so_side *, int64_t, int64_t) noexcept nogil

    const so_graph_kernels ***so_graph


cdef dict CODES = {name: code for names in (MESSAGES, REDUCTIONS) for code, name in enumerate(names)}
CODES["copy_lhs"] = CODES["copy_rhs"] = CODES["copy"]


cdef const so_graph_kernels *kernels_for(cnp.ndarray indices, cnp.ndarray out, int64_t run) except NULL:
    cdef int build = narrowed(isa if indices is None else build_for(indices), out, run)
    return so_graph[build][dtype_code(<cnp.dtype>cnp.PyArray_DESCR(out))]


@lru_cache(maxsize=64)
def runs_of(features, bint dot):
    """A message's loops: the innermost one's width, whether each side advances in it, and each side's outer offsets."""
    sizes, strides = features.nest
    outer = len(sizes) if dot else len(sizes) - 1
    offsets = []
    for steps in strides:
        table = np.zeros(1, np.int64)
        for size, stride in zip(sizes[:outer], steps[:outer]):
            table = np.add.outer(table, np.arange(size) * stride).ravel()
        offsets.append(table)
    return (features.depth, True, True, *offsets) if dot else (sizes[-1], strides[0][-1], strides[1][-1], *offsets)


@cython.final
cdef class Messages:
    """A call of gsddmm or gspmm, which can be repeated on other operands with the same layouts."""

    def __init__(self, str op, lhs, lhs_ids, rhs, rhs_ids, how, int64_t nnz, indices, cnp.ndarray out):
        width, lhs_advances, rhs_advances, lhs_offsets, rhs_offsets = runs_of(how, op == "dot")
        self.arrays = lhs_ids, rhs_ids, lhs_offsets, rhs_offsets
        self.messages = so_messages(
            CODES[op], side_of(lhs, lhs_ids, lhs_offsets), side_of(rhs, rhs_ids, rhs_offsets), lhs_advances,
            rhs_advances, nnz, len(lhs_offsets), width)
        self.kernels = kernels_for(indices, out, width)

    cdef int run(self, const void *lhs, const void *rhs, void *out, void *argmax) except -1:
        cdef const so_graph_kernels *kernels = <const so_graph_kernels *>self.kernels
        cdef so_messages messages = self.messages
        cdef bint done = True
        messages.lhs.data, messages.rhs.data = lhs, rhs
        with nogil:
            if self.reduces:
                done = kernels.gspmm(team, &self.rows, &messages, self.reduction, out, argmax)
            else:
                kernels.gsddmm(team, &messages, out)
        return require_memory(done)


def gsddmm(str op, cnp.ndarray lhs, lhs_ids, cnp.ndarray rhs, rhs_ids, how, cnp.ndarray out):
    call = Messages(op, lhs, lhs_ids, rhs, rhs_ids, how, out.shape[0], rhs_ids if lhs_ids is None else lhs_ids, out)
    call.run(address(lhs), address(rhs), address(out), NULL)
    return call


def gspmm(graph, str op, str reduce, cnp.ndarray lhs, cnp.ndarray rhs, how, cnp.ndarray argmax, cnp.ndarray out):
    groups = graph.groups(1)
    cdef so_view rows = view_of(groups, len(lhs))
    lhs_ids = groups.order if op == "copy_rhs" else groups.indices
    if argmax is not None and op.startswith("copy"):
        return segment(reduce, lhs, groups.indptr, lhs_ids, groups.order, argmax, out)
    call = Messages(op, lhs, lhs_ids, rhs, groups.order, how, rows.nnz, groups.indices, out)
    call.reduces, call.rows, call.reduction = True, rows, CODES[reduce]
    call.arrays += (groups,)
    call.run(address(lhs), address(rhs), address(out), address(argmax))
    return call


def edge_softmax(graph, cnp.ndarray logits, cnp.ndarray out):
    if not streamed_softmax(graph.ids(1), graph.shape[1], logits, out):
        softmax(graph.groups(1), graph.ids(1), logits, out)


def streamed_softmax(cnp.ndarray ids, int64_t nodes, cnp.ndarray logits, cnp.ndarray out):
    cdef const so_graph_kernels *kernels = kernels_for(ids, out, logits.size)
    cdef bint done
    with nogil:
        done = kernels.streamed_softmax(
            team, address(ids), ids.shape[0], nodes, address(logits), logits.shape[1], address(out))
    check_interrupt()
    return done


def softmax(groups, cnp.ndarray ids, cnp.ndarray logits, cnp.ndarray out):
    cdef const so_graph_kernels *kernels = kernels_for(ids, out, logits.size)
    cdef so_view rows = view_of(groups, 0)
    cdef bint done
    with nogil:
        done = kernels.edge_softmax(team, &rows, address(ids), address(logits), logits.shape[1], address(out))
    require_memory(done)


def read_rows(cnp.ndarray operand, cnp.ndarray ids):
    cdef const so_graph_kernels *kernels = kernels_for(ids, operand, operand.shape[1])
    cdef so_side side = side_of(operand, ids, None)
    cdef int64_t count = len(operand if ids is None else ids)
    cdef uint16_t checksum
    with nogil:
        checksum = kernels.read_rows(team, &side, count, operand.shape[1])
    check_interrupt()
    return checksum
