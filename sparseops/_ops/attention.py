"""Attention over a graph's edges, and its fused backward pass."""

from math import prod

from sparseops._backends.layout import contiguous
from sparseops._core.arrays import Dense, Described, common_dtype, require_shape
from sparseops._core.dtypes import FLOATS, DType, accumulator
from sparseops._ops.features import flat, require_on
from sparseops._ops.gradients import attention as gradients
from sparseops._ops.job import Job
from sparseops._ops.operation import Operation, Result
from sparseops._sparse.pattern import AnyPattern, Pattern


def _infer(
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
    return Result((q[0], *v[1:]), common_dtype(query, key, value, bias))


def _with_heads(dense: Dense, dtype: DType) -> Dense:
    """An operand as (nodes, heads, width), in `dtype` and with contiguous rows."""
    dense = contiguous(dense, dtype, 1)
    return dense if dense.ndim == 3 else dense.reshape((dense.shape[0], 1, dense.shape[1]))


def _run(
    job: Job, g: Pattern, query: Dense, key: Dense, value: Dense, bias: Dense | None, scale: float | None
) -> Dense:
    out, factor = job.empty(), gradients.scale_for(scale, query.shape[-1])
    q, k, v, target = (_with_heads(each, job.dtype) for each in (query, key, value, out))
    job.backend.attention.attention(g, q, k, v, factor, None if bias is None else flat(bias, job.dtype), target)
    return out


def _infer_gradients(
    g: AnyPattern,
    query: Described,
    key: Described,
    value: Described,
    bias: Described | None,
    grad: Described,
    scale: float | None,
    wants_scores: bool,
) -> list[Result]:
    shape, dtype = _infer(g, query, key, value, bias, scale)
    require_shape(grad, "grad", shape)
    to_scores = Result((g.nnz if wants_scores else 0, *shape[1:-1]), accumulator(dtype))
    return [*(Result(each.shape, dtype) for each in (query, key, value)), to_scores]


def _run_gradients(
    job: Job,
    g: Pattern,
    query: Dense,
    key: Dense,
    value: Dense,
    bias: Dense | None,
    grad: Dense,
    scale: float | None,
    wants_scores: bool,
) -> list[Dense]:
    results = [job.empty(number) for number in range(4)]
    job.backend.attention.attention_gradients(
        g,
        [_with_heads(each, job.dtype) for each in (query, key, value)],
        gradients.scale_for(scale, query.shape[-1]),
        None if bias is None else flat(bias, job.dtype),
        _with_heads(grad, job.dtype),
        [_with_heads(each, job.dtype) for each in results[:3]],
        results[3] if wants_scores else None,
    )
    return results


ATTENTION = Operation(
    "attention",
    _infer,
    _run,
    patterns=("g",),
    operands=("query", "key", "value", "bias"),
    options={"scale": float | None},
    optional=("bias",),
    dtypes=FLOATS,
    gradient=gradients.ATTENTION,
    autocast=True,
)
# The gradients of query, key and value, and of each edge's scores. The last has no rows unless it is wanted.
ATTENTION_GRADIENTS = Operation(
    "attention_gradients",
    _infer_gradients,
    _run_gradients,
    patterns=("g",),
    operands=("query", "key", "value", "bias", "grad"),
    options={"scale": float | None, "wants_scores": bool},
    optional=("bias",),
    results=4,
    dtypes=FLOATS,
    gradient=gradients.ATTENTION_GRADIENTS,
)
