"""Attention in PyTorch's layout, under a mask whose rows are queries, and what its derivatives need.

An operation that takes the mask has two records: one for a pattern, and one for a dense bool array.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sparseops._backends.interface import Mask, MaskedAttention
from sparseops._backends.layout import contiguous
from sparseops._core.arrays import Dense, Described, common_dtype, require_shape
from sparseops._core.dtypes import BOOL, FLOATS, INT64, DType, accumulator, name_of
from sparseops._ops.gradients import masked_attention as gradients
from sparseops._ops.gradients.attention import scale_for
from sparseops._ops.job import Job
from sparseops._ops.operation import COUNTED, Operation, Result
from sparseops._sparse.pattern import AnyPattern, Pattern

_BOOL = np.dtype(bool)


class ByMask(NamedTuple):
    """An operation's two records: for a sparse mask, and for a dense one."""

    sparse: Operation
    dense: Operation


def _by_mask(
    name: str, infer: Callable[..., Any], run: Callable[..., Any], operands: tuple[str, ...] = (), **rest: Any
) -> ByMask:
    """Make an operation's two records. In both, `infer` and `run` get the mask before the operands."""

    def infer_dense(mask: Described, *arguments: Any) -> Any:
        if name_of(mask.dtype) != "bool":
            raise TypeError(f"attn_mask must be a sparse matrix or hold bools, but it has dtype {mask.dtype}")
        if len(mask.shape) != 2:
            raise ValueError(f"attn_mask must be 2-D, but it has shape {mask.shape}")
        return infer(mask, *arguments)

    def run_dense(job: Job, mask: Dense, *arguments: Any) -> Any:
        return run(job, _rows(mask, mask.dtype), *arguments)

    return ByMask(
        Operation(name, infer, run, patterns=("attn_mask",), operands=operands, **rest),
        Operation(name + gradients.DENSE, infer_dense, run_dense, operands=("attn_mask", *operands), **rest),
    )


def _rows(dense: Dense, dtype: DType) -> Dense:
    return contiguous(dense, dtype, dense.ndim - 1)


def _require_dropout(seed: Described | None, dropout_p: float) -> None:
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"dropout_p must be from 0 to 1, but it is {dropout_p}")
    if dropout_p > 0 if seed is None else (seed.shape != () or seed.dtype != INT64):
        raise ValueError("seed must be one int64 with no axes, or None if there is no dropout")


def _infer(
    mask: AnyPattern | Described,
    query: Described,
    key: Described,
    value: Described,
    seed: Described | None,
    scale: float | None,
    dropout_p: float,
) -> tuple[Result, Result]:
    q, k, v = query.shape, key.shape, value.shape
    if len(q) < 3 or len(k) != len(q) or k[:-3] != q[:-3] or (q[-3] % k[-3] if k[-3] else q[-3]):
        raise ValueError(f"key must have the batch axes of query, {q}, and a divisor of its heads, but it is {k}")
    if k[-1] != q[-1]:
        raise ValueError(f"key must have the width of query, {q[-1]}, but it has width {k[-1]}")
    if v[:-1] != k[:-1]:
        raise ValueError(f"value must have the heads and length of key, {k[-3:-1]}, but it has {v[-3:-1]}")
    if mask.shape != (q[-2], k[-2]):
        raise ValueError(
            f"attn_mask must have a row for each query and a column for each key, {(q[-2], k[-2])}, "
            f"but it has shape {mask.shape}"
        )
    _require_dropout(seed, dropout_p)
    dtype = common_dtype(query, key, value)
    return Result((*q[:-1], v[-1]), dtype), Result((*q[:-1], 2), accumulator(dtype))


def _call(
    job: Job, mask: Mask[Dense], *arrays: Dense, seed: Dense | None, scale: float | None, dropout_p: float
) -> MaskedAttention[Dense]:
    query, key, value, out = (_rows(each, job.dtype) for each in arrays[:4])
    softmax, factor = _rows(arrays[4], accumulator(job.dtype)), scale_for(scale, query.shape[-1])
    seed = None if seed is None else contiguous(seed, INT64)
    return MaskedAttention(mask, query, key, value, out, softmax, factor, dropout_p, seed)


