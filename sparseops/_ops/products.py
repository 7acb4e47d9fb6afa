"""Products of a sparse matrix with dense arrays."""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

from sparseops._backends.interface import Epilogue
from sparseops._backends.layout import contiguous, with_unit_stride
from sparseops._core.arrays import Dense, Described
from sparseops._core.broadcast import Shape, align, broadcast_shape
from sparseops._core.dtypes import INT64, DType, native, product_dtype, with_scalar
from sparseops._ops.gradients import products as gradients
from sparseops._ops.job import Job
from sparseops._ops.operation import DescribedMatrix, Operation, Result
from sparseops._sparse.operand import Operand
from sparseops._sparse.pattern import AnyPattern, Pattern

# By how much a copy of an operand may outgrow the result, as a kernel's scratch may.
_SMALL_COPY_BYTES = 1 << 20


def result_dtype(a: DescribedMatrix, dense: Described) -> DType:
    return product_dtype(native(dense.dtype) if a.values is None else a.values.dtype, dense.dtype)


def _infer_mv(x: DescribedMatrix, vec: Described) -> Result:
    rows, columns = x.pattern.shape
    if vec.shape != (columns,):
        raise ValueError(f"vec must have shape {(columns,)}, as x has that many columns, but has {vec.shape}")
    return Result((rows,), result_dtype(x, vec))


def _infer_matmul(x: DescribedMatrix, y: Described) -> Result:
    (rows, columns), shape = x.pattern.shape, y.shape
    if shape[-2:][:1] != (columns,):
        raise ValueError(f"y must have {columns} rows, as x has that many columns, but is {shape}")
    return Result((*shape[:-2], rows, shape[-1]) if len(shape) > 1 else (rows,), result_dtype(x, y))


def _infer_rmatmul(y: DescribedMatrix, x: Described) -> Result:
    rows, columns = y.pattern.shape
    if x.shape[-1:] != (rows,):
        raise ValueError(f"x must have {rows} columns, as y has that many rows, but is {x.shape}")
    return Result((*x.shape[:-1], columns), result_dtype(y, x))


def _infer_addmm(
    infer_product: Callable[[DescribedMatrix, Described], Result],
    a: DescribedMatrix,
    dense: Described,
    input: Described | None,
    beta: complex,
    alpha: complex,
) -> Result:
    if len(dense.shape) > 2:
        raise ValueError(f"the dense one of x and y must be a vector or a matrix, but it has shape {dense.shape}")
    return with_input(infer_product(a, dense), input, beta, alpha)


def with_input(product: Result, input: Described | None, beta: complex, alpha: complex) -> Result:
    """The shape and dtype of beta * input + alpha * product."""
    shape, dtype = product
    if input is not None:
        if broadcast_shape(shape, input.shape) != shape:
            raise ValueError(f"input must broadcast to the shape of x @ y, {shape}, but it has shape {input.shape}")
        dtype = product_dtype(dtype, input.dtype)
    for factor in (beta, alpha):
        if isinstance(factor, complex):
            dtype = with_scalar(dtype, complex)
        elif dtype == INT64 and not (factor % 1 == 0 and -(2**63) <= factor < 2**63):
            dtype = with_scalar(dtype, float)
    return Result(shape, dtype)


def _infer_masked_matmul(mask: AnyPattern, x: Described, y: Described) -> Result:
    if len(x.shape) != 2 or len(y.shape) != 2 or x.shape[1] != y.shape[0]:
        raise ValueError(f"x and y must have shapes (m, k) and (k, n), but they have {x.shape} and {y.shape}")
    if mask.shape != (shape := (x.shape[0], y.shape[1])):
        raise ValueError(f"mask must have the shape of x @ y, {shape}, but it has shape {mask.shape}")
    return Result((mask.nnz,), product_dtype(x.dtype, y.dtype))


def _matmul(job: Job, a: Operand, x: Dense) -> Dense:
    out = job.output()
    if x.ndim == 2 and (transposed := _times_rows(job, a, x.T, None)) is not None:
        job.backend.memory.copy(transposed.T, out)
    elif x.ndim <= 3:
        job.kernel_call = job.backend.products.matmul(a, contiguous(x, job.dtype, max(x.ndim - 1, 1)), out)
    else:
        stack = contiguous(x, job.dtype).reshape(_stacked(x.shape))
        job.backend.products.matmul(a, stack, out.reshape(_stacked(out.shape)))
    return out


def _stacked(shape: Shape) -> Shape:
    return (prod(shape[:-2]), *shape[-2:])


