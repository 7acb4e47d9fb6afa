"""What each public function means, in double precision. Given arguments that mean nothing, these raise."""

import operator

import numpy as np
import scipy.sparse
from graph_reference import OPERATIONS

import sparseops as so

MESSAGES = {name: function for name, function in OPERATIONS.items() if name != "dot"}
REDUCTIONS = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min}


def array_of(value):
    assert not isinstance(value, np.ma.MaskedArray)
    return np.from_dlpack(value) if type(value).__name__ == "Producer" else np.asarray(value)


def dense(value):
    array = array_of(value)
    assert array.dtype.kind in "biufc" or array.dtype.name == "bfloat16"
    return array.astype(complex if array.dtype.kind == "c" else float)


def dtype_of(result):
    return np.dtype(result.dtype if hasattr(result, "nnz") else array_of(result).dtype).newbyteorder("=")


def entries(kind, first, second, data, shape):
    """The (row, col, values, shape) that a constructor's arguments describe."""
    rows, columns = map(operator.index, shape)
    first, second = (np.array(list(map(operator.index, array_of(a))), np.int64) for a in (first, second))
    if kind != "coo":
        assert (len(first), first[0], first[-1]) == ((rows if kind == "csr" else columns) + 1, 0, len(second))
        first = np.repeat(np.arange(len(first) - 1), np.diff(first))
    row, col = (second, first) if kind == "csc" else (first, second)
    values = np.ones(len(row)) if data is None else dense(data)
    assert row.shape == col.shape == values.shape
    assert min(rows, columns) >= 0
    assert ((row >= 0) & (row < rows) & (col >= 0) & (col < columns)).all()
    return row, col, values, (rows, columns)


def is_sparse(a):
    return isinstance(a, (so.CSR, so.CSC, so.COO, so.Batch)) or scipy.sparse.issparse(a)


def entries_of(a):
    assert is_sparse(a)
    kind = getattr(a, "format", type(a).__name__.lower())
    if kind == "dia":
        return entries_of(a.tocoo())
    return entries(kind, *((a.row, a.col) if kind == "coo" else (a.indptr, a.indices)), a.data, a.shape)


def filled(row, col, values, shape):
    array = np.zeros(shape, values.dtype)
    np.add.at(array, (row, col), values)
    return array


def asparse(a):
    if isinstance(a, so.Batch):
        return np.reshape([asparse(each) for each in a], a.shape)
    if scipy.sparse.issparse(a) and a.ndim == 3:
        return dense(a.toarray())
    assert is_sparse(a) or dense(a).ndim == 2
    return filled(*entries_of(a)) if is_sparse(a) else dense(a)


def mv(x, vec):
    assert dense(vec).ndim == 1
    return asparse(x) @ dense(vec)


def matmul(x, y):
    assert is_sparse(x) or is_sparse(y)
    return (asparse(x) if is_sparse(x) else dense(x)) @ (asparse(y) if is_sparse(y) else dense(y))


def matmul_topk(a, b, k, threshold):
    """The top k of a @ b. Values are positive, so the product has an entry wherever it is not 0."""
    product = asparse(a) @ asparse(b)
    assert operator.index(k) >= 0
    ranks = np.argsort(np.argsort(-product, axis=1, kind="stable"), axis=1)
    return product * (ranks < min(k, product.shape[1])) * (threshold is None or product.astype(object) > threshold)


def addmm(input, x, y, beta, alpha):
    product = matmul(x, y)
    addend = np.broadcast_to(dense(input), product.shape)
    return dense(alpha) * product + (dense(beta) * addend if beta else 0)


def masked_matmul(x, y, mask):
    product = asparse(x) @ asparse(y) if is_sparse(x) else dense(x) @ dense(y)
    assert is_sparse(mask)
    assert product.shape[-2:] == mask.shape[-2:]
    if product.ndim == 3 or mask.ndim == 3:
        return product * asparse(so.asparse(mask).with_data(None))
    row, col, _, shape = entries_of(mask)
    return filled(row, col, product[row, col], shape)


def stack(matrices):
    return np.stack([filled(*entries_of(each)) for each in matrices])


def on_edges(g, data, target):
    row, col, _, shape = entries_of(g)
    ids, length = {"u": (row, shape[0]), "v": (col, shape[1]), "e": (slice(None), len(row))}[target]
    assert len(dense(data)) == length
    return dense(data)[ids]