def _run(
    job: Job,
    mask: Mask[Dense],
    query: Dense,
    key: Dense,
    value: Dense,
    seed: Dense | None,
    scale: float | None,
    dropout_p: float,
) -> tuple[Dense, Dense]:
    kernels, results = job.backend.attention, (job.empty(0), job.empty(1))
    kernels.masked_attention(_call(job, mask, query, key, value, *results, seed=seed, scale=scale, dropout_p=dropout_p))
    return results


def _infer_gradients(
    mask: AnyPattern | Described,
    query: Described,
    key: Described,
    value: Described,
    seed: Described | None,
    out: Described,
    softmax: Described,
    grad: Described,
    scale: float | None,
    dropout_p: float,
) -> list[Result]:
    result, statistics = _infer(mask, query, key, value, seed, scale, dropout_p)
    require_shape(out, "out", result.shape)
    require_shape(softmax, "softmax", statistics.shape)
    require_shape(grad, "grad", result.shape)
    return [Result(each.shape, result.dtype) for each in (query, key, value)]


def _run_gradients(
    job: Job,
    mask: Mask[Dense],
    query: Dense,
    key: Dense,
    value: Dense,
    seed: Dense | None,
    out: Dense,
    softmax: Dense,
    grad: Dense,
    scale: float | None,
    dropout_p: float,
) -> list[Dense]:
    kernels, results = job.backend.attention, [job.empty(number) for number in range(3)]
    call = _call(job, mask, query, key, value, out, softmax, seed=seed, scale=scale, dropout_p=dropout_p)
    kernels.masked_attention_gradients(call, _rows(grad, job.dtype), results)
    return results


def _infer_entries(mask: AnyPattern | Described) -> list[Result]:
    return [Result((COUNTED,), INT64)] * 2


def _run_entries(job: Job, mask: Mask[Dense]) -> tuple[Dense, Dense]:
    return job.backend.attention.distinct_entries(mask)


def _infer_survivors(mask: AnyPattern, seed: Described, planes: int, dropout_p: float) -> Result:
    _require_dropout(seed, dropout_p)
    return Result((mask.nnz, planes), _BOOL)


def _run_survivors(job: Job, mask: Pattern, seed: Dense, planes: int, dropout_p: float) -> Dense:
    out = job.empty()
    job.backend.attention.dropout_survivors(mask, dropout_p, contiguous(seed, INT64), out)
    return out


_OPTIONS = {"scale": float | None, "dropout_p": float}
# The result, and two numbers for each query from which the backward pass gets its softmax. They have no gradient.
MASKED_ATTENTION = _by_mask(
    "masked_attention",
    _infer,
    _run,
    ("query", "key", "value", "seed"),
    options=_OPTIONS,
    optional=("seed",),
    results=2,
    dtypes=FLOATS,
    gradient=gradients.MASKED_ATTENTION,
    autocast=True,
)
# The gradients of query, key and value. `out` and `softmax` must be what those gave, and get no gradient themselves.
MASKED_ATTENTION_GRADIENTS = _by_mask(
    "masked_attention_gradients",
    _infer_gradients,
    _run_gradients,
    ("query", "key", "value", "seed", "out", "softmax", "grad"),
    options=_OPTIONS,
    optional=("seed",),
    results=3,
    dtypes=FLOATS,
    gradient=gradients.MASKED_ATTENTION_GRADIENTS,
)
# The query and the key of each entry, without duplicates.
MASK_ENTRIES = _by_mask("mask_entries", _infer_entries, _run_entries, results=2)
# Whether dropout spares each entry, in each head of each item.
DROPOUT_SURVIVORS = Operation(
    "dropout_survivors",
    _infer_survivors,
    _run_survivors,
    patterns=("attn_mask",),
    operands=("seed",),
    options={"planes": int, "dropout_p": float},
    dtypes=BOOL,
)