def _rmatmul(job: Job, a: Operand, x: Dense, epilogue: Epilogue[Dense] | None = None) -> Dense:
    """x @ a, as the transpose of a.T @ x.T, since kernels keep the sparse side on the left."""
    if x.ndim == 1:
        return _matmul(job, a.T, x)
    others, length, rank = x.shape[:-1], job.shape[-1], x.ndim
    if job.backend.memory.is_contiguous(x, job.dtype, 0):
        result = _times_rows(job, a.T, x.reshape((prod(others), x.shape[-1])), epilogue)
        if result is not None:
            return result.reshape(job.shape)
    columns = contiguous(x.transpose((rank - 1, *range(rank - 1))), job.dtype, 1).reshape((x.shape[-1], prod(others)))
    out = job.backend.memory.empty((length, prod(others)), job.dtype, x)
    job.backend.products.matmul(a.T, columns, out, epilogue)
    return out.reshape((length, *others)).transpose((*range(1, rank), 0))


def _times_rows(job: Job, a: Operand, rows: Dense, epilogue: Epilogue[Dense] | None) -> Dense | None:
    """(a @ rows.T).T, without a transposed copy of `rows`.

    None if that copy would be small, or the back end needs it.
    """
    memory, products, dtype = job.backend.memory, job.backend.products, job.dtype
    count, (m, n) = rows.shape[0], a.pattern.shape
    if count * (n - m) * dtype.itemsize <= _SMALL_COPY_BYTES or count == 1 or not memory.is_contiguous(rows, dtype, 0):
        return None
    out = memory.empty((count, m), dtype, rows)
    if products.matmul_takes_transposes(a, out.T):
        products.matmul(a, rows.T, out.T, epilogue)
    elif epilogue is None and products.matmul_folds_vectors(a, dtype):
        products.matmul(a, rows.reshape((count, n, 1)), out.reshape((count, m, 1)))
    else:
        return None
    return out


def _addmm(job: Job, a: Operand, x: Dense, input: Dense | None, beta: complex, alpha: complex) -> Dense:
    out = job.output(input)
    job.backend.products.matmul(a, contiguous(x, job.dtype, 1), out, epilogue_of(job, input, beta, alpha))
    return out


def _raddmm(job: Job, a: Operand, x: Dense, input: Dense | None, beta: complex, alpha: complex) -> Dense:
    if x.ndim == 1:
        return _addmm(job, a.T, x, input, beta, alpha)
    epilogue = epilogue_of(job, input, beta, alpha)
    return _rmatmul(job, a, x, epilogue if epilogue.input is None else epilogue._replace(input=epilogue.input.T))


def epilogue_of(job: Job, input: Dense | None, beta: complex, alpha: complex) -> Epilogue[Dense]:
    """The epilogue of `addmm`, with `input` in the result's dtype and rank. An input of None stands for ones."""
    if job.dtype == INT64:
        alpha, beta = int(alpha.real), int(beta.real)
    if beta == 0:
        return Epilogue(alpha, beta, None)
    if input is None:
        input = job.backend.memory.from_host(np.ones((), job.dtype), job.like.device)
    input = contiguous(input, job.dtype, input.ndim)
    return Epilogue(alpha, beta, input.reshape(align(input.shape, len(job.shape), -1, 1)))


def _masked_matmul(job: Job, mask: Pattern, x: Dense, y: Dense) -> Dense:
    out, products, dtype = job.empty(), job.backend.products, job.dtype
    if products.masked_matmul_takes_transposes(mask, x.shape[1], dtype):
        products.masked_matmul(mask, with_unit_stride(x, dtype), with_unit_stride(y.T, dtype), out)
    else:
        job.kernel_call = products.masked_matmul(mask, contiguous(x, dtype, 1), contiguous(y.T, dtype, 1), out)
    return out


_product = partial(Operation, matrices=1, autocast=True)
MV = _product("mv", _infer_mv, _matmul, ("x",), ("vec",), gradient=gradients.MATMUL)
MATMUL = _product("matmul", _infer_matmul, _matmul, ("x",), ("y",), gradient=gradients.MATMUL)
RMATMUL = _product("rmatmul", _infer_rmatmul, _rmatmul, ("y",), ("x",), gradient=gradients.RMATMUL)
# An input of None stands for ones.
_sum = partial(_product, options={"beta": complex, "alpha": complex}, optional=("input",))
ADDMM = _sum("addmm", partial(_infer_addmm, _infer_matmul), _addmm, ("x",), ("y", "input"), gradient=gradients.ADDMM)
RADDMM = _sum(
    "raddmm", partial(_infer_addmm, _infer_rmatmul), _raddmm, ("y",), ("x", "input"), gradient=gradients.RADDMM
)
MASKED_MATMUL = Operation(
    "masked_matmul",
    _infer_masked_matmul,
    _masked_matmul,
    patterns=("mask",),
    operands=("x", "y"),
    gradient=gradients.MASKED_MATMUL,
    autocast=True,
)
