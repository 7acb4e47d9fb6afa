"""Message passing on a matrix read as a graph: entry (u, v) is an edge from source u to destination v."""

from functools import reduce
from math import prod
from numbers import Real

from sparseops._arrays import as_dense, packed, require_device, wrap_like
from sparseops._backend import Dense
from sparseops._dispatch import backend, kernel
from sparseops._dtypes import DType, native, promote
from sparseops._features import plan_features
from sparseops._libraries import Array
from sparseops._matrix import Matrix, SparseLike, as_matrix
from sparseops._tracking import is_tracked, operators, untraced

MESSAGES = ("add", "sub", "mul", "div", "copy_lhs", "copy_rhs")
REDUCTIONS = ("sum", "mean", "max", "min")
TARGETS = ("u", "v", "e")
_TARGET_NAMES = {"u": "source", "v": "destination", "e": "edge"}


def gsddmm(
    g: SparseLike, op: str, lhs_data: Array | None, rhs_data: Array | None, lhs_target: str = "u", rhs_target: str = "v"
) -> Array:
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
    op = _option(op, "op", (*MESSAGES, "dot"))
    lhs_target = _option(lhs_target, "lhs_target", TARGETS)
    rhs_target = _option(rhs_target, "rhs_target", TARGETS)
    used = _used(op, lhs_data, rhs_data)
    if is_tracked(*used):
        return operators().gsddmm(g, op, lhs_data, rhs_data, lhs_target, rhs_target)
    return wrap_like(compute_messages(as_matrix(g, "g"), op, lhs_data, rhs_data, lhs_target, rhs_target), *used)


@untraced
def compute_messages(
    graph: Matrix, op: str, lhs_data: Array | None, rhs_data: Array | None, lhs_target: str, rhs_target: str
) -> Dense:
    """`gsddmm`, once its options are checked."""
    if op == "copy_lhs":
        rhs_target = lhs_target
    elif op == "copy_rhs":
        lhs_target = rhs_target
    lhs, rhs = _operand_pair(graph, op, lhs_data, lhs_target, rhs_data, rhs_target)
    shape, features = plan_features(lhs.shape[1:], rhs.shape[1:], op == "dot")
    dtype = promote(lhs.dtype, rhs.dtype)
    run = kernel("gsddmm", dtype, graph._device, "lhs_data and rhs_data")
    result = backend(graph._device).empty((graph._pattern.nnz, *shape), dtype, lhs)
    if result.size:
        lhs_ids, rhs_ids = (None if t == "e" else graph._ids(TARGETS.index(t)) for t in (lhs_target, rhs_target))
        lhs, rhs = _flat_pair(lhs, rhs, dtype)
        run("copy_lhs" if op == "copy_rhs" else op, lhs, lhs_ids, rhs, rhs_ids, features, _flat(result, dtype))
    return result


def gspmm(g: SparseLike, op: str, reduce_op: str, lhs_data: Array | None, rhs_data: Array | None) -> Array:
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
    op = _option(op, "op", MESSAGES)
    reduce_op = _option(reduce_op, "reduce_op", REDUCTIONS)
    used = _used(op, lhs_data, rhs_data)
    if is_tracked(*used):
        return operators().gspmm(g, op, reduce_op, lhs_data, rhs_data)
    result, _ = reduce_messages(as_matrix(g, "g"), op, reduce_op, lhs_data, rhs_data)
    return wrap_like(result, *used)


@untraced
def reduce_messages(
    graph: Matrix, op: str, reduce_op: str, lhs_data: Array | None, rhs_data: Array | None, *, winners: bool = False
) -> tuple[Dense, Dense | None]:
    """`gspmm`, and for max and min on request the edge that each element came from (-1 for none)."""
    lhs, rhs = _operand_pair(graph, op, lhs_data, "u", rhs_data, "e")
    shape, features = plan_features(lhs.shape[1:], rhs.shape[1:], False)
    dtype, device = promote(lhs.dtype, rhs.dtype), backend(graph._device)
    run = kernel("gspmm", dtype, graph._device, "lhs_data and rhs_data")
    result = device.empty((graph._shape[1], *shape), dtype, lhs)
    edges = device.empty(result.shape, graph._pattern.index_dtype, lhs) if winners else None
    if result.size:
        flat_edges = None if edges is None else _flat(edges, edges.dtype)
        run(op, reduce_op, graph._view(1), *_flat_pair(lhs, rhs, dtype), features, _flat(result, dtype), flat_edges)
    return result, edges


def edge_softmax(g: SparseLike, logits: Array, *, norm_by: str = "dst") -> Array:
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
    norm_by = _option(norm_by, "norm_by", ("dst", "src"))
    if is_tracked(logits):
        return operators().edge_softmax(g, logits, norm_by)
    return wrap_like(normalise(as_matrix(g, "g"), logits, int(norm_by == "dst")), logits)


