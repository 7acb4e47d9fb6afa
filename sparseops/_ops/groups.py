"""Reductions over groups of rows, which an index or an indptr gives afresh on each call."""

from collections.abc import Callable
from functools import partial

from sparseops._backends.interface import EXTREMES, GROUP_REDUCTIONS
from sparseops._backends.layout import contiguous
from sparseops._core.arrays import Dense, Described
from sparseops._core.dtypes import BOOL, FLOATS, INT32, INT64, INTEGERS, DType, index_dtype, name_of, native
from sparseops._ops.features import as_rows, flat, plan_features
from sparseops._ops.gradients import groups as gradients
from sparseops._ops.job import Job
from sparseops._ops.operation import COUNTED, Operation, Result
from sparseops._sparse.checks import index_at, narrowest_index_dtype, require_indices, require_rising
from sparseops._sparse.condensed import condensed_index

# Whether the second result holds the first row that attains each extreme. "narrow" is int32 where that is enough.
ARGMAX = ("none", "narrow", "int64")
_EXACT = BOOL + INTEGERS


def _require_index(src: Described, index: Described, size: int | None) -> None:
    require_indices(index, "index")
    if src.shape[:1] != index.shape:
        raise ValueError(f"src must have {index.shape[0]} rows, one for each of index, but it has shape {src.shape}")
    if size is not None and not 0 <= size < 2**63 - 1:
        raise ValueError(f"size must be from 0 to 2**63 - 2, but it is {size}")


def checked_index(job: Job, index: Dense, size: int | None) -> tuple[Dense, int]:
    """Check an index into `size` groups. Return it as kernels take it, and the number of groups."""
    index = contiguous(index, narrowest_index_dtype(index))
    if size is None:
        size = min(job.backend.groups.count_groups(index), 2**63 - 2)
    if (row := job.backend.pattern.first_outside(index, size)) >= 0:
        value = index_at(index, row)
        reason = "an index cannot be negative" if value < 0 else f"it must be below size, which is {size}"
        raise ValueError(f"index[{row}] is {value}, but {reason}")
    return index, size


def rechecked_index(job: Job, index: Dense, size: int | None) -> tuple[Dense, int]:
    """`checked_index` for a backward pass. The forward pass has reported any bad index, so clamping is enough."""
    if size and (safe := job.backend.groups.clamped(contiguous(index, narrowest_index_dtype(index)), size)) is not None:
        return safe, size
    return checked_index(job, index, size)


def _infer_reduction(src: Described, groups: int, reduce: str, argmax: str) -> tuple[Result, Result]:
    shape, dtype = (groups, *src.shape[1:]), native(src.dtype)
    if name_of(dtype) in _EXACT and reduce not in EXTREMES:
        if reduce != "sum":
            raise TypeError(f"{reduce} needs src to be {', '.join(FLOATS)}, but it has dtype {dtype}")
        dtype = INT64
    if argmax == "none":
        return Result(shape, dtype), Result((0,), INT32)
    if reduce not in EXTREMES:
        raise ValueError(f"return_index needs reduce to be 'max' or 'min', but it is {reduce!r}")
    return Result(shape, dtype), Result(shape, index_dtype(src.shape[0]) if argmax == "narrow" else INT64)


def _reduce(
    job: Job, kernel: Callable[..., None], src: Dense, indices: Dense, groups: int, reduce: str, argmax: str
) -> tuple[Dense, Dense]:
    """Run a reducing kernel, and convert its results.

    Kernels take only 64-bit integers, and write an argmax in the dtype of their own indices.
    """
    empty, shape = job.backend.memory.empty, (groups, *src.shape[1:])
    dtype = INT64 if job.dtype.kind in "bi" or (job.dtype.kind == "u" and job.dtype.itemsize < 8) else job.dtype
    out = empty(shape, dtype, src)
    rows = job.empty(1) if argmax == "none" else empty(shape, index_dtype(src.shape[0], groups), src)
    if out.size:
        kernel(reduce, flat(src, dtype), indices, None if argmax == "none" else as_rows(rows), as_rows(out))
    return _converted(out, job.dtype), _converted(rows, job.results[1].dtype)


def _converted(dense: Dense, dtype: DType) -> Dense:
    return dense if dense.dtype is dtype else contiguous(dense, dtype)


def _infer_scatter(
    src: Described, index: Described, size: int | None, reduce: str, argmax: str
) -> tuple[Result, Result]:
    _require_index(src, index, size)
    return _infer_reduction(src, COUNTED if size is None else size, reduce, argmax)


def _scatter(job: Job, src: Dense, index: Dense, size: int | None, reduce: str, argmax: str) -> tuple[Dense, Dense]:
    return _reduce(job, job.backend.groups.scatter, src, *checked_index(job, index, size), reduce, argmax)


