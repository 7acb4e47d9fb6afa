"""The graph operations, edge by edge in double precision."""

import numpy as np
from samples import widened

OPERATIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "copy_lhs": lambda a, b: a,
    "copy_rhs": lambda a, b: b,
    "dot": lambda a, b: a * b if a.ndim == 1 else (a * b).sum(-1, keepdims=True),
}


def gsddmm(edges, op, lhs, rhs, lhs_target="u", rhs_target="v"):
    ids = {"u": edges.row, "v": edges.col, "e": np.arange(edges.nnz)}
    pair = widened(lhs)[ids[lhs_target]], widened(rhs)[ids[rhs_target]]
    if not op.startswith("copy"):
        rank = max(lhs.ndim, rhs.ndim)
        pair = (np.expand_dims(a, tuple(range(1, 1 + rank - a.ndim))) for a in pair)
    with np.errstate(all="ignore"):
        return OPERATIONS[op](*pair)


def reduce(ids, nodes, reduce_op, messages):
    ufunc, start = {"max": (np.maximum, -np.inf), "min": (np.minimum, np.inf)}.get(reduce_op, (np.add, 0.0))
    out = np.full((nodes, *messages.shape[1:]), start)
    with np.errstate(invalid="ignore"):
        ufunc.at(out, ids, messages)
    degrees = np.bincount(ids, minlength=nodes)
    out[degrees == 0] = 0
    return (out.T / np.maximum(degrees, 1)).T if reduce_op == "mean" else out


def gspmm(edges, op, reduce_op, lhs, rhs):
    return reduce(edges.col, edges.shape[1], reduce_op, gsddmm(edges, op, lhs, rhs, "u", "e"))


def edge_softmax(edges, logits, norm_by="dst"):
    axis, logits = int(norm_by == "dst"), widened(logits)
    ids, nodes = edges[axis], edges.shape[axis]
    with np.errstate(invalid="ignore"):
        weights = np.where(logits == -np.inf, 0, np.exp(logits - reduce(ids, nodes, "max", logits)[ids]))
    return weights / np.maximum(reduce(ids, nodes, "sum", weights), 1)[ids]


def attention(edges, query, key, value, scale, bias):
    scores = scale * gsddmm(edges, "dot", key, query)
    if bias is not None:
        scores += np.expand_dims(widened(bias), tuple(range(bias.ndim, scores.ndim)))
    return gspmm(edges, "mul", "sum", value, edge_softmax(edges, scores))
