"""Products of two sparse matrices.

Only the masked product has a gradient. A differentiable product is the masked one at its own pattern.
"""

from functools import partial

from sparseops._backends.interface import CompressedRows
from sparseops._backends.layout import contiguous
from sparseops._core.arrays import Dense
from sparseops._core.dtypes import FLOATS, INT32, INT64, DType, native, product_dtype
from sparseops._ops.gradients import spgemm as gradients
from sparseops._ops.job import Job
from sparseops._ops.operation import COUNTED, DescribedMatrix, Operation, Result
from sparseops._sparse.condensed import condensed
from sparseops._sparse.operand import Operand
from sparseops._sparse.pattern import AnyPattern, Pattern


def _infer_dense(x: DescribedMatrix, y: DescribedMatrix) -> Result:
    left, right = x.pattern.shape, y.pattern.shape
    if left[1] != right[0]:
        raise ValueError(
            f"the right matrix must have as many rows as the left has columns, but their shapes are {left} and {right}"
        )
    return Result((left[0], right[1]), _dtype(x, y))


def _dtype(x: DescribedMatrix, y: DescribedMatrix) -> DType:
    """The dtype of a product of two matrices. A pattern takes the other's dtype, and two patterns give int64."""
    dtypes = [native(each.values.dtype) for each in (x, y) if each.values is not None] or [INT64]
    return product_dtype(dtypes[0], dtypes[-1])


def _infer_rows(x: DescribedMatrix, y: DescribedMatrix, wide_indices: bool) -> tuple[Result, ...]:
    """The values, indptr and indices of a CSR result. Without `wide_indices`, indices have 64 bits only if needed."""
    (rows, _), dtype = _infer_dense(x, y)
    index_dtype = INT64 if wide_indices else INT32
    return Result((COUNTED,), dtype), Result((rows + 1,), index_dtype), Result((COUNTED,), index_dtype)


def _infer_masked(x: DescribedMatrix, y: DescribedMatrix, mask: AnyPattern) -> Result:
    shape, dtype = _infer_dense(x, y)
    if mask.shape != shape:
        raise ValueError(f"mask must have the shape of x @ y, {shape}, but it has shape {mask.shape}")
    return Result((mask.nnz,), dtype)


def _as_results(rows: CompressedRows[Dense], wide_indices: bool) -> tuple[Dense, ...]:
    indptr, indices, values = rows
    return (
        (values, contiguous(indptr, INT64), contiguous(indices, INT64)) if wide_indices else (values, indptr, indices)
    )


def _factors(x: Operand, y: Operand) -> tuple[Operand, Operand]:
    """Operands with the same product, whose inner axis is condensed if it is nearly unused, as with hashed features."""
    left, right = condensed((x.pattern, 1), (y.pattern, 0))
    return x.on(left), y.on(right)


def _multiply(job: Job, x: Operand, y: Operand, wide_indices: bool) -> tuple[Dense, ...]:
    return _as_results(job.backend.spgemm.multiply(*_factors(x, y), job.dtype), wide_indices)


def _select(
    job: Job, a: Operand, b: Operand, wide_indices: bool, k: int, threshold: float | None, by_column: bool
) -> tuple[Dense, ...]:
    return _as_results(job.backend.spgemm.select(*_factors(a, b), job.dtype, k, threshold, by_column), wide_indices)


def _infer_selection(
    a: DescribedMatrix, b: DescribedMatrix, wide_indices: bool, k: int, threshold: float | None, by_column: bool
) -> tuple[Result, ...]:
    if k < 0:
        raise ValueError(f"k cannot be negative, but it is {k}")
    if threshold != threshold:
        raise ValueError("threshold must be a number or None, but it is NaN")
    return _infer_rows(a, b, wide_indices)


def _multiply_dense(job: Job, x: Operand, y: Operand) -> Dense:
    job.backend.spgemm.multiply_dense(*_factors(x, y), out := job.output())
    return out


def _multiply_masked(job: Job, x: Operand, y: Operand, mask: Pattern) -> Dense:
    left, mask = condensed((x.pattern, 0), (mask, 0))
    right, mask = condensed((y.pattern, 1), (mask, 1))
    job.backend.spgemm.multiply_masked(*_factors(x.on(left), y.on(right)), mask, out := job.empty())
    return out


_product = partial(Operation, patterns=("x", "y"), matrices=2)
SPGEMM = _product("spgemm", _infer_rows, _multiply, options={"wide_indices": bool}, results=3)
DENSE_SPGEMM = _product("dense_spgemm", _infer_dense, _multiply_dense)
MASKED_SPGEMM = _product(
    "masked_spgemm",
    _infer_masked,
    _multiply_masked,
    patterns=("x", "y", "mask"),
    gradient=gradients.MASKED_SPGEMM,
)
MATMUL_TOPK = _product(
    "matmul_topk",
    _infer_selection,
    _select,
    patterns=("a", "b"),
    options={"wide_indices": bool, "k": int, "threshold": complex | None, "by_column": bool},
    results=3,
    dtypes=(*FLOATS, "int64"),
)
