"""Launches of the kernels in src_cuda/gnn."""

from collections.abc import Sequence
from typing import TypeAlias

from sparseops._backends.cuda import graph
from sparseops._backends.cuda.groups import reduce_groups, whole_rows
from sparseops._backends.cuda.launch import STEP, divisor, indices, launch, variant
from sparseops._backends.cuda.pattern import bare_rows, one_row
from sparseops._backends.cuda.rows import log2_columns_for, reduce_packs
from sparseops._backends.interface import CheckedPattern
from sparseops._cuda.array import DeviceArray, empty

_Graph: TypeAlias = CheckedPattern[DeviceArray]
_Operands: TypeAlias = Sequence[DeviceArray | None]

# The lanes of a score read at least this many adjacent items, a sector of memory. More lanes need more shuffles.
FEWEST_LANES = 8


def additive_weights(g: _Graph, operands: _Operands, slope: float, out: DeviceArray) -> None:
    vector, scores = operands[3], empty(out.shape, out.dtype, out)
    assert vector is not None
    heads, depth = vector.shape
    log2_group = log2_columns_for(max(min(depth, FEWEST_LANES), depth // STEP))
    fields = *operands, float(slope), indices(g.ids(0)), indices(g.ids(1)), scores, out.size, depth, log2_group
    launch("gnn", variant("additive_scores", out.dtype), out.size << log2_group, fields, divisor(heads))
    graph.edge_softmax(g, scores, out)


def additive_gradients(
    g: _Graph,
    operands: _Operands,
    slope: float,
    weights: DeviceArray,
    grad: DeviceArray,
    gradients: Sequence[DeviceArray],
) -> None:
    to_key, to_query, to_edge, to_vector, to_scores = gradients
    (heads, depth), width, dtype = to_vector.shape, to_vector.size, weights.dtype
    if to_scores.size:
        _through_softmax(g, weights, grad, to_scores)
    if width == 0:
        return
    shares = empty((g.shape[1], width), dtype, weights)
    by_destination = to_query, to_edge if to_edge.size else None, shares
    for axis, results in enumerate([(to_key, None, None), by_destination]):
        if g.shape[axis]:
            rows = g.groups(axis)
            edges = axis, indices(rows.indices), indices(rows.order), to_scores, heads, width, divisor(depth)
            fields = *operands, float(slope), edges, results
            reduce_packs("gnn", variant("additive_gradient", dtype), rows, width, 16, fields)
    all_shares = bare_rows(one_row(g.shape[1], shares), g.shape[1])
    reduce_groups("sum", shares, all_shares, None, to_vector.reshape((1, width)))


def _through_softmax(g: _Graph, weights: DeviceArray, grad: DeviceArray, out: DeviceArray) -> None:
    """The gradient of a softmax's logits: out = weights * (grad - the weighted mean of grad at the destination)."""
    how, terms = whole_rows(out.shape[1]), empty(out.shape, out.dtype, out)
    means = empty((g.shape[1], out.shape[1]), out.dtype, out)
    graph.gsddmm("mul", weights, None, grad, None, how, terms)
    reduce_groups("sum", terms, g.groups(1), None, means)
    graph.gsddmm("sub", grad, None, means, g.ids(1), how, terms)
    graph.gsddmm("mul", weights, None, terms, None, how, out)


def sum_at_ties(
    g: _Graph, sources: DeviceArray, destinations: DeviceArray, terms: DeviceArray | None, out: DeviceArray
) -> None:
    rows, width = g.groups(1), out.shape[1]
    fields = indices(rows.indices), sources, destinations, terms, width, out
    reduce_packs("gnn", variant("sum_at_ties", out.dtype), rows, width, out.itemsize, fields)