def _infer_segment(src: Described, indptr: Described, reduce: str, argmax: str) -> tuple[Result, Result]:
    require_indices(indptr, "indptr")
    if indptr.shape[0] == 0:
        raise ValueError("indptr must have one element more than there are segments, but it is empty")
    if not src.shape:
        raise ValueError("src must have an axis of rows, but it is a scalar")
    return _infer_reduction(src, indptr.shape[0] - 1, reduce, argmax)


def _segment(job: Job, src: Dense, indptr: Dense, reduce: str, argmax: str) -> tuple[Dense, Dense]:
    indptr, rows = contiguous(indptr, narrowest_index_dtype(indptr)), src.shape[0]
    if (i := job.backend.pattern.first_outside(indptr, rows + 1)) >= 0:
        raise ValueError(f"indptr[{i}] is {index_at(indptr, i)}, but it must be from 0 to {rows}, the rows of src")
    require_rising(indptr, "indptr")
    return _reduce(job, job.backend.groups.segment, src, indptr, job.shape[0], reduce, argmax)


def _infer_like_src(src: Described, index: Described, size: int | None) -> Result:
    _require_index(src, index, size)
    return Result(src.shape, native(src.dtype))


def _softmax(check: Callable[..., tuple[Dense, int]], job: Job, src: Dense, index: Dense, size: int | None) -> Dense:
    (index, size), out = condensed_index(*check(job, index, size)), job.empty()
    if out.size:
        job.backend.groups.softmax(as_rows(contiguous(src, job.dtype)), index, size, as_rows(out))
    return out


def infer_gather(values: Described, index: Described) -> Result:
    require_indices(index, "index")
    if not values.shape:
        raise ValueError("values must have an axis of rows, but it is a scalar")
    return Result((index.shape[0], *values.shape[1:]), native(values.dtype))


def _copy_rows(job: Job, values: Dense, index: Dense) -> Dense:
    out, rows = job.empty(), flat(values, job.dtype)
    ids, features = contiguous(index, index_dtype(index.size, rows.shape[0])), rows.shape[1:]
    job.backend.graph.gsddmm("copy_lhs", rows, ids, rows, ids, plan_features(features, features, False), as_rows(out))
    return out


def _gather(job: Job, values: Dense, index: Dense) -> Dense:
    return _copy_rows(job, values, rechecked_index(job, index, values.shape[0])[0])


def _sums(job: Job, src: Dense, index: Dense, size: int) -> Dense:
    totals = job.backend.memory.empty((size, *src.shape[1:]), job.dtype, src)
    job.backend.groups.scatter("sum", flat(src, job.dtype), index, None, as_rows(totals))
    return totals


def _infer_scatter_add(src: Described, index: Described, size: int) -> Result:
    return _infer_scatter(src, index, size, "sum", "none")[0]


def _scatter_add(job: Job, src: Dense, index: Dense, size: int) -> Dense:
    return _sums(job, src, *rechecked_index(job, index, size))


def _group_totals(job: Job, src: Dense, index: Dense, size: int | None) -> Dense:
    index, size = condensed_index(*rechecked_index(job, index, size))
    return _copy_rows(job, _sums(job, src, index, size), index)


_REDUCING = {"reduce": GROUP_REDUCTIONS, "argmax": ARGMAX}
_reduction = partial(Operation, results=2, dtypes=(*FLOATS, *_EXACT))
SCATTER = _reduction(
    "scatter",
    _infer_scatter,
    _scatter,
    operands=("src", "index"),
    options={"size": int | None, **_REDUCING},
    gradient=gradients.SCATTER,
)
SEGMENT = _reduction(
    "segment", _infer_segment, _segment, operands=("src", "indptr"), options=_REDUCING, gradient=gradients.SEGMENT
)

_by_row = partial(Operation, operands=("src", "index"), options={"size": int | None}, dtypes=FLOATS)
_weights = partial(_by_row, infer=_infer_like_src, gradient=gradients.SCATTER_SOFTMAX)
SCATTER_SOFTMAX = _weights("scatter_softmax", run=partial(_softmax, checked_index), runs_if_empty=True)

# Gradient rules call the rest, with an index that has been checked before.
GROUP_WEIGHTS = _weights("group_weights", run=partial(_softmax, rechecked_index))
# The sum of each group: the transpose of GATHER. Both have the names by which exported programs call them.
SCATTER_ADD = _by_row(
    "collect", _infer_scatter_add, _scatter_add, options={"size": int}, gradient=gradients.SCATTER_ADD
)
# For each row, the sum of its group. Unlike that of `scatter`, its shape is known without reading the index.
GROUP_TOTALS = _by_row("group_totals", _infer_like_src, _group_totals, gradient=gradients.GROUP_TOTALS)
# values[index]
GATHER = Operation(
    "spread", infer_gather, _gather, operands=("values", "index"), dtypes=FLOATS, gradient=gradients.GATHER
)
