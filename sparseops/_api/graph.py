"""Message passing on a matrix read as a graph: entry (u, v) is an edge from source u to destination v."""

from typing import Any

from sparseops._adapters.dense import expects_backward
from sparseops._adapters.torch_tracing import is_compiling
from sparseops._backends.interface import EXTREMES, REDUCTIONS
from sparseops._core.arrays import ArrayLike
from sparseops._ops.attention import ATTENTION
from sparseops._ops.call import call
from sparseops._ops.features import TARGETS
from sparseops._ops.messages import GSDDMM, GSPMM, GSPMM_ARGMAX, OPS
from sparseops._ops.operation import choice, real_number
from sparseops._ops.softmax import EDGE_SOFTMAX
from sparseops._sparse.condensed import condensed
from sparseops._sparse.matrix import SparseLike, as_pattern
from sparseops._sparse.pattern import Pattern

__all__ = ["attention", "edge_softmax", "gsddmm", "gspmm"]


def gsddmm(
    g: SparseLike,
    op: str,
    lhs_data: ArrayLike | None,
    rhs_data: ArrayLike | None,
    lhs_target: str = "u",
    rhs_target: str = "v",
) -> Any:
    """Compute a value on each edge from data on its source, its destination or the edge itself.

    Parameters
    ----------
    g : sparse matrix
        Rows are sources and columns are destinations. Its values are ignored.
    op : {"add", "sub", "mul", "div", "dot", "copy_lhs", "copy_rhs"}
        ``dot`` sums over the last axis, and leaves it with length 1.
    lhs_data, rhs_data : floating arrays
        Axis 0 runs over the target; the other axes broadcast. The operand that a copy ignores may be None.
    lhs_target, rhs_target : {"u", "v", "e"}
        Whether the operand lies on sources, destinations or edges.

    Returns
    -------
    array, (nnz, ...)
        In the entry order of `g`.

    Examples
    --------
    >>> g = so.COO([0, 1, 1], [1, 0, 1], shape=(2, 2))
    >>> so.gsddmm(g, "sub", [10.0, 20.0], [1.0, 2.0])
    array([ 8., 19., 18.])
    """
    op = choice(op, "op", (*OPS, "dot"))
    targets = choice(lhs_target, "lhs_target", TARGETS), choice(rhs_target, "rhs_target", TARGETS)
    return call(GSDDMM, (as_pattern(g, "g"),), _used(op, lhs_data, rhs_data), (op, *targets))


def gspmm(g: SparseLike, op: str, reduce_op: str, lhs_data: ArrayLike | None, rhs_data: ArrayLike | None) -> Any:
    """Compute a message on each edge, and reduce the messages that arrive at each destination.

    Parameters
    ----------
    g : sparse matrix
        Rows are sources and columns are destinations. Its values are ignored.
    op : {"add", "sub", "mul", "div", "copy_lhs", "copy_rhs"}
    reduce_op : {"sum", "mean", "max", "min"}
        A destination with no edge gets 0. NaN passes through ``max`` and ``min``.
    lhs_data : floating array, (sources, ...)
    rhs_data : floating array, (nnz, ...)
        The axes after the first broadcast. The operand that a copy ignores may be None.

    Returns
    -------
    array, (destinations, ...)

    Examples
    --------
    >>> g = so.COO([0, 1, 1], [1, 0, 1], shape=(2, 3))
    >>> so.gspmm(g, "copy_lhs", "mean", [10.0, 20.0], None)
    array([20., 15.,  0.])
    """
    op, reduce_op = choice(op, "op", OPS), choice(reduce_op, "reduce_op", REDUCTIONS)
    graph, operands = as_pattern(g, "g"), _used(op, lhs_data, rhs_data)
    if reduce_op in EXTREMES and expects_backward(*operands):
        return call(GSPMM_ARGMAX, (graph,), operands, (op, reduce_op))[0]
    return call(GSPMM, (graph,), operands, (op, reduce_op))


def _used(op: str, lhs_data: object, rhs_data: object) -> tuple[object, object]:
    """The two operands, with None in place of the one that a copy ignores."""
    return None if op == "copy_rhs" else lhs_data, None if op == "copy_lhs" else rhs_data


def edge_softmax(g: SparseLike, logits: ArrayLike, *, norm_by: str = "dst") -> Any:
    """Take a softmax over the edges of each node.

    Parameters
    ----------
    g : sparse matrix
        Rows are sources and columns are destinations. Its values are ignored.
    logits : floating array, (nnz, ...)
        A logit of ``-inf`` gets weight 0, also when all of a node's logits are ``-inf``.
    norm_by : {"dst", "src"}
        Whether edges are grouped by destination or by source.

    Returns
    -------
    array, of the shape of `logits`

    Examples
    --------
    >>> g = so.COO([0, 1, 1], [1, 0, 1], shape=(2, 2))
    >>> so.edge_softmax(g, [3.0, 7.0, 3.0])
    array([0.5, 1. , 0.5])
    """
    by_source, graph = choice(norm_by, "norm_by", ("dst", "src")) == "src", as_pattern(g, "g")
    graph = graph.T if by_source else graph
    if not is_compiling() and type(graph) is Pattern:  # Here, so that the backward pass gets the same graph.
        (graph,) = condensed((graph, 1))
    return call(EDGE_SOFTMAX, (graph,), (logits,))


def attention(
    g: SparseLike,
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    *,
    scale: float | None = None,
    bias: ArrayLike | None = None,
) -> Any:
    """Sum the values of each destination's sources, weighted by a softmax over its edges.

    Edge ``(u, v)`` scores ``scale * key[u] . query[v] + bias[edge]``. Nothing is stored for each edge.

    **The rows of** `g` **are keys**, and its columns are queries. A PyTorch mask is the other way round: passed as it
    is, a causal one would attend to the future. Pass ``mask.T``, or call `sparseops.nn.scaled_dot_product_attention`.

    Parameters
    ----------
    g : sparse matrix
        Rows are sources and columns are destinations. Its values are ignored.
    query : floating array, (destinations, heads, d)
    key : floating array, (sources, heads, d)
    value : floating array, (sources, heads, width)
        The heads axis may be left out of all three.
    scale : float, optional
        ``1 / sqrt(d)`` by default.
    bias : array, (nnz,) or (nnz, heads), optional

    Returns
    -------
    array, (destinations, heads, width)
        A destination with no edge gets 0.

    Examples
    --------
    >>> g = so.COO([0, 1], [0, 0], shape=(2, 1))
    >>> so.attention(g, [[1.0]], [[2.0], [2.0]], [[10.0], [20.0]])
    array([[15.]])
    """
    scale = None if scale is None else real_number(scale, "scale")
    return call(ATTENTION, (as_pattern(g, "g"),), (query, key, value, bias), (scale,))
