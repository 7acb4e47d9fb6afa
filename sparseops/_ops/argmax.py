"""Passing each element of an array back to the entry that its argmax names. An argmax of -1 names none."""

from sparseops._backends.layout import contiguous
from sparseops._core.arrays import Dense, Described, require_shape
from sparseops._core.dtypes import FLOATS, index_dtype, native
from sparseops._ops.features import as_rows, flat, require_on
from sparseops._ops.gradients import extremes as gradients
from sparseops._ops.groups import infer_gather, rechecked_index
from sparseops._ops.job import Job
from sparseops._ops.operation import Operation, Result
from sparseops._sparse.pattern import AnyPattern, Pattern


def _require_argmax(values: Described, argmax: Described) -> None:
    if argmax.shape != values.shape or argmax.dtype.kind != "i":
        raise ValueError(f"argmax must be integers of shape {values.shape}, but it is {argmax.dtype} {argmax.shape}")


def _infer_spread(values: Described, index: Described, argmax: Described) -> Result:
    _require_argmax(values, argmax)
    return infer_gather(values, index)


def _spread(job: Job, values: Dense, index: Dense, argmax: Dense) -> Dense:
    (index, _), out = rechecked_index(job, index, values.shape[0]), job.empty()
    rows = as_rows(contiguous(argmax, index_dtype(index.size)))
    job.backend.argmax.spread_to_argmax(as_rows(contiguous(values, job.dtype)), index, rows, as_rows(out))
    return out


def _infer_sum(g: AnyPattern, values: Described, argmax: Described) -> Result:
    _require_argmax(require_on(g, "v", values, "values"), argmax)
    return Result((g.shape[0], *values.shape[1:]), native(values.dtype))


def _sum(job: Job, g: Pattern, values: Dense, argmax: Dense) -> Dense:
    edges, out = as_rows(contiguous(argmax, g.entries.index_dtype)), job.empty()
    job.backend.argmax.sum_from_argmax(g, flat(values, job.dtype), edges, as_rows(out))
    return out


def _infer_products(
    g: AnyPattern, grad: Described, argmax: Described, lhs: Described | None, rhs: Described | None
) -> list[Result]:
    _require_argmax(require_on(g, "v", grad, "grad"), argmax)
    if len(grad.shape) != 3 or 0 in grad.shape[1:]:
        raise ValueError(f"grad must be (destinations, heads, depth) with some features, but it has shape {grad.shape}")
    shapes, dtype = ((g.shape[0], *grad.shape[1:]), (g.nnz, grad.shape[1])), native(grad.dtype)
    for factor, name, shape in zip((lhs, rhs), ("lhs", "rhs"), shapes, strict=True):
        if factor is not None:
            require_shape(factor, name, shape)
    return [Result((0,) if other is None else shape, dtype) for other, shape in zip((rhs, lhs), shapes, strict=True)]


def _products(job: Job, g: Pattern, grad: Dense, argmax: Dense, lhs: Dense | None, rhs: Dense | None) -> list[Dense]:
    if job.backend.fused_argmax is None:
        raise ValueError(f"this operator runs on the CPU only, but its arguments are on {job.like.device}")
    results, edges = [job.empty(0), job.empty(1)], contiguous(argmax, g.entries.index_dtype)
    left, right = (None if each is None else contiguous(each, job.dtype) for each in (lhs, rhs))
    job.backend.fused_argmax.argmax_products(g, contiguous(grad, job.dtype), edges, left, right, results)
    return results


# Row i is values[index[i]] where argmax[index[i]] is i, and elsewhere 0.
SPREAD_TO_ARGMAX = Operation(
    "spread_to_argmax",
    _infer_spread,
    _spread,
    operands=("values", "index", "argmax"),
    dtypes=FLOATS,
    gradient=gradients.SPREAD_TO_ARGMAX,
)
# At each source, the sum of the destinations' values whose argmax is one of its edges.
SUM_FROM_ARGMAX = Operation(
    "sum_from_argmax",
    _infer_sum,
    _sum,
    patterns=("g",),
    operands=("values", "argmax"),
    dtypes=FLOATS,
    gradient=gradients.SUM_FROM_ARGMAX,
)
# The gradients of lhs and rhs in an extreme of their product. Each is empty unless the other factor is given.
ARGMAX_PRODUCTS = Operation(
    "argmax_products",
    _infer_products,
    _products,
    patterns=("g",),
    operands=("grad", "argmax", "lhs", "rhs"),
    optional=("lhs", "rhs"),
    results=2,
    dtypes=("float32", "float64"),
    gradient=gradients.ARGMAX_PRODUCTS,
)