def gsddmm(g, op, lhs_data, rhs_data, lhs_target, rhs_target):
    assert {lhs_target, rhs_target} <= set("uve")
    lhs = None if op == "copy_rhs" else on_edges(g, lhs_data, lhs_target)
    rhs = None if op == "copy_lhs" else on_edges(g, rhs_data, rhs_target)
    if lhs is not None and rhs is not None:
        rank = max(lhs.ndim, rhs.ndim)
        lhs, rhs = (np.expand_dims(a, tuple(range(1, 1 + rank - a.ndim))) for a in (lhs, rhs))
    if op != "dot":
        return MESSAGES[op](lhs, rhs)
    return lhs * rhs if lhs.ndim == 1 else np.vecdot(lhs, rhs)[..., None]


def reduced(g, messages, reduction):
    _, col, _, shape = entries_of(g)
    result = np.zeros((shape[1], *messages.shape[1:]))
    for node in set(col):
        result[node] = reduction(messages[col == node], axis=0)
    return result


def gspmm(g, op, reduce_op, lhs_data, rhs_data):
    return reduced(g, gsddmm(g, op, lhs_data, rhs_data, "u", "e"), REDUCTIONS[reduce_op])


def edge_softmax(g, logits, norm_by):
    nodes, scores = entries_of(g)[{"src": 0, "dst": 1}[norm_by]], on_edges(g, logits, "e")
    for node in set(nodes):
        weights = np.exp(scores[nodes == node] - scores[nodes == node].max(0))
        scores[nodes == node] = weights / weights.sum(0)
    return scores


def as_graph(index, size):
    """An index as a graph, in which each row of src is an edge to its group."""
    index = [operator.index(each) for each in array_of(index)]
    size = max(index, default=-1) + 1 if size is None else operator.index(size)
    return scipy.sparse.coo_array((np.ones(len(index)), ([0] * len(index), index)), shape=(1, size))


def scatter(src, index, size, reduce):
    return gspmm(as_graph(index, size), "copy_rhs", reduce, None, src)


def segment(src, indptr, reduce):
    bounds = [operator.index(each) for each in array_of(indptr)]
    assert 0 <= bounds[0] <= bounds[-1] <= len(dense(src))
    index = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    return scatter(dense(src)[bounds[0] : bounds[-1]], index, len(bounds) - 1, reduce)


def scatter_softmax(src, index, size):
    return edge_softmax(as_graph(index, size), src, "dst")


def attention(g, query, key, value, scale, bias):
    q, k, v = on_edges(g, query, "v"), on_edges(g, key, "u"), on_edges(g, value, "u")
    assert (q.shape, q.shape[:-1]) == (k.shape, v.shape[:-1])
    scores = np.vecdot(q, k) * (max(q.shape[-1], 1) ** -0.5 if scale is None else float(scale))
    if bias is not None:
        offsets = on_edges(g, bias, "e")
        scores = scores + (offsets[:, None] if offsets.ndim < scores.ndim else offsets.reshape(scores.shape))
    return reduced(g, edge_softmax(g, scores, "dst")[..., None] * v, np.sum)


def _integer_power(x, y):
    return np.where(y >= 0, x ** np.abs(y), x ** (y % 2) * (abs(x.astype(float)) == 1)).astype(x.dtype)


def _complex_remainder(x, y):
    quotient = x / y
    real, imag = (np.copysign(np.floor(abs(part) + 0.5), part) for part in (quotient.real, quotient.imag))
    return x - y * (real + 1j * imag)


def elementwise(name, dtype, x, y=0, axis=-1, is_arithmetic=True):
    """An elementwise result, computed in its own dtype, where integers wrap. The elementwise tests check that dtype."""
    x, y = (np.array(float(a) if type(a) is int and dtype.kind not in "iub" else array_of(a)) for a in (x, y))
    dense(x), dense(y)
    x, y = x.astype(dtype), y.astype(dtype)
    if operator.index(axis) != -1:
        rank = max(x.ndim, y.ndim)
        assert 0 <= axis <= abs(x.ndim - y.ndim)
        x, y = (a.reshape(a.shape + (1,) * max(0, rank - a.ndim - axis)) for a in (x, y))
    if name == "bitwise_not":
        return ~x
    if name == "pow" and dtype.kind in "iu":
        return _integer_power(x, y)
    if name == "remainder" and dtype.kind == "c":
        return _complex_remainder(x, y)
    if name == "bitwise_right_shift" and not is_arithmetic:
        return (x.view(f"u{dtype.itemsize}") >> y.view(f"u{dtype.itemsize}")).view(dtype)
    return getattr(np, name)(x, y)
