"""What graph networks need beyond plain message passing: additive attention, and extremes that share their ties."""

from collections.abc import Sequence
from functools import partial

from sparseops._backends.layout import contiguous
from sparseops._core.arrays import Dense, Described, common_dtype, require_shape
from sparseops._ops.features import as_rows, require_on
from sparseops._ops.gradients import gnn as gradients
from sparseops._ops.job import Job
from sparseops._ops.messages import GSPMM
from sparseops._ops.operation import Operation, Result
from sparseops._sparse.pattern import AnyPattern, Pattern


def _contiguous(job: Job, *operands: Dense | None) -> list[Dense | None]:
    return [None if each is None else contiguous(each, job.dtype) for each in operands]


def _infer_weights(
    g: AnyPattern, key: Described, query: Described, edge: Described | None, vector: Described, slope: float
) -> Result:
    if len(vector.shape) != 2:
        raise ValueError(f"vector must be (heads, depth), but it has shape {vector.shape}")
    require_shape(key, "key", (g.shape[0], *vector.shape))
    require_shape(query, "query", (g.shape[1], *vector.shape))
    if edge is not None:
        require_shape(edge, "edge", (g.nnz, *vector.shape))
    return Result((g.nnz, vector.shape[0]), common_dtype(key, query, edge, vector))


def _weights(job: Job, g: Pattern, key: Dense, query: Dense, edge: Dense | None, vector: Dense, slope: float) -> Dense:
    out = job.empty()
    job.backend.gnn.additive_weights(g, _contiguous(job, key, query, edge, vector), slope, out)
    return out


def _infer_gradients(
    g: AnyPattern,
    key: Described,
    query: Described,
    edge: Described | None,
    vector: Described,
    weights: Described,
    grad: Described,
    slope: float,
) -> list[Result]:
    shape, dtype = _infer_weights(g, key, query, edge, vector, slope)
    require_shape(weights, "weights", shape)
    require_shape(grad, "grad", shape)
    return [Result((0,) if each is None else each.shape, dtype) for each in (key, query, edge, vector)]


def _gradients(
    job: Job,
    g: Pattern,
    key: Dense,
    query: Dense,
    edge: Dense | None,
    vector: Dense,
    weights: Dense,
    grad: Dense,
    slope: float,
) -> Sequence[Dense]:
    results = [job.empty(number) for number in range(4)]
    to_scores = job.backend.memory.empty(weights.shape, job.dtype, job.like)
    operands = _contiguous(job, key, query, edge, vector)
    weights, grad = contiguous(weights, job.dtype), contiguous(grad, job.dtype)
    job.backend.gnn.additive_gradients(g, operands, slope, weights, grad, [*results, to_scores])
    return results


def _infer_extreme(g: AnyPattern, sources: Described, reduce_op: str) -> Result:
    return GSPMM.infer(g, sources, None, "copy_lhs", reduce_op)


def _extreme(job: Job, g: Pattern, sources: Dense, reduce_op: str) -> Dense:
    return GSPMM.run(job, g, sources, None, "copy_lhs", reduce_op)


def _infer_ties(g: AnyPattern, sources: Described, destinations: Described, terms: Described | None) -> Result:
    shape = require_on(g, "u", sources, "sources").shape
    require_shape(destinations, "destinations", (g.shape[1], *shape[1:]))
    if terms is not None:
        require_shape(terms, "terms", shape)
    return Result(destinations.shape, common_dtype(sources, destinations, terms))


def _sum_at_ties(job: Job, g: Pattern, sources: Dense, destinations: Dense, terms: Dense | None) -> Dense:
    out, (left, right) = job.empty(), (contiguous(each, job.dtype) for each in (sources, destinations))
    job.backend.gnn.sum_at_ties(g, left, right, None if terms is None else contiguous(terms, job.dtype), as_rows(out))
    return out


_on_graph = partial(Operation, patterns=("g",), dtypes=("float32", "float64"))
_additive = partial(_on_graph, options={"slope": float}, optional=("edge",))
# The softmax, at each destination v, of vector[h] . leaky_relu(key[u, h] + query[v, h] + edge[e, h]): (nnz, heads).
ADDITIVE_WEIGHTS = _additive(
    "additive_weights",
    _infer_weights,
    _weights,
    operands=("key", "query", "edge", "vector"),
    gradient=gradients.ADDITIVE_WEIGHTS,
)
# The gradients of those four operands. That of an absent `edge` is empty.
ADDITIVE_GRADIENTS = _additive(
    "additive_gradients",
    _infer_gradients,
    _gradients,
    operands=("key", "query", "edge", "vector", "weights", "grad"),
    results=4,
    gradient=gradients.ADDITIVE_GRADIENTS,
)
# `gspmm` of the sources with max or min, but the gradient is shared among ties, as in PyTorch's `scatter_reduce`.
TIED_EXTREME = _on_graph(
    "tied_extreme",
    _infer_extreme,
    _extreme,
    operands=("sources",),
    options={"reduce_op": ("max", "min")},
    gradient=gradients.TIED_EXTREME,
)
# For each element of a destination, the sum of `terms` (ones by default) at the sources that equal it there.
SUM_AT_TIES = _on_graph(
    "sum_at_ties",
    _infer_ties,
    _sum_at_ties,
    operands=("sources", "destinations", "terms"),
    optional=("terms",),
    gradient=gradients.SUM_AT_TIES,
)
