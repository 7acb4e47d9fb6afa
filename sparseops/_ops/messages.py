"""Messages on the edges of a graph, and their reduction at its nodes."""

from functools import partial
from typing import TypeVar

from sparseops._backends.interface import EXTREMES, REDUCTIONS, Features
from sparseops._backends.layout import contiguous
from sparseops._core.arrays import Dense, Described
from sparseops._core.dtypes import FLOATS, DType, index_dtype, promote
from sparseops._ops.features import TARGETS, as_rows, feature_shape, flat, plan_features, require_on
from sparseops._ops.gradients import messages as gradients
from sparseops._ops.job import Job
from sparseops._ops.operation import Operation, Result
from sparseops._sparse.pattern import AnyPattern, Pattern

OPS = ("add", "sub", "mul", "div", "copy_lhs", "copy_rhs")
_T = TypeVar("_T")


def _sides(op: str, lhs: _T, rhs: _T) -> tuple[_T, _T]:
    """The two sides that `op` reads. A copy has one operand, which stands on both."""
    return rhs if op == "copy_rhs" else lhs, lhs if op == "copy_lhs" else rhs


def _infer_messages(
    length: int, g: AnyPattern, op: str, lhs: Described | None, rhs: Described | None, lhs_target: str, rhs_target: str
) -> Result:
    left, right = _sides(op, (lhs_target, lhs, "lhs_data"), (rhs_target, rhs, "rhs_data"))
    lhs = require_on(g, *left)
    rhs = lhs if right is left else require_on(g, *right)
    return Result((length, *feature_shape(lhs.shape[1:], rhs.shape[1:], op == "dot")), promote(lhs.dtype, rhs.dtype))


def _infer_gsddmm(
    g: AnyPattern, lhs: Described | None, rhs: Described | None, op: str, lhs_target: str, rhs_target: str
) -> Result:
    return _infer_messages(g.nnz, g, op, lhs, rhs, lhs_target, rhs_target)


def _infer_gspmm(g: AnyPattern, lhs: Described | None, rhs: Described | None, op: str, reduce_op: str) -> Result:
    return _infer_messages(g.shape[1], g, op, lhs, rhs, "u", "e")


def _prepared(op: str, lhs: Dense, rhs: Dense, dtype: DType) -> tuple[Dense, Dense, Features]:
    lhs, rhs = _sides(op, lhs, rhs)
    left = flat(lhs, dtype)
    return left, left if rhs is lhs else flat(rhs, dtype), plan_features(lhs.shape[1:], rhs.shape[1:], op == "dot")


def _gsddmm(job: Job, g: Pattern, lhs: Dense, rhs: Dense, op: str, lhs_target: str, rhs_target: str) -> Dense:
    out, (left, right, how) = job.empty(), _prepared(op, lhs, rhs, job.dtype)
    lhs_ids, rhs_ids = (None if each == "e" else g.ids(each == "v") for each in _sides(op, lhs_target, rhs_target))
    kernel_op = "copy_lhs" if op == "copy_rhs" else op
    job.kernel_call = job.backend.graph.gsddmm(kernel_op, left, lhs_ids, right, rhs_ids, how, as_rows(out))
    return out


def _gspmm(job: Job, g: Pattern, lhs: Dense, rhs: Dense, op: str, reduce_op: str) -> Dense:
    out = job.output()
    job.kernel_call = job.backend.graph.gspmm(g, op, reduce_op, *_prepared(op, lhs, rhs, job.dtype), None, as_rows(out))
    return out


def _infer_argmax(
    g: AnyPattern, lhs: Described | None, rhs: Described | None, op: str, reduce_op: str
) -> tuple[Result, Result]:
    result = _infer_gspmm(g, lhs, rhs, op, reduce_op)
    return result, Result(result.shape, index_dtype(g.nnz))


def _argmax(job: Job, g: Pattern, lhs: Dense, rhs: Dense, op: str, reduce_op: str) -> tuple[Dense, Dense]:
    out, edges = job.empty(), job.backend.memory.empty(job.shape, g.entries.index_dtype, job.like)
    if out.size:
        job.backend.graph.gspmm(g, op, reduce_op, *_prepared(op, lhs, rhs, job.dtype), as_rows(edges), as_rows(out))
    return out, contiguous(edges, job.results[1].dtype)


_messages = partial(
    Operation, patterns=("g",), operands=("lhs_data", "rhs_data"), optional=("lhs_data", "rhs_data"), dtypes=FLOATS
)
GSDDMM = _messages(
    "gsddmm",
    _infer_gsddmm,
    _gsddmm,
    options={"op": (*OPS, "dot"), "lhs_target": TARGETS, "rhs_target": TARGETS},
    gradient=gradients.GSDDMM,
)
GSPMM = _messages(
    "gspmm",
    _infer_gspmm,
    _gspmm,
    options={"op": OPS, "reduce_op": REDUCTIONS},
    gradient=gradients.GSPMM,
)
# `gspmm`, and for each element the first edge that attains it, or -1.
GSPMM_ARGMAX = _messages(
    "gspmm_argmax",
    _infer_argmax,
    _argmax,
    options={"op": OPS, "reduce_op": EXTREMES},
    results=2,
    gradient=gradients.GSPMM_ARGMAX,
)