@untraced
def normalise(graph: Matrix, logits: Array, axis: int) -> Dense:
    """`edge_softmax` over the edges that share their index along an axis."""
    scores = _operand(graph, logits, "logits", "e")
    dtype = native(scores.dtype)
    run = kernel("edge_softmax", dtype, graph._device, "logits")
    result = backend(graph._device).empty(scores.shape, dtype, scores)
    if result.size:
        run(graph._view(axis), graph._ids(axis), _flat(packed(scores, dtype), dtype), _flat(result, dtype))
    return result


def attention(
    g: SparseLike, query: Array, key: Array, value: Array, *, scale: float | None = None, bias: Array | None = None
) -> Array:
    """Sum the values of each destination's sources, weighted by a softmax over its edges.

    Edge ``(u, v)`` scores ``scale * key[u] . query[v] + bias[edge]``. Nothing is stored for each edge.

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
    if scale is not None and not isinstance(scale, Real):
        raise TypeError(f"scale must be a real number or None, but it is a {type(scale).__name__}")
    try:
        scale = None if scale is None else float(scale)
    except OverflowError:
        raise ValueError("scale must fit a float64, but it is larger") from None
    if is_tracked(query, key, value, bias):
        return operators().attention(g, query, key, value, scale, bias)
    return wrap_like(attend(as_matrix(g, "g"), query, key, value, scale, bias), query, key, value, bias)


@untraced
def attend(graph: Matrix, query: Array, key: Array, value: Array, scale: float | None, bias: Array | None) -> Dense:
    """`attention`, with no regard for gradients."""
    q, k, v = (
        _operand(graph, query, "query", "v"),
        _operand(graph, key, "key", "u"),
        _operand(graph, value, "value", "u"),
    )
    if q.ndim not in (2, 3):
        raise ValueError(f"query must be (destinations, heads, d) or (destinations, d), but it has shape {q.shape}")
    if k.shape[1:] != q.shape[1:]:
        raise ValueError(f"key must have the features of query, {q.shape[1:]}, but it has shape {k.shape}")
    if v.ndim != q.ndim or v.shape[1:-1] != q.shape[1:-1]:
        raise ValueError(f"value must have the rank and heads of query, {q.shape}, but it has shape {v.shape}")
    heads, b = prod(q.shape[1:-1]), None if bias is None else _operand(graph, bias, "bias", "e")
    if b is not None and b.shape[1:] not in ((), (heads,)):
        raise ValueError(f"bias must have shape ({b.shape[0]},) or {(b.shape[0], heads)}, but it has shape {b.shape}")
    factor = scale_for(scale, q.shape[-1])

    dtype, device = reduce(promote, (a.dtype for a in (q, k, v, b) if a is not None)), backend(graph._device)
    run = kernel("attention", dtype, graph._device, "query, key, value and bias")
    result = device.empty((q.shape[0], *v.shape[1:]), dtype, q)
    if result.size:
        q, k, v, target = (packed(a, dtype, 1).reshape((a.shape[0], heads, a.shape[-1])) for a in (q, k, v, result))
        run(graph._view(1), q, k, v, factor, None if b is None else _flat(b, dtype), target)
    return result


def scale_for(scale: float | None, depth: int) -> float:
    """The factor of attention's scores, for queries of that width."""
    return max(depth, 1) ** -0.5 if scale is None else scale


def _option(value: object, name: str, allowed: tuple[str, ...]) -> str:
    """The allowed string that it equals: kernels and operators take no subclass, such as NumPy's or an enum."""
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, but it is {value!r}")
    return allowed[allowed.index(value)]


def _used(op: str, lhs_data: Array | None, rhs_data: Array | None) -> tuple[Array, ...]:
    return (lhs_data,) if op == "copy_lhs" else (rhs_data,) if op == "copy_rhs" else (lhs_data, rhs_data)


def _operand(graph: Matrix, data: Array | None, name: str, target: str) -> Dense:
    dense = as_dense(data, name)
    length = graph._pattern.nnz if target == "e" else graph._shape[target == "v"]
    if dense.shape[:1] != (length,):
        raise ValueError(
            f"{name} must have length {length} along its first axis, one for each {_TARGET_NAMES[target]} of g, "
            f"but it has shape {dense.shape}"
        )
    require_device(dense, name, graph._device, "g")
    return dense


def _operand_pair(
    graph: Matrix, op: str, lhs_data: Array | None, lhs_target: str, rhs_data: Array | None, rhs_target: str
) -> tuple[Dense, Dense]:
    """Both operands, checked. A copy has one, which stands on both sides."""
    lhs = None if op == "copy_rhs" else _operand(graph, lhs_data, "lhs_data", lhs_target)
    rhs = lhs if op == "copy_lhs" else _operand(graph, rhs_data, "rhs_data", rhs_target)
    return rhs if lhs is None else lhs, rhs


def _flat(dense: Dense, dtype: DType) -> Dense:
    """One contiguous row of features for each node or edge."""
    dense = packed(dense, dtype, 1)
    return dense if dense.ndim == 2 else dense.reshape((dense.shape[0], prod(dense.shape[1:])))


def _flat_pair(lhs: Dense, rhs: Dense, dtype: DType) -> tuple[Dense, Dense]:
    flat = _flat(lhs, dtype)
    return flat, flat if rhs is lhs else _flat(rhs, dtype)
