"""A softmax over the edges of each destination, and attention."""

from functools import reduce
from math import prod

from sparseops._backends.layout import contiguous
from sparseops._core.arrays import Dense, Described
from sparseops._core.dtypes import FLOATS, native, promote
from sparseops._ops.features import as_rows, flat, require_on
from sparseops._ops.gradients import softmax as gradients
from sparseops._ops.job import Job
from sparseops._ops.operation import Operation, Result
from sparseops._sparse.pattern import AnyPattern, Pattern


def _infer_edge_softmax(g: AnyPattern, logits: Described) -> Result:
    return Result(require_on(g, "e", logits, "logits").shape, native(logits.dtype))


def _edge_softmax(job: Job, g: Pattern, logits: Dense) -> Dense:
    out = job.empty()
    job.backend.graph.edge_softmax(g, as_rows(contiguous(logits, job.dtype)), as_rows(out))
    return out


def _infer_attention(
    g: AnyPattern, query: Described, key: Described, value: Described, bias: Described | None, scale: float | None
) -> Result:
    q = require_on(g, "v", query, "query").shape
    k, v = require_on(g, "u", key, "key").shape, require_on(g, "u", value, "value").shape
    if len(q) not in (2, 3):
        raise ValueError(f"query must be (destinations, heads, d) or (destinations, d), but it has shape {q}")
    if k[1:] != q[1:]:
        raise ValueError(f"key must have the features of query, {q[1:]}, but it has shape {k}")
    if len(v) != len(q) or v[1:-1] != q[1:-1]:
        raise ValueError(f"value must have the rank and heads of query, {q}, but it has shape {v}")
    heads = prod(q[1:-1])
    if bias is not None and (b := require_on(g, "e", bias, "bias").shape)[1:] not in ((), (heads,)):
        raise ValueError(f"bias must have shape ({b[0]},) or {(b[0], heads)}, but it has shape {b}")
    dtype = reduce(promote, (each.dtype for each in (query, key, value, bias) if each is not None))
    return Result((q[0], *v[1:]), dtype)


def _attention(
    job: Job, g: Pattern, query: Dense, key: Dense, value: Dense, bias: Dense | None, scale: float | None
) -> Dense:
    out, heads, factor = job.empty(), prod(query.shape[1:-1]), gradients.scale_for(scale, query.shape[-1])
    q, k, v, target = (
        contiguous(each, job.dtype, 1).reshape((each.shape[0], heads, each.shape[-1]))
        for each in (query, key, value, out)
    )
    job.backend.graph.attention(g, q, k, v, factor, None if bias is None else flat(bias, job.dtype), target)
    return out


EDGE_SOFTMAX = Operation(
    "edge_softmax",
    _infer_edge_softmax,
    _edge_softmax,
    patterns=("g",),
    operands=("logits",),
    dtypes=FLOATS,
    gradient=gradients.EDGE_SOFTMAX,
)
ATTENTION = Operation(
    "attention",
    _infer_attention,
    _attention,
    patterns=("g",),
    operands=("query", "key", "value", "bias"),
    options={"scale": float | None},
    optional=("bias",),
    dtypes=FLOATS,
    gradient=gradients.ATTENTION,
    autocast=True,
)
